//! Cards that are open, and the memory that they reach.

use std::{
    fs, io,
    mem::ManuallyDrop,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Instant,
};

use pinnace_dma::DmaMemory;
use pinnace_ixgbe::{Card, Port, REGISTERS_LEN};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};

use crate::{Error, Function, PciAddress, sys};

const HUGE_PAGE: usize = 2 << 20;
const BAR_0: u32 = 0;
const CONFIGURATION: u32 = 7;
const COMMAND: u64 = 4;
const MEMORY_AND_BUS_MASTER: u8 = 6;
/// Unless one of these is set, the kernel itself refuses a machine that does not remap interrupts.
const WAIVERS: [&str; 2] = [
    "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts",
    "/sys/module/iommufd/parameters/allow_unsafe_interrupts",
];

/// One card of a [`Passthrough`].
pub struct OpenCard {
    /// What it is.
    pub function: Function,
    /// Dropping this reads sysfs, which a confined process cannot. So it stays open
    /// until the process ends.
    device: ManuallyDrop<VfioDevice>,
}

impl OpenCard {
    /// Where in its descriptor its registers can be mapped from.
    pub fn registers_offset(&self) -> u64 {
        self.device.get_region_offset(BAR_0)
    }
}

impl AsFd for OpenCard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        sys::borrow(&self.device)
    }
}

/// Cards that are bus masters, and reach one area of memory. Dropping it resets them,
/// and so does the kernel when the process ends.
pub struct Passthrough {
    cards: Vec<OpenCard>,
    memory: OwnedFd,
    memory_len: usize,
    huge: bool,
}

impl Passthrough {
    /// The address by which the cards know the memory. It is far from zero, so that a
    /// descriptor that was never written points at nothing.
    pub const BUS_ADDRESS: u64 = 1 << 32;

    /// Opens the cards, and maps at least `memory_len` bytes for them.
    pub fn open(addresses: &[PciAddress], memory_len: usize) -> Result<Self, Error> {
        let functions =
            addresses.iter().map(|&address| usable(address)).collect::<Result<Vec<_>, _>>()?;
        let waived = |file: &&str| fs::read(file).is_ok_and(|value| value.starts_with(b"Y"));
        if let Some(file) = WAIVERS.into_iter().find(waived) {
            return Err(Error::UnsafeInterrupts(file));
        }
        let container = Arc::new(VfioContainer::new(None).map_err(other("open VFIO"))?);
        let cards =
            functions.into_iter().map(|it| open_card(it, &container)).collect::<Result<_, _>>()?;

        let memory_len = memory_len.next_multiple_of(HUGE_PAGE);
        let (memory, huge) = match sys::dma_file(memory_len, true) {
            Ok(memory) => (memory, true),
            Err(_) => {
                (sys::dma_file(memory_len, false).map_err(other("make the card's memory"))?, false)
            }
        };
        let limit = getrlimit(Resource::Memlock).maximum;
        // If this fails, so does the next step, which says more.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
        sys::pin(&container, memory.as_fd(), memory_len, Self::BUS_ADDRESS).map_err(|error| {
            match limit.filter(|&allowed| allowed < memory_len as u64) {
                Some(allowed) => Error::Memlock { needed: memory_len as u64, allowed },
                None => Error::Other("map the card's memory into the IOMMU", error),
            }
        })?;
        let opened = Self { cards, memory, memory_len, huge };
        for OpenCard { device, .. } in &opened.cards {
            let mut command = [0];
            device.region_read(CONFIGURATION, &mut command, COMMAND);
            device.region_write(CONFIGURATION, &[command[0] | MEMORY_AND_BUS_MASTER], COMMAND);
        }
        Ok(opened)
    }

    /// The cards, in the order in which they were named.
    pub fn cards(&self) -> &[OpenCard] {
        &self.cards
    }

    /// The memory, for another process to map, and its length.
    pub fn memory_file(&self) -> (BorrowedFd<'_>, usize) {
        (self.memory.as_fd(), self.memory_len)
    }

    /// If the memory is in small pages, how many huge ones it would have taken.
    pub fn missing_huge_pages(&self) -> Option<usize> {
        (!self.huge).then_some(self.memory_len / HUGE_PAGE)
    }

    /// Makes every card's MSI-X vector 0 signal this eventfd.
    pub fn interrupt_on(&self, bell: BorrowedFd<'_>) -> Result<(), Error> {
        let step = "turn on the card's interrupts";
        let event = sys::event(bell).map_err(other(step))?;
        self.cards
            .iter()
            .try_for_each(|card| card.device.enable_msix(vec![&event]))
            .map_err(other(step))
    }

    /// Opens one card with memory for so many queues, has its interrupts signal `bell`, and starts
    /// its driver in this process.
    pub fn drive_one(
        address: PciAddress,
        queues: usize,
        bell: BorrowedFd<'_>,
    ) -> Result<(Card, DmaMemory), Error> {
        let opened = Self::open(&[address], Port::memory_needed(queues))?;
        opened.interrupt_on(bell)?;
        opened.drive().map(|(mut cards, memory)| (cards.remove(0), memory))
    }

    /// Starts the driver on each card in this process, and returns them with their memory.
    fn drive(mut self) -> Result<(Vec<Card>, DmaMemory), Error> {
        let start = Instant::now();
        // From here on the driver stops each card.
        let open = |card: OpenCard| {
            let registers = sys::map_registers(card.as_fd(), card.registers_offset())
                .map_err(other("map the card's registers"))?;
            Card::open(registers, card.function.medium()?, move || start.elapsed())
                .map_err(other("start the card"))
        };
        let memory = sys::map_dma(
            self.memory.try_clone().map_err(other("map the card's memory"))?,
            Self::BUS_ADDRESS,
        );
        let memory = memory.map_err(other("map the card's memory"))?;
        Ok((self.cards.drain(..).map(open).collect::<Result<_, _>>()?, memory))
    }
}

impl Drop for Passthrough {
    fn drop(&mut self) {
        self.cards.iter().for_each(|card| card.device.reset());
    }
}

fn other<E: std::error::Error + Send + Sync + 'static>(step: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Other(step, io::Error::other(error))
}

fn usable(address: PciAddress) -> Result<Function, Error> {
    let function = Function::at(address)?;
    function.medium()?;
    function.isolated_group()?;
    if !function.is_bound() {
        Err(Error::NotBound(address))
    } else if !function.folder().join("reset").exists()
        || fs::read(function.folder().join("reset_method")).is_ok_and(|ways| ways.is_empty())
    {
        Err(Error::NoReset(address))
    } else {
        Ok(function)
    }
}

fn open_card(function: Function, container: &Arc<VfioContainer>) -> Result<OpenCard, Error> {
    let address = function.address;
    let device = VfioDevice::new(&function.folder(), container.clone(), false).map_err(
        |error| match error {
            VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Error::NotOurs(address)
            }
            VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::ResourceBusy => {
                Error::Busy(address)
            }
            VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => {
                Error::NoRemapping
            }
            error => other("open the card")(error),
        },
    )?;
    if device.get_region_size(BAR_0) < REGISTERS_LEN as u64 {
        return Err(Error::Unsupported(function));
    }
    Ok(OpenCard { function, device: ManuallyDrop::new(device) })
}
