//! Booting with no tender, under QEMU.

#![cfg(test)]

mod extra;
mod harness;
mod machines;
