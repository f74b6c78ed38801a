/* As in real images: the notes are among the code, and the BSS has a segment of its own. */

ENTRY(start)

PHDRS {
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
    zeroes PT_LOAD FLAGS(6);
    abi PT_NOTE FLAGS(4);
    manifest PT_NOTE FLAGS(4);
}

SECTIONS {
    . = 1M;
    .text : { *(.text .text.* .rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.*) } :text
    .note.abi : { KEEP(*(.note.abi)) } :text :abi
    .note.manifest : { KEEP(*(.note.manifest)) } :text :manifest
    .data ALIGN(4K) : { LONG(1) *(.data .data.*) } :data
    .bss ALIGN(4K) : { *(.bss .bss.* COMMON) } :zeroes
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.GNU-stack .comment) }
}

memcpy = pinnace_copy;
memmove = pinnace_copy;
memset = pinnace_fill;
memcmp = pinnace_compare;
bcmp = pinnace_compare;
rust_eh_personality = pinnace_trap;
_Unwind_Resume = pinnace_trap;
