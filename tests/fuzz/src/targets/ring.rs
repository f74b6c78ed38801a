//! Fuzzes the host's end of a ring with a guest that writes anything into the shared memory.

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::FileExt},
};

use pinnace_dma::{Batch, Link, MAX_FRAME, Pool};
use pinnace_linux::SharedRing;
use pinnace_ring::{Capacity, Channel, Doorbell, Frame, RingLink, Side};

use crate::{Input, frames::TestLink, input::step};

const CAPACITY: Capacity = Capacity::new(4096).unwrap();

struct NoDoorbell;

impl Doorbell for NoDoorbell {
    fn ring(&self) {}
}

pub fn run(input: &mut Input<'_>) {
    let ring = SharedRing::new("fuzz", CAPACITY).unwrap();
    let (file, pool) = (File::from(ring.as_fd().try_clone_to_owned().unwrap()), Pool::new(8, 1));
    let mut guest = Channel::new(ring.map().unwrap(), Side::Guest, NoDoorbell);
    let mut host = RingLink::new(
        Channel::new(ring.map().unwrap(), Side::Host, NoDoorbell),
        TestLink::default().info(),
    );
    while let Some(step) = input.step() {
        let (bytes, mut batch) = (input.chunk(), Batch::new(8));
        match step % 7 {
            0 => _ = guest.send(input.take(), bytes).map(|_| guest.flush()),
            1 => {
                let offset = usize::from(input.take::<u16>()) % CAPACITY.memory_len();
                file.write_all_at(
                    &bytes[..bytes.len().min(CAPACITY.memory_len() - offset)],
                    offset as u64,
                )
                .unwrap();
            }
            2 => {
                let _ = host.receive(&pool, &mut batch);
                assert!(std::iter::from_fn(|| batch.pop()).all(|frame| frame.len() < 4096));
            }
            3 => {
                batch.push(pool.take(bytes.len()).unwrap());
                let _ = host.transmit(&mut batch);
            }
            4 => _ = host.may_sleep(),
            5 => {
                let lendable = input.take::<u32>() as usize;
                let mut pump = Channel::resume(ring.map().unwrap(), Side::Host, NoDoorbell);
                let _ = pump.receive_with(|record| {
                    let len = record.payload.len();
                    let Frame { head, loan, .. } = Frame::read(record, lendable)?;
                    assert!(head.len() <= len && loan.start <= loan.end && loan.end <= lendable);
                    assert!(head.len() + loan.len() <= MAX_FRAME);
                    Some(())
                });
            }
            _ => {
                host = RingLink::new(
                    Channel::resume(ring.map().unwrap(), Side::Host, NoDoorbell),
                    host.info(),
                )
            }
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (send, receive) = ([step(0, &[1; 900]), vec![0; 10]].concat(), step(2, &[]));
    let overwrite = |offset: u16| [step(1, &[16, 0, 0, 0]), offset.to_le_bytes().into()].concat();
    let loan_header = [[0; 4], [0; 4], [0, 9, 0, 0], [2, 0, 0, 0], [0; 4]].concat();
    let lend =
        [step(0, &loan_header), vec![0x80], vec![0; 9], step(5, &[]), vec![0, 16, 0, 0]].concat();
    let overwritten = [256, 320, 8192].map(|offset| {
        [&send[..], &send, &overwrite(offset), &receive, &step(3, &[1; 900]), &step(4, &[])]
            .concat()
            .repeat(3)
    });
    overwritten.into_iter().chain([lend]).collect()
}
