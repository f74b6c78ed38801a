//! A TAP interface.

use std::{
    fs::{File, OpenOptions},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
};

use pinnace_dma::{Mac, VIRTIO_HEADER_LEN};
use pinnace_ring::{Frame, Span, Tag};

use crate::{Interface, Lendable};

const DEVICE: &str = "/dev/net/tun";

/// Why a TAP cannot be opened. Each holds the interface's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TapError {
    /// There is no such interface.
    #[error(
        "there is no network interface {0:?}; make it with \
         `sudo ip tuntap add {0} mode tap user $USER && sudo ip link set {0} up`"
    )]
    Missing(String),
    /// The interface is not a single-queue TAP.
    #[error(
        "{0:?} is not a single-queue TAP interface; make one with `sudo ip tuntap add NAME mode tap user $USER`"
    )]
    WrongKind(String),
    /// The TAP has one queue, and several are needed.
    #[error(
        "{0:?} is not a multi-queue TAP interface; make one with `sudo ip tuntap add NAME mode tap multi_queue`"
    )]
    OneQueue(String),
    /// Another program has the TAP open.
    #[error("the TAP {0:?} is in use by another program; stop that program, or use another TAP")]
    Busy(String),
    /// The TAP belongs to another user.
    #[error(
        "the TAP {0:?} belongs to another user; make it again with `user $USER`, or run as root"
    )]
    NotOurs(String),
    /// `/dev/net/tun` cannot be opened.
    #[error(
        "cannot open {DEVICE}: {0}; load the tun module and give this user access to it, or use --publish"
    )]
    Device(io::Error),
    /// Another system call failed.
    #[error("cannot set up the TAP {0:?}: {1}")]
    Other(String, io::Error),
}

/// `ifreq`, as `TUNSETIFF` reads it.
#[repr(C, align(8))]
struct Request {
    name: [u8; libc::IFNAMSIZ],
    flags: i32,
    unused: [u8; 20],
}

type SetUp = fn(&File, &str) -> io::Result<String>;

/// An open TAP. Dropping it turns the offloads off again, for whoever opens it next.
#[derive(Debug)]
pub struct Tap {
    file: File,
    /// The interface's state when the TAP was opened.
    pub interface: Interface,
    /// The MAC address of the host's side of the TAP.
    pub host_mac: Mac,
}

impl Tap {
    /// Opens an existing TAP. The driver would make a missing one, with no address and
    /// no route, and a mistyped name would then fail in silence.
    pub fn open(name: &str) -> Result<Self, TapError> {
        Self::open_with(name, set_up)
    }

    /// Opens `count` queues of an existing TAP. For more than one, it must be a multi-queue TAP.
    pub fn open_queues(name: &str, count: usize) -> Result<Vec<Self>, TapError> {
        // The kernel would let a second program join, and divide the frames between the two.
        if matches!(Interface::find(name), Ok(Some(Interface { open_queues: 1.., .. }))) {
            return Err(TapError::Busy(name.into()));
        }
        let open =
            |_| Self::open_with(name, |file, name| set_up_with(file, name, libc::IFF_MULTI_QUEUE));
        match (0..count).map(open).collect() {
            Err(TapError::WrongKind(_)) if count == 1 => Ok(vec![Self::open(name)?]),
            Err(TapError::WrongKind(name)) => Err(TapError::OneQueue(name)),
            outcome => outcome,
        }
    }

    /// Opens an existing TAP for plain frames, with no virtio-net header and no offloads.
    pub fn open_bare(name: &str) -> Result<Self, TapError> {
        Self::open_with(name, |file, name| {
            set_interface(file, name, 0).and_then(|name| set_offloads(file, 0).map(|()| name))
        })
    }

    fn open_with(name: &str, set_up: SetUp) -> Result<Self, TapError> {
        let other = |error| TapError::Other(name.into(), error);
        let interface =
            Interface::find(name).map_err(other)?.ok_or_else(|| TapError::Missing(name.into()))?;
        let host_mac = interface
            .mac
            .filter(|_| interface.is_tun)
            .ok_or_else(|| TapError::WrongKind(name.into()))?;
        Ok(Self { file: Self::attach(name, set_up)?.0, interface, host_mac })
    }

    /// Makes a TAP that ends with this process, named by a pattern such as `tap%d`.
    pub fn create(pattern: &str) -> Result<Self, TapError> {
        let (file, name) = Self::attach(pattern, set_up)?;
        let interface =
            Interface::find(&name).map_err(|error| TapError::Other(name.clone(), error))?;
        let (host_mac, interface) =
            interface.and_then(|it| Some((it.mac?, it))).ok_or(TapError::Missing(name))?;
        Ok(Self { file, interface, host_mac })
    }

    /// Opens the device and attaches it to the interface. Returns the file and the interface's
    /// name.
    fn attach(name: &str, set_up: SetUp) -> Result<(File, String), TapError> {
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(DEVICE)
            .map_err(TapError::Device)?;
        let given = set_up(&file, name).map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY) => TapError::Busy(name.into()),
            Some(libc::EINVAL) => TapError::WrongKind(name.into()),
            Some(libc::EPERM) => TapError::NotOurs(name.into()),
            _ => TapError::Other(name.into(), error),
        })?;
        Ok((file, given))
    }

    /// A MAC address for the program's side of the TAP. It is the same each time, and differs
    /// between TAPs.
    pub fn peer_mac(&self) -> Mac {
        let Mac([a, b, c, d, e, f]) = self.host_mac;
        Mac::local([a, !b, c, d, e, f])
    }

    /// Makes the host complete checksums and split large frames, as it would for a wire.
    pub fn turn_offloads_off(&self) -> io::Result<()> {
        set_offloads(&self.file, 0)
    }

    /// Reads one frame straight into a ring, and returns its header and length.
    pub fn read(&self, frame: Span<'_>) -> io::Result<(Tag, usize)> {
        let mut header = Tag::default();
        let parts = parts([(header.as_mut_ptr(), header.len()), (frame.as_ptr(), frame.len())]);
        // SAFETY: both parts are valid for writing, and no reference points into the span.
        let len = result(unsafe { libc::readv(self.file.as_raw_fd(), parts.as_ptr(), 2) })?;
        Ok((header, len.saturating_sub(header.len())))
    }

    /// Writes one frame straight from a ring, and its loan straight from `lendable`.
    pub fn write(&self, frame: Frame<'_>, lendable: &Lendable) -> io::Result<()> {
        // The kernel gets a header of our own making, never the guest's bytes.
        let (mut header, count) =
            (frame.offload.to_virtio(), 2 + i32::from(!frame.loan.is_empty()));
        let head = (frame.head.as_ptr(), frame.head.len());
        let parts = parts([(header.as_mut_ptr(), header.len()), head, lendable.part(frame.loan)]);
        // SAFETY: all three parts are valid for reading.
        result(unsafe { libc::writev(self.file.as_raw_fd(), parts.as_ptr(), count) }).map(drop)
    }
}

/// Joins a TAP's or a macvtap's descriptor to its interface, with virtio headers and
/// offloads, and returns the interface's name.
pub(crate) fn set_up(file: &File, name: &str) -> io::Result<String> {
    set_up_with(file, name, 0)
}

fn set_up_with(file: &File, name: &str, flags: i32) -> io::Result<String> {
    let name = set_interface(file, name, libc::IFF_VNET_HDR | flags)?;
    // An earlier user, such as QEMU, may have left a longer header.
    let header_len = VIRTIO_HEADER_LEN;
    // SAFETY: the call reads one int, the low half of `header_len`.
    result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const header_len) }
        as isize)?;
    set_offloads(file, libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6)?;
    Ok(name)
}

fn set_interface(file: &File, name: &str, flags: i32) -> io::Result<String> {
    // The flags are a short, and the machine is little-endian.
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | flags;
    let mut request = Request { name: [0; _], flags, unused: [0; _] };
    request.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
    // SAFETY: the call reads and writes one `ifreq`, which has the size of `Request`.
    result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } as isize)?;
    Ok(String::from_utf8_lossy(&request.name).trim_end_matches('\0').into())
}

fn set_offloads(file: &File, offloads: u32) -> io::Result<()> {
    // SAFETY: the call takes a number, not an address.
    result(unsafe {
        libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(offloads))
    } as isize)
    .map(drop)
}

fn parts<const N: usize>(parts: [(*mut u8, usize); N]) -> [libc::iovec; N] {
    parts.map(|(base, iov_len)| libc::iovec { iov_base: base.cast(), iov_len })
}

fn result(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // This fails only if the interface has been deleted.
        let _ = self.turn_offloads_off();
    }
}
