//! The platform of a guest with no tender, on bare metal or under any monitor.
//!
//! `guest/boot.s` is all that runs in ring 0. The rest runs in ring 3 with interrupts off:
//! they are taken only inside [`halt`], and do nothing but end it.

mod apic;
mod clock;
mod devices;
mod entropy;
mod nics;
mod pci;
pub mod serial;
pub mod space;

use std::{cell::Cell, fmt::Display, time::Duration};

use pinnace_time::Instant;

use self::{apic::Apic, clock::Clock};
use super::{Backend, Devices, Network, Platform};
use crate::firmware;

unsafe extern "C" {
    /// Traps into ring 0, to load these page tables or, given zero, to halt.
    fn pinnace_call(tables: u64);
}

/// Waits for an interrupt.
fn halt() {
    // SAFETY: it changes no register and no memory.
    unsafe { pinnace_call(0) };
}

/// Prints the exit status, since there is no tender to return it to, and halts the machine.
pub fn exit(status: u8) -> ! {
    serial::print_line(format_args!(
        "The guest has ended with status {status}, and the machine is halted."
    ));
    apic::mask_all();
    loop {
        halt();
    }
}

/// Prints an error, and exits with status 1.
pub fn fail(why: impl Display) -> ! {
    serial::print_line(format_args!("error: {why}"));
    exit(1)
}

pub struct Metal {
    clock: Clock,
    apic: Apic,
    /// The best estimate of the time of day at which the clock started.
    boot_time: Cell<Duration>,
}

/// Starts the clocks and the devices. If one is missing, the guest ends and says how to add it.
pub fn open(machine: &firmware::MachineInfo, layout: &space::Layout) -> (Platform, Devices) {
    let clock = Clock::calibrate(machine.timer_port).unwrap_or_else(|why| fail(why));
    let apic = Apic::start(&clock).unwrap_or_else(|why| fail(why));
    let bus = pci::Bus::scan();
    let virtio = devices::VirtioDevices { machine, bus: &bus, clock: &clock, apic: &apic };
    let seed = Box::leak(Box::default());
    entropy::gather(seed, |bytes| virtio.read_entropy(bytes)).unwrap_or_else(|why| fail(why));
    serial::print_line(format_args!(
        "{} MiB of memory, {} MHz",
        layout.heap_len >> 20,
        clock.khz() / 1000
    ));
    let network = match nics::find(&bus, &apic) {
        Some(nics) => nics,
        None => Network::Link(virtio.open_nic().unwrap_or_else(|why| fail(why))),
    };
    if clock.unix_time().is_none() {
        serial::print_line(format_args!(
            "warning: there is no real-time clock, so dates start at 1970; on microvm add rtc=on"
        ));
    }
    let devices = Devices {
        console: None,
        control: None,
        network,
        seed,
        arguments: machine.command_line.to_string(),
    };
    let backend = Backend::Metal(Metal { clock, apic, boot_time: Cell::default() });
    (Platform { site: layout.site, heap_len: layout.heap_len, boot: None, backend }, devices)
}

impl Metal {
    #[inline]
    pub fn now(&self) -> Instant {
        Instant::default() + self.clock.uptime()
    }

    pub fn unix_time(&self) -> Duration {
        let (reading, uptime) = (self.clock.unix_time(), self.clock.uptime());
        if let Some(reading) = reading {
            self.boot_time.update(|estimate| clock::refine_boot_time(estimate, reading, uptime));
        }
        self.boot_time.get() + uptime
    }

    pub fn sleep(&self, deadline: Instant) {
        self.apic.set_timer(deadline.since(self.now()));
        halt();
    }
}
