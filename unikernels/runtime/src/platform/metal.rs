//! The platform of a guest with no tender, on bare metal or under any monitor.
//!
//! `guest/boot.s` is all that runs in ring 0. The rest runs in ring 3 with interrupts off:
//! they are taken only while the processor is halted, and do nothing but end the halt.

mod apic;
mod clock;
pub mod console;
mod entropy;
mod hypervisor;
mod nics;
mod pci;
mod power;
mod ring_0;
pub mod screen;
pub mod serial;
pub mod space;
mod virtio;

use std::{
    cell::{Cell, OnceCell},
    fmt::Display,
    time::Duration,
};

use pinnace_time::Instant;

use self::{apic::Apic, clock::Clock, console::print_line, power::Power};
use super::{Backend, Devices, Network, Platform};
use crate::{arguments, firmware};

/// How long the guest may drain after the power button is pressed. A tender allows the same.
const GRACE: Duration = Duration::from_secs(30);
/// How long the report of a fault stays on the screen before a reboot.
const REBOOT_DELAY: Duration = Duration::from_secs(30);
const BUTTON_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The longest sleep if a NIC has no interrupt.
const NIC_POLL_INTERVAL: Duration = Duration::from_millis(1);

thread_local! {
    /// The machine, from when it has a clock and a timer.
    static MACHINE: Cell<Option<&'static Metal>> = const { Cell::new(None) };
}

/// Ends the guest. The machine is switched off if its power button was pressed. Otherwise it prints the
/// exit status, since there is no tender to return it to, and halts or reboots.
pub fn exit(status: u8) -> ! {
    apic::mask_devices();
    // A fault from here on finds no machine, and so only halts.
    let machine = MACHINE.take();
    let ending = |how| {
        print_line(format_args!("The guest has ended with status {status}, and the machine {how}."))
    };
    match machine {
        Some(machine) if machine.pressed_at.get().is_some() => {
            ending("is switching off");
            machine.power.switch_off(&machine.clock);
        }
        Some(machine) if status != 0 && machine.reboots_on_fault => {
            ending("will reboot in 30 seconds");
            machine.wait_for_button(machine.now() + REBOOT_DELAY);
            machine.power.reboot(&machine.clock);
        }
        _ => drop(ending("is halted")),
    }
    machine.inspect(|machine| machine.wait_for_button(Instant::NEVER));
    loop {
        ring_0::halt();
    }
}

/// Prints an error, and exits with status 1.
pub fn fail(why: impl Display) -> ! {
    print_line(format_args!("error: {why}"));
    exit(1)
}

pub struct Metal {
    info: &'static firmware::MachineInfo,
    bus: OnceCell<pci::Bus>,
    clock: Clock,
    apic: Apic,
    power: Power,
    reboots_on_fault: bool,
    /// When the power button was first pressed.
    pressed_at: Cell<Option<Instant>>,
    /// Whether a NIC has no interrupt, and so must be polled.
    must_poll: Cell<bool>,
    /// The best estimate of the time of day at which the clock started.
    boot_time: Cell<Duration>,
}

/// Starts the clocks and the devices. If one is missing, the guest ends and says how to add it.
pub fn open(info: &'static firmware::MachineInfo, layout: &space::Layout) -> (Platform, Devices) {
    let clock = Clock::calibrate(info.timer_port).unwrap_or_else(|why| fail(why));
    let reboots_on_fault = arguments::reboots_on_fault(&info.command_line);
    let machine = &*Box::leak(Box::new(Metal {
        info,
        bus: OnceCell::new(),
        apic: Apic::start(&clock).unwrap_or_else(|why| fail(why)),
        power: Power::start(info.power, &clock),
        clock,
        reboots_on_fault: reboots_on_fault == Ok(true),
        pressed_at: Cell::default(),
        must_poll: Cell::default(),
        boot_time: Cell::default(),
    }));
    MACHINE.set(Some(machine));
    reboots_on_fault.unwrap_or_else(|why| fail(why));
    let (clock, bus) = (&machine.clock, machine.bus());
    let virtio = virtio::VirtioDevices { info, bus, machine };
    let seed = Box::leak(Box::default());
    entropy::gather(seed, |bytes| virtio.read_entropy(bytes)).unwrap_or_else(|why| fail(why));
    let (mebibytes, mhz) = (layout.heap_len >> 20, clock.khz() / 1000);
    let mode = if apic::address().is_some() { "xAPIC" } else { "x2APIC" };
    print_line(format_args!("{mebibytes} MiB of memory, {mhz} MHz by {}, {mode}", clock.source));
    let network = Network::Nics(nics::find(&virtio).unwrap_or_else(|why| fail(why)), None, None);
    if clock.host_time().or_else(|| clock.cmos_time()).is_none() {
        print_line(format_args!(
            "warning: there is no real-time clock, so dates start at 1970; on microvm add rtc=on"
        ));
    }
    let arguments = info.command_line.to_string();
    let devices =
        Devices { console: None, control: None, connector: None, network, seed, arguments };
    let backend = Backend::Metal(machine);
    (Platform { site: layout.site, heap_len: layout.heap_len, boot: None, backend }, devices)
}

impl Metal {
    #[inline]
    pub fn now(&self) -> Instant {
        Instant::default() + self.clock.uptime()
    }

    pub fn unix_time(&self) -> Duration {
        let (reading, uptime) = (self.clock.cmos_time(), self.clock.uptime());
        // The CMOS clock comes first, since VirtualBox's kvmclock gives a wrong time after the start.
        if let Some(reading) = reading {
            self.boot_time.update(|estimate| clock::refine_boot_time(estimate, reading, uptime));
        } else if let Some(time) = self.clock.host_time() {
            return time;
        }
        self.boot_time.get() + uptime
    }

    /// The PCI bus. It is scanned only once, since that masks every device's interrupt line.
    fn bus(&self) -> &pci::Bus {
        self.bus.get_or_init(pci::Bus::scan)
    }

    pub fn open_disks(&'static self) -> Vec<Box<dyn pinnace_virtio::Disk>> {
        virtio::VirtioDevices { info: self.info, bus: self.bus(), machine: self }.start_disks()
    }

    pub fn sleep(&self, deadline: Instant) {
        let longest = if self.must_poll.get() { NIC_POLL_INTERVAL } else { Duration::MAX };
        self.apic.set_timer(deadline.since(self.now()).min(longest));
        ring_0::halt();
    }

    /// Whether the power button has been pressed. A second press, or the end of the grace period,
    /// ends the guest at once.
    pub fn poll_power_button(&self) -> bool {
        let (is_pressed, now) = (self.power.take_press(), self.now());
        match self.pressed_at.get() {
            Some(first) if is_pressed || now.since(first) >= GRACE => exit(0),
            None if is_pressed => {
                print_line(format_args!(
                    "The power button was pressed; finishing the open requests"
                ));
                self.pressed_at.set(Some(now));
            }
            _ => {}
        }
        self.pressed_at.get().is_some()
    }

    /// Sleeps until `deadline`, and meanwhile lets the power button switch the machine off.
    fn wait_for_button(&self, deadline: Instant) {
        self.must_poll.set(false);
        while self.now() < deadline {
            if self.power.take_press() {
                self.power.switch_off(&self.clock);
            }
            self.sleep(deadline.min(self.now() + BUTTON_POLL_INTERVAL));
        }
    }

    /// Routes a PCI device's INTx line. Without one, the guest polls.
    fn route_line(&self, at: virtio_drivers::transport::pci::bus::DeviceFunction) {
        if !pci::route_line(at, &self.apic) {
            print_line(format_args!(
                "warning: the firmware gave the NIC at {at} no interrupt, so it is polled"
            ));
            self.must_poll.set(true);
        }
    }
}
