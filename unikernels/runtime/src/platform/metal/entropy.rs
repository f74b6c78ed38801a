//! The seed of the guest's generator, from every source that the machine has.

use std::arch::x86_64::{__cpuid, __cpuid_count, _rdrand64_step, _rdseed64_step};

/// How often RDSEED or RDRAND is tried, since either may find its pool empty for a moment.
const TRIES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error(
    "there is no source of entropy: no RDSEED, no RDRAND and no virtio-rng. Change one setting:\n  \
     Proxmox: set the processor's type to host, or add a VirtIO RNG under Hardware\n  \
     libvirt: set the CPU mode to host-passthrough, or add an RNG device\n  \
     QEMU: add `-cpu max`, or `-device virtio-rng-pci` (on microvm, virtio-rng-device)"
)]
pub struct NoEntropy;

/// Fills `seed`, and leaves no copy of it on the stack. `device` fills its argument from
/// virtio-rng, if there is one. One good source is enough.
pub fn gather(
    seed: &mut [u8; 32],
    device: impl FnOnce(&mut [u8]) -> bool,
) -> Result<(), NoEntropy> {
    let result = mix_sources(seed, device);
    zeroize::zeroize_stack::<{ 32 << 10 }>();
    result
}

#[inline(never)]
fn mix_sources(
    seed: &mut [u8; 32],
    device: impl FnOnce(&mut [u8]) -> bool,
) -> Result<(), NoEntropy> {
    let has_rdseed = __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ebx & 1 << 18 != 0;
    let has_rdrand = __cpuid(1).ecx & 1 << 30 != 0;
    let mut from_device = [0; 32];
    let sources = [
        // SAFETY: the processor has the instruction.
        has_rdseed.then(|| read_words(|word| unsafe { _rdseed64_step(word) })).flatten(),
        // SAFETY: the processor has the instruction.
        has_rdrand.then(|| read_words(|word| unsafe { _rdrand64_step(word) })).flatten(),
        device(&mut from_device).then_some(from_device),
    ];
    let mix = |a: [u8; 32], b: [u8; 32]| std::array::from_fn(|index| a[index] ^ b[index]);
    *seed = sources.into_iter().flatten().filter(is_not_stuck).reduce(mix).ok_or(NoEntropy)?;
    Ok(())
}

fn read_words(step: impl Fn(&mut u64) -> i32) -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    for chunk in bytes.chunks_exact_mut(8) {
        let mut word = 0;
        (0..TRIES).find(|_| step(&mut word) == 1)?;
        chunk.copy_from_slice(&word.to_ne_bytes());
    }
    Some(bytes)
}

/// Whether a source's words differ. Some processors report success and give the same word every
/// time.
fn is_not_stuck(bytes: &[u8; 32]) -> bool {
    bytes[..8] != bytes[8..16] && bytes[16..24] != bytes[24..]
}
