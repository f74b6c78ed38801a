//! The guest's cryptographic random generator.
//!
//! Its whole state is one ChaCha20 key, which each request replaces with the first bytes of that
//! key's own stream. A disclosure of memory therefore reveals nothing that was generated before.

use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};
use pinnace_abi::SEED_LEN;

/// More than the stack frames of one request take, in which copies of the old key remain.
const STACK_TO_ERASE: usize = 4096;

pub struct Generator {
    /// The key stays where the seed was put, since moving it would leave a copy behind.
    key: &'static mut [u8; SEED_LEN],
}

impl Generator {
    /// Takes the seed's memory as its state. The first request overwrites the seed.
    pub fn new(seed: &'static mut [u8; SEED_LEN]) -> Self {
        Self { key: seed }
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.generate(bytes);
        zeroize::zeroize_stack::<STACK_TO_ERASE>();
    }

    #[inline(never)]
    fn generate(&mut self, bytes: &mut [u8]) {
        let mut stream = ChaCha20Rng::from_seed(*self.key);
        stream.fill_bytes(self.key);
        stream.fill_bytes(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_request_replaces_the_key_and_no_output_repeats_a_key() {
        let mut generator = Generator::new(Box::leak(Box::new([7; SEED_LEN])));
        let mut seen = HashSet::from([*generator.key]);
        for _ in 0..100 {
            let mut output = [0; SEED_LEN];
            generator.fill(&mut output);
            assert!(seen.insert(output) && seen.insert(*generator.key));
        }
    }

    #[test]
    fn the_output_is_the_chacha20_stream_after_the_next_key() {
        // RFC 8439, appendix A.1, test vector 1: the stream of the all-zero key.
        let (mut generator, mut output) = (Generator::new(Box::leak(Box::default())), [0; 4]);
        generator.fill(&mut output);
        assert_eq!(generator.key[..4], [0x76, 0xb8, 0xe0, 0xad]);
        assert_eq!(output, [0xda, 0x41, 0x59, 0x7c]);
    }
}
