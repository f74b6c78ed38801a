//! An upstream's connections that wait for another request.

use alloc::vec::Vec;
use core::{
    cell::{Cell, RefCell},
    task::{Context, Waker},
    time::Duration,
};

use pinnace_runtime::{
    net::TcpStream,
    time::{self, Instant},
};

const MAX_IDLE: usize = 256;
/// With the sweep's delay, this is under the five seconds after which many servers close theirs.
const KEEP: Duration = Duration::from_secs(4);
const SWEEP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pool {
    /// Each with the time at which it came. The latest is used first, so that spare ones age.
    idle: RefCell<Vec<(TcpStream, Instant)>>,
    is_swept: Cell<bool>,
}

impl Pool {
    pub fn take(&self) -> Option<TcpStream> {
        let mut idle = self.idle.borrow_mut();
        core::iter::from_fn(|| idle.pop()).find_map(|(mut stream, _)| {
            stream.set_expendable(false);
            is_quiet(&mut stream).then_some(stream)
        })
    }

    pub fn put(&'static self, mut stream: TcpStream) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < MAX_IDLE {
            stream.set_expendable(true);
            idle.push((stream, time::now()));
        }
        if !self.is_swept.replace(true) {
            pinnace_runtime::spawn(self.sweep());
        }
    }

    /// Runs while there are any, or have lately been.
    async fn sweep(&self) {
        let mut last_used = time::now();
        while time::now().since(last_used) < KEEP && !pinnace_runtime::is_draining() {
            time::sleep(SWEEP).await;
            let mut idle = self.idle.borrow_mut();
            last_used = idle.last().map_or(last_used, |it| it.1);
            idle.retain_mut(|(stream, since)| time::now().since(*since) < KEEP && is_quiet(stream));
        }
        self.idle.borrow_mut().clear();
        self.is_swept.set(false);
    }
}

/// Whether the upstream has neither closed it nor sent what nobody asked for.
fn is_quiet(stream: &mut TcpStream) -> bool {
    stream.poll_read(&mut Context::from_waker(Waker::noop()), &mut []).is_pending()
}
