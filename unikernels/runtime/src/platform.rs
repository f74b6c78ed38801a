//! The only code in a guest that knows what it runs on, and the only unsafe code.
//!
//! Its soundness rests on two promises: there is one thread, and the tender or the boot
//! loader tells the truth about memory.

#[cfg(feature = "guest")]
mod entry;
mod kvm;
mod memory;
mod metal;
#[cfg(feature = "guest")]
mod metal_entry;
mod port;
mod process;
mod tended;

use alloc::{boxed::Box, string::String, vec::Vec};
use core::{
    cell::OnceCell,
    ptr,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    task::{RawWaker, RawWakerVTable, Waker},
    time::Duration,
};

pub use metal::serial::{offer as offer_serial, print_line as print_serial};
use pinnace_abi::{BootInfo, PLATFORM_KVM};
use pinnace_dma::{DmaMemory, Link, Mac, PciId, RegisterSpace};
use pinnace_time::Instant;
pub use tended::Bell;

use crate::system::System;

/// Beside the ABI's `PLATFORM_` numbers: there is no tender.
const METAL: u32 = u32::MAX;

pub type Channel = pinnace_ring::Channel<Bell>;

/// What the platform hands over at the start. With no tender there are no channels.
pub struct Devices {
    pub console: Option<Channel>,
    pub control: Option<Channel>,
    pub network: Network,
    pub seed: [u8; 32],
    pub arguments: String,
}

pub enum Network {
    Link(Box<dyn Link>),
    /// One or more NICs that have not been touched yet, and an address to give them.
    Cards(Vec<(PciId, RegisterSpace)>, DmaMemory, Option<Mac>),
}

pub struct Platform {
    pub site: &'static [u8],
    pub heap_len: usize,
    pub boot: Option<&'static BootInfo>,
    machine: Machine,
}

enum Machine {
    Process { wait: u32 },
    Kvm(kvm::Kvm),
    Metal(metal::Metal),
}

impl Platform {
    #[inline]
    pub fn now(&self) -> Instant {
        match &self.machine {
            Machine::Process { .. } => process::now(),
            Machine::Kvm(kvm) => kvm.now(),
            Machine::Metal(metal) => metal.now(),
        }
    }

    pub fn unix_time(&self) -> Duration {
        match &self.machine {
            Machine::Process { .. } => process::unix_time(),
            Machine::Kvm(kvm) => kvm.unix_time(),
            Machine::Metal(metal) => metal.unix_time(),
        }
    }

    /// Sleeps until a link or the tender has news, or `deadline` comes. `now` is a recent time.
    pub fn sleep(&self, now: Instant, deadline: Instant) {
        match &self.machine {
            Machine::Process { wait } => process::sleep(*wait, now, deadline),
            Machine::Kvm(kvm) => kvm.sleep(now, deadline),
            Machine::Metal(metal) => metal.sleep(deadline),
        }
    }
}

/// Which platform this is. It is known before all else, so that any failure can end the guest.
static KIND: AtomicU32 = AtomicU32::new(0);

pub fn exit(status: u8) -> ! {
    match KIND.load(Relaxed) {
        PLATFORM_KVM => kvm::exit(status),
        METAL => metal::exit(status),
        _ => process::exit(status),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "guests are 64-bit")]
fn address(number: u64) -> usize {
    number as usize
}

struct OneThread<T>(T);

// SAFETY: a guest has one thread. Elsewhere there is no entry point, and the only such
// value that threads can reach is `SYSTEM`, of which they read that it is unset.
unsafe impl<T> Sync for OneThread<T> {}

static SYSTEM: OneThread<OnceCell<System>> = OneThread(OnceCell::new());
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn system() -> &'static System {
    SYSTEM.0.get().expect("pinnace-runtime works only inside a guest")
}

/// How often the heap has been asked for memory.
pub fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

/// The waker of task number `id`.
#[inline]
pub fn waker(id: usize) -> Waker {
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|id| RawWaker::new(id, &TABLE), wake, wake, |_| {});
    fn wake(id: *const ()) {
        system().executor.wake(id.addr());
    }
    // SAFETY: the data is a number that is never dereferenced, and there is one thread.
    unsafe { Waker::new(ptr::without_provenance(id), &TABLE) }
}
