//! The stack on a simulated wire and clock: against itself, and against scripted peers.

#![cfg(test)]

mod bed;
mod hostile;
mod neighbours;
mod peer;
mod tcp;
