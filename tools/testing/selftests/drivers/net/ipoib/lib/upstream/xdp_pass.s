# SPDX-License-Identifier: GPL-2.0
#
# Stands in for the selftests' xdp_dummy.bpf.o, which only Clang could compile: two
# BPF programs that pass every packet, as data for the host's assembler.

	.macro	program, name, section
	.section \section, "ax"
	.globl	\name
	.type	\name, @function
\name:
	.byte	0xb7, 0, 0, 0, 2, 0, 0, 0	# r0 = XDP_PASS
	.byte	0x95, 0, 0, 0, 0, 0, 0, 0	# exit
	.size	\name, . - \name
	.endm

	program	pass, xdp
	program	pass_fragments, xdp.frags

	.section license, "aw"
	.asciz	"GPL"
