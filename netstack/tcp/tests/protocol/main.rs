//! This segment in, that segment out: the state diagram, and each mechanism.

#![cfg(test)]

mod bed;
mod hostile;
mod memory;
mod receiving;
mod recovery;
mod sending;
mod states;
