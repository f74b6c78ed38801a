//! Files in memory (memfd) and memory mappings.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    io::Errno,
    mm::{self, MapFlags, ProtFlags},
};

const PAGE: usize = 4096;

/// Makes an empty file in memory, which can be sealed. `name` shows in `/proc`.
pub fn memfd(name: &str) -> io::Result<OwnedFd> {
    Ok(create(name, MemfdFlags::empty())?)
}

/// Makes an empty file in memory, which can be sealed and executed.
pub fn executable_memfd(name: &str) -> io::Result<OwnedFd> {
    match create(name, MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no such flag, and no need of it.
        Err(Errno::INVAL) => memfd(name),
        Err(Errno::ACCESS) => Err(io::Error::other("vm.memfd_noexec is 2; set it to 1")),
        other => Ok(other?),
    }
}

/// Makes a file of `len` zeroes whose size is sealed, so that no holder can make another's
/// mapping fault.
pub fn sealed_memory(name: &str, len: u64) -> io::Result<OwnedFd> {
    seal_size(memfd(name)?, len)
}

/// Makes a file like [`sealed_memory`]'s out of 2 MiB pages. Fails if the host has too few free.
pub fn sealed_huge_pages(name: &str, len: usize) -> io::Result<OwnedFd> {
    let file = seal_size(create(name, MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB)?, len as u64)?;
    // The first mapping reserves the pages for the file.
    Mmap::shared(file.as_fd(), 0, len).map(|_| file)
}

fn create(name: &str, flags: MemfdFlags) -> Result<OwnedFd, Errno> {
    fs::memfd_create(name, flags | MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
}

fn seal_size(file: OwnedFd, len: u64) -> io::Result<OwnedFd> {
    fs::ftruncate(&file, len)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A memory mapping, which is unmapped when dropped.
///
/// It gives out only its address, because others may write the memory at any time.
#[derive(Debug)]
pub struct Mmap {
    base: NonNull<u8>,
    size: usize,
}

impl Mmap {
    /// Maps `size` bytes of `file`, from the page-aligned `offset`, to read and write.
    pub fn shared(file: BorrowedFd<'_>, offset: u64, size: usize) -> io::Result<Self> {
        Self::new(ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, Some(file), offset, size)
    }

    /// Maps part of a file read-only. The mapping is private, because a shared one could be
    /// made writable later.
    pub fn read_only(file: BorrowedFd<'_>, offset: u64, size: usize) -> io::Result<Self> {
        Self::new(ProtFlags::READ, MapFlags::PRIVATE, Some(file), offset, size)
    }

    /// Maps `size` zeroes that belong to no file, to read and write.
    pub fn anonymous(size: usize) -> io::Result<Self> {
        Self::new(ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, None, 0, size)
    }

    fn new(
        access: ProtFlags,
        kind: MapFlags,
        file: Option<BorrowedFd<'_>>,
        offset: u64,
        size: usize,
    ) -> io::Result<Self> {
        let anywhere = ptr::null_mut();
        let base = match file {
            // SAFETY: the kernel picks the address, so nothing is replaced.
            Some(file) => unsafe { mm::mmap(anywhere, size, access, kind, file, offset) },
            // SAFETY: the kernel picks the address, so nothing is replaced.
            None => unsafe { mm::mmap_anonymous(anywhere, size, access, kind) },
        };
        Ok(Self { base: NonNull::new(base?.cast()).ok_or(io::ErrorKind::OutOfMemory)?, size })
    }

    /// The page-aligned address of the first byte.
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The number of bytes that are mapped.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: whatever holds a pointer into the mapping also owns this value.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.size) };
    }
}

/// `N` words at the start of a page that other processes may read and write, either because
/// they were forked from this one or because they map the page's descriptor.
#[derive(Debug)]
pub struct SharedWords<const N: usize> {
    file: OwnedFd,
    page: Mmap,
}

impl<const N: usize> SharedWords<N> {
    /// Makes the page, which starts as zeroes. `name` shows in `/proc`.
    pub fn new(name: &str) -> io::Result<Self> {
        const { assert!(size_of::<[AtomicU64; N]>() <= PAGE) };
        let file = sealed_memory(name, PAGE as u64)?;
        Ok(Self { page: Mmap::shared(file.as_fd(), 0, PAGE)?, file })
    }

    /// Reads each word once.
    pub fn load(&self) -> [u64; N] {
        self.words().each_ref().map(|word| word.load(Ordering::Acquire))
    }

    /// Writes every word.
    pub fn store(&self, values: [u64; N]) {
        for (word, value) in self.words().iter().zip(values) {
            word.store(value, Ordering::Release);
        }
    }

    /// The words themselves, for atomic operations.
    pub fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: the page holds the words and cannot shrink, and atomics allow other writers.
        unsafe { self.page.base().cast().as_ref() }
    }
}

impl<const N: usize> AsFd for SharedWords<N> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, os::unix::fs::FileExt};

    use super::*;

    #[test]
    fn shared_words_are_the_start_of_a_file_that_cannot_be_resized() {
        let words = SharedWords::<2>::new("test").unwrap();
        let file = File::from(words.as_fd().try_clone_to_owned().unwrap());
        words.store([1, 2]);
        file.write_all_at(&7u64.to_ne_bytes(), 8).unwrap();
        assert_eq!(words.load(), [1, 7]);
        assert!(file.set_len(0).is_err() && file.set_len(1 << 20).is_err());
    }
}
