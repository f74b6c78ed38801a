/* A guest: code, constants and data, each on pages of its own, from LOAD_ADDRESS. */

ENTRY(pinnace_entry)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
}

SECTIONS {
    . = 2M;
    .text : { *(.text .text.*) } :text

    . = ALIGN(4K);
    .note.pinnace : { KEEP(*(.note.pinnace)) } :rodata :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata

    . = ALIGN(4K);
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.* COMMON) } :data

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.GNU-stack .comment) }
}

/* What the compiler expects of a C library. */
memcpy = pinnace_copy;
memmove = pinnace_copy;
memset = pinnace_fill;
memcmp = pinnace_compare;
bcmp = pinnace_compare;

/* The prebuilt core library names an unwinder, which an aborting program never calls. */
PROVIDE(rust_eh_personality = pinnace_trap);
PROVIDE(_Unwind_Resume = pinnace_trap);
