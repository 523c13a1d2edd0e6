# SPDX-License-Identifier: GPL-2.0
# An adapter's limits, which are never negative, became unsigned in 7.3.
/^pub struct ib_device_attr \{/,/^\}/ s/^( +pub max_[a-z0-9_]+): kernel::ffi::c_int/\1: u32/
