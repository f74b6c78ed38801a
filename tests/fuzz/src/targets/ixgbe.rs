//! Fuzzes the ixgbe driver with an 82599 that writes anything into its descriptors.

use std::{fs::File, os::unix::fs::FileExt};

use pinnace_dma::{Batch, Nic, NicLink, Pool, Register, Registers, Rss};
use pinnace_model::Kind;
use pinnace_rig::{BUS, Rig, memory};

use crate::{Input, input::step};

/// The registers with the addresses of the first receive ring and the first transmit ring.
const RINGS: [usize; 2] = [0x1000, 0x6000];

pub fn run(input: &mut Input<'_>) {
    let (mut memory, file) = memory();
    let rig = Rig::new(Kind::Backplane, &file, None);
    // Nothing waits for the link to come up, so the model itself leaves the descriptors alone.
    let link = Box::new(rig.open().unwrap()).start(&mut memory, &Rss::NONE).unwrap();
    run_link(link, RINGS.map(|at| ring(&rig, at)), &file, input);
}

/// The offset in the memory, and the length, of the ring whose registers start `at` this offset.
pub fn ring<const LEN: usize>(registers: &impl Registers<LEN>, at: usize) -> (u64, u64) {
    let word = |offset| u64::from(registers.read(Register::at(offset)));
    (word(at) + (word(at + 4) << 32) - BUS, word(at + 8))
}

/// Receives and transmits, while the input writes into the receive and the transmit ring.
pub fn run_link(
    mut link: Box<dyn NicLink>,
    rings: [(u64, u64); 2],
    file: &File,
    input: &mut Input<'_>,
) {
    let pool = Pool::new(64, 1);
    while let Some(step) = input.step() {
        let (bytes, mut batch) = (input.chunk(), Batch::new(64));
        let outcome = match step % 4 {
            kind @ (0 | 1) => {
                let ((start, len), offset) =
                    (rings[usize::from(kind)], u64::from(input.take::<u16>()) * 16);
                let bytes = &bytes[..bytes.len().min((len - offset % len).try_into().unwrap())];
                file.write_all_at(bytes, start + offset % len).unwrap();
                Ok(())
            }
            2 => link.receive(&pool, &mut batch).and_then(|()| {
                assert!(batch.front().is_none_or(|frame| frame.len() <= 2048));
                link.transmit(&mut batch)
            }),
            _ => {
                (0..step / 4).filter_map(|_| pool.take(60)).for_each(|frame| _ = batch.push(frame));
                link.transmit(&mut batch)
            }
        };
        if outcome.is_err() {
            break;
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let received = [0, 0, 0, 0, 0, 0, 0, 0, 0x63, 0, 0, 0, 60, 0, 0, 0].repeat(40);
    let done = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0].repeat(40);
    vec![
        [
            step(0, &received),
            vec![0, 0],
            step(2, &[]),
            step(255, &[]),
            step(1, &done),
            vec![0, 0],
            step(7, &[]),
        ]
        .concat(),
    ]
}
