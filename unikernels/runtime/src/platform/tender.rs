//! What a guest gets from a tender, whether it is a process or runs under KVM.

use std::{ffi::CStr, ptr, slice};

use pinnace_abi::{
    BootInfo, ChannelInfo, NicInfo, OFFLOAD_CHECKSUM, OFFLOAD_SEGMENTATION, PLATFORM_KVM,
    PLATFORM_PROCESS, SEED_LEN,
};
use pinnace_dma::{DmaMemory, LinkInfo, Mac, PciId, RegisterSpace};
use pinnace_ring::{Capacity, Memory, RingLink, Side};

use super::{
    Backend, Channel, Devices, FoundNic, Network, NicDevice, Platform, address, kvm::Kvm, port,
    process,
};

/// A doorbell, which wakes the other end of a channel.
pub enum Doorbell {
    Descriptor(u32),
    IoPort(u16),
    /// A simulation polls both ends of every channel.
    #[cfg(feature = "sim")]
    Simulated,
}

impl Doorbell {
    pub fn of(boot: &BootInfo, channel: ChannelInfo) -> Self {
        match u16::try_from(channel.doorbell) {
            Ok(port) if boot.platform == PLATFORM_KVM => Self::IoPort(port),
            _ => Self::Descriptor(channel.doorbell),
        }
    }
}

impl pinnace_ring::Doorbell for Doorbell {
    fn ring(&self) {
        match *self {
            Self::Descriptor(descriptor) => process::ring(descriptor),
            Self::IoPort(number) => port::write32(number, 0),
            #[cfg(feature = "sim")]
            Self::Simulated => {}
        }
    }
}

/// Opens the channels and devices that the boot information describes. `None` if it is invalid.
///
/// # Safety
/// `boot` is what the tender passed, and this is called once.
pub unsafe fn open(
    boot: &'static BootInfo,
    seed: &'static mut [u8; SEED_LEN],
) -> Option<(Platform, Devices)> {
    let backend = match boot.platform {
        PLATFORM_PROCESS => Backend::Process { epoll: boot.wait },
        // SAFETY: the caller's promise.
        PLATFORM_KVM => Backend::Kvm(unsafe { Kvm::new(boot) }),
        _ => return None,
    };
    let channel = |info: ChannelInfo| {
        let base = pointer(info.address)?;
        // SAFETY: the tender maps each channel permanently, and nothing else refers to it.
        let memory = unsafe { Memory::new(base, Capacity::new(info.capacity)?, ()) };
        Some(Channel::new(memory, Side::Guest, Doorbell::of(boot, info)))
    };
    let link = LinkInfo {
        mac: Mac(boot.mac),
        mtu: boot.mtu,
        checksum_offload: boot.offloads & OFFLOAD_CHECKSUM != 0,
        segmentation_offload: boot.offloads & OFFLOAD_SEGMENTATION != 0,
    };
    // SAFETY: these are mapped read-only permanently, and the lendable region is a part of the site.
    let [site, lendable, grants] = [boot.site, boot.lendable, boot.grants].map(|region| unsafe {
        let start = pointer(region.address).unwrap_or(ptr::NonNull::dangling());
        slice::from_raw_parts(start.as_ptr(), address(region.len))
    });
    let devices = Devices {
        console: Some(channel(boot.console)?),
        control: Some(channel(boot.control)?),
        connector: channel(boot.connector).map(|channel| (channel, grants)),
        network: match boot.dma.len {
            0 => Network::Link(Box::new(
                RingLink::new(channel(boot.network)?, link).lending(lendable),
            )),
            // SAFETY: the caller's promise.
            _ => unsafe { nics(boot) }?,
        },
        seed,
        arguments: CStr::from_bytes_until_nul(&boot.arguments).ok()?.to_str().ok()?.into(),
    };
    Some((Platform { site, heap_len: address(boot.heap.len), boot: Some(boot), backend }, devices))
}

fn pointer(number: u64) -> Option<ptr::NonNull<u8>> {
    ptr::NonNull::new(ptr::with_exposed_provenance_mut(address(number)))
}

/// Wraps the registers and the DMA memory of the NICs that the tender passes through.
///
/// # Safety
/// As for [`open`].
unsafe fn nics(boot: &BootInfo) -> Option<Network> {
    let nic = |info: &NicInfo| {
        let base = pointer(info.registers.address)?;
        let id = PciId { vendor: info.vendor, device: info.device };
        // SAFETY: the tender maps the registers permanently.
        let registers = unsafe { RegisterSpace::new(base, address(info.registers.len), ()) };
        Some(FoundNic { pci_address: None, device: NicDevice::Listed(id, registers) })
    };
    let (base, len) = (pointer(boot.dma.address)?, address(boot.dma.len));
    // SAFETY: the tender maps the DMA memory permanently, and nothing else refers to it.
    let memory = unsafe { DmaMemory::mapped(base, len, boot.dma_bus_address, ()) };
    let mac = Some(Mac(boot.mac)).filter(|mac| mac.0 != [0; 6]);
    Some(Network::Nics(boot.nics.iter().map_while(nic).collect(), Some(memory), mac))
}
