//! A driver of a few steps works on the model, and each mistake in it is caught.

use std::{fs::File, os::unix::fs::FileExt, thread, time::Duration};

use crate::{Fault, Kind, MAC, Model, Rule};

const RECEIVE_RING: u64 = 0x1000;
const TRANSMIT_RING: u64 = 0x2000;
const BUFFERS: u64 = 0x3000;
/// Sixty bytes in one advanced descriptor, with a CRC and a report.
const SEND_60: u64 = 60 << 46 | 0x2b30_0000 | 60;

#[derive(Clone, Copy)]
enum Step {
    Command(u8),
    Write(usize, u32),
    /// Waits until the register at an offset, under a mask, has a value.
    Await(usize, u32, u32),
    Descriptor(u64, [u64; 2]),
    Skip,
}
use Step::{Await, Command, Descriptor, Skip, Write};

const DRIVER: [(&str, Step); 23] = [
    ("master", Command(6)),
    ("reset", Write(0, 1 << 26)),
    ("reset done", Await(0, 1 << 26, 0)),
    ("dma ready", Await(0x2f00, 8, 8)),
    ("link", Await(0x42a4, 1 << 30, 1 << 30)),
    ("buffer", Descriptor(RECEIVE_RING, [BUFFERS, 0])),
    ("rx base", Write(0x1000, 0x1000)),
    ("rx length", Write(0x1008, 128)),
    ("rx layout", Write(0x1014, 1 << 25 | 2)),
    ("rx enable", Write(0x1028, 1 << 25)),
    ("rx ready", Await(0x1028, 1 << 25, 1 << 25)),
    ("rx tail", Write(0x1018, 1)),
    ("drain", Write(0x8d00, 2)),
    ("drained", Await(0x8d04, 1, 1)),
    ("receive", Write(0x3000, 1)),
    ("resume", Write(0x8d00, 0)),
    ("packet", Descriptor(TRANSMIT_RING, [BUFFERS + 0x800, SEND_60])),
    ("tx base", Write(0x6000, 0x2000)),
    ("tx length", Write(0x6008, 128)),
    ("transmit", Write(0x4a80, 1)),
    ("tx enable", Write(0x6028, 1 << 25)),
    ("tx ready", Await(0x6028, 1 << 25, 1 << 25)),
    ("tx tail", Write(0x6018, 1)),
];

fn read(model: &mut Model, offset: usize) -> u32 {
    let mut bytes = [0; 4];
    model.read(offset, &mut bytes);
    u32::from_le_bytes(bytes)
}

/// Runs the driver with one step replaced, on a model whose ready bits come only by polling.
fn drive(changed: &str, instead: Step) -> (Model, File) {
    let (mut model, memory) = (Model::new(Kind::Backplane), tempfile::tempfile().unwrap());
    model.settling = Duration::from_secs(3600);
    memory.set_len(0x4000).unwrap();
    model.memory.map(0x1000..0x4000, memory.try_clone().unwrap(), 0x1000, true).unwrap();
    for (name, step) in DRIVER {
        match if name == changed { instead } else { step } {
            Command(bits) => model.write_config(4, &[bits]),
            Write(offset, value) => model.write(offset, &value.to_le_bytes()),
            Descriptor(descriptor_address, words) => memory
                .write_all_at(&words.map(u64::to_le_bytes).concat(), descriptor_address)
                .unwrap(),
            Await(offset, mask, wanted) => {
                (0..200)
                    .take_while(|_| read(&mut model, offset) & mask != wanted)
                    .for_each(|_| thread::sleep(Duration::from_millis(1)));
            }
            Skip => {}
        }
    }
    (model, memory)
}

fn frame(to: [u8; 6]) -> Vec<u8> {
    [&to[..], &[7; 54]].concat()
}

#[test]
fn a_right_driver_sends_and_gets_only_its_own_frames() {
    let (mut model, memory) = drive("", Skip);
    for to in [[2; 6], [0xff; 6], [1, 0, 0x5e, 0, 0, 1], MAC] {
        model.arrive(&frame(to));
    }
    let mut buffer = [0; 60];
    memory.read_exact_at(&mut buffer, BUFFERS).unwrap();
    assert_eq!((buffer.to_vec(), model.sent.len(), model.violations), (frame(MAC), 1, Vec::new()));
}

#[test]
fn each_mistake_breaks_its_rule() {
    for (step, instead, rule) in [
        ("master", Command(2), Rule::BusMaster),
        ("reset done", Skip, Rule::Order),
        ("dma ready", Skip, Rule::Order),
        ("rx ready", Skip, Rule::Order),
        ("drained", Skip, Rule::Order),
        ("transmit", Skip, Rule::Order),
        ("rx length", Skip, Rule::Ring),
        ("rx tail", Write(0x1018, 8), Rule::Ring),
        ("rx base", Write(0x1000, 0x1040), Rule::ReservedBits),
        ("rx layout", Skip, Rule::NotModelled),
        ("resume", Write(0x8d40, 0), Rule::UnknownRegister),
        ("resume", Write(0x10160, 1), Rule::Semaphore),
        ("buffer", Descriptor(RECEIVE_RING, [0x3f00, 0]), Rule::Iommu),
        ("packet", Descriptor(TRANSMIT_RING, [0x4000, SEND_60]), Rule::Iommu),
        ("packet", Descriptor(TRANSMIT_RING, [BUFFERS, SEND_60 + 1]), Rule::Descriptor),
        ("packet", Descriptor(TRANSMIT_RING, [BUFFERS, SEND_60 | 1 << 41]), Rule::Descriptor),
        ("tx tail", Write(0x6018, 2), Rule::NotModelled),
    ] {
        let (mut model, _) = drive(step, instead);
        model.arrive(&frame(MAC));
        assert_eq!(
            model.violations.first().map(|violation| violation.0),
            Some(rule),
            "{step}: {:?}",
            model.violations
        );
    }
}

#[test]
fn faults_show_in_the_registers() {
    let (mut model, _) = drive("", Skip);
    model.inject(Some(Fault::Unplugged));
    assert_eq!(read(&mut model, 0x42a4), 0);
    model.inject(Some(Fault::Stuck(0x1028)));
    model.write(0x1028, &[0; 4]);
    assert!((0..10).all(|_| read(&mut model, 0x1028) == 1 << 25));
    model.inject(Some(Fault::Vanished));
    assert_eq!(read(&mut model, 8), u32::MAX);
}
