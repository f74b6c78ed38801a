//! What the KVM monitor and a guest on bare metal both need to run code in ring 3.
//!
//! Before the guest runs, [`PageTables`] builds its address space and [`gate`] makes the entries of
//! its interrupt descriptor table. When it faults, [`Exception::explain`] turns what the processor
//! reported into a [`Fault`], whose message is for the operator.

#![no_std]
#![forbid(unsafe_code)]

mod fault;
mod paging;

pub use fault::{Call, Exception, Fault};
pub use paging::{LARGE_PAGE, PAGE, PageTables, Permission, Table, Unmappable};

/// The selector of ring 0's code.
pub const KERNEL_CODE: u16 = 0x08;

/// An interrupt gate that runs `handler` in ring 0 with interrupts off. Ring 3 cannot invoke it
/// with `int`.
pub const fn gate(handler: u64) -> [u64; 2] {
    let low = (handler & 0xffff)
        | (KERNEL_CODE as u64) << 16
        | 0x8e << 40
        | (handler >> 16 & 0xffff) << 48;
    [low, handler >> 32]
}
