# SPDX-License-Identifier: GPL-2.0
#
# Included by Kbuild, after its crates. On 7.2, they and its subdirectories get
# lib.rs in place of the `kernel` crate.

ifeq ($(VERSION).$(PATCHLEVEL),7.2)
compat_flag := --extern=kernel=$(abspath $(obj))/libcompat.rmeta

$(addprefix $(obj)/,$(ib_ipoib_rs-y) $(subdirectories)): $(obj)/rust/compat/lib.o
$(eval $(call crate,compat,rust/compat/lib))
subdir-rustflags-y += $(compat_flag)
RUSTFLAGS_REMOVE_rust/compat/lib.o += $(compat_flag)

# For Makefile.bindgen, here and in the simulator.
export compat_allowlist := $(abspath $(src))/rust/compat/allowlist
export compat_sed := $(abspath $(src))/rust/compat/bindings.sed
endif
