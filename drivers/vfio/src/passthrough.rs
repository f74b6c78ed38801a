//! Opening NICs, and mapping the memory that they can reach.

use std::{
    fs, io,
    mem::ManuallyDrop,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Instant,
};

use pinnace_dma::{DmaMemory, Filter, Link, Mac, Nic, PciId, Rss};
use pinnace_linux::{Bell, Waiter};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    rand::{GetRandomFlags, getrandom},
};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};

use crate::{address::PciAddress, device::PciDevice, error::Error, sys};

const MEMORY_NAME: &str = "pinnace-dma";
const HUGE_PAGE: usize = 2 << 20;
const BAR_0: u32 = 0;
const CONFIGURATION: u32 = 7;
const COMMAND: u64 = 4;
const MEMORY_AND_BUS_MASTER: u8 = 6;
/// Unless one of these is set, the kernel itself refuses a machine that does not remap interrupts.
const UNSAFE_INTERRUPT_PARAMETERS: [&str; 2] = [
    "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts",
    "/sys/module/iommufd/parameters/allow_unsafe_interrupts",
];

/// Opens the NIC at `address` and starts it in this process, as a link with one receive queue.
///
/// `waiter` reports the NIC's interrupts as `token`. `mac` overrides the NIC's own address.
pub fn open_link(
    address: PciAddress,
    mac: Option<Mac>,
    filter: &Filter<'_>,
    waiter: &Waiter,
    token: u64,
) -> Result<Box<dyn Link>, Error> {
    let (mut nic, mut memory) = open_nic(address, 1, waiter, token)?;
    configure(&mut *nic, mac, filter)?;
    Ok(nic.start(&mut memory, &Rss::NONE)?)
}

/// A link, and the eventfd of its interrupt.
pub type QueueLink = (Box<dyn Link>, OwnedFd);

/// Like [`open_link`], but divides the NIC into `count` links, over which it spreads flows. Each
/// may be left to a forked process.
pub fn open_queues(
    address: PciAddress,
    mac: Option<Mac>,
    filter: &Filter<'_>,
    count: usize,
) -> Result<Vec<QueueLink>, Error> {
    let bells = (0..count).map(|_| Bell::new()?.as_fd().try_clone_to_owned());
    let bells = bells.collect::<io::Result<Vec<_>>>().map_err(other("make an eventfd"))?;
    let memory_len = match count {
        1 => (PciDevice::at(address)?.nic_driver()?.memory_needed)(1),
        _ => pinnace_drivers::queue_pairs_memory(count),
    };
    let (mut nic, mut memory) = open_with(address, memory_len, &bells)?;
    configure(&mut *nic, mac, filter)?;
    let links = if count == 1 {
        vec![nic.start(&mut memory, &Rss::NONE)? as _]
    } else {
        let mut rss = Rss { queues: count, ..Rss::NONE };
        getrandom(&mut rss.key[..], GetRandomFlags::empty()).map_err(other("get random bytes"))?;
        pinnace_drivers::start_queue_pairs(nic, &mut memory, &rss)?
    };
    Ok(links.into_iter().zip(bells).collect())
}

fn configure(nic: &mut dyn Nic, mac: Option<Mac>, filter: &Filter<'_>) -> Result<(), Error> {
    mac.into_iter().for_each(|mac| nic.set_mac(mac));
    Ok(nic.set_filter(filter)?)
}

/// Opens the NIC at `address` with its driver in this process, and returns it with enough DMA
/// memory to start `queues` receive queues. `waiter` reports the NIC's interrupts as `token`.
///
/// The device stays open until the process ends.
pub fn open_nic(
    address: PciAddress,
    queues: usize,
    waiter: &Waiter,
    token: u64,
) -> Result<(Box<dyn Nic>, DmaMemory), Error> {
    let memory_len = (PciDevice::at(address)?.nic_driver()?.memory_needed)(queues);
    let bell = Bell::new().map_err(other("make an eventfd"))?;
    let opened = open_with(address, memory_len, &[&bell])?;
    waiter.watch(&bell, token).map_err(other("wait for the NIC's interrupts"))?;
    // The eventfd must stay open for as long as the device does.
    std::mem::forget(bell);
    Ok(opened)
}

/// Opens a NIC with so much DMA memory, and with an eventfd for each MSI-X vector.
fn open_with(
    address: PciAddress,
    memory_len: usize,
    vectors: &[impl AsFd],
) -> Result<(Box<dyn Nic>, DmaMemory), Error> {
    let driver = PciDevice::at(address)?.nic_driver()?;
    let mut opened = Passthrough::open(&[address], memory_len)?;
    opened.interrupt_on_each(vectors)?;
    let memory = sys::map_dma(opened.memory.as_fd(), opened.memory_len, Passthrough::BUS_ADDRESS);
    let memory = memory.map_err(other("map the NIC's memory"))?;
    // From here on the driver stops the NIC, so dropping `opened` must not reset it.
    let device = opened.nics.remove(0);
    let registers =
        sys::map_registers(device.as_fd(), device.registers_offset(), device.registers_len)
            .map_err(other("map the NIC's registers"))?;
    let start = Instant::now();
    Ok(((driver.open)(device.id, registers, Box::new(move || start.elapsed()))?, memory))
}

/// One NIC of a [`Passthrough`].
pub struct OpenNic {
    /// The vendor and device IDs.
    pub id: PciId,
    /// The bytes of registers that its driver uses.
    pub registers_len: usize,
    /// Dropping this reads sysfs, which a confined process cannot. So it stays open
    /// until the process ends.
    device: ManuallyDrop<VfioDevice>,
}

impl OpenNic {
    /// The offset in the NIC's descriptor at which its registers can be mapped.
    pub fn registers_offset(&self) -> u64 {
        self.device.get_region_offset(BAR_0)
    }
}

impl AsFd for OpenNic {
    fn as_fd(&self) -> BorrowedFd<'_> {
        sys::borrow(&self.device)
    }
}

/// NICs that are bus masters, and reach one area of memory. Dropping this resets them, and so does
/// the kernel when the process ends.
pub struct Passthrough {
    nics: Vec<OpenNic>,
    memory: OwnedFd,
    memory_len: usize,
    huge: bool,
}

impl Passthrough {
    /// The bus address of the DMA memory. It is far from zero, so that a descriptor that was never
    /// written points at nothing.
    pub const BUS_ADDRESS: u64 = 1 << 32;

    /// Opens the NICs, and maps at least `memory_len` bytes for them.
    pub fn open(addresses: &[PciAddress], memory_len: usize) -> Result<Self, Error> {
        let pci_devices =
            addresses.iter().map(|&address| usable(address)).collect::<Result<Vec<_>, _>>()?;
        let waived = |file: &&str| fs::read(file).is_ok_and(|value| value.starts_with(b"Y"));
        if let Some(file) = UNSAFE_INTERRUPT_PARAMETERS.into_iter().find(waived) {
            return Err(Error::UnsafeInterrupts(file));
        }
        let container = Arc::new(VfioContainer::new(None).map_err(other("open VFIO"))?);
        let nics = pci_devices
            .into_iter()
            .map(|it| open_device(it, &container))
            .collect::<Result<_, _>>()?;

        let memory_len = memory_len.next_multiple_of(HUGE_PAGE);
        let (memory, huge) = match pinnace_linux::sealed_huge_pages(MEMORY_NAME, memory_len) {
            Ok(memory) => (memory, true),
            Err(_) => (
                pinnace_linux::sealed_memory(MEMORY_NAME, memory_len as u64)
                    .map_err(other("make the NIC's memory"))?,
                false,
            ),
        };
        let limit = getrlimit(Resource::Memlock).maximum;
        // If this fails, so does the next step, which says more.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
        sys::pin(&container, memory.as_fd(), memory_len, Self::BUS_ADDRESS).map_err(|error| {
            match limit.filter(|&allowed| allowed < memory_len as u64) {
                Some(allowed) => Error::Memlock { needed: memory_len as u64, allowed },
                None => Error::Other("map the NIC's memory into the IOMMU", error),
            }
        })?;
        let opened = Self { nics, memory, memory_len, huge };
        for OpenNic { device, .. } in &opened.nics {
            let mut command = [0];
            device.region_read(CONFIGURATION, &mut command, COMMAND);
            device.region_write(CONFIGURATION, &[command[0] | MEMORY_AND_BUS_MASTER], COMMAND);
        }
        Ok(opened)
    }

    /// The NICs, in the order in which they were named.
    pub fn nics(&self) -> &[OpenNic] {
        &self.nics
    }

    /// The file of the DMA memory, for another process to map, and its length.
    pub fn memory_file(&self) -> (BorrowedFd<'_>, usize) {
        (self.memory.as_fd(), self.memory_len)
    }

    /// If the memory is in small pages, how many huge ones it would have taken.
    pub fn missing_huge_pages(&self) -> Option<usize> {
        (!self.huge).then_some(self.memory_len / HUGE_PAGE)
    }

    /// Makes every NIC's MSI-X vector 0 signal this eventfd.
    pub fn interrupt_on(&self, bell: BorrowedFd<'_>) -> Result<(), Error> {
        self.interrupt_on_each(&[bell])
    }

    fn interrupt_on_each(&self, vectors: &[impl AsFd]) -> Result<(), Error> {
        let step = "turn on the NIC's interrupts";
        let events = vectors.iter().map(|it| sys::event(it.as_fd()));
        let events = events.collect::<io::Result<Vec<_>>>().map_err(other(step))?;
        let enable = |nic: &OpenNic| nic.device.enable_msix(events.iter().collect());
        self.nics.iter().try_for_each(enable).map_err(other(step))
    }
}

impl Drop for Passthrough {
    fn drop(&mut self) {
        self.nics.iter().for_each(|nic| nic.device.reset());
    }
}

fn other<E: std::error::Error + Send + Sync + 'static>(step: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Other(step, io::Error::other(error))
}

fn usable(address: PciAddress) -> Result<PciDevice, Error> {
    let pci_device = PciDevice::at(address)?;
    pci_device.nic_driver()?;
    pci_device.isolated_group()?;
    if !pci_device.is_bound() {
        Err(Error::NotBound(address))
    } else if !pci_device.sysfs_path().join("reset").exists()
        || fs::read(pci_device.sysfs_path().join("reset_method"))
            .is_ok_and(|methods| methods.is_empty())
    {
        Err(Error::NoReset(address))
    } else {
        Ok(pci_device)
    }
}

fn open_device(pci_device: PciDevice, container: &Arc<VfioContainer>) -> Result<OpenNic, Error> {
    let address = pci_device.address;
    let device =
        VfioDevice::new(&pci_device.sysfs_path(), container.clone(), false).map_err(|error| {
            match error {
                VfioError::OpenGroup(cause, _)
                    if cause.kind() == io::ErrorKind::PermissionDenied =>
                {
                    Error::PermissionDenied(address)
                }
                VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::ResourceBusy => {
                    Error::Busy(address)
                }
                // By its version the kernel says EPERM or EINVAL, and at either step.
                _ if pci_device.has_reserved_memory() => Error::ReservedMemory(address),
                VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => {
                    Error::NoRemapping
                }
                error => other("open the NIC")(error),
            }
        })?;
    let (id, registers_len) = (pci_device.id, pci_device.nic_driver()?.registers_len);
    if device.get_region_size(BAR_0) < registers_len as u64 {
        return Err(Error::Unsupported(address, id));
    }
    Ok(OpenNic { id, registers_len, device: ManuallyDrop::new(device) })
}
