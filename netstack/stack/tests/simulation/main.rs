//! The stack on a simulated wire and clock: against itself, smoltcp and scripted peers.

#![cfg(test)]

mod bed;
mod floods;
mod foreign;
mod hostile;
mod neighbours;
mod peer;
mod tcp;
mod transfers;
