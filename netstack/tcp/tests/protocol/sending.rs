//! Windows, and the size of segments.

use std::time::Duration;

use pinnace_tcp::Tcb;

use crate::bed::{Bed, CONFIG, EPOCH, OURS, parse};

#[test]
fn the_first_window_is_ten_segments_and_doubles_each_round_trip() {
    let mut bed = Bed::with("mss 1000 sackok ws 7");
    bed.write_static(1 << 20);
    assert_eq!(bed.round(100).len(), 10);
    for (acked, count) in [(10_001, 20), (30_001, 40), (70_001, 80)] {
        bed.input(&format!(". 1 ack {acked}")).unwrap();
        assert_eq!(bed.round(100).len(), count);
    }
}

#[test]
fn a_large_window_leaves_in_one_short_burst_and_then_at_twice_its_rate() {
    let mut bed = Bed::with("mss 1000 sackok ws 7");
    bed.write_static(1 << 20);
    for acked in [10_001, 30_001, 70_001, 150_001] {
        bed.round(100);
        bed.input(&format!(". 1 ack {acked}")).unwrap();
    }
    // 160 segments, at 320 in each round trip.
    let counts = [bed.output(), bed.round(10), bed.round(10)].map(|sent| sent.len());
    assert!(counts.iter().all(|count| (26..=36).contains(count)), "{counts:?}");
}

#[test]
fn an_unused_congestion_window_does_not_grow_and_an_idle_one_shrinks() {
    let mut bed = Bed::open();
    for round in 1..=20 {
        bed.write(1000);
        bed.output();
        bed.answers(&format!(". 1 ack {round}001"), []);
    }
    bed.write(10_000);
    assert_eq!(bed.output().len(), 10);
    bed.answers(". 1 ack 30001", []);
    bed.wait(5000);
    bed.write(30_000);
    assert_eq!(bed.output().len(), 10);
}

#[test]
fn a_link_with_segmentation_offload_gets_several_full_segments_in_one_frame() {
    let mut bed = Bed::open();
    bed.frame_len = 4500;
    bed.write(9500);
    bed.expect_output([". 1:4001 ack 1", ". 4001:8001 ack 1", ". 8001:9501 ack 1"]);
    assert!(bed.last.psh);
}

#[test]
fn options_come_out_of_the_segment() {
    let mut bed = Bed::with("mss 1000 sackok ts 1 0");
    bed.write(988);
    bed.expect_output([". 1:989 ack 1"]);
    bed.write(988);
    bed.answers(
        ". 11:21 ack 1 ts 2 100",
        [". 989:1965 ack 1 sack 11:21", ". 1965:1977 ack 1 sack 11:21"],
    );
}

#[test]
fn without_an_mss_option_each_ip_version_has_its_default() {
    for (ipv6, first) in [(false, ". 1:537 ack 1"), (true, ". 1:1221 ack 1")] {
        let mut bed = Bed::new(Tcb::accept(
            pinnace_tcp::TcbConfig { ipv6, ..CONFIG },
            &parse("S 0").0,
            EPOCH,
        ));
        bed.expect_output(["S. 0 ack 1"]);
        bed.answers(". 1 ack 1", []);
        bed.write(2000);
        assert_eq!(bed.output()[0], first);
    }
}

#[test]
fn the_peers_window_is_scaled_and_an_old_update_is_ignored() {
    let mut bed = Bed::with("mss 1000 ws 3");
    bed.answers(". 1:11 ack 1 win 250", [". 1 ack 11"]);
    bed.answers(". 11:21 ack 1 win 125", [". 1 ack 21"]);
    bed.write(5000);
    bed.expect_output([". 1:1001 ack 21"]);
    bed.input(". 1:21 ack 1 win 500").unwrap();
    bed.expect_output([". 1001 ack 21"]);
    bed.answers(". 21 ack 1 win 250", [". 1001:2001 ack 21"]);
}

#[test]
fn nagle_holds_a_short_segment_until_the_ack_or_the_close() {
    let mut bed = Bed::open();
    bed.tcb.options.nagle = true;
    bed.write(10);
    bed.expect_output([". 1:11 ack 1"]);
    bed.write(1020);
    bed.expect_output([". 11:1011 ack 1"]);
    bed.answers(". 1 ack 1011", [". 1011:1031 ack 1"]);
    bed.write(5);
    bed.expect_output([]);
    bed.shut_down();
    bed.expect_output(["F. 1031:1036 ack 1"]);
}

#[test]
fn a_silly_window_is_used_only_after_a_wait() {
    let mut bed = Bed::open();
    bed.write(5000);
    bed.answers(". 1 ack 1 win 1300", [". 1:1001 ack 1"]);
    bed.wait(100);
    bed.answers(". 1 ack 1001 win 300", []);
    bed.after(300, [". 1001:1301 ack 1"]);

    // A small window is used at once if the peer has never offered more.
    let mut bed = Bed::accepting("mss 1000");
    bed.answers(". 1 ack 1 win 300", []);
    bed.write(5000);
    bed.expect_output([". 1:301 ack 1"]);
}

#[test]
fn a_zero_window_is_probed_with_one_byte_and_backoff() {
    let mut bed = Bed::open();
    bed.write(1500);
    bed.answers(". 1 ack 1 win 0", []);
    for millis in [300, 600, 1200] {
        bed.after(millis, [". 1:2 ack 1"]);
        bed.answers(". 1 ack 1 win 0", []);
    }
    bed.after(2400, [". 1:2 ack 1"]);
    bed.answers(". 1 ack 2", [". 2:1002 ack 1", ". 1002:1501 ack 1"]);
}

#[test]
fn a_window_that_shrinks_is_probed_and_its_acks_stay_inside() {
    let mut bed = Bed::with("mss 1000");
    bed.send_initial_window(10_000);
    bed.answers(". 1:11 ack 1001 win 0", [". 1001 ack 11"]);
    bed.after(300, [". 1001:1002 ack 11"]);
    bed.answers(". 11 ack 1002", [". 1002:2002 ack 11"]);
}

#[test]
fn packet_too_big_lowers_the_mss_for_ten_minutes_and_keeps_the_congestion_window() {
    let mut bed = Bed::with("mss 1460 sackok");
    bed.write(2920);
    bed.output();
    for forged in [OURS, OURS.wrapping_add(2921)] {
        assert!(!bed.tcb.on_packet_too_big(forged, 1000, bed.now));
    }
    assert!(bed.tcb.on_packet_too_big(OURS + 1, 1040, bed.now));
    bed.expect_output([". 1:1001 ack 1", ". 1001:2001 ack 1", ". 2001:2921 ack 1"]);
    // An ICMP error never raises the MSS, nor lowers it below the minimum for its IP version.
    bed.tcb.on_packet_too_big(OURS + 1, 1400, bed.now);
    bed.expect_output([]);
    bed.tcb.on_packet_too_big(OURS + 1, 68, bed.now);
    assert_eq!(bed.output()[0], ". 1:537 ack 1");
    bed.answers(". 1 ack 2921", []);
    bed.now = bed.now + Duration::from_secs(600);
    bed.write(1460);
    bed.expect_output([". 2921:4381 ack 1"]);
}

#[test]
fn long_segments_that_keep_timing_out_get_shorter() {
    let mut bed = Bed::with("mss 1460");
    bed.write(1460);
    bed.output();
    for (millis, end) in [(300, 1461), (600, 1461), (1200, 1241), (2400, 1241), (4800, 537)] {
        bed.after(millis, [&format!(". 1:{end} ack 1")]);
    }
}

/// Runs a download over a path that drops packets above `mtu` without a word, after an outage of
/// `timeouts` timeouts. Returns the longest segment that arrived in each round trip.
fn segments_through(mtu: usize, timeouts: usize) -> Vec<usize> {
    let (mut bed, mut arrived) = (Bed::with("mss 1460 sackok"), std::collections::BTreeMap::new());
    bed.write_static(8 << 20);
    bed.output();
    for _ in 0..=timeouts {
        bed.expire();
        bed.output();
    }
    let (mut acked, mut longest) = (1, Vec::new());
    while acked < 4 << 20 {
        let range = |text: &String| {
            let (start, end) = text.split(' ').nth(1)?.split_once(':')?;
            Some(start.parse::<usize>().ok()?..end.parse().ok()?)
        };
        let sent = Vec::from_iter(
            bed.round(100).iter().filter_map(range).filter(|it| it.len() + 40 <= mtu),
        );
        longest.extend(sent.iter().map(|it| it.len()).max());
        for segment in sent {
            arrived
                .entry(segment.start)
                .and_modify(|end| *end = segment.end.max(*end))
                .or_insert(segment.end);
            acked = arrived.iter().fold(
                acked,
                |acked, (&start, &end)| if start <= acked { acked.max(end) } else { acked },
            );
            arrived.retain(|_, end| *end > acked);
            let sack = if segment.start > acked {
                format!(" sack {}:{}", segment.start, segment.end)
            } else {
                String::new()
            };
            bed.input(&format!(". 1 ack {acked}{sack}")).unwrap();
        }
    }
    longest
}

#[test]
fn full_segments_return_within_a_few_round_trips_of_an_outage() {
    let longest = segments_through(1500, 6);
    assert!(longest[0] == 536 && longest[6..].iter().all(|&len| len == 1460), "{longest:?}");
}

#[test]
fn probes_find_the_mtu_of_a_path_that_drops_long_packets_in_silence() {
    for mtu in [1492, 1400, 1000] {
        let found = *segments_through(mtu, 0).last().unwrap() + 40;
        assert!((mtu - 8..=mtu).contains(&found), "{found} for {mtu}");
    }
}
