//! Booting with no tender, under QEMU.

#![cfg(test)]

mod disks;
mod extra;
mod harness;
mod machines;
mod nics;
mod power;
mod screen;
