//! Checks the channel's wake-ups and memory orderings with loom, which tries every interleaving.
//!
//! `channel.rs` here is a link to the crate's own, so this is the real code on a model of its memory.

#![cfg(test)]
#![expect(dead_code, reason = "the tests use only a part of the crate's modules")]

mod channel;
#[path = "../../src/layout.rs"]
mod layout;
mod memory;
