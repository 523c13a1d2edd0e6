# SPDX-License-Identifier: GPL-2.0
#
# The commands people type; `make help` lists them. Kbuild describes the modules.

VM := tools/testing/vm
ENTER := $(VM)/enter

# The scripts read these from the environment, exactly as they were typed.
SETTINGS := CACHE_DIR CASES CMD CPUS DEBIAN_KEYRING DEBIAN_MIRROR DMA DRIVER KDIR KERNEL_ARGS \
	KERNEL_RELEASE KERNEL_SERIES MEMORY REPEATS TESTS TIMEOUT
$(foreach name,$(SETTINGS),$(eval override $(name) := $$(value $(name))))
export $(SETTINGS)
MAKEOVERRIDES :=

.NOTPARALLEL:
.PHONY: setup modules vm sysroot clean

setup:
	@$(VM)/setup

modules: setup
	@$(ENTER) $(VM)/build

vm: modules
	@$(ENTER) $(VM)/boot "$$CMD"

sysroot: setup
	@$(ENTER) bash -c "$${CMD:-bash}"

clean:
	rm -rf build
