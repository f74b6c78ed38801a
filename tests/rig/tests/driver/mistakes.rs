//! The model catches mistakes: the real driver passes `pinnace nic check`, and fails it with any
//! one mistake injected.

use std::thread;

use pinnace_model::{Kind, Rule};
use pinnace_rig::{
    Mistake::{self, Assume, Flip, OneMore, Skip},
    Rig, memory,
};

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    /// The first rule that the driver broke.
    Broke(Rule),
    /// The driver broke no rule, and still failed the check.
    Failed,
}
use Verdict::{Broke, Failed, Passed};

fn verdict(kind: Kind, mistake: Option<Mistake>) -> Verdict {
    let (mut memory, file) = memory();
    let rig = Rig::new(kind, &file, mistake);
    // Ready bits then come only by polling, however slow this machine is.
    rig.model().settling = std::time::Duration::from_secs(3600);
    let interrupted = |_| rig.model().signalled.drain(..).count() > 0;
    let outcome = rig
        .open()
        .map_err(Into::into)
        .and_then(|nic| pinnace_nic::check_nic(Box::new(nic), &mut memory, interrupted, |_| ()));
    let broken = rig.model().violations.first().map(|violation| Broke(violation.0));
    broken.unwrap_or(if matches!(outcome, Ok(true)) { Passed } else { Failed })
}

#[test]
fn the_driver_as_it_is_passes() {
    assert_eq!([Kind::Backplane, Kind::Sfp].map(|kind| verdict(kind, None)), [Passed, Passed]);
}

#[test]
fn each_mistake_is_caught() {
    let cases = [
        // Skipped steps.
        ("DMATXCTL", Skip(0x4a80), Broke(Rule::Order)),
        ("the receive ring's length", Skip(0x1008), Broke(Rule::Ring)),
        ("the top of the ring's address", Skip(0x6004), Broke(Rule::Iommu)),
        ("the semaphore", Skip(0x1_0160), Broke(Rule::Semaphore)),
        ("the module's tuning", Skip(0x1_4f00), Failed),
        ("unmasking the interrupt", Skip(0x880), Failed),
        ("turning RSS on", Skip(0xec80), Failed),
        // Skipped waits.
        ("the reset", Assume(0x0, 0), Broke(Rule::Order)),
        ("the queue", Assume(0x1028, 1 << 25), Broke(Rule::Order)),
        ("the security block", Assume(0x8d04, 1), Broke(Rule::Order)),
        // Wrong bits.
        ("legacy descriptors", Flip(0x1014, 1 << 25), Broke(Rule::NotModelled)),
        ("CRC stripping", Flip(0x2f00, 1 << 1), Broke(Rule::Order)),
        ("a reserved bit", Flip(0x5080, 1 << 11), Broke(Rule::ReservedBits)),
        // Tails that are off by one.
        ("the receive tail", OneMore(0x1018), Broke(Rule::Ring)),
        ("the transmit tail", OneMore(0x6018), Broke(Rule::NotModelled)),
    ];
    // Some end by the check's deadline, so they wait side by side.
    thread::scope(|scope| {
        for (what, mistake, expected) in cases {
            scope.spawn(move || assert_eq!(verdict(Kind::Sfp, Some(mistake)), expected, "{what}"));
        }
    });
}
