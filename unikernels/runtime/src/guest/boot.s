# All of ring 0 on bare metal: from either boot protocol to ring 3, and the way back
# for halting, for new page tables, for MSRs, for interrupts and for exceptions.

.pushsection .note.pinnace, "a", @note
.balign 4
    .long 4, 8, 18                      # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad .Lpvh
.popsection

.pushsection .text.pinnace_boot, "ax", @progbits
.balign 8
    .long 0xe85250d6, 0, 80, 0x100000000 - 0xe85250d6 - 80
    .long 3, 12, .Lmultiboot2, 0        # the entry address
    .long 0x10004, 12, 2, 0             # optional: a text screen will do
    .long 0x10005, 20, 0, 0, 32, 0      # optional: a framebuffer, which is all that UEFI has
    .long 0, 8                          # the end

# Both arrive in 32-bit protected mode without paging, with their information at ebx.
.code32
.Lpvh:
    mov eax, 0x336ec578
.Lmultiboot2:
    cli
    cld
    mov edi, eax
    mov esi, ebx

    mov eax, 1
    cpuid
    bt edx, 9                           # a local APIC
    jnc .Lunfit
    mov eax, 0x80000001
    cpuid
    not edx
    test edx, 1 << 29 | 1 << 20         # long mode and no-execute
    jnz .Lunfit

    # Until Rust has made the real tables: the first 4 GiB, open to all, in large pages.
    mov dword ptr [.Ltables], offset .Ltables + 0x1007
    xor ecx, ecx
2:  mov eax, ecx
    shl eax, 21
    or eax, 0x87
    mov [.Ltables + 0x2000 + ecx * 8], eax
    mov eax, ecx
    shr eax, 9
    mov edx, eax
    shl eax, 12
    add eax, offset .Ltables + 0x2007
    mov [.Ltables + 0x1000 + edx * 8], eax
    inc ecx
    cmp ecx, 2048
    jne 2b

    # x2APIC mode stays on, since the firmware may have locked it. A hypervisor serves it faster.
    mov eax, 1
    cpuid
    not ecx
    mov ebx, ecx
    mov ecx, 0x1b
    rdmsr
    bts eax, 11
    wrmsr
    test ebx, 1 << 31 | 1 << 21         # a hypervisor, and x2APIC
    jnz 3f
    bts eax, 10
    wrmsr
3:  bt eax, 10
    jc 3f
    and eax, -4096
    mov [pinnace_apic], eax             # It stays zero in x2APIC mode.
3:
    mov eax, 0x660                      # PAE, machine checks, and SSE with its exceptions
    mov cr4, eax
    # Cryptography looks for AES-NI and AVX only where XSAVE is on.
    mov eax, 1
    cpuid
    bt ecx, 26
    jnc 3f
    mov eax, 0x40660
    mov cr4, eax
    mov eax, 13
    xor ecx, ecx
    cpuid
    and eax, 0xe7                       # the FPU, SSE, AVX and AVX-512, as far as there are
    xor ecx, ecx
    xor edx, edx
    xsetbv
3:
    mov eax, offset .Ltables
    mov cr3, eax
    mov ecx, 0xc0000080
    mov eax, 0x900                      # long mode and no-execute; no syscall
    xor edx, edx
    wrmsr
    mov eax, 0x80010033                 # paging, write protection, the FPU
    mov cr0, eax
    lgdt [.Lgdt_pointer]
    .byte 0xea                          # a far jump
    .long .Llong_mode
    .word 0x08

.Lunfit:
    mov esi, offset .Lunfit_text + 2
    mov edi, 0xb8000                    # the text screen
    mov ah, 0x4f
2:  lodsb
    stosw
    cmp byte ptr [esi], 13
    jne 2b
    mov esi, offset .Lunfit_text
2:  mov dx, 0x3fd
    mov ecx, 10000
3:  in al, dx
    test al, 0x20
    loopz 3b
    mov dl, 0xf8
    outsb
    cmp byte ptr [esi], 0
    jne 2b
4:  hlt
    jmp 4b
.Lunfit_text:
    .ascii "\r\nerror: the processor lacks 64-bit mode, no-execute or a local APIC; "
    .asciz "turn them on in the firmware, or use -cpu max\r\n"

.code64
.Llong_mode:
    mov eax, 0x10
    mov ss, eax
    mov esp, offset .Lkernel_stack_end
    mov edi, edi
    mov esi, esi
    mov eax, offset .Ltss
    mov [rax + 4], rsp
    mov word ptr [rax + 102], 104       # a bitmap of zeroes allows every port
    mov [.Lgdt + 0x2a], ax
    shr eax, 16
    mov [.Lgdt + 0x2c], al
    mov [.Lgdt + 0x2f], ah
    mov eax, 0x28
    ltr ax
    lidt [.Lidt_pointer]
    # Entering ring 3 would clear a ring-0 selector in FS, and on some processors its base too.
    mov eax, 0x1b
    mov fs, eax
    mov ecx, 0xc0000100                 # the FS base, which is the thread pointer
    mov eax, offset pinnace_thread_pointer
    xor edx, edx
    wrmsr
    mov eax, offset {start}

# Calls rax in ring 3, on the boot stack, with interrupts off and every port allowed.
.Lto_ring_3:
    push 0x1b
    mov ebx, offset .Lboot_stack_end - 8
    push rbx
    push 0x3002
    push 0x23
    push rax
    iretq

# `int` from ring 3 hangs some hypervisors, so the way in is an invalid opcode.
.globl pinnace_call
pinnace_call:
    ud2
    ret

.globl pinnace_invalid_opcode
pinnace_invalid_opcode:
    cmp qword ptr [rsp], offset pinnace_call
    jne pinnace_exceptions + 6 * 8
    add qword ptr [rsp], 2
    mov ecx, esi
    cmp rdi, 1
    jb 2f
    je 3f
    cmp rdi, 3
    jb 4f
    je 5f
    mov cr3, rdi
    iretq
2:  sti                                 # 0: wait for an interrupt
    hlt
    iretq
3:  rdmsr                               # 1: read the low half of the MSR esi
    iretq
4:  mov eax, edx                        # 2: write rdx to the MSR esi
    shr rdx, 32
    wrmsr
    iretq
5:  lidt [.Lno_idt]                     # 3: reset the processor by a triple fault
    ud2

.globl pinnace_interrupt, pinnace_spurious, pinnace_ignore
pinnace_interrupt:
    push rax
    mov rax, [pinnace_apic]
    test rax, rax
    jz 2f
    mov dword ptr [rax + 0xb0], 0       # end of interrupt
    jmp 3f
2:  push rcx
    push rdx
    mov ecx, 0x80b                      # the same in x2APIC mode
    xor edx, edx
    wrmsr
    pop rdx
    pop rcx
3:  pop rax
pinnace_spurious:
    # A line that is still up must wait until its driver has run.
    btr qword ptr [rsp + 16], 9
pinnace_ignore:
    iretq

.balign 8
.globl pinnace_exceptions
pinnace_exceptions:
.set .Lvector, 0
.rept 32
    .byte 0x6a, .Lvector                # push
    jmp .Lexception
    .balign 8
    .set .Lvector, .Lvector + 1
.endr
.Lexception:
    pop rdi
    # The frame starts on 16 bytes, so its alignment tells whether it has an error code.
    xor esi, esi
    test spl, 8
    jnz 2f
    pop rsi
2:  mov rdx, cr2
    mov rcx, [rsp]
    mov r8, rax
    mov r9, [rsp + 24]
    mov eax, offset {report}
    jmp .Lto_ring_3
.popsection

.pushsection .data.pinnace_boot, "aw", @progbits
.balign 8
.Lgdt:
    .quad 0
    .quad 0x00af9b000000ffff, 0x00cf93000000ffff    # ring 0: code, data
    .quad 0x00cff3000000ffff, 0x00affb000000ffff    # ring 3: data, code
    .quad 0x0000890000002068, 0                     # the TSS, without its address
.Lgdt_pointer:
    .word 7 * 8 - 1
    .quad .Lgdt
.Lidt_pointer:
    .word 256 * 16 - 1
    .quad pinnace_gates
.Lno_idt:
    .skip 10
.popsection

.pushsection .bss.pinnace_boot, "aw", @nobits
.balign 4096
.Ltables:
    .skip 6 * 4096
.globl pinnace_gates, pinnace_apic
pinnace_gates:
    .skip 4096
    .skip 1024
.Lkernel_stack_end:
    .skip 64 * 1024
.Lboot_stack_end:
pinnace_apic:
    .skip 8
.Ltss:
    .skip 104 + 8193
.popsection
