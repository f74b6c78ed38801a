use alloc::{collections::VecDeque, rc::Rc, vec, vec::Vec};
use core::cell::Cell;

use super::*;
use crate::Capacity;

const CAPACITY: Capacity = Capacity::new(4096).unwrap();

impl Doorbell for Rc<Cell<u32>> {
    fn ring(&self) {
        self.set(self.get() + 1);
    }
}

type End = Channel<Rc<Cell<u32>>>;

/// Both ends, as if `position` bytes had already gone each way.
fn pair(position: u32) -> [End; 2] {
    let memory = Memory::private(CAPACITY);
    [Side::Host, Side::Guest].map(|side| {
        memory.word(side, Word::Written).store(position, Relaxed);
        memory.word(side, Word::Read).store(position, Relaxed);
        Channel {
            written: position,
            read: position,
            peer_written: position,
            peer_read: position,
            ..Channel::new(memory.clone(), side, Rc::default())
        }
    })
}

fn random(state: &mut u32) -> u32 {
    *state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    *state >> 8
}

fn next(end: &mut End) -> Result<Option<Vec<u8>>, Corrupt> {
    Ok(end.receive(&mut [0; 4096])?.map(|bytes| bytes.to_vec()))
}

#[test]
fn records_of_every_length_arrive_in_order_across_the_index_wrap() {
    let [mut host, mut guest] = pair(0u32.wrapping_sub(1 << 16));
    let (mut state, mut in_flight, mut arrived) = (1, VecDeque::new(), 0);
    for _ in 0..20_000 {
        let [fill, ..] = random(&mut state).to_le_bytes();
        let record = vec![fill; random(&mut state) as usize % (host.max_record() + 1)];
        if host.send(Tag::default(), &record).unwrap() {
            in_flight.push_back(record);
        } else {
            assert!(!in_flight.is_empty(), "an empty ring refused {} bytes", record.len());
        }
        host.flush();
        for _ in 0..random(&mut state) % 3 {
            arrived += usize::from(!in_flight.is_empty());
            assert_eq!(next(&mut guest).unwrap(), in_flight.pop_front());
            guest.flush();
        }
    }
    assert!(arrived > 10_000);
}

#[test]
fn only_a_sleeping_end_is_rung_and_only_once() {
    let [mut host, mut guest] = pair(0);
    let mut send = || {
        host.send(Tag::default(), b"x").unwrap();
        host.flush();
        host.doorbell.get()
    };
    assert_eq!(send(), 0);
    assert!(!guest.may_sleep(), "a record is waiting");
    next(&mut guest).unwrap();
    assert!(guest.may_sleep());
    assert_eq!([send(), send()], [1, 1]);
}

#[test]
fn a_blocked_sender_is_rung_when_there_is_room() {
    let [mut host, mut guest] = pair(0);
    while host.send(Tag::default(), &[0; 1000]).unwrap() {}
    assert!(host.may_sleep());
    next(&mut guest).unwrap();
    guest.flush();
    assert_eq!(guest.doorbell.get(), 1);
}

#[test]
fn an_end_that_is_resumed_goes_on_in_both_directions() {
    let [mut host, mut guest] = pair(160);
    for record in [b"one", b"two"] {
        guest.send(Tag::default(), record).unwrap();
    }
    guest.flush();
    next(&mut host).unwrap();
    host.send(Tag::default(), b"three").unwrap();
    host.flush();

    let mut host = End::resume(host.memory, Side::Host, Rc::default());
    assert_eq!(host.doorbell.get(), 1);
    assert_eq!(next(&mut host).unwrap().unwrap(), b"two");
    host.send(Tag::default(), b"four").unwrap();
    host.flush();
    assert_eq!([(); 2].map(|()| next(&mut guest).unwrap().unwrap()), [&b"three"[..], b"four"]);
}

#[test]
fn impossible_indices_and_lengths_are_errors() {
    let [mut host, guest] = pair(0);
    let publish = |word, value| guest.memory.word(Side::Guest, word).store(value, Relaxed);
    for index in [4112, 7, u32::MAX - 15] {
        publish(Word::Written, index);
        assert_eq!(next(&mut host), Err(Corrupt::Index(index)));
    }
    publish(Word::Written, 32);
    for len in [17, 4096, SKIP] {
        guest.write_header(0, len, Tag::default());
        assert_eq!(next(&mut host), Err(Corrupt::Length(len)));
    }
    while host.send(Tag::default(), &[0; 1000]).unwrap() {}
    publish(Word::Read, 8192);
    assert_eq!(host.send(Tag::default(), &[0; 1000]), Err(Corrupt::Index(8192)));
}

#[test]
fn a_peer_that_writes_noise_never_causes_a_panic() {
    let (mut state, mut records, mut errors) = (7, 0, 0);
    for _ in 0..2000 {
        let [mut host, guest] = pair(random(&mut state) << 4);
        for _ in 0..20 {
            let len = [SKIP, random(&mut state) % 300, random(&mut state)][state as usize % 3];
            guest.write_header(host.read, len, Tag::default());
            for (word, near) in [(Word::Written, host.read), (Word::Read, host.peer_read)] {
                let value = near.wrapping_add(random(&mut state) % 300 * 16);
                guest.memory.word(Side::Guest, word).store(value, Relaxed);
            }
            match (next(&mut host), host.send(Tag::default(), &[0; 700])) {
                (Ok(record), Ok(_)) => records += usize::from(record.is_some()),
                _ => errors += 1,
            }
        }
    }
    assert!(records > 0 && errors > 0);
}
