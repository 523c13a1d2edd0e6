/* SPDX-License-Identifier: GPL-2.0 */
/* Merges the section of each function and object, and keeps those that only the loader refers to. */
SECTIONS {
	.text 0 : { *(.text .text.*) }
	.rodata 0 : { *(.rodata .rodata.*) }
	.data 0 : { *(.data .data.*) }
	.bss 0 : { *(.bss .bss.*) }
	.modinfo 0 : { KEEP(*(.modinfo)) }
	__param 0 : { KEEP(*(__param)) }
	.init.data 0 : { KEEP(*(.init.data)) }
	.exit.data 0 : { KEEP(*(.exit.data)) }
	/* On x86 the padding before a function is for call thunks, and not for ftrace. */
	/DISCARD/ : { *(__patchable_function_entries) }
}
