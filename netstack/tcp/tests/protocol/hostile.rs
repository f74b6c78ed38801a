//! Segments from an off-path attacker who guesses, and from a peer who lies.

use std::{collections::BTreeSet, time::Duration};

use pinnace_tcp::{DiscardReason, Header, SecretKey, State, SynOptions, Tcb, TcbConfig};

use crate::bed::{Bed, CONFIG, EPOCH, parse};

#[test]
fn a_guessed_reset_or_syn_gets_a_rate_limited_challenge_ack() {
    let mut bed = Bed::open();
    bed.drops("R 100000", DiscardReason::OutsideWindow, []);
    bed.drops("R 2", DiscardReason::Challenged, [". 1 ack 1"]);
    bed.drops("R 3", DiscardReason::Challenged, []);
    bed.wait(100);
    bed.drops("S 1", DiscardReason::Challenged, [". 1 ack 1"]);
    bed.expect_state(State::Established);
}

#[test]
fn data_with_a_guessed_ack_is_not_taken() {
    let mut bed = Bed::open();
    for ack in [2, -60_001, 1 << 30] {
        bed.wait(100);
        bed.drops(&format!(". 1:11 ack {ack}"), DiscardReason::BadAck, [". 1 ack 1"]);
    }
    bed.drops("F 1:11", DiscardReason::BadAck, []);
    assert_eq!(bed.read(99), (0, None));
}

#[test]
fn a_tiny_mss_and_a_huge_scale_are_bounded() {
    let mut bed = Bed::with("mss 1 ws 200");
    bed.write(300);
    bed.answers(". 1 ack 1 win 1", [". 1:257 ack 1", ". 257:301 ack 1"]);
}

#[test]
fn gaps_are_bounded_and_the_stream_still_gets_through() {
    let mut bed = Bed::open();
    let kept =
        (1..1000).filter(|at| bed.input(&format!(". {}:{} ack 1", 2 * at, 2 * at + 1)).is_ok());
    assert_eq!(kept.count(), 128);
    assert_eq!(bed.input(". 3000:3001 ack 1"), Err(DiscardReason::TooManyGaps));
    bed.answers(". 1:4001 ack 1", [". 1 ack 4001"]);
    assert_eq!((bed.read(9999), bed.pool.in_use()), ((4000, None), 0));
}

#[test]
fn blocks_of_single_bytes_take_bounded_memory_and_stall_nothing() {
    let mut bed = Bed::open();
    bed.write_static(10_000);
    bed.output();
    for at in 1..5000 {
        bed.input(&format!(". 1 ack 1 sack {}:{} sack 20000:30000 sack 9:3", 2 * at, 2 * at + 1))
            .unwrap();
    }
    assert!(bed.pool.in_use() < 24 << 10, "{}", bed.pool.in_use());
    bed.expire();
    assert_eq!(bed.output()[0], ". 1:2 ack 1");
    bed.input(". 1 ack 10001").unwrap();
    assert_eq!(bed.pool.in_use(), 0);
}

#[test]
fn acks_for_single_bytes_do_not_open_the_window_faster() {
    let mut bed = Bed::open();
    bed.send_initial_window(60_000);
    (2..=1001).for_each(|ack| bed.input(&format!(". 1 ack {ack}")).unwrap());
    assert_eq!(bed.output().len(), 2);
}

#[test]
fn malformed_options_are_refused() {
    for options in [[2, 0, 0, 0], [2, 3, 5, 0], [1, 1, 1, 8], [99, 5, 0, 0]] {
        let mut segment = [&[0; 20][..], &options].concat();
        segment[12] = 6 << 4;
        assert_eq!(Header::parse(&segment), None, "{options:?}");
    }
}

#[test]
fn initial_sequence_numbers_depend_on_the_key_and_the_socket_pair_and_rise_with_time() {
    let start = |key, ends: u8, millis| {
        SecretKey::new(&[key; 16]).initial_numbers(ends, EPOCH + Duration::from_millis(millis))
    };
    let all: BTreeSet<_> =
        (0..16).flat_map(|key| (0..16).map(move |ends| start(key, ends, 0).0 >> 8)).collect();
    assert_eq!(all.len(), 256);
    assert_eq!(start(1, 1, 4), (start(1, 1, 0).0.wrapping_add(1000), start(1, 1, 0).1));
}

#[test]
fn a_cookie_remembers_the_options_and_is_good_only_for_its_client_and_its_time() {
    let (secret, syn) = (SecretKey::new(&[1; 16]), parse("S 0 mss 1452 ws 9 sackok").0);
    let cookie = secret.cookie("client", &syn, EPOCH);
    let ack = Header { ack: Some(cookie.wrapping_add(1)), ..parse(". 1").0 };
    let check_cookie = |ends, ack: Header, seconds| {
        secret.check_cookie(ends, &ack, EPOCH + Duration::from_secs(seconds))
    };
    let recalled = check_cookie("client", ack, 32).unwrap();
    assert_eq!(recalled.syn_options, SynOptions { mss: Some(1440), scale: Some(8), sack: true });
    assert_eq!([check_cookie("other", ack, 0), check_cookie("client", ack, 64)], [None; 2]);
    assert_eq!(check_cookie("client", Header { seq: ack.seq + 1, ..ack }, 0), None);
    for bit in 0..32 {
        assert_eq!(
            check_cookie(
                "client",
                Header { ack: Some((cookie ^ 1 << bit).wrapping_add(1)), ..ack },
                0
            ),
            None
        );
    }

    let mut bed = Bed::connecting();
    bed.tcb =
        Tcb::resume(TcbConfig { initial_seq: cookie, ..CONFIG }, &recalled, &mut bed.pool, EPOCH);
    bed.tcb.input(&ack, &[1], &mut bed.pool, EPOCH).unwrap();
    assert!(bed.tcb.state() == State::Established && bed.read(9).0 == 1);
}

#[test]
fn a_recovery_that_begins_with_three_bytes_in_flight_sends_no_more_than_is_delivered() {
    let mut bed = Bed::with("mss 1000 sackok ws 14");
    bed.write_static(100 << 20);
    bed.output();
    bed.wait(100);
    bed.input(". 1 ack 9998 win 0 sack 10000:10001").unwrap();
    bed.expire();
    let mut sent = bed.output().len();
    for end in (10_002..10_100).chain([14_001, 20_001]) {
        bed.input(&format!(". 1 ack 9998 sack 10000:{end}")).unwrap();
        sent += bed.output().len();
    }
    assert!(sent < 40, "{sent}");
}

#[test]
fn a_byte_at_the_far_edge_gets_no_buffer_from_the_second_half_of_the_pool() {
    let mut bed = Bed::open();
    bed.write(64 << 10);
    bed.pool.set_budget(100 << 10);
    assert_eq!(
        [". 1000:1001 ack 1", ". 1:2 ack 1"].map(|it| bed.input(it)),
        [Err(DiscardReason::NoMemory), Ok(())]
    );
}
