//! An interface's driver and offloads, as `ethtool -i` and `ethtool -k` show them.

use std::{ffi::CStr, io, os::fd::AsRawFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use zerocopy::IntoBytes;

use crate::Interface;

/// The commands of `SIOCETHTOOL`.
const DRIVER_INFO: u32 = 0x03;
const STRINGS: u32 = 0x1b;
const STRING_SET_INFO: u32 = 0x37;
const FEATURES: u32 = 0x3a;
const CHANNELS: u32 = 0x3c;

/// The string set that holds the names of the features.
const FEATURE_NAMES: u32 = 4;
/// The lengths of a name and of `ethtool_drvinfo`, in words.
const NAME_WORDS: usize = 8;
const DRIVER_INFO_WORDS: usize = 49;

/// A feature that is on.
#[derive(Clone, Debug)]
pub struct Offload {
    /// The kernel's name for it, such as `rx-gro`.
    pub name: String,
    /// Whether the driver cannot turn it off.
    pub is_fixed: bool,
}

/// `ifreq`, as `SIOCETHTOOL` reads it.
#[repr(C)]
struct Request {
    name: [u8; libc::IFNAMSIZ],
    data: *mut u32,
    unused: [u8; 16],
}

impl Interface {
    /// The name of the interface's driver.
    pub fn driver(&self) -> io::Result<String> {
        // SAFETY: the command writes one `ethtool_drvinfo`.
        let info = unsafe { self.ethtool(&[DRIVER_INFO], DRIVER_INFO_WORDS) }?;
        Ok(name(&info[1..=NAME_WORDS]))
    }

    /// The number of receive queues that are in use.
    pub fn receive_queues(&self) -> io::Result<u32> {
        // SAFETY: the command writes one `ethtool_channels`, which has nine words.
        let channels = unsafe { self.ethtool(&[CHANNELS], 9) }?;
        // The queues that only receive, and those that also transmit.
        Ok(channels[5].saturating_add(channels[8]))
    }

    /// The features that are on.
    pub fn offloads(&self) -> io::Result<Vec<Offload>> {
        // SAFETY: the command writes one count for the one set that is asked for.
        let count = unsafe { self.ethtool(&[STRING_SET_INFO, 0, 1 << FEATURE_NAMES, 0], 5) }?[4];
        let (len, blocks) = (count as usize, count.div_ceil(32));
        // SAFETY: the command writes `count` names, which is a constant of the kernel.
        let names =
            unsafe { self.ethtool(&[STRINGS, FEATURE_NAMES, count], 3 + len * NAME_WORDS) }?;
        // SAFETY: the command writes at most `blocks` blocks of four words.
        let states = unsafe { self.ethtool(&[FEATURES, blocks], 2 + 4 * blocks as usize) }?;
        let offloads = names[3..].chunks(NAME_WORDS).enumerate().filter_map(|(bit, words)| {
            let [changeable, _, active, _] = *states[2 + bit / 32 * 4..].first_chunk()?;
            let has = |mask: u32| mask >> (bit % 32) & 1 == 1;
            has(active).then(|| Offload { name: name(words), is_fixed: !has(changeable) })
        });
        Ok(offloads.collect())
    }

    /// Runs the command that starts with `head`, in a buffer of `len` words, and returns the buffer.
    ///
    /// # Safety
    /// The command writes at most `len` words.
    unsafe fn ethtool(&self, head: &[u32], len: usize) -> io::Result<Vec<u32>> {
        let mut words = head.to_vec();
        words.resize(len, 0);
        let mut request = Request { name: [0; _], data: words.as_mut_ptr(), unused: [0; _] };
        request.name.iter_mut().zip(self.name.bytes()).for_each(|(to, byte)| *to = byte);
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        // SAFETY: `Request` has the size of an `ifreq`, and the rest is the caller's promise.
        match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
            0.. => Ok(words),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn name(words: &[u32]) -> String {
    CStr::from_bytes_until_nul(words.as_bytes()).unwrap_or_default().to_string_lossy().into()
}
