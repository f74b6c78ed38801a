//! The buffers of one forwarded request or WebSocket.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

use pinnace_http::http1::client::MAX_UPSTREAM_HEAD;

/// The bytes on their way to an upstream and from it.
pub struct ProxyBuffers {
    pub to_upstream: Vec<u8>,
    /// How much of `to_upstream` has been sent.
    pub sent: usize,
    pub from_upstream: Box<[u8]>,
    /// The part of `from_upstream` that has been received and not yet forwarded.
    pub unread: Range<usize>,
}

impl ProxyBuffers {
    /// The most memory that the buffers take. A request's head grows by the headers added to it.
    pub const FOOTPRINT: usize = 3 * MAX_UPSTREAM_HEAD;

    pub fn new() -> Box<Self> {
        let from_upstream = vec![0; MAX_UPSTREAM_HEAD].into();
        Box::new(Self { to_upstream: Vec::new(), sent: 0, from_upstream, unread: 0..0 })
    }

    pub fn clear(&mut self) {
        self.to_upstream.clear();
        (self.sent, self.unread) = (0, 0..0);
    }

    pub fn unread(&self) -> &[u8] {
        &self.from_upstream[self.unread.clone()]
    }
}
