//! Tasks, and the queue of those that can run. A waker is a task's number.

use std::collections::VecDeque;
use std::{
    cell::RefCell,
    pin::Pin,
    task::{Context, Waker},
};

use slab::Slab;

type BoxedFuture = Pin<Box<dyn Future<Output = ()>>>;

struct Task {
    /// The future is taken out while it is polled, since it may spawn and wake tasks.
    future: Option<BoxedFuture>,
    queued: bool,
}

#[derive(Default)]
pub struct Executor {
    tasks: RefCell<Slab<Task>>,
    ready: RefCell<VecDeque<usize>>,
}

impl Executor {
    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        let task = Task { future: Some(Box::pin(future)), queued: false };
        let id = self.tasks.borrow_mut().insert(task);
        self.wake(id);
    }

    /// Queues a task. A waker that outlives its task makes the next task with that number run once more.
    #[inline]
    pub fn wake(&self, id: usize) {
        if let Some(task) = self.tasks.borrow_mut().get_mut(id).filter(|task| !task.queued) {
            task.queued = true;
            self.ready.borrow_mut().push_back(id);
        }
    }

    pub fn wake_all(&self) {
        let ids = 0..self.tasks.borrow().capacity();
        ids.for_each(|id| self.wake(id));
    }

    /// Polls the tasks that are ready now. Those that they wake wait until the network
    /// has had a turn, so that a busy task cannot starve it.
    pub fn run_round(&self, waker: impl Fn(usize) -> Waker) {
        let round = self.ready.borrow().len();
        for _ in 0..round {
            let Some((id, mut future)) = self.take_next() else { continue };
            if future.as_mut().poll(&mut Context::from_waker(&waker(id))).is_ready() {
                self.tasks.borrow_mut().remove(id);
            } else {
                self.tasks.borrow_mut()[id].future = Some(future);
            }
        }
    }

    fn take_next(&self) -> Option<(usize, BoxedFuture)> {
        let id = self.ready.borrow_mut().pop_front()?;
        let mut tasks = self.tasks.borrow_mut();
        let task = tasks.get_mut(id)?;
        task.queued = false;
        Some((id, task.future.take()?))
    }

    pub fn is_idle(&self) -> bool {
        self.ready.borrow().is_empty()
    }

    pub fn tasks(&self) -> usize {
        self.tasks.borrow().len()
    }
}
