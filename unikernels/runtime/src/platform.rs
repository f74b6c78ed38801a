//! What differs between a process, a KVM guest, bare metal and a simulation: the clock, sleeping,
//! exiting, and the devices that the runtime starts with.
//!
//! Its unsafe code rests on two promises: a guest has one thread, and the tender or the boot
//! loader tells the truth about memory.

#[cfg(feature = "guest")]
pub mod heap;
mod kvm;
mod memory;
pub mod metal;
mod port;
mod process;
#[cfg(feature = "sim")]
pub mod simulated;
pub mod tender;

use std::{
    ptr,
    sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
    task::{RawWaker, RawWakerVTable, Waker},
    time::Duration,
};

pub use metal::{
    console::{print as print_directly, print_line as print_line_directly},
    screen::show_addresses,
    serial::try_write as try_write_serial,
};
use pinnace_abi::{BootInfo, PLATFORM_KVM, SEED_LEN};
use pinnace_dma::{DmaMemory, Link, Mac, PciId, RegisterSpace};
use pinnace_time::Instant;
pub use tender::Doorbell;

/// The platform that has no tender. The ABI's `PLATFORM_` numbers name the others.
pub const BARE_METAL: u32 = u32::MAX;

/// Bare metal needs symbols of `boot.s`, which a host test does not link.
const CAN_BOOT: bool = cfg!(feature = "guest");

pub type Channel = pinnace_ring::Channel<Doorbell>;

/// What the platform hands to the runtime at the start. With no tender there are no channels.
pub struct Devices {
    pub console: Option<Channel>,
    pub control: Option<Channel>,
    /// The channel to the host's connector, and the text of the grants.
    pub connector: Option<(Channel, &'static [u8])>,
    pub network: Network,
    /// The only copy of the random seed.
    pub seed: &'static mut [u8; SEED_LEN],
    pub arguments: String,
}

pub enum Network {
    Link(Box<dyn Link>),
    /// One or more NICs, their DMA memory unless the heap serves as that, and a MAC address to give
    /// them in place of their own.
    Nics(Vec<FoundNic>, Option<DmaMemory>, Option<Mac>),
}

/// A NIC that the guest may use.
pub struct FoundNic {
    /// Its bus, device and function, if it is on a PCI bus that the guest can see.
    pub pci_address: Option<[u8; 3]>,
    pub device: NicDevice,
}

pub enum NicDevice {
    /// A NIC for a driver of the list, which has not touched it yet.
    Listed(PciId, RegisterSpace),
    /// A virtio NIC, which is running.
    Virtio(Box<dyn Link>),
}

pub struct Platform {
    /// The image's archive.
    pub site: &'static [u8],
    pub heap_len: usize,
    pub boot: Option<&'static BootInfo>,
    backend: Backend,
}

enum Backend {
    Process {
        epoll: u32,
    },
    Kvm(kvm::Kvm),
    Metal(&'static metal::Metal),
    #[cfg(feature = "sim")]
    Simulated(simulated::Clock),
}

impl Platform {
    /// The time on a clock that never goes back.
    #[inline]
    pub fn now(&self) -> Instant {
        match &self.backend {
            Backend::Process { .. } => process::now(),
            Backend::Kvm(kvm) => kvm.now(),
            Backend::Metal(metal) => metal.now(),
            #[cfg(feature = "sim")]
            Backend::Simulated(clock) => clock.now(),
        }
    }

    /// The time since 1970 began in UTC.
    pub fn unix_time(&self) -> Duration {
        match &self.backend {
            Backend::Process { .. } => process::unix_time(),
            Backend::Kvm(kvm) => kvm.unix_time(),
            Backend::Metal(metal) if CAN_BOOT => metal.unix_time(),
            Backend::Metal(_) => Duration::ZERO,
            #[cfg(feature = "sim")]
            Backend::Simulated(clock) => clock.unix_time(),
        }
    }

    /// Starts the machine's virtio disks. A guest of a tender has none.
    pub fn open_disks(&self) -> Vec<Box<dyn pinnace_virtio::Disk>> {
        match &self.backend {
            Backend::Metal(metal) if CAN_BOOT => metal.open_disks(),
            _ => Vec::new(),
        }
    }

    /// Whether the machine's power button has been pressed, so that the guest should drain. Call it a
    /// few times a second. `None` if a tender stands in for the button.
    pub fn poll_power_button(&self) -> Option<bool> {
        match &self.backend {
            Backend::Metal(metal) if CAN_BOOT => Some(metal.poll_power_button()),
            _ => None,
        }
    }

    /// Sleeps until a link or the tender wakes the guest, or `deadline` comes. `now` is a recent time.
    pub fn sleep(&self, now: Instant, deadline: Instant) {
        match &self.backend {
            Backend::Process { epoll } => process::sleep(*epoll, now, deadline),
            Backend::Kvm(kvm) => kvm.sleep(now, deadline),
            Backend::Metal(metal) => {
                if CAN_BOOT {
                    metal.sleep(deadline);
                }
            }
            #[cfg(feature = "sim")]
            Backend::Simulated(clock) => clock.advance_to(deadline),
        }
    }
}

/// Which platform this is. It is set before all else, so that any failure can end the guest.
static KIND: AtomicU32 = AtomicU32::new(0);

pub fn set_kind(kind: u32) {
    KIND.store(kind, Relaxed);
}

pub fn is_bare_metal() -> bool {
    KIND.load(Relaxed) == BARE_METAL
}

pub fn exit(status: u8) -> ! {
    match KIND.load(Relaxed) {
        #[cfg(feature = "sim")]
        0 => simulated::exit(status),
        PLATFORM_KVM => kvm::exit(status),
        BARE_METAL if CAN_BOOT => metal::exit(status),
        _ => process::exit(status),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "guests are 64-bit")]
pub fn address(number: u64) -> usize {
    number as usize
}

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn count_allocation() {
    ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + 1, Relaxed);
}

/// How often the heap has been asked for memory.
pub fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

static HEAP_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// What a block of `len` bytes takes of the heap, with the allocator's tag and padding.
#[inline]
const fn block_len(len: usize) -> usize {
    (len + 8).next_multiple_of(32)
}

/// Records that the allocator has handed out a block of `added` bytes, if any, and has taken back
/// one of `removed`, if any.
#[inline]
pub fn count_heap_use(added: Option<usize>, removed: Option<usize>) {
    let [added, removed] = [added, removed].map(|len| len.map_or(0, block_len));
    HEAP_IN_USE.store(HEAP_IN_USE.load(Relaxed).wrapping_add(added).wrapping_sub(removed), Relaxed);
}

/// The bytes of the heap that are allocated.
#[inline]
pub fn heap_in_use() -> usize {
    #[cfg(all(feature = "sim", not(feature = "guest")))]
    return simulated::heap::in_use();
    #[cfg(not(all(feature = "sim", not(feature = "guest"))))]
    HEAP_IN_USE.load(Relaxed)
}

/// Makes up the allocator's reserve, if it has been used. Returns whether the reserve is whole.
#[inline]
pub fn refill_heap_reserve() -> bool {
    #[cfg(feature = "guest")]
    return heap::refill_reserve();
    #[cfg(not(feature = "guest"))]
    true
}

/// A way to wake a task by its number, from any thread.
pub trait WakeTask {
    fn wake(task: usize);
}

/// The waker of a task. It holds only the task's number, so cloning it costs nothing.
#[inline]
pub fn waker<W: WakeTask>(task: usize) -> Waker {
    fn raw<W: WakeTask>(task: *const ()) -> RawWaker {
        RawWaker::new(task, const { &RawWakerVTable::new(raw::<W>, wake::<W>, wake::<W>, |_| {}) })
    }
    fn wake<W: WakeTask>(task: *const ()) {
        W::wake(task.addr());
    }
    // SAFETY: the data is a number that is never dereferenced, and the functions are safe ones.
    unsafe { Waker::from_raw(raw::<W>(ptr::without_provenance(task))) }
}
