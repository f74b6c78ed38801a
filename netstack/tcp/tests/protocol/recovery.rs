//! Loss recovery, reordering and spurious retransmissions.

use crate::bed::Bed;

#[test]
fn the_timeout_has_a_floor_and_doubles_and_then_slow_start_begins_again() {
    let mut bed = Bed::accepting("mss 1000");
    bed.answers(". 1 ack 1", []);
    bed.write(30_000);
    bed.output();
    for millis in [200, 400] {
        bed.after(millis, [". 1:1001 ack 1"]);
    }
    bed.answers(". 1 ack 1001", [". 10001:11001 ack 1", ". 11001:12001 ack 1"]);
    bed.answers(". 1 ack 1001", [". 1001:2001 ack 1"]);
    // An ACK for a retransmission is no sample, so the timeout stays doubled.
    bed.after(800, [". 1001:2001 ack 1"]);
}

#[test]
fn the_timeout_follows_the_round_trip_and_its_variation() {
    let mut bed = Bed::accepting("");
    bed.wait(900);
    bed.answers(". 1 ack 1", []);
    bed.write(1);
    bed.output();
    bed.wait(100);
    bed.answers(". 1 ack 2", []);
    bed.write(1);
    bed.output();
    // 7/8 * 900 + 1/8 * 100, and four times 3/4 * 450 + 1/4 * 800.
    bed.after(800 + 2150, [". 2:3 ack 1"]);
}

#[test]
fn three_sacked_segments_repair_a_loss_at_once_and_the_rate_falls_in_proportion() {
    let mut bed = Bed::open();
    bed.send_initial_window(60_000);
    bed.answers(". 1 ack 1 sack 1001:2001", [". 10001:11001 ack 1"]);
    bed.answers(". 1 ack 1 sack 1001:3001", [". 11001:12001 ack 1"]);
    bed.answers(". 1 ack 1 sack 1001:4001", [". 1:1001 ack 1"]);
    let sent = (5..=12).map(|end| {
        bed.input(&format!(". 1 ack 1 sack 1001:{end}001")).unwrap();
        bed.output().len()
    });
    // Neither a burst nor a silence, on the way from ten segments to seven.
    assert_eq!(sent.collect::<Vec<_>>(), [1, 0, 0, 1, 1, 1, 1, 1]);
    bed.wait(100);
    bed.input(". 1 ack 18001").unwrap();
    assert_eq!(bed.output().len(), 7);
}

#[test]
fn only_the_gaps_are_sent_again() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    let gaps = [". 1:1001 ack 1", ". 3001:4001 ack 1", ". 4001:5001 ack 1", ". 8001:9001 ack 1"];
    bed.answers(". 1 ack 1 sack 9001:10001 sack 5001:8001 sack 1001:3001", gaps);
}

#[test]
fn one_sacked_segment_repairs_a_loss_after_a_quarter_of_a_round_trip() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 8001 sack 9001:10001", []);
    bed.after(25, [". 8001:9001 ack 1"]);
}

#[test]
fn a_lost_retransmission_is_found_without_a_timeout() {
    let mut bed = Bed::open();
    bed.send_initial_window(12_000);
    bed.answers(
        ". 1 ack 1 sack 1001:10001",
        [". 1:1001 ack 1", ". 10001:11001 ack 1", ". 11001:12001 ack 1"],
    );
    bed.wait(100);
    bed.answers(". 1 ack 1 sack 1001:11001", [". 1:1001 ack 1"]);
}

#[test]
fn reordering_opens_the_reordering_window_and_a_dsack_widens_it() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 1 sack 1001:2001", []);
    bed.answers(". 1 ack 2001", []);
    bed.answers(". 1 ack 2001 sack 3001:10001", []);
    bed.after(25, [". 2001:3001 ack 1"]);
    bed.answers(". 1 ack 10001", []);
    bed.answers(". 1 ack 10001 sack 2001:3001", []);
    bed.write(5000);
    bed.output();
    bed.wait(100);
    bed.answers(". 1 ack 10001 sack 11001:15001", []);
    bed.after(50, [". 10001:11001 ack 1"]);
}

#[test]
fn a_lost_tail_is_probed_after_two_round_trips() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 7001", []);
    bed.after(202, [". 9001:10001 ack 1"]);
    bed.wait(100);
    bed.answers(". 1 ack 7001 sack 9001:10001", [". 7001:8001 ack 1"]);

    let mut bed = Bed::open();
    bed.send_initial_window(20_000);
    bed.after(102, [". 10001:11001 ack 1"]);
    bed.after(300, [". 1:1001 ack 1"]);
}

#[test]
fn a_probe_that_repairs_a_loss_reduces_the_window_and_a_spurious_one_does_not() {
    for (answer, window) in [(". 1 ack 3001", 7), (". 1 ack 3001 sack 2001:3001", 10)] {
        let mut bed = Bed::open();
        bed.write(3000);
        bed.output();
        bed.after(202, [". 2001:3001 ack 1"]);
        bed.answers(answer, []);
        bed.write(1000);
        bed.output();
        bed.answers(". 1 ack 4001", []);
        bed.write(30_000);
        assert_eq!(bed.output().len(), window);
    }
}

#[test]
fn the_duplicate_of_a_probe_does_not_widen_the_reordering_window() {
    let mut bed = Bed::open();
    bed.write(3000);
    bed.output();
    bed.after(202, [". 2001:3001 ack 1"]);
    bed.answers(". 1 ack 3001 sack 2001:3001", []);
    bed.write(3000);
    bed.output();
    bed.wait(100);
    bed.answers(". 1 ack 3001 sack 4001:5001", []);
    bed.after(25, [". 3001:4001 ack 1"]);
}

#[test]
fn without_sack_three_duplicates_and_each_partial_ack_repair_a_loss() {
    let mut bed = Bed::with("mss 1000");
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 1", []);
    bed.answers(". 1 ack 1", []);
    bed.answers(". 1 ack 1", [". 1:1001 ack 1"]);
    (0..5).for_each(|_| bed.answers(". 1 ack 1", []));
    bed.wait(100);
    bed.answers(". 1 ack 4001", [". 4001:5001 ack 1"]);
    bed.answers(". 1 ack 10001", []);
}

#[test]
fn what_the_peer_sacked_and_threw_away_is_sent_again() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 1 sack 1001:10001", [". 1:1001 ack 1"]);
    bed.wait(100);
    bed.answers(". 1 ack 1001", []);
    bed.expire();
    bed.expect_output([". 1001:2001 ack 1"]);
}

#[test]
fn a_timeout_that_the_timestamp_shows_to_be_spurious_is_undone() {
    for (echo, next) in [(100, ". 10001:11001 ack 1"), (400, ". 2001:3001 ack 1")] {
        let mut bed = Bed::with("mss 1012 ts 1 0");
        bed.send_initial_window(30_000);
        bed.after(200, [". 1:1001 ack 1"]);
        bed.wait(10);
        bed.input(&format!(". 1 ack 2001 ts 2 {echo}")).unwrap();
        assert_eq!(bed.output()[0], next);
    }
}

#[test]
fn a_window_that_closes_just_as_a_tail_loss_probe_is_due_is_still_probed() {
    let mut bed = Bed::with("mss 1000 sackok");
    bed.input(". 1 ack 1 win 2000").unwrap();
    bed.write(5000);
    assert_eq!(bed.output().len(), 2);
    bed.expire();
    bed.answers(". 1 ack 2001 win 0", []);
    assert!(bed.expire() < 1000);
    bed.expect_output([". 2001:2002 ack 1"]);
}

#[test]
fn late_acks_from_a_peer_without_timestamps_cost_one_segment_for_each_timeout() {
    for (options, timeouts) in [("mss 1000", 1), ("mss 1000", 2), ("mss 1000 sackok", 2)] {
        let mut bed = Bed::with(options);
        bed.send_initial_window(60_000);
        let mut sent = Vec::new();
        while sent.iter().filter(|it| *it == ". 1:1001 ack 1").count() < timeouts {
            bed.expire();
            sent.extend(bed.output());
        }
        let mut later = Vec::new();
        for end in 1..=10 {
            // A window update says nothing of whether the timeout was spurious.
            for window in [60_000, 61_000] {
                bed.input(&format!(". 1 ack {end}001 win {window}")).unwrap();
                later.extend(bed.output());
            }
        }
        let start =
            |segment: &String| segment[2..].split(':').next().unwrap().parse::<u32>().unwrap();
        assert!(later.iter().all(|it| start(it) > 10_000), "{options}: {later:?}");
        assert!(later.len() >= 10, "the window is back: {later:?}");
    }
}

#[test]
fn a_flight_that_is_really_lost_is_sent_again_once_new_data_is_sacked() {
    let mut bed = Bed::open();
    bed.send_initial_window(60_000);
    bed.after(102, [". 10001:11001 ack 1"]);
    bed.after(300, [". 1:1001 ack 1"]);
    bed.wait(100);
    bed.answers(". 1 ack 1001", [". 11001:12001 ack 1", ". 12001:13001 ack 1"]);
    bed.wait(100);
    bed.answers(". 1 ack 1001 sack 11001:13001", [". 1001:2001 ack 1", ". 2001:3001 ack 1"]);
}

#[test]
fn with_no_new_data_to_send_a_timeout_is_repaired_at_once() {
    let mut bed = Bed::with("mss 1000");
    bed.send_initial_window(10_000);
    bed.after(200, [". 1:1001 ack 1"]);
    bed.answers(". 1 ack 1001", [". 1001:2001 ack 1", ". 2001:3001 ack 1"]);
}

#[test]
fn a_fast_retransmit_restarts_the_timeout() {
    let mut bed = Bed::with("mss 1000");
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 1", []);
    bed.answers(". 1 ack 1", []);
    bed.answers(". 1 ack 1", [". 1:1001 ack 1"]);
    bed.after(300, [". 1:1001 ack 1"]);
}

#[test]
fn sack_blocks_on_an_ack_that_was_overtaken_are_used_and_its_window_is_not() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 2001", []);
    bed.answers(". 1 ack 1001 win 0 sack 3001:10001", [". 2001:3001 ack 1"]);
}

#[test]
fn a_lost_retransmission_with_nothing_after_it_is_probed_before_the_timeout() {
    let mut bed = Bed::open();
    bed.send_initial_window(10_000);
    bed.answers(". 1 ack 1 sack 1001:10001", [". 1:1001 ack 1"]);
    bed.after(202, [". 1:1001 ack 1"]);
}
