# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The steps that bench.py strings together for the guest.

set -euo pipefail
# shellcheck source=../selftests/drivers/net/ipoib/lib/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/../selftests/drivers/net/ipoib/lib/hosts.sh"

bench_start()
{
	# While the guest waits for the host's files its clock leaps ahead, which
	# would run out any timeout. So read the programs first.
	opensm --version >/dev/null || true
	traffic 2>/dev/null || true
	ping -V >/dev/null
	subnet_start
	hosts_start
	wait_connected
}

# interrupts MICROSECONDS
interrupts()
{
	fabric_irq a "$1"
	fabric_irq b "$1"
}

# sample KEY TRAFFIC-ARGUMENT...: prints the instructions of one run.
sample()
{
	local instructions

	instructions=$(traffic "${@:2}" from=a to=b "address=${IPV4[b]}" measure=1)
	echo "sample $1 $instructions"
}

bench_finish()
{
	[[ $DRIVER != ib_ipoib_rs ]] || fabric_verdict a b
}
