//! The platform of a guest that is a Linux process: four system calls.

use core::{arch::asm, ffi::CStr, ptr, slice, time::Duration};

use pinnace_abi::{
    BootInfo, ChannelInfo, OFFLOAD_CHECKSUM, OFFLOAD_SEGMENTATION, PLATFORM_PROCESS, Region,
};
use pinnace_dma::{LinkInfo, Mac};
use pinnace_ring::{Capacity, Doorbell, Memory, RingLink, Side};
use pinnace_time::Instant;

use super::{Channel, Devices};

const WRITE: usize = 1;
const CLOCK_GETTIME: usize = 228;
const EXIT_GROUP: usize = 231;
const EPOLL_PWAIT2: usize = 441;
const CLOCK_REALTIME: usize = 0;
const CLOCK_MONOTONIC: usize = 1;

/// Seconds and nanoseconds.
type Timespec = [u64; 2];

/// Results are not looked at: on a guest's own descriptors these calls can only be
/// interrupted, and every caller looks at the world afresh afterwards.
///
/// # Safety
/// Each argument that the call takes as an address must be valid for what it does there.
#[inline]
unsafe fn syscall(number: usize, [a, b, c, d]: [usize; 4]) {
    // SAFETY: the kernel changes only the registers named here, and the caller's memory.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") 0usize, in("r9") 0usize,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it takes no address.
        unsafe { syscall(EXIT_GROUP, [status.into(), 0, 0, 0]) };
    }
}

#[inline]
fn clock(id: usize) -> Duration {
    let mut time = Timespec::default();
    // SAFETY: it writes one timespec.
    unsafe { syscall(CLOCK_GETTIME, [id, (&raw mut time).expose_provenance(), 0, 0]) };
    Duration::new(time[0], u32::try_from(time[1]).unwrap_or(0))
}

/// An eventfd.
pub struct Bell(pub u32);

impl Doorbell for Bell {
    fn ring(&self) {
        static ONE: u64 = 1;
        // SAFETY: it reads eight bytes.
        unsafe { syscall(WRITE, [self.0 as usize, (&raw const ONE).expose_provenance(), 8, 0]) };
    }
}

#[expect(clippy::cast_possible_truncation, reason = "guests are 64-bit")]
pub fn region(region: Region) -> (*mut u8, usize) {
    (ptr::with_exposed_provenance_mut(region.address as usize), region.len as usize)
}

pub struct Platform {
    pub site: &'static [u8],
    pub heap_len: usize,
    pub boot: &'static BootInfo,
}

impl Platform {
    /// `None` if the boot info is for another platform, or makes no sense.
    ///
    /// # Safety
    /// `boot` is what the tender passed, and this is called once.
    pub unsafe fn open(boot: &'static BootInfo) -> Option<(Self, Devices)> {
        if boot.platform != PLATFORM_PROCESS {
            return None;
        }
        let channel = |info: ChannelInfo| {
            let base = ptr::NonNull::new(region(Region { address: info.address, len: 0 }).0)?;
            // SAFETY: the tender maps each channel for good, and nothing else refers to it.
            let memory = unsafe { Memory::new(base, Capacity::new(info.capacity)?, ()) };
            Some(Channel::new(memory, Side::Guest, Bell(info.doorbell)))
        };
        let link = LinkInfo {
            mac: Mac(boot.mac),
            mtu: boot.mtu,
            checksum_offload: boot.offloads & OFFLOAD_CHECKSUM != 0,
            segmentation_offload: boot.offloads & OFFLOAD_SEGMENTATION != 0,
        };
        let devices = Devices {
            console: channel(boot.console)?,
            control: channel(boot.control)?,
            link: RingLink::new(channel(boot.network)?, link),
            seed: boot.seed,
            arguments: CStr::from_bytes_until_nul(&boot.arguments).ok()?.to_str().ok()?,
        };
        let (site, site_len) = region(boot.site);
        // SAFETY: the site is mapped read-only for good.
        let site = unsafe { slice::from_raw_parts(site, site_len) };
        Some((Self { site, heap_len: region(boot.heap).1, boot }, devices))
    }

    #[inline]
    pub fn now(&self) -> Instant {
        Instant::default() + clock(CLOCK_MONOTONIC)
    }

    pub fn unix_time(&self) -> Duration {
        clock(CLOCK_REALTIME)
    }

    /// Sleeps until a doorbell rings or `deadline` comes. `now` is a recent time.
    pub fn sleep(&self, now: Instant, deadline: Instant) {
        let span = deadline.since(now);
        let span: Timespec = [span.as_secs(), span.subsec_nanos().into()];
        let limit = if deadline == Instant::NEVER { ptr::null() } else { &raw const span };
        let mut event = [0u32; 3];
        let event = (&raw mut event).expose_provenance();
        // SAFETY: it writes one 12-byte event, and reads one timespec or none.
        unsafe {
            syscall(EPOLL_PWAIT2, [self.boot.wait as usize, event, 1, limit.expose_provenance()])
        };
    }
}
