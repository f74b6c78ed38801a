//! Keeps a guest's site from changing while the guest runs.
//!
//! A guest holds its site as a `&'static [u8]`, and even a private mapping of a file shows what
//! is later written to that file. So a small site is copied into sealed memory. A large one is
//! mapped from the image file, which keeps start-up quick, and a [`WriteGuard`] has the kernel
//! kill the guest when someone sets out to write that file.
//!
//! The guest's program needs none of this, since it always runs from a copy.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt},
    },
};

use pinnace_abi::archive::{Archive, Header};
use pinnace_image::{Image, PAGE};
use rustix::{
    fs::{self, OFlags, SealFlags, StatVfsMountFlags, inotify},
    process::{self, Signal},
};

use crate::{event::Event, sys};

/// A site of up to this many bytes is always copied.
const MAX_COPY: u64 = 2 << 20;
/// A site of up to this many bytes is copied if the image file cannot be leased.
const MAX_COPY_WITHOUT_LEASE: u64 = 32 << 20;

/// The image's archive, in a file that the guest and the pump can map.
pub struct Site {
    pub file: File,
    /// The page-aligned offset of the archive in `file`.
    pub offset: u64,
    pub len: u64,
    /// Present if `file` is the image file, and others may be able to write it.
    pub guard: Option<WriteGuard>,
}

impl Site {
    /// Chooses the best protection for the site of `image`. Call this before dropping
    /// privileges, since a lease needs the file's owner or `CAP_LEASE`.
    pub fn open(image: &Image, observer: &mut dyn FnMut(Event<'_>)) -> io::Result<Self> {
        let (offset, len) = (image.archive.file.start, image.archive.memory_len);
        let in_place =
            |file: &File, guard| Ok(Self { file: file.try_clone()?, offset, len, guard });
        if is_own_temporary_file(&image.file)? {
            return in_place(&image.file, None);
        } else if len <= MAX_COPY {
            return Self::sealed_copy(&image.file, offset, len);
        }
        match WriteGuard::lease(&image.file) {
            Ok(lease) => in_place(&image.file, Some(lease)),
            Err(_) if len <= MAX_COPY_WITHOUT_LEASE => Self::sealed_copy(&image.file, offset, len),
            Err(cause) => {
                // A container's read-only root is the usual case, and its user can change nothing.
                if !fs::fstatvfs(&image.file)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
                    observer(Event::NoLease(&cause.to_string()));
                }
                in_place(&image.file, WriteGuard::watch(&image.file).ok())
            }
        }
    }

    fn sealed_copy(image: &File, offset: u64, len: u64) -> io::Result<Self> {
        Ok(Self {
            file: sealed_copy("pinnace-site", image, offset..offset + len)?,
            offset: 0,
            len,
            guard: None,
        })
    }

    /// The range of the archive that the guest's frames may refer to, and that the pump maps.
    /// It leaves out the pages of the index, whose settings may hold keys.
    pub fn lendable(&self) -> io::Result<Range<u64>> {
        let mut header = [0; size_of::<Header>()];
        let len = self.file.read_at(&mut header, self.offset)?;
        let index_end = Archive::index_len(&header[..len]).min(self.len);
        Ok(index_end.next_multiple_of(PAGE).min(self.len)..self.len)
    }
}

/// Copies a range of a file into memory that nobody can change.
pub fn sealed_copy(
    name: &str,
    file: &File,
    Range { start: mut offset, end }: Range<u64>,
) -> io::Result<File> {
    let copy = pinnace_linux::memfd(name)?;
    while offset < end {
        let left = usize::try_from(end - offset).map_err(io::Error::other)?;
        // This leaves the file position alone, which replicas share.
        if fs::sendfile(&copy, file, Some(&mut offset), left)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
    fs::fcntl_add_seals(&copy, seals)?;
    Ok(copy.into())
}

/// Whether `file` has no name and is open for writing, as the image that `pinnace run FOLDER`
/// packs for itself is. Nobody else can open such a file.
pub fn is_own_temporary_file(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() == 0 && fs::fcntl_getfl(file)?.contains(OFlags::RDWR))
}

/// Has the kernel kill the guest's process when the image file is about to change.
///
/// The kernel sends the signal itself, so this works even while the supervisor is stopped or
/// blocked. The supervisor must keep the guard until the guest and the pump have exited.
pub enum WriteGuard {
    /// A read lease. It is broken as soon as someone opens the file for writing or truncates it,
    /// and that call then waits until this descriptor is closed.
    Lease(OwnedFd),
    /// An inotify watch, for a file that cannot be leased. It fires only after the first change.
    /// A writer that truncates first, as `cp` does, has written nothing by then.
    Watch(OwnedFd),
}

impl WriteGuard {
    fn lease(image: &File) -> io::Result<Self> {
        // A lease signals one process, so each replica needs an open file description of its own.
        let file = OwnedFd::from(File::open(proc_path(image))?);
        // Until there is a guest the signal comes to this process, which ignores SIGURG.
        sys::set_io_signal(file.as_fd(), libc::SIGURG)?;
        sys::take_read_lease(file.as_fd())?;
        Ok(Self::Lease(file))
    }

    fn watch(image: &File) -> io::Result<Self> {
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
        inotify::add_watch(&watch, proc_path(image), inotify::WatchFlags::MODIFY)?;
        fs::fcntl_setfl(&watch, OFlags::ASYNC)?;
        Ok(Self::Watch(watch))
    }

    /// Makes the calling process the one to be killed, and kills it if the guard has fired
    /// already. The guest's process calls this before it runs any of the guest's code.
    pub fn arm(&self) -> io::Result<()> {
        sys::own_io_signal(self.as_fd())?;
        sys::set_io_signal(self.as_fd(), libc::SIGKILL)?;
        if self.has_fired() {
            process::kill_process(process::getpid(), Signal::KILL)?;
        }
        Ok(())
    }

    /// Whether someone has changed the image file, or has tried to.
    pub fn has_fired(&self) -> bool {
        match self {
            Self::Lease(file) => !sys::holds_read_lease(file.as_fd()),
            Self::Watch(watch) => rustix::io::ioctl_fionread(watch) != Ok(0),
        }
    }
}

impl AsFd for WriteGuard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Lease(descriptor) | Self::Watch(descriptor)) = self;
        descriptor.as_fd()
    }
}

/// A path to the very file that is open, even if it has been renamed or replaced since.
fn proc_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
