//! The clocks that a hypervisor offers: KVM's kvmclock, and the CPUID leaf that states the rate of the
//! time-stamp counter.

use std::{
    arch::x86_64::__cpuid,
    cell::Cell,
    ptr,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use super::ring_0;
use crate::platform::port;

const HAS_HYPERVISOR: u32 = 1 << 31;
/// The first leaf of each hypervisor interface. KVM's is the second when it also poses as Hyper-V.
const BASES: [u32; 2] = [0x4000_0000, 0x4000_0100];
/// The offset of the leaf that VMware defined, and that other hypervisors have taken up.
const TIMING_LEAF: u32 = 0x10;
const KVM_SIGNATURE: &[u8] = b"KVMKVMKVM\0\0\0";
const HYPER_V_SIGNATURE: &[u8] = b"Microsoft Hv";
const KVM_HAS_CLOCK: u32 = 1 << 3;
const WALL_CLOCK_MSR: u32 = 0x4b56_4d00;
const SYSTEM_TIME_MSR: u32 = 0x4b56_4d01;
const ENABLED: u64 = 1;

/// The first and the last leaf of each hypervisor interface whose signature `matches`.
fn interfaces(matches: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = (u32, u32)> {
    let is_guest = __cpuid(1).ecx & HAS_HYPERVISOR != 0;
    BASES.into_iter().filter(move |_| is_guest).filter_map(move |base| {
        let leaf = __cpuid(base);
        let signature = [leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes);
        (leaf.eax >> 8 == base >> 8 && matches(signature.as_flattened()))
            .then_some((base, leaf.eax))
    })
}

/// The rate of the time-stamp counter, if the hypervisor states it.
pub fn stated_khz() -> Option<u64> {
    let mut leaves = interfaces(|signature| signature != HYPER_V_SIGNATURE);
    let (base, _) = leaves.find(|&(base, last)| base + TIMING_LEAF <= last)?;
    Some(__cpuid(base + TIMING_LEAF).eax.into()).filter(|&khz| khz > 0)
}

/// A record that the hypervisor writes. Its first word is a version, which is odd during a write.
#[derive(Default)]
#[repr(C, align(32))]
struct Record([AtomicU32; 8]);

impl Record {
    /// Has the hypervisor write the record. The heap is at its physical addresses.
    fn register(&'static self, msr: u32, flags: u64) {
        // SAFETY: the hypervisor writes only this record, which is never freed and is read as atomics.
        unsafe { ring_0::write_msr(msr, ptr::from_ref(self).expose_provenance() as u64 | flags) };
    }

    /// Reads the record, and the time-stamp counter, while the hypervisor changes neither.
    #[inline]
    fn read(&self) -> ([u64; 8], u64) {
        loop {
            let words = self.0.each_ref().map(|word| u64::from(word.load(Ordering::Acquire)));
            let ticks = port::ticks();
            if words[0] % 2 == 0 && u64::from(self.0[0].load(Ordering::Acquire)) == words[0] {
                return (words, ticks);
            }
        }
    }
}

/// KVM's clock, which stays right when the guest moves to a host with another rate.
pub struct KvmClock {
    time: &'static Record,
    wall_clock: &'static Record,
    /// The latest time that was returned, which keeps the clock monotonic.
    latest: Cell<Duration>,
}

impl KvmClock {
    pub fn start() -> Option<Self> {
        let (base, _) = interfaces(|signature| signature == KVM_SIGNATURE).next()?;
        (__cpuid(base + 1).eax & KVM_HAS_CLOCK != 0).then_some(())?;
        let [time, wall_clock] = &*Box::leak(Box::<[Record; 2]>::default());
        time.register(SYSTEM_TIME_MSR, ENABLED);
        Some(Self { time, wall_clock, latest: Cell::default() })
            .filter(|clock| clock.khz().is_some())
    }

    pub fn khz(&self) -> Option<u64> {
        const TICKS: u64 = 1 << 32;
        (TICKS * 1_000_000).checked_div(nanoseconds(TICKS, &self.time.read().0))
    }

    #[inline]
    pub fn uptime(&self) -> Duration {
        let (words, ticks) = self.time.read();
        let (written_at, then) = (words[2] | words[3] << 32, words[4] | words[5] << 32);
        let now = then.saturating_add(nanoseconds(ticks.saturating_sub(written_at), &words));
        self.latest.update(|latest| latest.max(Duration::from_nanos(now)));
        self.latest.get()
    }

    /// The host's time of day. The hypervisor says what it was when [`uptime`](Self::uptime) was zero.
    pub fn unix_time(&self) -> Duration {
        self.wall_clock.register(WALL_CLOCK_MSR, 0);
        let ([_, seconds, nanoseconds, ..], _) = self.wall_clock.read();
        Duration::from_secs(seconds) + Duration::from_nanos(nanoseconds) + self.uptime()
    }
}

/// Converts ticks by the record's shift, and by its multiplier in units of 2^-32.
#[inline]
fn nanoseconds(ticks: u64, words: &[u64; 8]) -> u64 {
    let shift = 32 - i32::from(words[7].to_le_bytes()[0].cast_signed().clamp(-32, 32));
    ((u128::from(ticks) * u128::from(words[6])) >> shift).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_scaled_by_a_shift_in_either_direction() {
        let words =
            |multiplier, shift: i8| [0, 0, 0, 0, 0, 0, multiplier, shift.cast_unsigned().into()];
        // Counters of 2.5 GHz and of 500 MHz.
        assert_eq!(nanoseconds(2_500_000_000, &words(0xcccc_cccd, -1)), 1_000_000_000);
        assert_eq!(nanoseconds(500_000_000, &words(1 << 31, 2)), 1_000_000_000);
    }
}
