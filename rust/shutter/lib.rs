// SPDX-License-Identifier: GPL-2.0

//! A gate that counts operations in progress.
