//! Passes every frame from each of two NICs to the other, unchanged. With one NIC it
//! sends every frame back.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use pinnace_dma::NicError;
use pinnace_drivers::Forwarder;
use pinnace_forward::{PERIOD, RateMeter, show_totals};
use pinnace_runtime::{
    cards::{self, Cards},
    is_draining,
    time::{self, Instant},
};

/// The most bursts between two checks of the clock and of the tender's messages.
const ROUNDS: usize = 64;

pinnace_runtime::main!(cards: forward);

async fn forward(Cards { cards: nics, mut memory, .. }: Cards) -> Result<(), NicError> {
    let mut forwarder = Forwarder::start(nics, &mut memory)?;
    let (mut meters, mut due) = (<[RateMeter; 2]>::default(), Instant::default());
    while !is_draining() {
        for _ in 0..ROUNDS {
            if forwarder.run(|_, _| true)? == 0 {
                break;
            }
        }
        if due <= time::now() {
            forwarder.poll_link(|nic, link, statistics| {
                meters[nic].show(nic, link, statistics, time::now())
            })?;
            due = time::now() + PERIOD;
        }
        time::timeout(due.since(time::now()), cards::pause(forwarder.may_sleep())).await;
    }
    Ok(forwarder.poll_link(|nic, _, statistics| show_totals(nic, statistics))?)
}
