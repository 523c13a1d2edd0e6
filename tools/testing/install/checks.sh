# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the scenarios expect of a node, and a stand-in for another RDMA stack.

MODULES=/usr/lib/modules/$KERNEL_RELEASE

# expect_refusal REGEX COMMAND...
expect_refusal()
{
	refused "$1" in_node "${@:2}"
}

# expect_status REGEX
expect_status()
{
	expect_match "$(in_node ib-ipoib-rs status)" "$1" "the status"
}

# With `coexist`, an ordinary `ip link add` can crash the kernel, so only test builds have it.
# expect_no_coexist MODULE-NAME-OR-FILE
expect_no_coexist()
{
	local parameters

	parameters=$(in_node modinfo -k "$KERNEL_RELEASE" -F parm "$1")
	expect_match "$parameters" ipoib_enhanced "the list of parameters"
	expect_failure grep coexist <<<"$parameters"
}

expect_no_trace()
{
	local left

	left=$(in_node find /etc /usr /var/lib/dkms /var/log -xdev -name '*ib[-_]ipoib[-_]rs*' 2>/dev/null) || true
	expect_eq "$left" "" "what is left"
	left=$(in_node lsinitramfs "/boot/initrd.img-$KERNEL_RELEASE")
	expect_failure grep ib_ipoib_rs <<<"$left"
}

# make_foreign_core [TEXT]: leaves /root/ib_core.ko and ib_cm.ko. They are the kernel's, but marked as
# built elsewhere, as MLNX_OFED's are, and with build IDs that follow from TEXT.
make_foreign_core()
{
	local module file

	for module in ib_core ib_cm; do
		file=$NODE/root/$module.ko
		xz -dc "$NODE$MODULES/kernel/drivers/infiniband/core/$module.ko.xz" |
			LC_ALL=C sed 's/intree=Y/xxtree=Y/' >"$file"
		printf '\4\0\0\0\24\0\0\0\3\0\0\0GNU\0%20s' "$module ${1:-}" >"$WORK/note"
		# This also removes the signature.
		objcopy -g "--update-section=.note.gnu.build-id=$WORK/note" "$file"
	done
}

# install_foreign_core TEXT
install_foreign_core()
{
	make_foreign_core "$@"
	install -D -t "$NODE$MODULES/updates" "$NODE"/root/ib_{core,cm}.ko
	in_node depmod "$KERNEL_RELEASE"
}

remove_foreign_core()
{
	rm "$NODE$MODULES"/updates/ib_{core,cm}.ko
	in_node depmod "$KERNEL_RELEASE"
}

# with_foreign_core COMMAND...
with_foreign_core()
{
	install_foreign_core other
	"$@"
	remove_foreign_core
}
