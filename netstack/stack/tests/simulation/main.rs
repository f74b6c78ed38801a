//! The stack on a simulated wire and clock: against itself, smoltcp and scripted peers.

#![cfg(test)]

mod bed;
mod conflicts;
mod dhcp;
mod dma;
mod floods;
mod hostile;
mod ipv6;
mod link;
mod neighbours;
mod peer;
mod routers;
mod smoltcp_peer;
mod tcp;
mod transfers;
