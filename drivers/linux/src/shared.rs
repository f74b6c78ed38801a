//! Memory and doorbells to share with another process.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr,
    rc::Rc,
};

use pinnace_ring::{Capacity, Doorbell, Memory};
use rustix::{
    event::{EventfdFlags, epoll, eventfd},
    fs::{self, SealFlags},
};

use crate::memory::{Mmap, sealed_memory};

/// The memory of a channel, not yet mapped.
#[derive(Debug)]
pub struct SharedRing {
    file: OwnedFd,
    capacity: Capacity,
}

impl SharedRing {
    /// Makes the memory. `name` shows in the memory map of whoever maps it.
    pub fn new(name: &str, capacity: Capacity) -> io::Result<Self> {
        Ok(Self { file: sealed_memory(name, capacity.memory_len() as u64)?, capacity })
    }

    /// Takes memory that an untrusted process has made. It is refused unless accessing it can never
    /// fault, and its capacity is at most `largest`.
    pub fn adopt(file: OwnedFd, largest: Capacity) -> io::Result<Self> {
        const TMPFS: fs::FsWord = 0x0102_1994;
        // Huge pages can be taken away even from a sealed file.
        let safe = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK)
            && fs::fstatfs(&file)?.f_type == TMPFS;
        let len = usize::try_from(fs::fstat(&file)?.st_size).ok().filter(|_| safe);
        let sizes = (0..=largest.bytes().ilog2()).filter_map(|power| Capacity::new(1 << power));
        let capacity = sizes.into_iter().find(|it| Some(it.memory_len()) == len);
        Ok(Self { file, capacity: capacity.ok_or(io::ErrorKind::InvalidInput)? })
    }

    /// The size of each of the channel's rings.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Maps the memory into this process.
    pub fn map(&self) -> io::Result<Memory> {
        let mapping = Mmap::shared(self.file.as_fd(), 0, self.capacity.memory_len())?;
        // SAFETY: the mapping is new, page-aligned and cannot shrink, and its owner goes with it.
        Ok(unsafe { Memory::new(mapping.base(), self.capacity, mapping) })
    }
}

impl AsFd for SharedRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// The part of a file that a guest's frames may refer to in place of a copy. Only the kernel ever
/// reads it, so a file that shrinks fails a write and causes no fault.
#[derive(Default)]
pub struct Lendable(Option<Mmap>);

impl Lendable {
    /// Maps `len` bytes of `file`, from the page-aligned `offset`.
    pub fn map(file: BorrowedFd<'_>, offset: u64, len: u64) -> io::Result<Self> {
        let len = usize::try_from(len).map_err(io::Error::other)?;
        (len > 0).then(|| Mmap::read_only(file, offset, len)).transpose().map(Self)
    }

    /// The number of bytes that can be lent.
    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(0, Mmap::size)
    }

    /// The address and the length of `range`. The length is zero if the range is out of bounds.
    pub(crate) fn part(&self, range: Range<usize>) -> (*mut u8, usize) {
        let mapping = self.0.as_ref().filter(|it| range.end <= it.size());
        mapping.map_or((ptr::null_mut(), 0), |it| {
            (it.base().as_ptr().wrapping_add(range.start), range.len())
        })
    }
}

/// A doorbell, which is an eventfd. It is waited for edge-triggered and never read, which saves a
/// system call.
#[derive(Clone, Debug)]
pub struct Bell(Rc<OwnedFd>);

impl Bell {
    /// Makes a doorbell.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Takes a doorbell that a trusted process has sent.
    pub fn adopt(eventfd: OwnedFd) -> Self {
        Self(Rc::new(eventfd))
    }

    /// A descriptor that an untrusted process can wait on in place of the doorbell. With the
    /// eventfd itself, that process could fill the count and so block whoever rings it.
    pub fn echo(&self) -> io::Result<OwnedFd> {
        let echo = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&echo, self, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok(echo)
    }
}

impl Doorbell for Bell {
    fn ring(&self) {
        // The write fails only when the count is full, which harms only the process that filled it.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
