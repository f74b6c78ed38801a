//! The rings between the workers of one uplink. Each pair has one, and each worker one doorbell.

use std::io;

use pinnace_dma::LinkInfo;
use pinnace_linux::{Bell, SharedRing};
use pinnace_ring::{Capacity, Channel, RingLink, Side};

/// A ring holds 32 of the largest frames, or 1,300 of an ordinary MTU.
const RING_CAPACITY: Capacity = Capacity::new(2 << 20).unwrap();

/// One worker's part of the mesh.
pub struct Peers {
    /// The doorbell that the others ring.
    pub bell: Bell,
    /// The link to each worker, by its index, and `None` for this one.
    pub links: Vec<Option<RingLink<Bell>>>,
}

/// Makes the mesh for `count` workers, before they are forked.
pub fn create(count: u8, info: LinkInfo) -> io::Result<Vec<Peers>> {
    let count = usize::from(count);
    let unlinked = |_| Ok(Peers { bell: Bell::new()?, links: (0..count).map(|_| None).collect() });
    let mut mesh = (0..count).map(unlinked).collect::<io::Result<Vec<_>>>()?;
    for (low, high) in (0..count).flat_map(|high| (0..high).map(move |low| (low, high))) {
        let ring = SharedRing::new("pinnace-workers", RING_CAPACITY)?;
        for (this, other, side) in [(low, high, Side::Host), (high, low, Side::Guest)] {
            let channel = Channel::new(ring.map()?, side, mesh[other].bell.clone());
            mesh[this].links[other] = Some(RingLink::new(channel, info));
        }
    }
    Ok(mesh)
}
