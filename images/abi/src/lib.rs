//! The contract between a guest and its tender. This file and the ring format in
//! `pinnace-ring` are all of it; [`archive`] is the format of the site that a guest is given.
//!
//! **Entry.** The tender maps the image's segments at their addresses, and jumps to the
//! ELF entry as if calling `extern "C" fn(&BootInfo) -> !`, on a guarded stack of
//! [`STACK_LEN`] bytes. No page is both writable and executable. There is one thread.
//! If the program has a [`NOTE_THREAD_POINTER`], the FS base holds that address.
//!
//! **Seed.** The first [`SEED_LEN`] bytes of [`BootInfo::heap`] are secret random bytes, of
//! which the tender has no copy. The guest reads them and then erases them.
//!
//! **Channels.** Frames, console text and control messages each have a channel in the
//! format of `pinnace-ring`, of which the guest is the `Guest` side. A console record
//! is UTF-8 text, cut anywhere. A control record is one [`ToGuest`] or [`ToHost`] in
//! postcard encoding.
//!
//! **System calls**, on [`PLATFORM_PROCESS`]. Any other call ends the guest.
//!
//! | Call | Allowed on | For |
//! |---|---|---|
//! | `write` | each [`ChannelInfo::doorbell`], 8 bytes | waking the other end |
//! | `epoll_pwait2` | [`BootInfo::wait`], no signal mask | sleeping until woken |
//! | `clock_gettime` | the monotonic and real-time clocks | time |
//! | `exit_group` | | ending |
//!
//! **Ports**, on [`PLATFORM_KVM`], where the guest runs in ring 3 with interrupts off.
//! Each takes a 32-bit `out`. Any other port, and any exception, ends the guest.
//!
//! | Port | Value | For |
//! |---|---|---|
//! | each [`ChannelInfo::doorbell`] | any | waking the other end |
//! | [`PORT_WAIT`] | microseconds, or [`WAIT_FOREVER`] | sleeping until woken; renews the [`ClockPage`] |
//! | [`PORT_EXIT`] | the status | ending |
//!
//! **NICs.** A guest may be given NICs in place of the network channel: their
//! registers, and DMA memory that they all share. Each is a bus master, and its MSI-X
//! vector 0 wakes the guest as a doorbell does.
//!
//! **Versions.** Within a [`VERSION`], fields are only appended to [`BootInfo`], whose
//! page is otherwise zero, and variants are only appended to the messages. A message
//! that the reader does not know is ignored. The tender runs every version from
//! [`OLDEST_VERSION`] up. Version 1 has no thread pointer, its seed is in
//! [`BootInfo::seed`], and its whole heap is zero.

#![no_std]
#![forbid(unsafe_code)]

pub mod archive;
pub mod connector;
pub mod state;

use core::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The newest version of this contract.
pub const VERSION: u32 = 2;
/// The oldest version that the tender runs.
pub const OLDEST_VERSION: u32 = 1;

/// The owner's name on Pinnace's ELF notes.
pub const NOTE_NAME: [u8; 8] = *b"Pinnace\0";
/// The type of the note in which a guest program states its [`VERSION`], as a `u32`.
pub const NOTE_ABI: u32 = 1;
/// The type of the optional note in which a guest program states its thread pointer, as a
/// `u64` address inside a writable segment. The guest lays out its thread-local block itself,
/// and the tender ignores a `PT_TLS` header. (Type 2 is an image's manifest.)
pub const NOTE_THREAD_POINTER: u32 = 3;

/// The length of the guest's random seed.
pub const SEED_LEN: usize = 32;

/// No segment of an image lies below this address.
pub const LOAD_ADDRESS: u64 = 2 << 20;
/// No segment of an image reaches above this address.
pub const LOAD_LIMIT: u64 = 1 << 42;
/// The size of the guest's stack.
pub const STACK_LEN: u64 = 512 << 10;
/// The smallest heap that a guest is started with.
pub const MIN_HEAP: u64 = 4 << 20;
/// The exit status of a guest that panicked.
pub const PANIC_STATUS: u8 = 101;

/// [`BootInfo::platform`] for a guest that is a Linux process.
pub const PLATFORM_PROCESS: u32 = 1;
/// [`BootInfo::platform`] for a guest under the tender's KVM monitor.
pub const PLATFORM_KVM: u32 = 2;

/// The port on which a KVM guest sleeps.
pub const PORT_WAIT: u16 = 0x510;
/// The value for [`PORT_WAIT`] that means no timeout.
pub const WAIT_FOREVER: u32 = u32::MAX;
/// The port on which a KVM guest ends.
pub const PORT_EXIT: u16 = 0x518;

/// In [`BootInfo::offloads`]: the link completes partial checksums.
pub const OFFLOAD_CHECKSUM: u32 = 1;
/// In [`BootInfo::offloads`]: the link cuts large TCP frames into segments.
pub const OFFLOAD_SEGMENTATION: u32 = 2;

/// The boot information: everything that a guest is given. It is read-only, and stays mapped.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BootInfo {
    /// The [`VERSION`] that the guest asked for.
    pub version: u32,
    /// [`PLATFORM_PROCESS`] or [`PLATFORM_KVM`].
    pub platform: u32,
    /// The guest's private memory. It starts with the seed, and the rest is zero.
    pub heap: Region,
    /// The image's archive, read-only.
    pub site: Region,
    /// The random seed of a version 1 guest. It is all zero in later versions.
    pub seed: [u8; SEED_LEN],
    /// The channel that carries [`ToGuest`] and [`ToHost`].
    pub control: ChannelInfo,
    /// The channel that carries the guest's console output.
    pub console: ChannelInfo,
    /// The channel that carries Ethernet frames. It is all zero if there are NICs.
    pub network: ChannelInfo,
    /// The guest's Ethernet address. All zero means the NIC's own address.
    pub mac: [u8; 6],
    /// The largest IP packet that the network carries.
    pub mtu: u16,
    /// The link's `OFFLOAD_` flags.
    pub offloads: u32,
    /// For a process, the epoll descriptor to sleep on. Every channel wakes it, edge-triggered.
    pub wait: u32,
    /// The guest's arguments, separated by spaces and padded with zeroes. Unknown ones are ignored.
    ///
    /// - `ip=CIDR`, `ip=dhcp`, `gateway=IP` and `slaac=off` set up the network.
    /// - `host=IP` is the address at which a guest behind a switch reaches the host's loopback.
    /// - `published=HOSTPORT:GUESTPORT` says which host port clients use for a guest port.
    /// - `secrets=yes` says that [`ToGuest::Secrets`] are on their way.
    pub arguments: [u8; 1024],
    /// For a KVM guest, the address of its [`ClockPage`].
    pub clock: u64,
    /// Zeroed DMA memory. The NICs can reach no other memory.
    pub dma: Region,
    /// The bus address of the start of [`dma`](Self::dma).
    pub dma_bus_address: u64,
    /// The NICs. Unused entries are all zero.
    pub nics: [NicInfo; MAX_NICS],
    /// The part of [`site`](Self::site) that a frame on [`network`](Self::network) may refer to, in
    /// place of carrying a copy of the bytes.
    pub lendable: Region,
    /// The environment variables, read-only. Each is `NAME=VALUE` and a zero byte.
    pub environment: Region,
    /// The channel to the [`connector`]. It is all zero if the guest has no grant.
    pub connector: ChannelInfo,
    /// What the guest may connect to by way of the host, read-only. Each is the text of a
    /// [`Grant`](connector::Grant) and a zero byte.
    pub grants: Region,
}

/// The most bytes of [`BootInfo::environment`].
pub const MAX_ENVIRONMENT: usize = 128 << 10;

/// The most NICs that a guest is given.
pub const MAX_NICS: usize = 2;
/// The bytes of [`BootInfo::dma`] for each NIC.
pub const DMA_PER_NIC: usize = 4 << 20;

/// A PCI NIC that the guest drives itself.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct NicInfo {
    /// The NIC's registers: the start of BAR 0.
    pub registers: Region,
    /// The PCI vendor ID.
    pub vendor: u16,
    /// The PCI device ID.
    pub device: u16,
    /// Padding, which is zero.
    pub reserved: u32,
}

/// The time at which a KVM guest started, or last came back from [`PORT_WAIT`]. The
/// guest adds what its time-stamp counter has counted since.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ClockPage {
    /// Microseconds on a monotonic clock.
    pub monotonic_micros: u64,
    /// Microseconds since the Unix epoch.
    pub unix_micros: u64,
    /// The frequency of the time-stamp counter, in kHz.
    pub tsc_khz: u64,
}

/// A range of the guest's memory. It starts on a page.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Region {
    /// The virtual address of the region's start.
    pub address: u64,
    /// The region's length in bytes.
    pub len: u64,
}

/// The location and the doorbell of a channel.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ChannelInfo {
    /// The address of the channel's control page.
    pub address: u64,
    /// The size of each of the channel's two rings, in bytes.
    pub capacity: u32,
    /// The descriptor or port that wakes the host's end.
    pub doorbell: u32,
}

/// The length of the longest control message, in bytes.
pub const MAX_MESSAGE: usize = 256;

/// What the tender tells a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest<'a> {
    /// Take no new work, finish what is under way, and exit.
    Drain,
    /// The link has gone down or come up.
    Link {
        /// Whether the link is up.
        up: bool,
    },
    /// Send every [`ToHost::Counter`].
    Report,
    /// New clients go to other guests, and a [`Drain`](Self::Drain) will follow. Close each
    /// connection when that loses no request, but keep accepting.
    Leave,
    /// Keys, in place of any earlier ones, at most [`MAX_SECRETS`] bytes. The tender does not
    /// look inside; `pinnace-keys` has the form of certificates.
    Secrets(#[serde(borrow)] MessagePart<'a>),
    /// Send [`ToHost::Metrics`].
    Scrape,
    /// A key for TLS session tickets, which every replica gets.
    TicketKey(TicketKey),
    /// The tender has read this many lines of the console in all that it could not print. Guests
    /// of version 1 do not know this message.
    LinesLost(u64),
    /// Reset every connection, and exit. Guests of version 1 do not know this message.
    Abort,
    /// A guest of the same command takes this one's place, so the service stays healthy. Send
    /// [`ToHost::Metrics`] once more before exiting. Guests of version 1 do not know this message.
    Replaced,
    /// An encoded [`state::Reply`].
    State(#[serde(borrow)] MessagePart<'a>),
}

/// The key with which replicas encrypt TLS session tickets during one period. A guest gets the keys
/// of the current period and of the next, and one more whenever a period begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketKey {
    /// The number of the period, counted from the Unix epoch.
    pub period: u64,
    /// Secret random bytes.
    pub key: [u8; 32],
}

impl TicketKey {
    /// The length of a period.
    pub const PERIOD_SECONDS: u32 = 6 * 3600;

    /// The number of the period at this time since the Unix epoch.
    pub fn period_at(unix_time: Duration) -> u64 {
        unix_time.as_secs() / u64::from(Self::PERIOD_SECONDS)
    }
}

/// What a guest tells the tender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost<'a> {
    /// The guest accepts TCP connections on this port.
    Listening(u16),
    /// The guest has gained this address.
    AddressAdded(IpAddr),
    /// The guest has lost this address.
    AddressRemoved(IpAddr),
    /// The name and value of one counter.
    Counter(&'a str, u64),
    /// The guest has started to use the latest [`ToGuest::Secrets`].
    SecretsTaken,
    /// The guest's metrics, in Prometheus's text format.
    Metrics(#[serde(borrow)] MessagePart<'a>),
    /// A line for the error log, without its line end.
    ErrorLog(#[serde(borrow)] MessagePart<'a>),
    /// An encoded [`state::Request`].
    State(#[serde(borrow)] MessagePart<'a>),
    /// The relay of published ports is to begin each connection to this port with a PROXY header of version
    /// 2, which names the client. This comes before [`Listening`](Self::Listening). The guest has such a
    /// relay if its arguments include `relay=proxy`.
    WantsProxyHeaders(u16),
}

/// The most bytes of [`ToGuest::Secrets`].
pub const MAX_SECRETS: usize = 1 << 20;

/// One part of a payload that is too long for one control message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessagePart<'a> {
    /// The bytes of this part.
    pub bytes: &'a [u8],
    /// Whether this is the payload's last part.
    pub is_last: bool,
}

impl<'a> MessagePart<'a> {
    /// Splits `payload` into parts that each fit in a message. The last part is empty.
    pub fn split(payload: &'a [u8]) -> impl Iterator<Item = Self> {
        let parts = payload.chunks(MAX_MESSAGE - 16).map(|bytes| Self { bytes, is_last: false });
        parts.chain([Self { bytes: &[], is_last: true }])
    }
}

/// Encodes a control message. `None` if it is over [`MAX_MESSAGE`].
pub fn encode<'a>(message: &impl Serialize, buffer: &'a mut [u8; MAX_MESSAGE]) -> Option<&'a [u8]> {
    postcard::to_slice(message, buffer).ok().map(|bytes| &*bytes)
}

/// Decodes a control message. Returns `None` for an unknown or malformed one.
pub fn decode<'a, T: Deserialize<'a>>(record: &'a [u8]) -> Option<T> {
    postcard::from_bytes(record).ok()
}

#[cfg(test)]
mod tests {
    use core::mem::offset_of;

    use super::*;

    #[test]
    fn version_1_keeps_its_layout() {
        let offsets = [
            offset_of!(BootInfo, heap),
            offset_of!(BootInfo, site),
            offset_of!(BootInfo, seed),
            offset_of!(BootInfo, control),
            offset_of!(BootInfo, console),
            offset_of!(BootInfo, network),
            offset_of!(BootInfo, mac),
            offset_of!(BootInfo, offloads),
            offset_of!(BootInfo, wait),
            offset_of!(BootInfo, arguments),
            offset_of!(BootInfo, clock),
            offset_of!(BootInfo, dma),
            offset_of!(BootInfo, nics),
            offset_of!(BootInfo, lendable),
        ];
        assert_eq!(offsets, [8, 24, 40, 72, 88, 104, 120, 128, 132, 136, 1160, 1168, 1192, 1240]);
    }

    #[test]
    fn version_1_keeps_its_messages() {
        let address = IpAddr::from([10, 0, 0, 2]);
        assert_eq!(decode(&[0]), Some(ToGuest::Drain));
        assert_eq!(decode(&[1, 1]), Some(ToGuest::Link { up: true }));
        assert_eq!(decode(&[2]), Some(ToGuest::Report));
        assert_eq!(decode(&[3]), Some(ToGuest::Leave));
        assert_eq!(decode(&[0, 80]), Some(ToHost::Listening(80)));
        assert_eq!(decode(&[1, 0, 10, 0, 0, 2]), Some(ToHost::AddressAdded(address)));
        assert_eq!(decode(&[2, 0, 10, 0, 0, 2]), Some(ToHost::AddressRemoved(address)));
        assert_eq!(decode(&[3, 1, b'n', 7]), Some(ToHost::Counter("n", 7)));
        let part = MessagePart { bytes: b"k", is_last: true };
        assert_eq!(decode(&[4, 1, b'k', 1]), Some(ToGuest::Secrets(part)));
        assert_eq!(decode(&[5]), Some(ToGuest::Scrape));
        assert_eq!(decode(&[4]), Some(ToHost::SecretsTaken));
        assert_eq!(decode(&[5, 1, b'k', 1]), Some(ToHost::Metrics(part)));
        assert_eq!(decode::<ToGuest>(&[99]), None);
    }
}
