# SPDX-License-Identifier: GPL-2.0
#
# With RUST_SOURCE, the module links in a Rust runtime of its own, and suits a kernel with or without
# Rust. Without it, the module uses the kernel's own crates, as it would in the kernel's tree.

more_probes := $(if $(CONFIG_IB_HWSIM),$(abspath $(src))/tools/testing/ib_hwsim/provider/probes)
include $(src)/rust/$(if $(RUST_SOURCE),runtime/Makefile.library,Makefile.native)

obj-m += ib_ipoib_rs.o

# Only the build for the test guests has these modules.
obj-$(CONFIG_IB_HWSIM) += tools/testing/ib_hwsim/
obj-$(CONFIG_SAMPLE_RUST_DUMMY) += samples/rust/

# $(call crate,name,root source without its suffix,crates it imports)
$(eval $(call crate,ffi_bindings,rust/bindings/lib))
$(eval $(call crate,shutter,rust/shutter/lib))
$(eval $(call crate,support,rust/support/lib,ffi_bindings shutter))
$(eval $(call crate,net,rust/net/lib,ffi_bindings support))
$(eval $(call crate,rdma,rust/rdma/lib,ffi_bindings support net))
$(eval $(call crate,proto,drivers/net/ipoib/proto/lib))
$(eval $(call crate,ib_ipoib_rs,drivers/net/ipoib/ipoib,support net rdma proto))

ib_ipoib_rs-y := rust/bindings/helpers.o
$(eval $(call link_crates,ib_ipoib_rs,ffi_bindings shutter support net rdma proto ib_ipoib_rs))

# For the tracepoints, whose header the kernel includes again.
CFLAGS_rust/bindings/helpers.o := -I$(src)/rust/bindings
# The suffix tells this driver from others that are loaded as ib_ipoib.
IPOIB_VERSION := $(or $(IPOIB_VERSION),$(shell cat $(src)/VERSION))
CFLAGS_rust/bindings/helpers.o += -DIPOIB_VERSION='"$(IPOIB_VERSION)-rs"'
# The RDMA core to insist on, unless that is the kernel's own.
CFLAGS_rust/bindings/helpers.o += $(if $(RDMA_BUILD_IDS),-DRDMA_BUILD_IDS='"$(RDMA_BUILD_IDS)"')

# The same code under the C driver's name, for nodes that have opted in. It is installed as
# ib_ipoib_rs_dropin.ko, so that it does not hide the C driver from modprobe.
ifdef RUST_SOURCE
obj-m += ib_ipoib.o
ib_ipoib-y := dropin.o
$(obj)/dropin.o: $(addprefix $(obj)/,$(ib_ipoib_rs-y)) FORCE
	$(call if_changed,ld)
$(obj)/dropin.o: private LDFLAGS_dropin.o := -r
endif

# Adds the parameter `coexist`, for the test guests.
RUSTFLAGS_drivers/net/ipoib/ipoib.o += $(if $(IPOIB_COEXIST),--cfg IPOIB_COEXIST)

# The software fabric links the runtime, and the sample `net` and the crates beneath it.
$(obj)/tools/testing/ib_hwsim: $(crate-object-kernel)
$(obj)/samples/rust: $(crate-object-net)
