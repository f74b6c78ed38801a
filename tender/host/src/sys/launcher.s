# The only code in a guest's process that is not the guest's. It needs no stack.
.pushsection .rodata.pinnace_launcher, "a"
.globl pinnace_launcher
.hidden pinnace_launcher
pinnace_launcher:
    # The script: entry, stack pointer, boot info, a count, then that many steps.
    # A step: a call's number, its six arguments, and whether it may fail.
    movabs rbp, {script}
    lea rbx, [rbp + 32]
    mov r12, [rbp + 24]
2:  mov rax, [rbx]
    mov rdi, [rbx + 8]
    mov rsi, [rbx + 16]
    mov rdx, [rbx + 24]
    mov r10, [rbx + 32]
    mov r8, [rbx + 40]
    mov r9, [rbx + 48]
    syscall
    cmp rax, -4095
    jb 3f
    cmp qword ptr [rbx + 56], 0
    je 4f
3:  add rbx, 64
    dec r12
    jnz 2b
    mov rax, [rbp]
    mov rsp, [rbp + 8]
    mov rdi, [rbp + 16]
    xor ebp, ebp
    jmp rax

    # A step failed. The report: -1, the error, and the call's number.
4:  movabs rcx, {report}
    neg rax
    mov [rcx + 8], rax
    mov rax, [rbx]
    mov [rcx + 16], rax
    mov rdi, -1
    jmp 5f

    # The handler of every fault, with the signal, its siginfo_t and the ucontext_t.
    # The report: the signal, si_addr, si_syscall, and the saved RIP, error code and vector.
.org pinnace_launcher + {handler}
    movabs rcx, {report}
    mov rax, [rsi + 16]
    mov [rcx + 8], rax
    mov eax, [rsi + 24]
    mov [rcx + 16], rax
    mov rax, [rdx + 168]
    mov [rcx + 24], rax
    mov rax, [rdx + 192]
    mov [rcx + 32], rax
    mov rax, [rdx + 200]
    mov [rcx + 40], rax
5:  mov [rcx], rdi
    mov edi, 1
    mov eax, 231 # exit_group
    syscall
.org pinnace_launcher + {len}
.popsection
