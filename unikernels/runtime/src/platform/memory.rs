//! The memory routines that the compiler expects of a C library. The linker script
//! gives them their C names, so that tests on the host can call them too.
//!
//! They are assembly because the compiler would turn such loops into calls to themselves.

core::arch::global_asm!(
    ".pushsection .text.pinnace_memory,\"ax\",@progbits",
    ".globl pinnace_copy, pinnace_fill, pinnace_compare, pinnace_string_len, pinnace_trap",
    // memmove(rdi, rsi, rdx). Up to 32 bytes, both ends are loaded before either is stored.
    "pinnace_copy:",
    "    mov rax, rdi",
    "    cmp rdx, 32",
    "    ja 5f",
    "    cmp edx, 16",
    "    jb 2f",
    "    movups xmm0, [rsi]",
    "    movups xmm1, [rsi + rdx - 16]",
    "    movups [rdi], xmm0",
    "    movups [rdi + rdx - 16], xmm1",
    "    ret",
    "2:  cmp edx, 8",
    "    jb 3f",
    "    mov rcx, [rsi]",
    "    mov rsi, [rsi + rdx - 8]",
    "    mov [rdi], rcx",
    "    mov [rdi + rdx - 8], rsi",
    "    ret",
    "3:  cmp edx, 4",
    "    jb 4f",
    "    mov ecx, [rsi]",
    "    mov esi, [rsi + rdx - 4]",
    "    mov [rdi], ecx",
    "    mov [rdi + rdx - 4], esi",
    "    ret",
    "4:  test edx, edx",
    "    jz 9f",
    "    mov r8d, edx",
    "    shr r8d, 1",
    "    movzx ecx, byte ptr [rsi]",
    "    movzx r9d, byte ptr [rsi + r8]",
    "    movzx esi, byte ptr [rsi + rdx - 1]",
    "    mov [rdi], cl",
    "    mov [rdi + r8], r9b",
    "    mov [rdi + rdx - 1], sil",
    "9:  ret",
    // Longer copies go forwards, unless the target starts inside the source.
    "5:  mov rcx, rdi",
    "    sub rcx, rsi",
    "    cmp rcx, rdx",
    "    jb 7f",
    "    cmp rdx, 2048",
    "    jb 3f",
    // On AMD's Zen 3, `rep movsb` is twenty times slower if the target is just past the source
    // within its page, as when a file is copied behind a short header.
    "    dec ecx",
    "    test ecx, 0xfe0",
    "    jnz 8f",
    "3:  movups xmm2, [rsi + rdx - 32]",
    "    movups xmm3, [rsi + rdx - 16]",
    "    lea rcx, [rdi + rdx - 32]",
    "    cmp rdx, 160",
    "    jbe 6f",
    "    lea rdx, [rcx - 128]",
    "2:  movups xmm0, [rsi]",
    "    movups xmm1, [rsi + 16]",
    "    movups xmm4, [rsi + 32]",
    "    movups xmm5, [rsi + 48]",
    "    movups xmm6, [rsi + 64]",
    "    movups xmm7, [rsi + 80]",
    "    movups xmm8, [rsi + 96]",
    "    movups xmm9, [rsi + 112]",
    "    movups [rdi], xmm0",
    "    movups [rdi + 16], xmm1",
    "    movups [rdi + 32], xmm4",
    "    movups [rdi + 48], xmm5",
    "    movups [rdi + 64], xmm6",
    "    movups [rdi + 80], xmm7",
    "    movups [rdi + 96], xmm8",
    "    movups [rdi + 112], xmm9",
    "    sub rsi, -128",
    "    sub rdi, -128",
    "    cmp rdi, rdx",
    "    jb 2b",
    "6:  movups xmm0, [rsi]",
    "    movups xmm1, [rsi + 16]",
    "    movups [rdi], xmm0",
    "    movups [rdi + 16], xmm1",
    "    add rsi, 32",
    "    add rdi, 32",
    "    cmp rdi, rcx",
    "    jb 6b",
    "    movups [rcx], xmm2",
    "    movups [rcx + 16], xmm3",
    "    ret",
    "7:  movups xmm2, [rsi]",
    "6:  movups xmm0, [rsi + rdx - 16]",
    "    movups [rdi + rdx - 16], xmm0",
    "    sub rdx, 16",
    "    cmp rdx, 16",
    "    ja 6b",
    "    movups [rdi], xmm2",
    "    ret",
    "8:  mov rcx, rdx",
    "    rep movsb",
    "    ret",
    // memset(rdi, esi, rdx). `rep stosb` is slow to start, so a loop does lengths from 16 to 2,047.
    "pinnace_fill:",
    "    lea rcx, [rdx - 16]",
    "    cmp rcx, 2032",
    "    jae 3f",
    "    movzx eax, sil",
    "    imul eax, eax, 0x01010101",
    "    movd xmm0, eax",
    "    pshufd xmm0, xmm0, 0",
    "2:  movups [rdi + rcx], xmm0",
    "    sub rcx, 16",
    "    ja 2b",
    "    movups [rdi], xmm0",
    "    mov rax, rdi",
    "    ret",
    "3:  mov r8, rdi",
    "    mov eax, esi",
    "    mov rcx, rdx",
    "    rep stosb",
    "    mov rax, r8",
    "    ret",
    // memcmp(rdi, rsi, rdx): skips equal words, then compares bytes.
    "pinnace_compare:",
    "2:  cmp rdx, 8",
    "    jb 3f",
    "    mov rax, [rdi]",
    "    cmp rax, [rsi]",
    "    jne 3f",
    "    add rdi, 8",
    "    add rsi, 8",
    "    sub rdx, 8",
    "    jmp 2b",
    "3:  xor eax, eax",
    "4:  sub rdx, 1",
    "    jb 5f",
    "    movzx eax, byte ptr [rdi]",
    "    movzx ecx, byte ptr [rsi]",
    "    inc rdi",
    "    inc rsi",
    "    sub eax, ecx",
    "    jz 4b",
    "5:  ret",
    // strlen(rdi)
    "pinnace_string_len:",
    "    mov rax, -1",
    "2:  inc rax",
    "    cmp byte ptr [rdi + rax], 0",
    "    jne 2b",
    "    ret",
    "pinnace_trap:",
    "    ud2",
    ".popsection",
);

#[cfg(test)]
mod tests {
    unsafe extern "C" {
        fn pinnace_copy(to: *mut u8, from: *const u8, len: usize) -> *mut u8;
        fn pinnace_fill(to: *mut u8, byte: i32, len: usize) -> *mut u8;
        fn pinnace_compare(a: *const u8, b: *const u8, len: usize) -> i32;
    }

    fn pattern() -> Vec<u8> {
        (0..=250).cycle().take(8192).collect()
    }

    #[test]
    fn copies_and_fills_match_the_c_library_at_every_length_and_overlap() {
        let pattern = pattern();
        for len in (0..430).chain([2047, 2048, 3000]) {
            for to in (60..140).chain([4000, 4196, 4197, 4228, 4229]) {
                let (mut ours, mut theirs) = (pattern.clone(), pattern.clone());
                let base = ours.as_mut_ptr();
                theirs.copy_within(100..100 + len, to);
                // SAFETY: `copy_within` has just checked the same ranges.
                let returned = unsafe { pinnace_copy(base.add(to), base.add(100), len) };
                assert_eq!(returned, base.wrapping_add(to));
                assert!(ours == theirs, "{len} bytes to {to}");
                theirs[to..to + len].fill(7);
                // SAFETY: as above.
                assert_eq!(unsafe { pinnace_fill(base.add(to), 7, len) }, base.wrapping_add(to));
                assert!(ours == theirs, "{len} sevens at {to}");
            }
        }
    }

    #[test]
    fn comparisons_match_the_c_library() {
        for (len, changed, byte) in
            (0..30).flat_map(|len| (0..31).flat_map(move |at| [(len, at, 0), (len, at, 255)]))
        {
            let (a, mut b) = (pattern(), pattern());
            b[changed] = byte;
            // SAFETY: both hold more than `len` bytes.
            let ours = unsafe { pinnace_compare(a.as_ptr(), b.as_ptr(), len) };
            assert_eq!(ours.cmp(&0), a[..len].cmp(&b[..len]));
        }
    }
}
