# SPDX-License-Identifier: GPL-2.0
#
# The commands people type; `make help` lists them. Kbuild describes the modules.

VM := tools/testing/vm
ENTER := $(VM)/enter

# The scripts read these from the environment, exactly as they were typed.
SETTINGS := ADAPTER CACHE_DIR CASES CMD CPUS DEBIAN_KEYRING DEBIAN_MIRROR DMA DRIVER INTERRUPTS \
	JOBS KDIR KERNEL KERNEL_ARGS KERNEL_RELEASE KERNEL_SERIES KERNEL_SOURCE MEMORY NATIVE NETIF \
	OFA_DIR PEER PEER_SERIES PRETEND_TO_LACK REMOTE_ARGS REMOTE_TYPE REMOTE_V4 REPEATS REPORT \
	PACKAGER RUST_SOURCE SEED SIGN_CERT SIGN_KEY TESTS TIMEOUT YES
$(foreach name,$(SETTINGS),$(eval override $(name) := $$(value $(name))))
export $(SETTINGS)
# To bash, SECONDS is its own clock.
override DURATION := $(value SECONDS)
export DURATION
unexport SECONDS
# Keep them from the kernel's Makefile, which would expand them.
MAKEOVERRIDES := $(filter V=% W=% LLVM=% CC=% ARCH=% CROSS_COMPILE=% INSTALL_MOD_%,$(MAKEOVERRIDES))

.NOTPARALLEL:
.PHONY: all install uninstall deb rpm kmod-deb kmod-rpm dist acceptance setup modules demo vm sysroot \
	test test-full test-debug test-install test-arm64 torture bench profile doc lint format clean help

all:
	+@tools/build/driver build

install:
	+@tools/build/driver install

uninstall:
	@packaging/uninstall

deb rpm:
	@packaging/make-$@ dkms

kmod-deb kmod-rpm:
ifeq ($(value KERNEL_SERIES)$(value KERNEL_RELEASE),)
	+@packaging/make-$(@:kmod-%=%) modules
else
	@$(VM)/setup $(@:kmod-%=%)
	@$(ENTER) --sign $(VM)/make-kmod $(@:kmod-%=%)
endif

dist:
	@packaging/make-dist

acceptance:
	@tools/acceptance/acceptance.py

setup:
	@$(VM)/setup
ifneq ($(value PEER_SERIES),)
	@KERNEL=stock KERNEL_RELEASE= KERNEL_SERIES="$$PEER_SERIES" $(VM)/setup
endif

modules: setup
	@$(ENTER) $(VM)/build
ifneq ($(value PEER_SERIES),)
	@KERNEL=stock KERNEL_RELEASE= KERNEL_SERIES="$$PEER_SERIES" $(ENTER) $(VM)/build
endif

demo: override ADAPTER := mlx5
demo: modules
	@$(ENTER) $(VM)/boot tools/testing/demo

vm: modules
	@$(ENTER) $(VM)/boot "$$CMD"

sysroot: setup
	@$(ENTER) bash -c "$${CMD:-bash}"

test: modules
	@$(ENTER) tools/testing/runner/run_tests.py

test-full: modules
ifeq ($(value KERNEL),)
	@KERNEL=debug $(VM)/setup
	@KERNEL=debug $(ENTER) $(VM)/build
	@$(ENTER) tools/testing/runner/run_tests.py --full --debug-too
else
	@$(ENTER) tools/testing/runner/run_tests.py --full
endif

test-debug: override KERNEL := debug
test-debug: test

test-install: override KERNEL := stock
test-install:
	@tools/testing/install/prepare
	@$(ENTER) --root tools/testing/install/run

test-arm64:
	@$(VM)/setup arm64
	@$(ENTER) tools/testing/arm64/run

torture: modules
	@$(ENTER) tools/testing/runner/run_tests.py --torture

bench: modules
	@$(ENTER) tools/testing/bench/bench.py

profile: modules
	@$(ENTER) tools/testing/bench/hotspots.py

doc: override KERNEL := stock
doc:
	@$(VM)/setup doc
	@$(ENTER) tools/build/doc

doc lint format: override NATIVE := 1

lint format:
	@$(VM)/setup lint
	@$(ENTER) tools/lint/$@

clean:
	rm -rf build

define HELP
For a real machine:
  make deb, make rpm
                    Build a DKMS package, in build/
  make kmod-deb, make kmod-rpm
                    Or a binary package for one kernel    [KDIR=... or KERNEL_SERIES=..., SIGN_KEY=...]
  make              Or build the driver for the running kernel    [KDIR=... RUST_SOURCE=... OFA_DIR=...]
  make install      Install it there    [SIGN_KEY=... SIGN_CERT=...]
  make uninstall    Opt out, and remove it from every kernel
  make dist         Pack a source tarball that builds offline, in build/
  make acceptance   Test on real adapters, and compare with C    NETIF=ib0 PEER=host

In a QEMU guest; each does its own set-up, outside the checkout:
  make demo         Ping, iperf3 and faults, on the real mlx5 driver and a modelled ConnectX
  make test         Host tests and the main selftests    [TESTS=... CASES=... JOBS=n]
  make test-full    Every selftest, on all four adapters, and some on the debug kernel
  make test-debug   The selftests under KASAN, lockdep and kmemleak    [TESTS=...]
  make test-install Install, opt in, reboot and purge, on a node with systemd    [TESTS=...]
  make test-arm64   Traffic on an arm64 kernel with 64 KiB pages
  make torture      Random faults under traffic    [SEED=n SECONDS=n KERNEL=debug]
  make bench        Instructions and memory, beside the C driver    [REPEATS=... CASES=...]
  make profile      Those instructions by function    [CASES=... DRIVER=... INTERRUPTS=...]
  make vm           A shell in the guest, or one command    [CMD='...' KERNEL=debug]
All take KERNEL_SERIES=6.12, 7.2 or 7.3. All but demo, test-install and test-arm64 take
ADAPTER=mlx5, mlx5-basic, basic or hfi1.

For developers:
  make lint         rustfmt, clippy, shellcheck, ruff, mypy and licence tags
  make doc          The manual and rustdoc, in build/doc/
  make format       Apply rustfmt and ruff's formatter
  make modules      Build what the guest runs, in build/
  make sysroot      A shell among the build tools, or one command    [CMD='...']
  make setup        Only fill the cache    [CACHE_DIR=... DEBIAN_MIRROR=...]
  make clean        Delete build/; the cache stays

Documentation/testing.rst describes the variables of the tests.
endef

help:
	@:$(info $(HELP))
