//! What the misbehaving guests share.

#![no_std]

use pinnace_abi::{BootInfo, ChannelInfo};

/// Writes an impossible position for the guest's side of a channel, and rings its doorbell.
pub fn corrupt(which: fn(&BootInfo) -> ChannelInfo) -> ! {
    let channel = which(pinnace_runtime::boot_info());
    // SAFETY: the guest's `Written` word is the fifth cache line of the control page.
    unsafe { ((channel.address + 4 * 64) as *mut u32).write_volatile(0x7fff_fff0) };
    pinnace_runtime::ring_doorbell(channel);
    // The runtime would write the true position again.
    loop {
        core::hint::spin_loop();
    }
}
