//! The clocks: kvmclock if there is one. Otherwise the time-stamp counter, at a rate that CPUID states
//! or that ACPI's timer or the PIT measures. The time of day is the CMOS clock's, or else kvmclock's.

use std::{arch::x86_64::__cpuid, time::Duration};

use jiff::civil::DateTime;

use super::hypervisor::{self, KvmClock};
use crate::platform::port;

const PIT_HZ: u64 = 1_193_182;
const PIT_COUNTER: u16 = 0x40;
const PIT_COMMAND: u16 = 0x43;
/// Counter 0 counts down once, from a value given in two bytes.
const PIT_ONE_SHOT: u8 = 0x30;
/// Latches counter 0's status and count.
const PIT_READ_BACK: u8 = 0xc2;
const PIT_EXPIRED: u8 = 0x80;
/// The PIT is measured over 20 ms.
const PIT_WINDOW: u64 = PIT_HZ / 50;
/// The timeout of a calibration, in ticks. It exceeds every measurement at any processor speed.
const TIMEOUT_TICKS: u64 = 1 << 30;

const CMOS_INDEX: u16 = 0x70;
const CMOS_DATA: u16 = 0x71;
/// The registers of the year, month, day, hour, minute and second.
const CMOS_TIME: [u8; 6] = [9, 8, 7, 4, 2, 0];
const CMOS_STATUS_A: u8 = 10;
const CMOS_UPDATING: u8 = 0x80;
const CMOS_STATUS_B: u8 = 11;
const CMOS_24_HOURS: u8 = 2;
const CMOS_BINARY: u8 = 4;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot measure the processor's clock; turn on the 8254 timer in the firmware, or add pit=on"
)]
pub struct NoTimer;

pub struct Clock {
    khz: u64,
    start: u64,
    kvm: Option<KvmClock>,
    /// Where the rate is from, for the console.
    pub source: &'static str,
}

impl Clock {
    pub fn calibrate(timer_port: Option<u16>) -> Result<Self, NoTimer> {
        let kvm = KvmClock::start();
        // A busy host may stop a virtual machine for longer than the PIT runs.
        let measured = |_| {
            let by_acpi = timer_port.and_then(khz_by_acpi).zip(Some("ACPI's timer"));
            by_acpi.or_else(|| khz_by_pit().zip(Some("the PIT")))
        };
        let (khz, source) = (kvm.as_ref().and_then(KvmClock::khz).zip(Some("kvmclock")))
            .or_else(|| hypervisor::stated_khz().zip(Some("the hypervisor")))
            .or_else(|| khz_by_cpuid().zip(Some("CPUID")))
            .or_else(|| (0..20).find_map(measured))
            .ok_or(NoTimer)?;
        Ok(Self { khz, start: port::ticks(), kvm, source })
    }

    pub fn khz(&self) -> u64 {
        self.khz
    }

    #[inline]
    pub fn uptime(&self) -> Duration {
        match &self.kvm {
            Some(kvm) => kvm.uptime(),
            None => port::ticks_to_duration(port::ticks().saturating_sub(self.start), self.khz),
        }
    }

    /// The host's time of day, if this is a guest of KVM.
    pub fn host_time(&self) -> Option<Duration> {
        self.kvm.as_ref().map(KvmClock::unix_time)
    }

    /// Reads the CMOS clock, which is assumed to be in UTC. It is read afresh each time, so nothing
    /// drifts.
    pub fn cmos_time(&self) -> Option<Duration> {
        let deadline = self.uptime() + Duration::from_millis(10);
        loop {
            let late = self.uptime() > deadline;
            let (status, first) = (cmos(CMOS_STATUS_A), CMOS_TIME.map(cmos));
            if status & CMOS_UPDATING == 0 && first == CMOS_TIME.map(cmos) {
                return decode_cmos_time(first, cmos(CMOS_STATUS_B));
            } else if late || status == u8::MAX {
                return None;
            }
        }
    }
}

/// The time-stamp counter's rate as CPUID states it. Intel's newer boards may have no PIT.
fn khz_by_cpuid() -> Option<u64> {
    let leaf = (__cpuid(0).eax >= 0x15).then(|| __cpuid(0x15))?;
    (u64::from(leaf.ecx) * u64::from(leaf.ebx))
        .checked_div(u64::from(leaf.eax) * 1000)
        .filter(|&khz| khz > 0)
}

fn khz_by_acpi(timer: u16) -> Option<u64> {
    const HZ: u64 = 3_579_545;
    const MASK: u32 = 0xff_ffff;
    // This timer counts up, and may have only 24 bits.
    let start = port::read32(timer);
    let (ticks, counts) = measure_countdown(
        || Some((MASK - (port::read32(timer).wrapping_sub(start) & MASK)).into()),
        HZ / 50,
    )?;
    Some(ticks * HZ / counts / 1000).filter(|&khz| khz > 0)
}

fn khz_by_pit() -> Option<u64> {
    port::write8(PIT_COMMAND, PIT_ONE_SHOT);
    port::write8(PIT_COUNTER, u8::MAX);
    port::write8(PIT_COUNTER, u8::MAX);
    let read = || {
        port::write8(PIT_COMMAND, PIT_READ_BACK);
        let [status, low, high] = [PIT_COUNTER; 3].map(port::read8);
        (status & PIT_EXPIRED == 0).then_some(u16::from_le_bytes([low, high]).into())
    };
    let (ticks, counts) = measure_countdown(read, PIT_WINDOW)?;
    Some(ticks * PIT_HZ / counts / 1000).filter(|&khz| khz > 0)
}

/// Waits until a down-counter has fallen by `window`. Returns the ticks of the time-stamp counter
/// that passed, and how far the down-counter fell.
pub fn measure_countdown(read: impl Fn() -> Option<u64>, window: u64) -> Option<(u64, u64)> {
    // Of several readings, the quickest was least disturbed.
    let sample = || {
        let readings = (0..8).map(|_| {
            let (before, count) = (port::ticks(), read());
            let took = port::ticks().saturating_sub(before);
            (took, before + took / 2, count)
        });
        readings.min().and_then(|(_, at, count)| Some((at, count?)))
    };
    let (start, first) = sample()?;
    loop {
        let (end, last) = sample()?;
        let (ticks, counts) = (end.checked_sub(start)?, first.checked_sub(last)?);
        if counts >= window {
            return Some((ticks, counts));
        } else if ticks > TIMEOUT_TICKS {
            return None;
        }
    }
}

/// The CMOS clock counts whole seconds, so a reading only says which second it is. This keeps an
/// estimate that agrees with the reading, and moves any other as little as it can.
pub fn refine_boot_time(estimate: Duration, reading: Duration, uptime: Duration) -> Duration {
    let earliest = reading.saturating_sub(uptime);
    estimate.clamp(earliest, earliest + Duration::from_secs(1))
}

fn cmos(register: u8) -> u8 {
    port::write8(CMOS_INDEX, register);
    port::read8(CMOS_DATA)
}

fn decode_cmos_time(mut fields: [u8; 6], format: u8) -> Option<Duration> {
    let afternoon = fields[3] & 0x80 != 0;
    fields[3] &= 0x7f;
    let decode = |byte: u8| {
        (if format & CMOS_BINARY == 0 { (byte >> 4) * 10 + (byte & 15) } else { byte })
            .cast_signed()
    };
    let [year, month, day, hour, minute, second] = fields.map(decode);
    let hour =
        if format & CMOS_24_HOURS == 0 { hour % 12 + 12 * i8::from(afternoon) } else { hour };
    let time = DateTime::new(2000 + i16::from(year), month, day, hour, minute, second, 0).ok()?;
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_day_keeps_its_fraction_of_a_second_and_follows_a_clock_that_is_set() {
        let ms = Duration::from_millis;
        assert_eq!(refine_boot_time(ms(0), ms(50_000), ms(300)), ms(49_700));
        assert_eq!(refine_boot_time(ms(49_700), ms(51_000), ms(1_800)), ms(49_700));
        assert_eq!(refine_boot_time(ms(49_700), ms(20_000), ms(3_000)), ms(18_000));
    }

    #[test]
    fn every_format_of_the_cmos_clock_gives_the_same_time() {
        // 2024-02-29 13:05:59 UTC.
        let expected = Some(Duration::from_secs(1_709_211_959));
        assert_eq!(decode_cmos_time([0x24, 2, 0x29, 0x13, 5, 0x59], CMOS_24_HOURS), expected);
        assert_eq!(decode_cmos_time([0x24, 2, 0x29, 0x81, 5, 0x59], 0), expected);
        assert_eq!(decode_cmos_time([24, 2, 29, 13, 5, 59], CMOS_24_HOURS | CMOS_BINARY), expected);
        assert_eq!(decode_cmos_time([0xff; 6], 0xff), None);
    }
}
