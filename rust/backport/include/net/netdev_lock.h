/* SPDX-License-Identifier: GPL-2.0 */
/* Found only on a kernel that lacks this header. backport.h stands in for what it declares. */
