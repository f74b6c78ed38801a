//! Decides whether a request may begin, so that no route takes the memory that the others need.
//!
//! A route gets another request only while some memory is free for each request that it has
//! already. One route alone can so use most of the memory, but never all: the busier it is, the
//! more it must leave. Routes that are all at their limit end up with equal numbers of requests.

use alloc::{rc::Rc, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    future::poll_fn,
    ptr,
    time::Duration,
};

use pinnace_runtime::{
    memory::{self, Level, Reservation},
    time,
};

use crate::wait_queue::WaitQueue;

/// The memory that must be free for each request that a route has.
const FREE_FOR_EACH: usize = 2 << 10;
/// A route with fewer requests than this gets another even when memory is short.
const GUARANTEED: usize = 4;
/// The longest that a request waits before it is refused.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How often a waiting request looks for memory that something other than a request has freed.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// One route's requests.
#[derive(Default)]
pub struct RouteLoad {
    /// Each request under way holds a clone of this.
    token: Rc<()>,
    waiting: WaitQueue,
    /// Whether the route only sends, and reads neither a request's body nor an upstream.
    only_sends: bool,
}

impl RouteLoad {
    pub fn new(only_sends: bool) -> Self {
        Self { only_sends, ..Self::default() }
    }

    #[inline]
    fn active(&self) -> usize {
        Rc::strong_count(&self.token) - 1
    }

    #[inline]
    fn has_room(&self) -> bool {
        match self.active() {
            ..GUARANTEED => memory::has_room(0, Level::Essential),
            active => memory::has_room(active * FREE_FOR_EACH, Level::Requests),
        }
    }
}

/// Admits the requests of all routes.
#[derive(Default)]
pub struct Admission {
    /// The routes whose requests have had to wait, and may still be waiting.
    contended: RefCell<Vec<&'static RouteLoad>>,
    /// The number of requests that have a [`Permit`].
    active: Cell<usize>,
}

impl Admission {
    /// Admits a request if it need not wait.
    #[inline]
    pub fn try_admit(&self, route: &'static RouteLoad) -> Option<Permit<'_>> {
        route.has_room().then(|| self.permit(route))
    }

    /// Waits briefly for a request to be admitted. Returns `None` if it must be refused.
    pub async fn wait(&self, route: &'static RouteLoad) -> Option<Permit<'_>> {
        // A request takes memory while it waits, too.
        if !memory::has_room(route.waiting.len() * FREE_FOR_EACH, Level::Requests) {
            return None;
        }
        if !self.contended.borrow().iter().any(|&it| ptr::eq(it, route)) {
            self.contended.borrow_mut().push(route);
        }
        let (waiter, deadline) = (route.waiting.join(), time::now() + MAX_WAIT);
        while time::now() < deadline {
            let turn = poll_fn(|context| waiter.poll_turn(context));
            if time::timeout(RETRY_INTERVAL, turn).await.is_some() || route.has_room() {
                return Some(self.permit(route));
            }
        }
        None
    }

    /// The number of requests that are being answered.
    pub fn active(&self) -> usize {
        self.active.get()
    }

    /// The number of requests that wait to be admitted.
    pub fn waiting(&self) -> usize {
        self.contended.borrow().iter().map(|route| route.waiting.len()).sum()
    }

    #[inline]
    fn permit(&self, route: &'static RouteLoad) -> Permit<'_> {
        self.active.update(|count| count + 1);
        let _reservation = Reservation::new(!route.only_sends);
        Permit { admission: self, route, token: Some(route.token.clone()), _reservation }
    }

    /// Lets a waiting request follow one of `finished` that has ended. The least busy route goes
    /// first, and one that is busier than `finished` gets nothing.
    #[cold]
    fn admit_successor(&self, finished: &RouteLoad) {
        let mut contended = self.contended.borrow_mut();
        contended.retain(|route| route.waiting.len() > 0);
        if let Some(next) = contended.iter().min_by_key(|route| route.active())
            && next.active() <= finished.active()
            && memory::has_room(0, Level::Essential)
        {
            next.waiting.wake_first();
        }
    }
}

/// The right of one request to be answered. It counts against its route until it is dropped.
pub struct Permit<'a> {
    admission: &'a Admission,
    route: &'static RouteLoad,
    token: Option<Rc<()>>,
    _reservation: Reservation,
}

impl Permit<'_> {
    /// Turns the permit into a token that goes on counting against the route, for a WebSocket or a
    /// download that outlives its request.
    pub fn into_token(mut self) -> Rc<()> {
        self.token.take().unwrap_or_default()
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.admission.active.update(|count| count - 1);
        if self.token.take().is_some() && !self.admission.contended.borrow().is_empty() {
            self.admission.admit_successor(self.route);
        }
    }
}
