# SPDX-License-Identifier: GPL-2.0

obj-m += ib_ipoib_rs.o

# Only the build for the test guests has these modules.
subdirectories := tools/testing/ib_hwsim samples/rust
obj-$(CONFIG_IB_HWSIM) += tools/testing/ib_hwsim/
obj-$(CONFIG_SAMPLE_RUST_DUMMY) += samples/rust/

ib_ipoib_rs-y := rust/bindings/helpers.o
# For the tracepoints, whose header the kernel includes again.
CFLAGS_rust/bindings/helpers.o := -I$(src)/rust/bindings

# $(call crate,name,root source without its suffix,crates it imports)
#
# Kbuild knows one crate per module. Each crate here also leaves its metadata
# in the top output directory, where those that import it wait for it.
define crate
ib_ipoib_rs-y += $(2).o
crate-object-$(1) := $$(obj)/$(2).o
crate-imports-$(1) := $(3)
RUSTFLAGS_$(2).o += --crate-name $(1) --emit=metadata=$$(obj)/lib$(1).rmeta \
	-L $$(obj) $(addprefix --extern ,$(3))
$$(obj)/$(2).o: $$(foreach name,$(3),$$(crate-object-$$(name)))
clean-files += lib$(1).rmeta
endef

$(eval $(call crate,ffi_bindings,rust/bindings/lib))
$(eval $(call crate,shutter,rust/shutter/lib))
$(eval $(call crate,support,rust/support/lib,ffi_bindings shutter))
$(eval $(call crate,net,rust/net/lib,ffi_bindings support))
$(eval $(call crate,rdma,rust/rdma/lib,ffi_bindings support net))
$(eval $(call crate,proto,drivers/net/ipoib/proto/lib))
$(eval $(call crate,ib_ipoib_rs,drivers/net/ipoib/ipoib,support net rdma proto))

# The sample links `net` and the crates beneath it.
$(obj)/samples/rust: $(crate-object-net)

# Adds the parameter `coexist`, for the test guests.
RUSTFLAGS_drivers/net/ipoib/ipoib.o += $(if $(IPOIB_COEXIST),--cfg IPOIB_COEXIST)

include $(src)/rust/compat/Makefile
include $(src)/rust/Makefile.bindgen
include $(src)/rust/Makefile.rustdoc

bindgen_allowlists := $(addprefix $(src)/rust/bindings/allowlist/,net rdma support)
# The kernel's own copy takes pointers to an opaque `net_device`.
bindgen_redefine := ethtool_ops

targets += rust/bindings/generated.rs
$(obj)/rust/bindings/generated.rs: $(src)/rust/bindings/helpers.c $(bindgen_allowlists) FORCE
	$(call if_changed_dep,extra_bindgen)

$(obj)/rust/bindings/lib.o: $(obj)/rust/bindings/generated.rs
$(obj)/rust/bindings/lib.o: export GENERATED_BINDINGS := $(abspath $(obj))/rust/bindings/generated.rs
