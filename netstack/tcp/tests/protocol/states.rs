//! Every edge of the state diagram, and the timers that end a connection.

use std::{task::Poll, time::Duration};

use pinnace_tcp::{
    DiscardReason, Error, KeepAlive, State::*, SynOptions, TimeWait, TimeWaitAction,
};
use pinnace_time::Instant;

use crate::bed::{Bed, OURS, parse, show};

#[test]
fn an_active_open_offers_every_option_and_keeps_those_that_come_back() {
    let mut bed = Bed::connecting();
    assert_eq!(bed.last.syn_options, SynOptions { mss: Some(1460), scale: Some(7), sack: true });
    assert!(bed.last.timestamp.is_some());
    assert_eq!(bed.write(1), 0);
    bed.answers("S. 0 ack 1 mss 700", [". 1 ack 1"]);
    bed.expect_state(Established);
    assert_eq!((bed.last.timestamp, bed.last.window), (None, u16::MAX));
    bed.write(800);
    bed.expect_output([". 1:701 ack 1", ". 701:801 ack 1"]);
}

#[test]
fn a_passive_open_offers_only_what_was_offered() {
    let bed = Bed::accepting("");
    assert_eq!(
        (bed.last.syn_options, bed.last.timestamp),
        (SynOptions { mss: Some(1460), ..SynOptions::default() }, None)
    );
    let bed = Bed::accepting("ws 3 sackok ts 77 0");
    assert_eq!(bed.last.syn_options, SynOptions { mss: Some(1460), scale: Some(7), sack: true });
    assert_eq!(bed.last.timestamp.unwrap().echo, 77);
}

#[test]
fn a_handshake_survives_the_loss_of_each_segment() {
    let mut bed = Bed::connecting();
    bed.after(1000, ["S 0"]);
    bed.after(2000, ["S 0"]);
    bed.answers("S. 0 ack 1 mss 1000", [". 1 ack 1"]);
    bed.drops("S. 0 ack 1", DiscardReason::Challenged, [". 1 ack 1"]);
    bed.write(5000);
    bed.expect_output([". 1:1001 ack 1"]);

    let mut bed = Bed::accepting("");
    bed.wait(500);
    bed.answers("S 0", ["S. 0 ack 1"]);
    bed.answers(". 1:11 ack 1", [". 1 ack 11"]);
    assert_eq!(bed.read(99), (10, None));
}

#[test]
fn both_sides_open_at_once() {
    let mut bed = Bed::connecting();
    bed.answers("S 0 mss 1000", ["S. 0 ack 1"]);
    bed.expect_state(SynReceived);
    bed.answers("S. 0 ack 1", []);
    bed.expect_state(Established);
}

#[test]
fn an_ack_for_another_syn_is_reset_and_the_handshake_goes_on() {
    let mut bed = Bed::connecting();
    bed.drops(". 50 ack 300", DiscardReason::BadAck, ["R 300"]);
    bed.drops("R. 0 ack 300", DiscardReason::BadAck, []);
    bed.drops("R 0", DiscardReason::BadAck, []);
    bed.answers("R. 0 ack 1", []);
    assert_eq!(bed.tcb.failure(), Some(Error::Refused));

    let mut bed = Bed::accepting("");
    bed.drops(". 1 ack 2", DiscardReason::BadAck, ["R 2"]);
    bed.expect_state(SynReceived);
    bed.answers("R 1", []);
    bed.expect_state(Closed);
}

#[test]
fn a_closed_port_answers_all_but_a_reset() {
    let reset_reply = |text| {
        let (header, data) = parse(text);
        header.reset_reply(data.len()).map(|it| (it.seq, show(&it, 0)))
    };
    assert!(reset_reply("S 0:5").is_some_and(|(seq, text)| seq == 0 && text.ends_with("ack 6")));
    assert_eq!(reset_reply(". 1 ack 9").unwrap().1, "R 9");
    assert_eq!(reset_reply("R 1"), None);
}

#[test]
fn an_active_close_still_receives_and_ends_in_time_wait() {
    let mut bed = Bed::open();
    bed.write(10);
    bed.shut_down();
    bed.expect_output(["F. 1:11 ack 1"]);
    assert_eq!(bed.tcb.send(|_| 1, &mut bed.pool, bed.now), Poll::Ready(Err(Error::ShutDown)));
    bed.answers(". 1 ack 11", []);
    bed.expect_state(FinWait1);
    bed.answers(". 1:21 ack 12", [". 12 ack 21"]);
    bed.expect_state(FinWait2);
    assert_eq!(bed.tcb.deadline(), Instant::NEVER);
    bed.answers("F. 21 ack 12", [". 12 ack 22"]);
    bed.expect_state(TimeWait);
    assert_eq!((bed.read(99), bed.pool.in_use()), ((20, Some(Ok(()))), 0));
}

#[test]
fn a_passive_close_still_sends_and_ends_with_the_last_ack() {
    let mut bed = Bed::open();
    bed.answers("F. 1 ack 1", [". 1 ack 2"]);
    bed.expect_state(CloseWait);
    bed.write(10);
    bed.expect_output([". 1:11 ack 2"]);
    bed.wait(100);
    bed.answers(". 2 ack 11", []);
    bed.shut_down();
    bed.expect_output(["F. 11 ack 2"]);
    bed.expect_state(LastAck);
    bed.after(300, ["F. 11 ack 2"]);
    bed.answers(". 2 ack 12", []);
    assert!(
        bed.tcb.state() == Closed
            && bed.tcb.failure().is_none()
            && bed.tcb.take_time_wait().is_none()
    );
}

#[test]
fn both_sides_close_at_once() {
    let mut bed = Bed::open();
    bed.shut_down();
    bed.expect_output(["F. 1 ack 1"]);
    bed.answers("F. 1 ack 1", [". 2 ack 2"]);
    bed.expect_state(Closing);
    bed.answers(". 2 ack 2", []);
    bed.expect_state(TimeWait);
}

#[test]
fn a_close_during_the_handshake_waits_for_it_or_ends_it() {
    let mut bed = Bed::accepting("");
    bed.shut_down();
    bed.expect_output([]);
    bed.answers(". 1 ack 1", ["F. 1 ack 1"]);
    bed.expect_state(FinWait1);

    let mut bed = Bed::connecting();
    bed.shut_down();
    bed.expect_output([]);
    bed.expect_state(Closed);
}

#[test]
fn a_fin_waits_for_the_data_before_it() {
    let mut bed = Bed::open();
    bed.answers("F. 11:21 ack 1", [". 1 ack 1 sack 11:21"]);
    bed.expect_state(Established);
    bed.answers(". 1:11 ack 1", [". 1 ack 22"]);
    bed.expect_state(CloseWait);
}

#[test]
fn a_reset_from_either_side_frees_all_but_what_can_be_read() {
    let mut bed = Bed::open();
    bed.send_initial_window(30_000);
    bed.answers(". 1:11 ack 1", [". 10001 ack 11"]);
    bed.answers("R 11", []);
    assert_eq!((bed.read(99), bed.pool.in_use()), ((10, Some(Err(Error::Reset))), 0));

    let mut bed = Bed::open();
    bed.send_initial_window(30_000);
    bed.tcb.abort(Error::Reset, &mut bed.pool);
    bed.expect_output(["R. 10001 ack 1"]);
    assert_eq!((bed.tcb.deadline(), bed.pool.in_use()), (Instant::NEVER, 0));
}

#[test]
fn time_wait_repeats_its_ack_and_gives_way_to_a_newer_syn() {
    let mut bed = Bed::with("ts 500 0");
    bed.shut_down();
    bed.expect_output(["F. 1 ack 1"]);
    bed.answers("F. 1 ack 2 ts 600 100", [". 2 ack 2"]);
    let (record, mut table) = (bed.tcb.take_time_wait().unwrap(), TimeWait::default());
    table.insert(7, record, [10, usize::MAX], bed.now);
    let mut verdict = |seconds, text| {
        let (header, data) = parse(text);
        table.input(7, &header, data.len(), bed.now + Duration::from_secs(seconds)).map(|it| {
            match it {
                TimeWaitAction::Reply(answer) => show(&answer, 0),
                other => format!("{other:?}"),
            }
        })
    };
    for (seconds, segment, expected) in [
        (0, ". 2 ack 2", "Ignore"),
        (0, "R 3", "Ignore"),
        (0, "S 0", ". 2 ack 2"),
        (0, "S 9000 ts 599 0", ". 2 ack 2"),
        (0, "S 0 ts 601 0", "Reopen"),
        (0, "S 9000", "Reopen"),
        (50, "F. 1 ack 2", ". 2 ack 2"),
        (100, ". 2 ack 2", "Ignore"),
    ] {
        assert_eq!(verdict(seconds, segment).unwrap(), expected, "{segment}");
    }
    assert_eq!(verdict(112, "S 0"), None);

    (0..11).for_each(|key| table.insert(100 + key, record, [10, usize::MAX], bed.now));
    assert_eq!([100, 101, 110].map(|key| table.find(key, bed.now).is_some()), [false, true, true]);
    const { assert!(TimeWait::FOOTPRINT <= 48) };

    // Without spare memory it forgets old connections, however high its limit is.
    (0..10_000).for_each(|key| table.insert(key, record, [usize::MAX, 10_000], bed.now));
    let kept = (0..10_000).filter(|&key| table.find(key, bed.now).is_some()).count();
    assert!((20..200).contains(&kept) && table.find(9_999, bed.now).is_some(), "{kept}");
}

#[test]
fn time_wait_without_timestamps_gives_way_to_any_syn_that_has_them() {
    let mut bed = Bed::open();
    bed.shut_down();
    bed.expect_output(["F. 1 ack 1"]);
    bed.answers("F. 1 ack 2", [". 2 ack 2"]);
    let mut table = TimeWait::default();
    table.insert(7, bed.tcb.take_time_wait().unwrap(), [10, usize::MAX], bed.now);
    for (syn, reopens) in [("S 0", false), ("S 0 ts 5 0", true)] {
        let action = table.input(7, &parse(syn).0, 0, bed.now);
        assert_eq!(matches!(action, Some(TimeWaitAction::Reopen)), reopens, "{syn}");
    }
}

/// The seconds until the connection times out. `peer` runs after each timer.
fn seconds_until_timeout(bed: &mut Bed, mut peer: impl FnMut(&mut Bed)) -> u128 {
    let mut millis = 0;
    while bed.tcb.state() != Closed && millis < 1_000_000 {
        peer(bed);
        millis += bed.expire();
        bed.output();
    }
    assert!(
        millis >= 1_000_000 || bed.tcb.failure() == Some(Error::TimedOut) && bed.pool.in_use() == 0
    );
    millis.min(1_000_000).div_ceil(1000)
}

#[test]
fn a_silent_peer_times_out() {
    assert_eq!(seconds_until_timeout(&mut Bed::connecting(), |_| {}), 180);
    assert_eq!(seconds_until_timeout(&mut Bed::accepting(""), |_| {}), 20);
    for (chosen, is_orphan, seconds) in
        [(None, false, 120), (None, true, 30), (Some(7), false, 7), (Some(50), true, 50)]
    {
        let mut bed = Bed::open();
        bed.tcb.options.user_timeout = chosen.map(Duration::from_secs);
        bed.write(10);
        if is_orphan {
            bed.tcb.orphan(&mut bed.pool, bed.now);
        }
        bed.output();
        assert_eq!(seconds_until_timeout(&mut bed, |_| {}), seconds);
        assert!(bed.last.rst);
    }
    let mut bed = Bed::open();
    bed.tcb.orphan(&mut bed.pool, bed.now);
    bed.expect_output(["F. 1 ack 1"]);
    bed.answers(". 1:11 ack 2", [". 2 ack 11"]);
    assert_eq!((bed.pool.in_use(), seconds_until_timeout(&mut bed, |_| {})), (0, 30));
}

#[test]
fn a_peer_that_answers_with_a_zero_window_is_kept_unless_there_is_a_user_timeout() {
    for (chosen, seconds) in [(None, 1000), (Some(Duration::from_secs(9)), 9)] {
        let mut bed = Bed::open();
        bed.tcb.options.user_timeout = chosen;
        bed.write(10);
        assert_eq!(
            seconds_until_timeout(&mut bed, |bed| bed.answers(". 1 ack 1 win 0", [])),
            seconds
        );
    }
}

#[test]
fn keep_alive_probes_an_idle_peer_until_it_answers_or_has_gone() {
    let mut bed = Bed::open();
    assert_eq!(bed.tcb.deadline(), Instant::NEVER);
    bed.tcb.options.keep_alive = Some(KeepAlive { idle: 60, interval: 5, probes: 2 });
    bed.after(60_000, [". 0 ack 1"]);
    bed.answers(". 1 ack 1", []);
    bed.after(60_000, [". 0 ack 1"]);
    bed.after(5000, [". 0 ack 1"]);
    bed.after(5000, ["R. 1 ack 1"]);

    Bed::open().drops(". 0 ack 1", DiscardReason::OutsideWindow, [". 1 ack 1"]);
}

#[test]
fn destination_unreachable_ends_only_a_connection_in_syn_sent() {
    let (mut connecting, mut open) = (Bed::connecting(), Bed::open());
    assert!(!connecting.tcb.on_unreachable(OURS + 1, &mut connecting.pool));
    assert!(connecting.tcb.on_unreachable(OURS, &mut connecting.pool));
    assert_eq!(connecting.tcb.failure(), Some(Error::Unreachable));
    assert!(!open.tcb.on_unreachable(OURS, &mut open.pool));
}
