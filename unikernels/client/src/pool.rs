//! Idle connections that a client may use again.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use pinnace_runtime::time::{self, Instant};

use crate::http1::Connection;

const MAX_IDLE: usize = 32;
/// Few servers close an idle connection sooner, so a request seldom meets one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Whether TLS is used, a host and a port.
pub type Origin = (bool, String, u16);

#[derive(Default)]
pub struct Pool {
    /// Each connection with the time at which it is closed, oldest first.
    idle: RefCell<VecDeque<(Origin, Connection, Instant)>>,
    has_task: Cell<bool>,
}

impl Pool {
    pub fn take(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        loop {
            let newest = idle.iter().rposition(|(it, ..)| it == origin)?;
            let (_, mut connection, _) = idle.remove(newest)?;
            if connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    pub fn put(self: &Rc<Self>, origin: Origin, connection: Connection) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((origin, connection, time::now() + IDLE_TIMEOUT));
        if !self.has_task.replace(true) {
            pinnace_runtime::spawn(Rc::clone(self).close_when_due());
        }
    }

    /// Closes each connection at its time, and all of them when the guest drains.
    async fn close_when_due(self: Rc<Self>) {
        let first_expiry = || self.idle.borrow().front().map(|&(.., expiry)| expiry);
        while let Some(expiry) = first_expiry() {
            let drain = poll_fn(|_| {
                if pinnace_runtime::is_draining() { Poll::Ready(()) } else { Poll::Pending }
            });
            let is_draining = time::timeout(expiry.since(time::now()), drain).await.is_some();
            self.idle.borrow_mut().retain(|&(.., expiry)| !is_draining && expiry > time::now());
        }
        self.has_task.set(false);
    }
}
