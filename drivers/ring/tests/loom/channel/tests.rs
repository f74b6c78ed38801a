//! A wake-up that is lost leaves a thread asleep for good, which loom reports as a deadlock.

use std::rc::Rc;

use loom::{
    sync::{Condvar, Mutex},
    thread,
};

use super::*;
use crate::memory::CAPACITY;

/// An eventfd under an edge-triggered epoll: a ring is remembered until the next wait.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Doorbell for Rc<Bell> {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

/// One end of the channel, as an event loop uses it.
struct End(Channel<Rc<Bell>>, Rc<Bell>);

impl End {
    fn sleep(&mut self) {
        if self.0.may_sleep() {
            let mut has_rung = self.1.0.lock().unwrap();
            while !std::mem::take(&mut *has_rung) {
                has_rung = self.1.1.wait(has_rung).unwrap();
            }
        }
        self.0.awake();
    }

    /// Two records fill the ring.
    fn send(&mut self, number: u8) {
        while !self.0.send(Tag::default(), &[number; CAPACITY.max_record()]).unwrap() {
            self.sleep();
        }
        self.0.flush();
    }

    fn receive(&mut self, number: u8) {
        let mut byte = [0];
        while self.0.receive(&mut byte).unwrap().is_none() {
            self.sleep();
        }
        assert_eq!(byte, [number]);
        self.0.flush();
    }
}

fn check(host: fn(&mut End), guest: fn(&mut End)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (memory, bells) = (Memory::default(), [(); 2].map(|()| Rc::<Bell>::default()));
        let end = |side: Side| {
            let [own, other] = [side, side.other()].map(|it| Rc::clone(&bells[it as usize]));
            End(Channel::new(memory.clone(), side, other), own)
        };
        let mut other = end(Side::Guest);
        let thread = thread::spawn(move || guest(&mut other));
        host(&mut end(Side::Host));
        thread.join().unwrap();
    });
}

#[test]
fn a_reader_is_woken_for_each_record_and_a_writer_for_room() {
    check(|end| (1..=3).for_each(|it| end.send(it)), |end| (1..=3).for_each(|it| end.receive(it)));
}

#[test]
fn a_request_and_its_reply_wake_each_side_in_turn() {
    let ask = |end: &mut End| {
        end.send(1);
        end.receive(2);
    };
    check(ask, |end| {
        end.receive(1);
        end.send(2);
    });
}
