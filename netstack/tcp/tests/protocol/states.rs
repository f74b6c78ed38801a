//! Every edge of the state diagram, and the timers that end a connection.

use std::{task::Poll, time::Duration};

use pinnace_tcp::{Discard, Error, KeepAlive, Offer, State::*, TimeWait, Verdict};
use pinnace_time::Instant;

use crate::bed::{Bed, OURS, parse, show};

#[test]
fn an_active_open_offers_every_option_and_keeps_those_that_come_back() {
    let mut bed = Bed::connecting();
    assert_eq!(bed.last.offer, Offer { mss: Some(1460), scale: Some(7), sack: true });
    assert!(bed.last.stamps.is_some());
    assert_eq!(bed.write(1), 0);
    bed.answers("S. 0 ack 1 mss 700", [". 1 ack 1"]);
    bed.is(Established);
    assert_eq!((bed.last.stamps, bed.last.window), (None, u16::MAX));
    bed.write(800);
    bed.gives([". 1:701 ack 1", ". 701:801 ack 1"]);
}

#[test]
fn a_passive_open_offers_only_what_was_offered() {
    let bed = Bed::accepting("");
    assert_eq!(
        (bed.last.offer, bed.last.stamps),
        (Offer { mss: Some(1460), ..Offer::default() }, None)
    );
    let bed = Bed::accepting("ws 3 sackok ts 77 0");
    assert_eq!(bed.last.offer, Offer { mss: Some(1460), scale: Some(7), sack: true });
    assert_eq!(bed.last.stamps.unwrap().echo, 77);
}

#[test]
fn a_handshake_survives_the_loss_of_each_segment() {
    let mut bed = Bed::connecting();
    bed.after(1000, ["S 0"]);
    bed.after(2000, ["S 0"]);
    bed.answers("S. 0 ack 1 mss 1000", [". 1 ack 1"]);
    bed.drops("S. 0 ack 1", Discard::Challenged, [". 1 ack 1"]);
    bed.write(5000);
    bed.gives([". 1:1001 ack 1"]);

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
    bed.is(SynReceived);
    bed.answers("S. 0 ack 1", []);
    bed.is(Established);
}

#[test]
fn an_ack_for_another_syn_is_reset_and_the_handshake_goes_on() {
    let mut bed = Bed::connecting();
    bed.drops(". 50 ack 300", Discard::BadAck, ["R 300"]);
    bed.drops("R. 0 ack 300", Discard::BadAck, []);
    bed.drops("R 0", Discard::BadAck, []);
    bed.answers("R. 0 ack 1", []);
    assert_eq!(bed.machine.failure(), Some(Error::Refused));

    let mut bed = Bed::accepting("");
    bed.drops(". 1 ack 2", Discard::BadAck, ["R 2"]);
    bed.is(SynReceived);
    bed.answers("R 1", []);
    bed.is(Closed);
}

#[test]
fn a_closed_port_answers_all_but_a_reset() {
    let refusal = |text| {
        let (header, data) = parse(text);
        header.refusal(data.len()).map(|it| (it.seq, show(&it, 0)))
    };
    assert!(refusal("S 0:5").is_some_and(|(seq, text)| seq == 0 && text.ends_with("ack 6")));
    assert_eq!(refusal(". 1 ack 9").unwrap().1, "R 9");
    assert_eq!(refusal("R 1"), None);
}

#[test]
fn an_active_close_still_receives_and_ends_in_time_wait() {
    let mut bed = Bed::open();
    bed.write(10);
    bed.shut_down();
    bed.gives(["F. 1:11 ack 1"]);
    assert_eq!(bed.machine.send(|_| 1, &mut bed.pool, bed.now), Poll::Ready(Err(Error::ShutDown)));
    bed.answers(". 1 ack 11", []);
    bed.is(FinWait1);
    bed.answers(". 1:21 ack 12", [". 12 ack 21"]);
    bed.is(FinWait2);
    assert_eq!(bed.machine.deadline(), Instant::NEVER);
    bed.answers("F. 21 ack 12", [". 12 ack 22"]);
    bed.is(TimeWait);
    assert_eq!((bed.read(99), bed.pool.lent()), ((20, Some(Ok(()))), 0));
}

#[test]
fn a_passive_close_still_sends_and_ends_with_the_last_ack() {
    let mut bed = Bed::open();
    bed.answers("F. 1 ack 1", [". 1 ack 2"]);
    bed.is(CloseWait);
    bed.write(10);
    bed.gives([". 1:11 ack 2"]);
    bed.wait(100);
    bed.answers(". 2 ack 11", []);
    bed.shut_down();
    bed.gives(["F. 11 ack 2"]);
    bed.is(LastAck);
    bed.after(300, ["F. 11 ack 2"]);
    bed.answers(". 2 ack 12", []);
    assert!(
        bed.machine.state() == Closed
            && bed.machine.failure().is_none()
            && bed.machine.retire().is_none()
    );
}

#[test]
fn both_sides_close_at_once() {
    let mut bed = Bed::open();
    bed.shut_down();
    bed.gives(["F. 1 ack 1"]);
    bed.answers("F. 1 ack 1", [". 2 ack 2"]);
    bed.is(Closing);
    bed.answers(". 2 ack 2", []);
    bed.is(TimeWait);
}

#[test]
fn a_close_during_the_handshake_waits_for_it_or_ends_it() {
    let mut bed = Bed::accepting("");
    bed.shut_down();
    bed.gives([]);
    bed.answers(". 1 ack 1", ["F. 1 ack 1"]);
    bed.is(FinWait1);

    let mut bed = Bed::connecting();
    bed.shut_down();
    bed.gives([]);
    bed.is(Closed);
}

#[test]
fn a_fin_waits_for_the_data_before_it() {
    let mut bed = Bed::open();
    bed.answers("F. 11:21 ack 1", [". 1 ack 1 sack 11:21"]);
    bed.is(Established);
    bed.answers(". 1:11 ack 1", [". 1 ack 22"]);
    bed.is(CloseWait);
}

#[test]
fn a_reset_from_either_side_frees_all_but_what_can_be_read() {
    let mut bed = Bed::open();
    bed.fly(30_000);
    bed.answers(". 1:11 ack 1", [". 10001 ack 11"]);
    bed.answers("R 11", []);
    assert_eq!((bed.read(99), bed.pool.lent()), ((10, Some(Err(Error::Reset))), 0));

    let mut bed = Bed::open();
    bed.fly(30_000);
    bed.machine.abort(Error::Reset, &mut bed.pool);
    bed.gives(["R. 10001 ack 1"]);
    assert_eq!((bed.machine.deadline(), bed.pool.lent()), (Instant::NEVER, 0));
}

#[test]
fn time_wait_repeats_its_ack_and_gives_way_to_a_newer_syn() {
    let mut bed = Bed::with("ts 500 0");
    bed.shut_down();
    bed.gives(["F. 1 ack 1"]);
    bed.answers("F. 1 ack 2 ts 600 100", [". 2 ack 2"]);
    let (remains, mut table) = (bed.machine.retire().unwrap(), TimeWait::default());
    table.insert(7, remains, 10, bed.now);
    let mut verdict = |seconds, text| {
        let (header, data) = parse(text);
        table.input(7, &header, data.len(), bed.now + Duration::from_secs(seconds)).map(|it| {
            match it {
                Verdict::Answer(answer) => show(&answer, 0),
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

    (0..11).for_each(|key| table.insert(100 + key, remains, 10, bed.now));
    assert_eq!([100, 101, 110].map(|key| table.find(key, bed.now).is_some()), [false, true, true]);
    const { assert!(TimeWait::FOOTPRINT <= 48) };
}

/// The seconds until it gives up, while `peer` does as it likes after each timer.
fn patience(bed: &mut Bed, mut peer: impl FnMut(&mut Bed)) -> u128 {
    let mut millis = 0;
    while bed.machine.state() != Closed && millis < 1_000_000 {
        peer(bed);
        millis += bed.expire();
        bed.output();
    }
    assert!(
        millis >= 1_000_000
            || bed.machine.failure() == Some(Error::TimedOut) && bed.pool.lent() == 0
    );
    millis.min(1_000_000).div_ceil(1000)
}

#[test]
fn a_silent_peer_is_given_up() {
    assert_eq!(patience(&mut Bed::connecting(), |_| {}), 180);
    assert_eq!(patience(&mut Bed::accepting(""), |_| {}), 20);
    for (chosen, is_orphan, seconds) in
        [(None, false, 120), (None, true, 30), (Some(7), false, 7), (Some(50), true, 50)]
    {
        let mut bed = Bed::open();
        bed.machine.options.user_timeout = chosen.map(Duration::from_secs);
        bed.write(10);
        if is_orphan {
            bed.machine.abandon(&mut bed.pool, bed.now);
        }
        bed.output();
        assert_eq!(patience(&mut bed, |_| {}), seconds);
        assert!(bed.last.rst);
    }
    let mut bed = Bed::open();
    bed.machine.abandon(&mut bed.pool, bed.now);
    bed.gives(["F. 1 ack 1"]);
    bed.answers(". 1:11 ack 2", [". 2 ack 11"]);
    assert_eq!((bed.pool.lent(), patience(&mut bed, |_| {})), (0, 30));
}

#[test]
fn a_peer_that_answers_with_a_shut_window_is_kept_unless_there_is_a_user_timeout() {
    for (chosen, seconds) in [(None, 1000), (Some(Duration::from_secs(9)), 9)] {
        let mut bed = Bed::open();
        bed.machine.options.user_timeout = chosen;
        bed.write(10);
        assert_eq!(patience(&mut bed, |bed| bed.answers(". 1 ack 1 win 0", [])), seconds);
    }
}

#[test]
fn keep_alive_probes_an_idle_peer_until_it_answers_or_has_gone() {
    let mut bed = Bed::open();
    assert_eq!(bed.machine.deadline(), Instant::NEVER);
    bed.machine.options.keep_alive = Some(KeepAlive { idle: 60, interval: 5, probes: 2 });
    bed.after(60_000, [". 0 ack 1"]);
    bed.answers(". 1 ack 1", []);
    bed.after(60_000, [". 0 ack 1"]);
    bed.after(5000, [". 0 ack 1"]);
    bed.after(5000, ["R. 1 ack 1"]);

    Bed::open().drops(". 0 ack 1", Discard::OutsideWindow, [". 1 ack 1"]);
}

#[test]
fn a_routers_refusal_ends_only_a_connect() {
    let (mut connecting, mut open) = (Bed::connecting(), Bed::open());
    assert!(!connecting.machine.unreachable(OURS + 1, &mut connecting.pool));
    assert!(connecting.machine.unreachable(OURS, &mut connecting.pool));
    assert_eq!(connecting.machine.failure(), Some(Error::Unreachable));
    assert!(!open.machine.unreachable(OURS, &mut open.pool));
}
