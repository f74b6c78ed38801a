//! Chooses among a route's upstreams.

use alloc::vec::Vec;
use core::{cell::Cell, net::SocketAddr};

use pinnace_settings::MAX_UPSTREAMS;

use super::backend::{Backend, InUse};

/// The upstreams that a request has been sent to, one bit for each.
pub type Tried = u64;
const _: () = assert!(MAX_UPSTREAMS <= Tried::BITS as usize);

pub struct Balancer {
    /// There is at least one.
    pub backends: Vec<Backend>,
    /// The upstream that wins the next tie.
    next: Cell<usize>,
}

impl Balancer {
    pub fn new(backends: Vec<Backend>) -> Self {
        Self { backends, next: Cell::new(0) }
    }

    pub fn has_untried(&self, tried: Tried) -> bool {
        (tried.count_ones() as usize) < self.backends.len()
    }

    /// The untried upstream with the fewest requests, of those that work. If none works, the others are
    /// tried all the same. A client in the middle of a login returns to where it began.
    pub fn choose(&'static self, tried: &mut Tried, login_client: Option<SocketAddr>) -> InUse {
        let count = self.backends.len();
        let untried =
            (self.next.get()..count).chain(0..self.next.get()).filter(|it| *tried & 1 << it == 0);
        let best = untried.min_by_key(|&index| {
            let backend = &self.backends[index];
            (!login_client.is_some_and(|it| backend.has_login(it)), backend.rank())
        });
        let index = best.unwrap_or(0);
        *tried |= 1 << index;
        self.next.set(index + 1);
        self.backends[index].begin_request()
    }
}
