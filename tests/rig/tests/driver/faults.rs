//! A NIC, a cable or a firmware that fails.

use std::{os::unix::fs::FileExt, thread, time::Duration};

use pinnace_dma::{
    Link, LinkError, LinkState, Nic, NicError, NicLink, Offload, Register, Registers, Rss,
};
use pinnace_ixgbe::IxgbeLink;
use pinnace_model::{Fault, Kind, MAC};
use pinnace_rig::{BUS, Mistake, Rig, await_link, frame, memory};

use crate::{CheckedRig, Fixture};

fn start_with(fault: Fault) -> Option<NicError> {
    let (mut memory, file) = memory();
    let rig = Rig::new(Kind::Sfp, &file, None);
    rig.model().inject(Some(fault));
    rig.open().and_then(|nic| IxgbeLink::start(nic, &mut memory, &Rss::NONE)).err()
}

#[test]
fn every_wait_ends_and_says_what_it_was_for() {
    for (fault, what) in [
        (Fault::Stuck(0x0), "finish its reset"),
        (Fault::Stuck(0x1_0010), "load its EEPROM"),
        (Fault::Stuck(0x2f00), "prepare its DMA"),
        (Fault::Stuck(0x1_0014), "read its EEPROM"),
        (Fault::Stuck(0x42b0), "restart its link"),
        (Fault::Stuck(0x6028), "start a queue"),
        (Fault::Stuck(0x1028), "start a queue"),
        (Fault::Stuck(0x8d04), "empty its receive path"),
        (Fault::BusyFirmware, "give up a semaphore"),
    ] {
        assert_eq!(start_with(fault), Some(LinkError::TimedOut(what).into()), "{fault:x?}");
    }
}

#[test]
fn a_damaged_eeprom_is_refused() {
    assert_eq!(start_with(Fault::DamagedEeprom), Some(NicError::Eeprom));
}

#[test]
fn a_vanished_nic_is_an_error_at_any_time() {
    assert_eq!(start_with(Fault::Vanished), Some(LinkError::Vanished.into()));
    let mut fixture = Fixture::new();
    fixture.model().inject(Some(Fault::Vanished));
    assert_eq!(fixture.send(&frame(MAC, 0, 60), Offload::default()).len(), 0);
    assert_eq!(fixture.link.poll_link(), Err(LinkError::Vanished));
    assert_eq!(Box::new(fixture.link).stop(), Err(LinkError::Vanished));
}

/// The offset in the memory of the ring whose address is in this register.
fn ring(fixture: &Fixture, register: usize) -> u64 {
    u64::from(fixture.rig.0.read(Register::at(register)))
        + (u64::from(fixture.rig.0.read(Register::at(register + 4))) << 32)
        - BUS
}

#[test]
fn a_nonsense_descriptor_is_an_error() {
    // All ones, no length, more than a buffer, and not the end of its frame.
    for word in [u64::MAX, 3, 2049 << 32 | 3, 60 << 32 | 1] {
        let mut fixture = Fixture::new();
        fixture.file.write_all_at(&word.to_le_bytes(), ring(&fixture, 0x1000) + 8).unwrap();
        assert_eq!(fixture.receive(), Err(LinkError::Corrupt), "{word:#x}");
    }
    let mut fixture = Fixture::new();
    fixture.send(&frame(MAC, 0, 60), Offload::default());
    fixture.file.write_all_at(&[0xff; 16], ring(&fixture, 0x6000)).unwrap();
    assert_eq!(fixture.link.transmit(&mut pinnace_dma::Batch::new(1)), Err(LinkError::Corrupt));
}

#[test]
fn a_nic_that_stops_sending_holds_frames_back_and_is_reported() {
    let (mut memory, file) = memory();
    let rig = Rig::new(Kind::Backplane, &file, Some(Mistake::Skip(0x6018)));
    let (mut link, mut batch) = (rig.link(&mut memory), pinnace_dma::Batch::new(100));
    let pool = link.send_pool().unwrap();
    for _ in 0..10 {
        batch.fill(|| pool.take(60));
        link.transmit(&mut batch).unwrap();
    }
    assert!(!batch.is_empty() && link.poll_link().is_ok());
    let mut poll_link = || {
        batch.fill(|| pool.take(60));
        link.transmit(&mut batch).unwrap();
        rig.clock.set(rig.clock.get() + Duration::from_secs(1));
        link.poll_link().err()
    };
    assert_eq!(
        (1..100).find_map(|round| Some((round, poll_link()?))),
        Some((11, LinkError::TimedOut("send")))
    );
}

/// Whether this process still maps the file.
fn is_mapped(file: &std::fs::File) -> bool {
    let inode = std::os::unix::fs::MetadataExt::ino(&file.metadata().unwrap()).to_string();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines()
        .any(|line| line.contains("pinnace-dma") && line.split_whitespace().nth(4) == Some(&inode))
}

#[test]
fn memory_is_freed_only_if_the_nic_confirms_that_its_dma_has_ended() {
    for (fault, outcome) in
        [(None, Ok(())), (Some(Fault::Stuck(0x8)), Err(LinkError::TimedOut("end its DMA")))]
    {
        let Fixture { link, rig, file } = Fixture::new();
        rig.0.model().inject(fault);
        assert!(is_mapped(&file));
        assert_eq!((Box::new(link).stop(), is_mapped(&file)), (outcome, outcome.is_err()));
    }
}

#[test]
fn a_link_that_is_lost_comes_back() {
    let mut fixture = Fixture::new();
    fixture.model().inject(Some(Fault::Unplugged));
    assert!(
        matches!(fixture.link.poll_link(), Ok(Some(LinkState::Down(remedy))) if remedy.contains("cable"))
    );
    let pool = pinnace_dma::Pool::new(1, 0);
    let tcp =
        pinnace_nic::TestFlow { mac: fixture.link.info().mac, port: 1 }.frame(&pool, b"").unwrap();
    assert_eq!(fixture.send(&tcp, *tcp.offload()).len(), 0);
    fixture.model().inject(None);
    for _ in 0..2 {
        assert_eq!(fixture.link.poll_link(), Ok(Some(LinkState::Up { megabits: 10_000 })));
        fixture.rig.0.clock.set(fixture.rig.0.clock.get() + Duration::from_secs(1));
    }
    let mut lost = 0;
    fixture.link.counters(&mut |name, value| {
        lost += if name == "card_dropped_stalled" { value } else { 0 }
    });
    assert_eq!((lost, fixture.send(&tcp, *tcp.offload()).len()), (1, 1));
}

#[test]
fn a_cable_that_is_pulled_under_load_causes_one_reset_and_the_filter_outlasts_it() {
    let (mut fixture, mac) = (Fixture::new(), [2, 0, 0, 0, 0, 9]);
    fixture.link.nic().set_mac(pinnace_dma::Mac(mac));
    assert!(fixture.link.poll_link().unwrap().unwrap().is_up());
    fixture.model().inject(Some(Fault::Unplugged));
    let lost_after_sending = |fixture: &mut Fixture| {
        assert_eq!(fixture.send(&frame(MAC, 0, 60), Offload::default()).len(), 0);
        fixture.link.poll_link().unwrap();
        let mut lost = 0;
        fixture
            .link
            .counters(&mut |name, value| lost += u64::from(name == "card_dropped_stalled") * value);
        lost
    };
    assert_eq!([lost_after_sending(&mut fixture), lost_after_sending(&mut fixture)], [1, 1]);
    fixture.model().inject(None);
    await_link(fixture.link.nic());
    fixture.model().arrive(&frame(mac, 0, 60));
    assert_eq!(fixture.receive().unwrap().len(), 1);
}

#[test]
fn a_link_that_a_bmc_shares_is_never_taken_down() {
    for (kind, has_bmc) in [(Kind::Sfp, true), (Kind::Backplane, true), (Kind::Sfp, false)] {
        let (mut memory, file) = memory();
        let rig = CheckedRig(Rig::new(kind, &file, None));
        // This driver stands for the firmware, which brings the link up.
        std::mem::forget(rig.0.connect());
        rig.0.model().has_bmc = has_bmc;
        rig.0.model().link_losses = 0;
        Box::new(rig.0.link(&mut memory)).stop().unwrap();
        assert_eq!(rig.0.model().link_losses == 0, has_bmc, "{kind:?}");
    }
}

#[test]
fn a_module_that_is_put_in_later_is_set_up() {
    let rig = CheckedRig(Rig::new(Kind::Sfp, &memory().1, None));
    let wait = || rig.0.clock.set(rig.0.clock.get() + Duration::from_secs(3));
    rig.0.model().inject(Some(Fault::EmptyCage));
    let mut nic = rig.0.open().unwrap();
    for _ in 0..2 {
        thread::sleep(Duration::from_millis(50));
        wait();
        assert!(matches!(nic.poll_link(), Ok(LinkState::Down(remedy)) if remedy.contains("cage")));
        rig.0.model().inject(None);
        wait();
        await_link(&mut nic);
        rig.0.model().inject(Some(Fault::EmptyCage));
    }
}

#[test]
fn semaphores_that_a_killed_driver_held_are_taken_over() {
    let rig = CheckedRig(Rig::new(Kind::Sfp, &memory().1, None));
    let [swsm, sync] = [0x1_0140, 0x1_0160].map(Register::at);
    rig.0.read(swsm);
    rig.0.write(swsm, 3);
    rig.0.write(sync, 0xa);
    rig.0.connect();
    assert_eq!([rig.0.read(sync), rig.0.read(swsm)], [0, 0]);
}

#[test]
fn a_nic_that_another_driver_left_running_is_stopped_first() {
    let Fixture { link, rig, .. } = Fixture::new();
    std::mem::forget(link);
    let _nic = rig.0.connect();
    assert!(!rig.0.model().is_receiving());
}
