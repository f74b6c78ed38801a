//! bcrypt, in steps so short that other requests go on meanwhile. The crates for it work in one call.

use alloc::{boxed::Box, vec::Vec};
use core::{future::poll_fn, task::Poll};

use blowfish::Blowfish;

/// Only so many bytes of a password and its terminating zero count.
const MAX_KEY_LEN: usize = 72;

/// Hashes a password with `rounds` rounds. A round takes as long as a few dozen requests.
pub async fn hash(password: &[u8], salt: &[u8; 16], rounds: u64) -> [u8; 23] {
    let key = Vec::from_iter(password.iter().copied().chain([0]).take(MAX_KEY_LEN));
    let mut cipher = Box::new(Blowfish::bc_init_state());
    cipher.salted_expand_key(salt, &key);
    let mut left = rounds;
    poll_fn(|context| {
        let Some(after) = left.checked_sub(1) else { return Poll::Ready(()) };
        cipher.bc_expand_key(&key);
        cipher.bc_expand_key(salt);
        left = after;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    let mut text = *b"OrpheanBeholderScryDoubt";
    for block in text.as_chunks_mut::<8>().0 {
        let halves = block.as_chunks_mut::<4>().0;
        let words = [halves[0], halves[1]].map(u32::from_be_bytes);
        halves.copy_from_slice(
            &(0..64).fold(words, |it, _| cipher.bc_encrypt(it)).map(u32::to_be_bytes),
        );
    }
    core::array::from_fn(|index| text[index])
}
