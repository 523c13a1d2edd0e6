// SPDX-License-Identifier: GPL-2.0

//! Not built: it needs the module `fs`.
