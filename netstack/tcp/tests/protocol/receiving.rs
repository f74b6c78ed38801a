//! ACKs, reassembly, and our window.

use pinnace_tcp::DiscardReason;

use crate::bed::Bed;

#[test]
fn acks_are_delayed_for_a_reply_or_a_second_segment_once_the_application_replies() {
    let mut bed = Bed::open();
    bed.input(". 1:11 ack 1").unwrap();
    bed.write(5);
    bed.expect_output([". 1:6 ack 11"]);
    bed.answers(". 11:21 ack 6", []);
    bed.answers(". 21:31 ack 6", [". 6 ack 31"]);
    bed.answers(". 31:3031 ack 6", [". 6 ack 3031"]);
    bed.answers(". 3031:3041 ack 6", []);
    bed.after(40, [". 6 ack 3041"]);
    // That delayed ACK timed out, so the next ones are sent at once.
    bed.answers(". 3041:3051 ack 6", [". 6 ack 3051"]);
}

#[test]
fn sack_blocks_report_the_latest_data_first_and_gaps_close() {
    let mut bed = Bed::open();
    bed.answers(". 11:21 ack 1", [". 1 ack 1 sack 11:21"]);
    bed.answers(". 51:61 ack 1", [". 1 ack 1 sack 51:61 sack 11:21"]);
    bed.answers(". 31:41 ack 1", [". 1 ack 1 sack 31:41 sack 51:61 sack 11:21"]);
    bed.answers(". 71:81 ack 1", [". 1 ack 1 sack 71:81 sack 31:41 sack 51:61"]);
    bed.answers(". 21:31 ack 1", [". 1 ack 1 sack 11:41 sack 71:81 sack 51:61"]);
    assert_eq!(bed.read(99), (0, None));
    bed.answers(". 1:56 ack 1", [". 1 ack 61 sack 71:81"]);
    bed.answers(". 61:71 ack 1", [". 1 ack 81"]);
    assert_eq!((bed.read(99), bed.pool.in_use()), ((80, None), 0));
}

#[test]
fn data_that_comes_twice_is_reported_once() {
    let mut bed = Bed::open();
    bed.answers(". 1:21 ack 1", [". 1 ack 21"]);
    bed.drops(". 1:11 ack 1", DiscardReason::OutsideWindow, [". 1 ack 21 sack 1:11"]);
    bed.answers(". 11:31 ack 1", [". 1 ack 31 sack 11:21"]);
    bed.answers(". 41:61 ack 1", [". 1 ack 31 sack 41:61"]);
    bed.answers(". 41:51 ack 1", [". 1 ack 31 sack 41:51 sack 41:61"]);
}

#[test]
fn a_peer_without_sack_gets_plain_duplicates_at_once() {
    let mut bed = Bed::with("");
    bed.input(". 11:21 ack 1").unwrap();
    assert!(bed.tcb.needs_immediate_ack());
    bed.expect_output([". 1 ack 1"]);
}

#[test]
fn the_window_closes_and_reopens_only_by_a_segment_or_more() {
    let mut bed = Bed::open();
    bed.answers(". 1:60001 ack 1", [". 1 ack 60001"]);
    bed.drops(". 60001:70001 ack 1", DiscardReason::OutsideWindow, [". 1 ack 65536"]);
    bed.drops(". 65536:65537 ack 1", DiscardReason::OutsideWindow, [". 1 ack 65536"]);
    assert_eq!((bed.last.window, bed.read(900).0), (0, 900));
    bed.expect_output([]);
    bed.read(100);
    bed.expect_output([". 1 ack 65536"]);
    assert_eq!(bed.last.window, 1001);
}

#[test]
fn the_window_follows_how_fast_the_program_reads() {
    for (pause, least, most) in [(100, 2 << 20, 4 << 20), (1000, 63 << 10, 64 << 10)] {
        let (mut bed, mut next, mut window) = (Bed::with("mss 1000 ws 7"), 1, 60_000);
        for _ in 0..8 {
            bed.wait(pause);
            bed.input(&format!(". {next}:{} ack 1", next + window)).unwrap();
            assert_eq!(bed.read(window).0, window);
            bed.output();
            (next, window) = (next + window, usize::from(bed.last.window) << 7);
        }
        assert!((least..=most).contains(&window), "{window}");
    }
}

#[test]
fn a_burst_that_is_read_at_once_does_not_make_a_slow_stream_look_fast() {
    let mut bed = Bed::with("mss 1000 ws 7");
    for start in (1..100_000).step_by(1000) {
        if start % 20_000 == 1 {
            bed.round(1000);
        }
        bed.input(&format!(". {start}:{} ack 1", start + 1000)).unwrap();
        assert_eq!(bed.read(1000).0, 1000);
        bed.round(1);
        assert!(usize::from(bed.last.window) << 7 <= 64 << 10 || bed.last.syn, "{:?}", bed.last);
    }
}

#[test]
fn the_timestamp_that_is_echoed_is_that_of_the_oldest_unacknowledged_segment() {
    let mut bed = Bed::with("sackok ts 1 0");
    bed.input(". 1:11 ack 1 ts 2 0").and(bed.input(". 11:21 ack 1 ts 3 0")).unwrap();
    for (segment, echo) in
        [(None, 2), (Some(". 31:41 ack 1 ts 5 0"), 2), (Some(". 21:31 ack 1 ts 4 0"), 4)]
    {
        segment.into_iter().for_each(|it| bed.input(it).unwrap());
        bed.output();
        assert_eq!(bed.last.timestamp.map(|it| (it.value, it.echo)), Some((100, echo)));
    }
}

#[test]
fn an_old_timestamp_is_refused_unless_the_connection_has_slept_for_weeks() {
    let mut bed = Bed::with("ts 1000 0");
    bed.drops(". 1:11 ack 1 ts 999 0", DiscardReason::Stale, [". 1 ack 1"]);
    bed.wait(25 * 86_400_000);
    bed.answers(". 1:11 ack 1 ts 999 0", [". 1 ack 11"]);
}

#[test]
fn the_ack_in_a_retransmitted_segment_still_counts() {
    let mut bed = Bed::open();
    bed.write(10);
    bed.answers(". 1:101 ack 1", [". 1:11 ack 101"]);
    bed.drops(". -100000 ack 11", DiscardReason::OutsideWindow, [". 11 ack 101"]);
    assert_eq!(bed.tcb.unacknowledged(), 10);
    bed.drops(". 51 ack 11", DiscardReason::OutsideWindow, []);
    assert_eq!(bed.tcb.unacknowledged(), 0);
}
