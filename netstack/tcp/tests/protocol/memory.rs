//! What a connection takes from the pool, and what it does when that is empty.

use pinnace_tcp::{DiscardReason, Reserves};

use crate::bed::Bed;

#[test]
fn an_idle_connection_holds_nothing_of_the_pool() {
    let mut bed = Bed::open();
    bed.write(100);
    bed.answers(". 1:101 ack 1", [". 1:101 ack 101"]);
    assert!((1..6 << 10).contains(&bed.pool.in_use()));
    bed.read(100);
    bed.input(". 101 ack 101").unwrap();
    assert_eq!(bed.pool.in_use(), 0);
}

#[test]
fn static_bytes_are_not_copied_and_mix_with_others_in_order() {
    let mut bed = Bed::open();
    bed.write_static(20 << 20);
    assert!(bed.output().len() == 10 && bed.pool.in_use() < 1 << 10);
    assert_eq!(bed.uncopied, 10_000);

    let mut bed = Bed::open();
    for len in [700, 1, 1500, 90, 2000] {
        bed.write(len);
        bed.write_static(600);
        bed.write_static(30);
    }
    assert_eq!(bed.output().len(), 8);
    bed.wait(100);
    bed.answers(
        ". 1 ack 901 sack 4001:7442",
        [". 901:1901 ack 1", ". 1901:2901 ack 1", ". 2901:3901 ack 1", ". 3901:4001 ack 1"],
    );
}

#[test]
fn buffers_and_windows_shrink_with_the_pool_and_an_empty_one_loses_nothing() {
    let mut bed = Bed::accepting("mss 1000 sackok");
    bed.pool.set_budget(0);
    bed.drops(". 1:11 ack 1", DiscardReason::NoMemory, [". 1 ack 1"]);
    assert_eq!(bed.write(10), 0);
    bed.pool.set_budget(56 << 10);
    assert_eq!(bed.write(1 << 20), 8 << 10);
    bed.output();
    bed.drops(". 1:60001 ack 8193", DiscardReason::NoMemory, [". 8193 ack 8193"]);
    assert_eq!(bed.read(1 << 20).0, 8 << 10);
    // A FIN needs no memory.
    bed.pool.set_budget(0);
    bed.shut_down();
    bed.expect_output(["F. 8193 ack 8193"]);
}

#[test]
fn the_send_buffer_follows_the_congestion_window() {
    let (mut bed, mut acked) = (Bed::with("mss 1000 sackok ws 7"), 1);
    assert_eq!(bed.write(8 << 20), 64 << 10);
    for _ in 0..5 {
        acked += 1000 * bed.round(100).len();
        bed.input(&format!(". 1 ack {acked}")).unwrap();
        bed.write(1 << 20);
    }
    assert_eq!(bed.tcb.unacknowledged(), 2 * 320_000);
}

#[test]
fn a_blocked_writer_is_woken_only_when_a_quarter_of_the_buffer_is_free() {
    let mut bed = Bed::open();
    assert_eq!((bed.write(1 << 20), bed.output().len()), (64 << 10, 10));
    for (acked, is_writable) in [(1, false), (10_001, false), (20_001, true)] {
        bed.input(&format!(". 1 ack {acked}")).unwrap();
        assert_eq!(bed.tcb.is_writable(), is_writable, "{acked}");
        bed.round(100);
    }
}

#[test]
fn a_buffer_that_follows_the_window_shrinks_when_that_closes() {
    let mut bed = Bed::with("mss 1000 sackok");
    bed.tcb.follow_window();
    bed.input(". 1 ack 1 win 9000").unwrap();
    assert_eq!((bed.write(1 << 20), bed.output().len()), (9000, 9));
    assert!(bed.pool.in_use() > 16 << 10);
    bed.input(". 1 ack 8001 win 0").unwrap();
    assert!(bed.pool.in_use() < 3 << 10);
    assert_eq!(bed.write(1 << 20), 2048 - 1000);
    bed.input(". 1 ack 9001 win 5000").unwrap();
    bed.write(1 << 20);
    assert_eq!(bed.tcb.unacknowledged(), 5000);
}

#[test]
fn a_window_that_the_pool_cannot_back_is_taken_back_until_it_can() {
    let mut bed = Bed::open();
    bed.pool.set_budget(56 << 10);
    bed.drops(". 1:60001 ack 1", DiscardReason::NoMemory, [". 1 ack 8193"]);
    assert_eq!(bed.last.window, 0);
    bed.read(1 << 20);
    bed.expect_output([". 1 ack 8193"]);
    assert_eq!(bed.last.window, 8 << 10);
}

#[test]
fn a_window_grows_no_further_than_the_pool_can_back() {
    let (mut bed, mut next, mut window) = (Bed::with("mss 1000 ws 7"), 1, 60_000);
    bed.pool.set_budget(2 << 20);
    for _ in 0..8 {
        bed.wait(100);
        bed.input(&format!(". {next}:{} ack 1", next + window)).unwrap();
        assert_eq!(bed.read(window).0, window);
        bed.output();
        (next, window) = (next + window, usize::from(bed.last.window) << 7);
    }
    assert!((128 << 10..=256 << 10).contains(&window), "{window}");
}

#[test]
fn received_data_leaves_the_reserve_for_sending() {
    let mut bed = Bed::open();
    bed.pool.set_budget(8 << 10);
    bed.pool.set_reserves(Reserves { small: 0, send: 8 << 10 });
    bed.drops(". 1:11 ack 1", DiscardReason::NoMemory, [". 1 ack 1"]);
    assert_eq!(bed.write(10), 10);
}
