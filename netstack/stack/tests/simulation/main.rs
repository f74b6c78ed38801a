//! The stack on a simulated wire and clock: against itself, smoltcp and scripted peers.

#![cfg(test)]

mod bed;
mod dma;
mod floods;
mod hostile;
mod neighbours;
mod peer;
mod smoltcp_peer;
mod tcp;
mod transfers;
