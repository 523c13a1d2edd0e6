# SPDX-License-Identifier: GPL-2.0
#
# Gives the bindings of another kernel the types that they have in Linux 7.3.

# An adapter's limits are never negative.
/^pub struct ib_device_attr \{/,/^\}/ s/^( +pub max_[a-z0-9_]+): (kernel::)?ffi::c_int/\1: u32/

# The kinds of GSO are signed, now that they use all 32 bits.
s/^(pub const SKB_GSO_\w+): _bindgen_ty_\w+/\1: i32/

# This entry returned nothing at first. Such a kernel ignores the status, which is always 0.
/^    pub ndo_set_rx_mode_async:/,/^    >,/ s/^( +\)),$/\1 -> ffi::c_int,/
