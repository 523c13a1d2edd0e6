# SPDX-License-Identifier: GPL-2.0
#
# The rules for a module that links in its own Rust runtime: `core`, and a part of Linux 7.3's
# `kernel` crate. Each Kbuild file with such a module includes this. Makefile.library builds the
# runtime, and Documentation/building.rst explains it.
#
# The sources and the output share one tree, which tools/build/kbuild lays out.

top := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../..)
upstream := $(RUST_SOURCE)/rust
# The metadata and objects of the runtime, and of the top Kbuild file's crates.
library := $(top)/crates

include $(top)/rust/runtime/Makefile.flags
include $(top)/rust/Makefile.libclang

ccflags-y += -I$(upstream)/helpers -I$(library) -I$(top)/rust -idirafter$(top)/rust/backport/include \
	-include $(top)/rust/backport/backport.h

# The version is part of the command, so that another compiler builds all again.
quiet_cmd_runtime_crate = RUSTC   $(crate-name)
      cmd_runtime_crate = : '$(rustc_version)'; OBJTREE=$(library) RUST_MODFILE=$(crate-name) \
	$(crate-environment) $(RUSTC) $(runtime_flags) --crate-name $(crate-name) $(crate-flags) \
	$(if $(filter --edition=%,$(crate-flags)),,--edition=2021) -L$(@D) --out-dir $(@D) \
	--emit=obj=$@,metadata=$(@D)/lib$(crate-name).rmeta,dep-info=$@.d $<; $(trim_dep_info)

# rustc gives its list of sources a rule too, and make would follow that even in modpost.
trim_dep_info = sed -i '/\.d: /d' $@.d

# $(call runtime_crate,name,root source,crates it imports,flags)
define runtime_crate
crate-object-$(1) := $(obj)/crates/$(1).o
targets += crates/$(1).o
$(obj)/crates/$(1).o: private crate-name := $(1)
$(obj)/crates/$(1).o: private crate-flags = $(addprefix --extern ,$(filter-out core,$(3))) $(4)
$(obj)/crates/$(1).o: $(2) $(call objects_of,$(3)) $(runtime_inputs) FORCE | $(lacks_header)
	$$(call if_changed,runtime_crate)
-include $(obj)/crates/$(1).o.d
endef

objects_of = $(foreach name,$(1),$(or $(crate-object-$(name)),$(library)/$(name).o))

module_features := arbitrary_self_types,generic_arg_infer,used_with_arg
module_flags = --cfg MODULE @$(library)/lacks.cfg -Zcrate-attr=no_std \
	-Zcrate-attr='feature($(module_features))' --extern zerocopy_derive

# $(call crate,name,root source without its suffix,crates it imports)
crate = $(call runtime_crate,$(1),$(obj)/$(2).rs,kernel pin_init zerocopy $(3), \
	$$(module_flags) $$(RUSTFLAGS_$(2).o))

quiet_cmd_bind = BINDGEN $@
      cmd_bind = $(top)/rust/runtime/bind $@ $(bind-arguments) -- \
	$(BINDGEN) $< -- $(bindgen_cflags) $(bind-flags)

# Joins the Rust that the module can reach into one object. C is left out, as it has sections that
# nothing refers to. `ld -r` keeps the undefined symbols of dead code, which modpost would refuse.
# `build_error` is left out on purpose: a call that is left must fail the link.
entry_points := init_module cleanup_module rust_fmt_argument
quiet_cmd_link_crates = LD [M]  $@
      cmd_link_crates = $(LD) $(KBUILD_LDFLAGS) -r --gc-sections -T $< -o $@ \
		$(addprefix -u ,$(entry_points)) $(filter %.o,$^); \
	$(NM) -uj $@ >$@.undefined; \
	$(OBJCOPY) --strip-unneeded-symbols=$@.undefined $(addprefix -G ,$(entry_points)) $@ \
	$(cmd_objtool)

# $(call link_crates,module,its crates)
define link_crates
$(1)-y += rust.o runtime.o
$(obj)/rust.o: $(top)/rust/runtime/link.lds \
		$(call objects_of,core compiler_builtins ffi pin_init zerocopy bindings kernel $(2)) FORCE
	$$(call if_changed,link_crates)
$(obj)/rust.o: private objtool-args-y += --link
$(obj)/runtime.o: $(top)/rust/runtime/helpers.c FORCE
	$$(call if_changed_rule,cc_o_c)
$$(addprefix $(obj)/,$$($(1)-y)): $(lacks_header)
endef
