//! The buffers through which bytes pass from one socket to another. A buffer is taken only when the
//! destination has room for what will be read into it, so none is held while a transfer waits.

use alloc::vec::Vec;

use pinnace_dma::{FreeList, Lease};
use pinnace_http::http1::client::MAX_UPSTREAM_HEAD;

/// The length of a scratch buffer, which holds the longest head of a response.
pub const SCRATCH_LEN: usize = MAX_UPSTREAM_HEAD;

/// The spare scratch buffers.
pub struct Scratch {
    buffers: FreeList<Vec<u8>>,
    heads: FreeList<Vec<u8>>,
}

impl Scratch {
    pub fn new() -> Self {
        Self { buffers: FreeList::new(2), heads: FreeList::new(1) }
    }

    /// A buffer of [`SCRATCH_LEN`] bytes, with any contents.
    #[inline]
    pub fn buffer(&self) -> Lease<'_, Vec<u8>> {
        self.buffers.lease(|| alloc::vec![0; SCRATCH_LEN])
    }

    /// An empty vector, in which to build the head of a request or a compressed part.
    #[inline]
    pub fn head(&self) -> Lease<'_, Vec<u8>> {
        let mut head = self.heads.lease(Vec::new);
        head.clear();
        head
    }

    /// The number of buffers of both kinds that are not in use.
    #[cfg(test)]
    pub fn spare(&self) -> usize {
        self.buffers.len() + self.heads.len()
    }
}
