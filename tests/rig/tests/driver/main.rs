//! The ixgbe driver against the model.

#![cfg(test)]

mod faults;
mod forwarding;
mod mistakes;
mod queue_pairs;
mod traffic;

use std::{fs::File, iter};

use pinnace_dma::{Batch, Link, LinkError, Pool};
use pinnace_ixgbe::IxgbeLink;
use pinnace_model::Kind;
use pinnace_rig::{Rig, memory};

/// A running link. Any violation of the model's rules fails the test when it ends.
struct Fixture {
    link: IxgbeLink<Rig>,
    rig: CheckedRig,
    file: File,
}

struct CheckedRig(Rig);

impl Drop for CheckedRig {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.0.model().violations.is_empty(),
            "{:?}",
            self.0.model().violations
        );
    }
}

impl Fixture {
    fn new() -> Self {
        let (mut memory, file) = memory();
        let rig = Rig::new(Kind::Backplane, &file, None);
        Self { link: rig.link(&mut memory), rig: CheckedRig(rig), file }
    }

    fn model(&self) -> std::cell::RefMut<'_, pinnace_model::Model> {
        self.rig.0.model()
    }

    fn receive(&mut self) -> Result<Vec<Vec<u8>>, LinkError> {
        let mut batch = Batch::new(255);
        self.link.receive(&Pool::new(0, 0), &mut batch)?;
        Ok(iter::from_fn(|| batch.pop().map(|frame| frame.to_vec())).collect())
    }

    /// Sends a frame from a pool that the NIC cannot reach, and returns what is on the wire.
    fn send(&mut self, bytes: &[u8], offload: pinnace_dma::Offload) -> Vec<Vec<u8>> {
        let (pool, mut batch) = (Pool::new(1, 1), Batch::new(1));
        let mut packet = pool.take(bytes.len()).unwrap();
        packet.copy_from_slice(bytes);
        *packet.offload_mut() = offload;
        batch.push(packet);
        self.link.transmit(&mut batch).unwrap();
        assert!(batch.is_empty());
        self.model().sent.drain(..).collect()
    }
}
