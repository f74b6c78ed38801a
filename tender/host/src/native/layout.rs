//! Lays out a Pinnace guest's address space: its image, stack, heap, rings and NICs.

use std::{
    borrow::Cow,
    io,
    ops::Range,
    os::fd::{AsFd, AsRawFd},
};

use pinnace_abi::{self as abi, BootInfo, ChannelInfo};
use pinnace_image::{Access, Image, PAGE};
use pinnace_vfio::Passthrough;
use pinnace_x86::LARGE_PAGE;
use zerocopy::IntoBytes;

use crate::{
    error::Error,
    network::OpenNetwork,
    options::{Mode, Options},
    plan::{Contents, LoadPlan, MIB, Region, SITE, program_regions},
    rings::{GuestRings, RingDevice},
    site::Site,
};

/// Unmapped space before each region that the tender places, which guards the stack too.
const GAP: u64 = MIB;
/// The regions that the tender places start at a random page in the 2^44 bytes from here.
const PLACED_FROM: u64 = 1 << 45;
/// The most of a program's code and constants that counts against its memory. A setting that is
/// enough for one version of an image must stay enough when its code grows.
const MAX_COUNTED_CODE: u64 = MIB;

/// What is left of the guest's memory for its heap.
pub fn heap_len(image: &Image, memory_mib: u32) -> Result<u64, Error> {
    let regions = program_regions(&image.program);
    let code: u64 = regions.filter(|it| it.access != Access::Write).map(|it| it.len).sum();
    let fixed = image.program.memory_len() - code.saturating_sub(MAX_COUNTED_CODE) + abi::STACK_LEN;
    (u64::from(memory_mib) * MIB).checked_sub(fixed).filter(|&heap| heap >= abi::MIN_HEAP).ok_or(
        Error::TooLittleMemory { given: memory_mib, needed: (fixed + abi::MIN_HEAP).div_ceil(MIB) },
    )
}

/// Lays out the guest's address space, and fills in its boot information.
pub fn plan<'a>(
    image: &'a Image,
    site: &'a Site,
    options: &'a Options,
    heap_len: u64,
    rings: &'a GuestRings,
    opened: &'a OpenNetwork,
) -> io::Result<LoadPlan<'a>> {
    let Options { mode, ref environment, ref grants, .. } = *options;
    let next = PLACED_FROM + u64::from(u32::from_ne_bytes(pinnace_sandbox::random()?)) * PAGE;
    let mut layout = Layout { regions: program_regions(&image.program).collect(), mode, next };
    let site_region = abi::Region { address: image.archive.address, len: site.len };
    layout.regions.push(Region {
        name: SITE,
        address: site_region.address,
        len: site.len,
        access: Access::Read,
        contents: Contents::File(site.file.as_fd(), site.offset),
    });
    let zeroes = || Contents::Bytes(Cow::Borrowed(&[]));
    let stack = layout.place("its stack", abi::STACK_LEN, Access::Write, zeroes());
    let clock = match mode {
        Mode::Kvm => layout.place("its clock page", PAGE, Access::Read, zeroes()).address,
        Mode::Process => 0,
    };
    let OpenNetwork { link, arguments, .. } = opened;
    let mut boot = BootInfo {
        version: image.program.abi(),
        platform: if mode == Mode::Kvm { abi::PLATFORM_KVM } else { abi::PLATFORM_PROCESS },
        heap: layout.place("its heap", heap_len, Access::Write, zeroes()),
        site: site_region,
        seed: [0; _],
        control: layout.place_channel(&rings.control),
        console: layout.place_channel(&rings.console),
        network: rings
            .network
            .as_ref()
            .map(|device| layout.place_channel(device))
            .unwrap_or_default(),
        mac: link.mac.0,
        mtu: link.mtu,
        offloads: (u32::from(link.checksum_offload) * abi::OFFLOAD_CHECKSUM)
            | (u32::from(link.segmentation_offload) * abi::OFFLOAD_SEGMENTATION),
        wait: rings.wait.as_fd().as_raw_fd().unsigned_abs(),
        arguments: [0; _],
        clock,
        dma: abi::Region::default(),
        dma_bus_address: 0,
        nics: Default::default(),
        lendable: abi::Region::default(),
        environment: layout.place_text("its environment", environment.into()),
        connector: rings.connector.as_ref().map(|it| layout.place_channel(it)).unwrap_or_default(),
        grants: layout
            .place_text("its grants", grants.iter().flat_map(|it| it.bytes().chain([0])).collect()),
    };
    if opened.tap.is_some() {
        let Range { start, end } = site.lendable()?;
        boot.lendable = abi::Region { address: site_region.address + start, len: end - start };
    }
    if let Some(nics) = &opened.nics {
        layout.place_nics(nics, &mut boot);
    }
    if arguments.len() >= boot.arguments.len() {
        return Err(io::ErrorKind::ArgumentListTooLong.into());
    }
    boot.arguments[..arguments.len()].copy_from_slice(arguments.as_bytes());
    let contents = Contents::Bytes(boot.as_bytes().to_vec().into());
    let boot_info = layout.place("its boot info", PAGE, Access::Read, contents).address;
    let seed = match boot.version {
        1 => boot_info + std::mem::offset_of!(BootInfo, seed) as u64,
        _ => boot.heap.address,
    };

    Ok(LoadPlan {
        boot_info,
        thread_pointer: image.program.thread_pointer(),
        seed: Some(seed),
        site_guard: site.guard.as_ref(),
        regions: layout.regions,
        entry: image.program.entry(),
        stack_end: stack.address + stack.len,
        stack_guard: stack.address - GAP..stack.address,
        site: site_region.address,
        clock,
    })
}

/// Places regions one after another, with a gap before each.
struct Layout<'a> {
    regions: Vec<Region<'a>>,
    mode: Mode,
    next: u64,
}

impl<'a> Layout<'a> {
    fn place(
        &mut self,
        name: &'static str,
        len: u64,
        access: Access,
        contents: Contents<'a>,
    ) -> abi::Region {
        let address = self.next + GAP;
        self.next = (address + len).next_multiple_of(PAGE);
        self.regions.push(Region { name, address, len, access, contents });
        abi::Region { address, len }
    }

    /// Places read-only bytes, unless there are none.
    fn place_text(&mut self, name: &'static str, bytes: Cow<'a, [u8]>) -> abi::Region {
        let len @ 1.. = bytes.len() as u64 else { return abi::Region::default() };
        abi::Region {
            len,
            ..self.place(name, len.next_multiple_of(PAGE), Access::Read, Contents::Bytes(bytes))
        }
    }

    fn place_nics(&mut self, nics: &'a Passthrough, boot: &mut BootInfo) {
        // A mapping of huge pages must be aligned to their size.
        self.next = (self.next + GAP).next_multiple_of(LARGE_PAGE) - GAP;
        let (memory, len) = nics.memory_file();
        boot.dma =
            self.place("its DMA memory", len as u64, Access::Write, Contents::Shared(memory));
        boot.dma_bus_address = Passthrough::BUS_ADDRESS;
        for (info, nic) in boot.nics.iter_mut().zip(nics.nics()) {
            let (len, contents) = (
                nic.registers_len as u64,
                Contents::Registers(nic.as_fd(), nic.registers_offset()),
            );
            info.registers = self.place("its NIC's registers", len, Access::Write, contents);
            (info.vendor, info.device) = (nic.id.vendor, nic.id.device);
        }
    }

    fn place_channel(&mut self, RingDevice { ring, bell, io_port }: &'a RingDevice) -> ChannelInfo {
        let capacity = ring.capacity();
        let region = self.place(
            "a ring",
            capacity.memory_len() as u64,
            Access::Write,
            Contents::Shared(ring.as_fd()),
        );
        ChannelInfo {
            address: region.address,
            capacity: capacity.bytes(),
            doorbell: match self.mode {
                Mode::Process => bell.as_fd().as_raw_fd().unsigned_abs(),
                Mode::Kvm => (*io_port).into(),
            },
        }
    }
}
