//! How a guest keeps named blobs on the host.
//!
//! The guest encodes a [`Request`] with postcard, and sends it in parts as
//! [`ToHost::State`](crate::ToHost::State). Its [`Reply`] comes back in the same way. The guest sends
//! no other request meanwhile. It has a store if its arguments include `state=yes`.

use serde::{Deserialize, Serialize};

/// The most blobs in a store, and the most locks that a guest holds.
pub const MAX_BLOBS: usize = 256;
/// The size of the largest blob.
pub const MAX_BLOB: usize = 16 << 10;
/// The length of the longest name.
pub const MAX_NAME: usize = 100;
/// The length of the longest encoded request or reply.
pub const MAX_ENCODED: usize = MAX_BLOB + MAX_NAME + 16;

/// The GPT type of the partition in which a guest with no tender keeps its blobs, in the byte order of
/// the disk. It is 8f3c1e52-7a0b-4d69-9b41-50696e6e6163.
pub const PARTITION_TYPE: [u8; 16] = 0x6361_6e6e_6950_419b_4d69_7a0b_8f3c_1e52_u128.to_le_bytes();

/// What a guest asks of its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Return the blob of this name.
    Read(&'a str),
    /// Replace the blob of this name. After a crash it is whole, and is either the old one or the new one.
    Write(&'a str, &'a [u8]),
    /// Take the lock of this name, unless any guest of the store has it. It ends with the guest.
    Lock(&'a str),
    /// Release a lock.
    Unlock(&'a str),
}

/// The answer to a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply<'a> {
    /// The request has been carried out. For a read, these are the blob's bytes.
    Done(&'a [u8]),
    /// The blob does not exist, or the lock is taken.
    Unavailable,
    /// The request has failed, for this reason.
    Failed(&'a str),
}

impl Request<'_> {
    /// Whether the name and the size are within the limits. A valid name is a plain file name.
    pub fn is_valid(&self) -> bool {
        let (Self::Read(name) | Self::Write(name, _) | Self::Lock(name) | Self::Unlock(name)) =
            self;
        let is_plain =
            |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || b"-_.".contains(&it);
        (1..=MAX_NAME).contains(&name.len())
            && name.bytes().all(is_plain)
            && !name.starts_with(['.', '-'])
            && !matches!(self, Self::Write(_, bytes) if bytes.len() > MAX_BLOB)
    }
}
