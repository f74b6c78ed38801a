//! Points its NIC at memory just past what it was given.

#![no_std]
#![no_main]

use core::ptr::NonNull;

use pinnace_dma::{DmaMemory, NicError};
use pinnace_drivers::Forwarder;
use pinnace_runtime::{
    cards::{self, Cards},
    is_draining, println,
};

pinnace_runtime::main!(cards: run);

async fn run(Cards { cards: nics, .. }: Cards) -> Result<(), NicError> {
    let boot = pinnace_runtime::boot_info();
    let base = NonNull::new(boot.dma.address as *mut u8).ok_or(NicError::TooLittleMemory)?;
    let len = usize::try_from(boot.dma.len).map_err(|_| NicError::TooLittleMemory)?;
    let beyond = boot.dma_bus_address + boot.dma.len;
    // SAFETY: the memory is the guest's, and otherwise unused. Only its bus address is a lie.
    let mut memory = unsafe { DmaMemory::mapped(base, len, beyond, ()) };
    let mut forwarder = Forwarder::start(nics, &mut memory)?;
    println!("aimed at {beyond:#x}");
    let mut arrived = 0;
    while !is_draining() {
        arrived += forwarder.run(|_, _| false)?;
        cards::pause(true).await;
    }
    println!("{arrived} frames arrived");
    Ok(())
}
