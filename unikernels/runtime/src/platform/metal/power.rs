//! The power button, switching off, and rebooting.
//!
//! The button is polled. Its interrupt is shared with events that only an AML interpreter could
//! acknowledge. On a machine without one, such as Firecracker, Ctrl-Alt-Del stands in for it.

use std::{cell::Cell, time::Duration};

use super::{clock::Clock, ring_0, space::Registers};
use crate::{
    firmware::{Address, PowerInfo},
    platform::port,
};

/// The button's bit in PM1's status and enable registers.
const BUTTON: u16 = 1 << 8;
/// The bit of PM1's control register that says that the firmware has handed over.
const IS_ENABLED: u16 = 1;
/// The shift of the sleep type in PM1's control register, and in the sleep control register. The bit
/// that starts the sleep follows the type.
const SLEEP_SHIFTS: [u32; 2] = [10, 2];
const START_SLEEP: u8 = 1 << 3;
const ENABLE_TIMEOUT: Duration = Duration::from_millis(300);
/// The ways to reset a PC that ACPI may not name: the chipset's register, and the keyboard controller.
const RESETS: [(Address, u8); 2] =
    [(Address::Port(0xcf9), 6), (Address::Port(KEYBOARD_STATUS), 0xfe)];
const RESET_TIMEOUT: Duration = Duration::from_millis(50);

const KEYBOARD_DATA: u16 = 0x60;
const KEYBOARD_STATUS: u16 = 0x64;
const KEYBOARD_HAS_DATA: u8 = 1;
/// The bytes of Ctrl-Alt-Del, in scan code sets 1 and 2.
const CTRL_ALT_DEL: [u32; 2] = [0x1d38_e053, 0x1411_e071];

pub struct Power {
    info: PowerInfo,
    event_register: Option<Registers>,
    /// The last four bytes from the keyboard.
    keys: Cell<u32>,
}

impl Power {
    /// Takes the power button over from the firmware.
    pub fn start(info: PowerInfo, clock: &Clock) -> Self {
        let is_enabled = || info.controls[0].is_none_or(|it| port::read16(it) & IS_ENABLED != 0);
        if let Some((command, value)) = info.enable.filter(|_| !is_enabled()) {
            port::write8(command, value);
            let deadline = clock.uptime() + ENABLE_TIMEOUT;
            while !is_enabled() && clock.uptime() < deadline {}
        }
        for [status, enable] in info.events.into_iter().flatten() {
            port::write16(status, BUTTON);
            port::write16(enable, BUTTON);
        }
        let device = info.event_device.filter(|_| info.events[0].is_none());
        let event_register =
            device.and_then(|(at, width, _)| Registers::map(at, width.into()).ok());
        Self { info, event_register, keys: Cell::new(0) }
    }

    /// Whether the button has been pressed since the last call.
    pub fn take_press(&self) -> bool {
        if !self.has_button() {
            return self.take_ctrl_alt_del();
        }
        // Ports that nothing answers read as all ones.
        let is_set = |&[status, _]: &[u16; 2]| matches!(port::read16(status), bits if bits != u16::MAX && bits & BUTTON != 0);
        let pressed = self.info.events.into_iter().flatten().find(is_set);
        pressed.inspect(|&[status, _]| port::write16(status, BUTTON)).is_some()
            || self.event_register.zip(self.info.event_device).is_some_and(
                |(register, (_, width, bit))| {
                    bit & if width == 1 { register.read_8(0).into() } else { register.read(0) } != 0
                },
            )
    }

    fn has_button(&self) -> bool {
        self.info.events[0].is_some() || self.event_register.is_some()
    }

    fn take_ctrl_alt_del(&self) -> bool {
        let has_data = |_: &u8| matches!(port::read8(KEYBOARD_STATUS), bits if bits != u8::MAX && bits & KEYBOARD_HAS_DATA != 0);
        (0..32).take_while(has_data).any(|_| {
            self.keys.update(|keys| keys << 8 | u32::from(port::read8(KEYBOARD_DATA)));
            CTRL_ALT_DEL.contains(&self.keys.get())
        })
    }

    /// Switches the machine off, if ACPI says how. After Ctrl-Alt-Del it resets the machine, which
    /// ends Firecracker.
    pub fn switch_off(&self, clock: &Clock) {
        if !self.has_button() {
            return self.reboot(clock);
        }
        let Some(kinds) = self.info.off else { return };
        for (control, kind) in self.info.controls.into_iter().zip(kinds) {
            let sleep = u16::from(kind | START_SLEEP) << SLEEP_SHIFTS[0];
            control.inspect(|&control| {
                port::write16(control, port::read16(control) & IS_ENABLED | sleep)
            });
        }
        self.info
            .sleep_control
            .inspect(|&at| write(at, (kinds[0] | START_SLEEP) << SLEEP_SHIFTS[1]));
    }

    /// Resets the machine, by each way in turn until one works.
    pub fn reboot(&self, clock: &Clock) {
        for (register, value) in self.info.reset.into_iter().chain(RESETS) {
            write(register, value);
            let deadline = clock.uptime() + RESET_TIMEOUT;
            while clock.uptime() < deadline {}
        }
        ring_0::triple_fault();
    }
}

fn write(register: Address, value: u8) {
    match register {
        Address::Port(port) => port::write8(port, value),
        Address::Memory(at) => Registers::map(at, 1).into_iter().for_each(|it| it.write(0, value)),
    }
}
