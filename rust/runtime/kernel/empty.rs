// SPDX-License-Identifier: GPL-2.0

// Stands for a module of the `kernel` crate that is not built, and for bindings that are not needed.
