/* A guest: code, constants and data, each on pages of its own. */

ENTRY(pinnace_entry)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
    tls PT_TLS FLAGS(4);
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
    .init_array : {
        pinnace_constructors = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
        KEEP(*(.init_array))
        pinnace_constructors_end = .;
    } :rodata
    .got : { *(.got .got.*) } :rodata

    . = ALIGN(4K);
    pinnace_data = .;
    /* There is one thread, so the template of its thread-locals is used in place. The thread
       pointer is the aligned end of that block, and points to its own address. */
    .tdata : { KEEP(*(.tdata.pinnace)) *(.tdata .tdata.* .tbss .tbss.*) . = ALIGN(8); } :data :tls
    .thread_pointer ALIGN(MAX(ALIGNOF(.tdata), 8)) : {
        pinnace_thread_pointer = .;
        QUAD(pinnace_thread_pointer)
    } :data
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.* COMMON) } :data

    /* Where an image puts its archive. */
    pinnace_site = ALIGN(4K);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .fini_array* .gcc_except_table* .note.GNU-stack .comment) }
}

INCLUDE pinnace-libc.ld
