#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel's NFS client on host a and its server on host b, in connected mode.

# shellcheck source=lib/connections.sh
. "$(dirname "$0")/lib/connections.sh"
# shellcheck source=lib/daemons.sh
. "$(dirname "$0")/lib/daemons.sh"

# A prime, so that a block which lands in the wrong place changes the checksum.
PIECE_BYTES=1000003

nfs_start()
{
	needs nfsd nfsv4
	connected
	set_mode a connected
	set_mode b connected
	wait_for uses_a_connection
	EXPORT=$CASE_DIR/export MOUNT=$CASE_DIR/mount
	mkdir -p "$EXPORT" "$MOUNT"
	head -c $PIECE_BYTES /dev/urandom >"$CASE_DIR/piece"

	trap nfs_stop EXIT
	busybox mount -t tmpfs -o size=100% tmpfs "$EXPORT"
	busybox mount -t tmpfs tmpfs /var/lib/nfs
	on b busybox mount -t nfsd nfsd /proc/fs/nfsd
	: >/var/lib/nfs/etab
	on b exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check "${IPV4[a]}:$EXPORT"
	background_on b rpc.mountd --foreground --no-nfs-version 2 --no-nfs-version 3
	on b rpc.nfsd --no-nfs-version 3 --grace-time 10 2
	wait_for_daemon grep -q Y /proc/fs/nfsd/v4_end_grace
	# With `soft`, a link that stays dead fails the case and does not hang it.
	on a busybox mount -t nfs4 -o "vers=4.2,soft,addr=${IPV4[b]},clientaddr=${IPV4[a]}" \
		"${IPV4[b]}:/" "$MOUNT"
}

nfs_stop()
{
	busybox umount -fl "$MOUNT" || true
	echo 0 >/proc/fs/nfsd/threads || true
	on b exportfs -f || true
	busybox umount -l /proc/fs/nfsd /var/lib/nfs "$EXPORT" || true
}

# contents PIECES
contents()
{
	local pieces=()

	while ((${#pieces[@]} < $1)); do
		pieces+=("$CASE_DIR/piece")
	done
	cat "${pieces[@]}"
}

# write_file PIECES
write_file()
{
	contents "$1" | dd "of=$MOUNT/file" bs=1M iflag=fullblock conv=notrunc,fsync status=none
}

copy_arrives_whole()
{
	local pieces sum

	pieces=$(scaled 8 64)
	nfs_start
	sum=$(contents "$pieces" | md5sum)
	counter_rises b rc_received $((pieces * PIECE_BYTES / 65520)) write_file "$pieces"
	expect_eq "$(md5sum <"$EXPORT/file")" "$sum" "the checksum on the server"
	counter_rises a rc_received $((pieces * PIECE_BYTES / 65520)) \
		dd "if=$MOUNT/file" "of=$CASE_DIR/copy" bs=1M iflag=direct status=none
	expect_eq "$(md5sum <"$CASE_DIR/copy")" "$sum" "the checksum of what was read back"
	rm "$CASE_DIR/copy"
}

# vm_count NAME: sets REPLY.
vm_count()
{
	[[ $'\n'$(</proc/vmstat) =~ $'\n'$1\ ([0-9]+) ]] && REPLY=${BASH_REMATCH[1]}
}

# take_memory MIB: all but that much, until the export is unmounted.
take_memory()
{
	echo 3 >/proc/sys/vm/drop_caches
	[[ $(</proc/meminfo) =~ MemAvailable:\ +([0-9]+) ]]
	fallocate -l $((BASH_REMATCH[1] - $1 * 1024))KiB "$EXPORT/ballast"
}

# writer_advanced PID MESSAGES: b has received that many, or the writer is done.
writer_advanced()
{
	counter_is b rc_received -ge "$2" || fabric_process_gone "$1"
}

# The file is several times the free memory, so its pages have to be written back
# and reclaimed as it goes. The server's copy has its pages beforehand.
reconnects_while_memory_is_short()
{
	local pieces=192 ends=(a b) drops=0 writer reclaimed before

	nfs_start
	fallocate -l $((pieces * PIECE_BYTES)) "$EXPORT/file"
	take_memory 32
	vm_count pgsteal_file
	reclaimed=$REPLY
	background write_file $pieces
	writer=$!
	until fabric_process_gone $writer; do
		counter_read b rc_received
		wait_for_daemon writer_advanced $writer $((REPLY + 64))
		vm_count pgsteal_file
		before=$REPLY
		vm_count nr_dirty
		if ((before > reclaimed && REPLY > 0)); then
			fabric_rc "${ends[drops++ % 2]}" err
		fi
	done
	wait $writer
	vm_count pgsteal_file
	note "$drops drops with dirty pages, while $(((REPLY - reclaimed) / 256)) MiB were reclaimed"
	rm "$EXPORT/ballast"
	expect_ge $drops 4 "the number of drops"
	expect_eq "$(md5sum <"$EXPORT/file")" "$(contents $pieces | md5sum)" "the checksum"
}

run_driver_cases copy_arrives_whole "$(only_full reconnects_while_memory_is_short)"
