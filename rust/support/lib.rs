// SPDX-License-Identifier: GPL-2.0

//! What the kernel crate lacks for softirq-driven drivers.
