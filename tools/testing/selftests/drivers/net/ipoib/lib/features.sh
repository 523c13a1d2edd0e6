# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Skips a case that needs more than this kernel has.

# needs MODULE...
needs()
{
	modprobe -qa "$@" || skip "the kernel lacks one of: $*"
}

needs_inotify()
{
	[[ -d /proc/sys/fs/inotify ]] || skip "the kernel has no inotify"
}
