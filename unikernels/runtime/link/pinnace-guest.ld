/* A guest: code, constants and data, each on pages of its own. */

ENTRY(pinnace_entry)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
}

SECTIONS {
    /* UEFI firmware keeps memory of its own in the first 24 MiB. */
    . = 32M;
    pinnace_code = .;
    /* Multiboot2 looks for its header in the first 32 KiB of the file. */
    .text : { KEEP(*(.text.pinnace_boot)) *(.text .text.*) } :text

    . = ALIGN(4K);
    pinnace_constants = .;
    .note.pinnace : { KEEP(*(.note.pinnace)) } :rodata :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata

    . = ALIGN(4K);
    pinnace_data = .;
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.* COMMON) } :data

    /* Where an image puts its archive. */
    pinnace_site = ALIGN(4K);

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
