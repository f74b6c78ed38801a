//! The TTL option, which TCP and UDP sockets share.

use std::{io, num::NonZeroU8};

use rustix::io::Errno;

pub const DEFAULT_TTL: NonZeroU8 = NonZeroU8::new(64).unwrap();

/// Converts the argument of `set_ttl`. Anything outside 1 to 255 is `EINVAL`, as on Linux.
pub fn hop_limit(ttl: u32) -> io::Result<NonZeroU8> {
    u8::try_from(ttl).ok().and_then(NonZeroU8::new).ok_or(Errno::INVAL.into())
}
