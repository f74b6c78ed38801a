//! The BPF programs, which are a few instructions each, and the calls that attach them.

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use pinnace_dma::Mac;

use crate::Interface;

/// Commands of `bpf`.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE: i32 = 2;
const PROGRAM_LOAD: i32 = 5;
const PIN: i32 = 6;
const OPEN_PINNED: i32 = 7;
const LINK_CREATE: i32 = 28;
const LINK_UPDATE: i32 = 29;

const SOCKET_MAP: u32 = 17;
const TC_PROGRAM: u32 = 3;
const XDP_PROGRAM: u32 = 6;
const XDP_ATTACHMENT: u32 = 37;
/// The driver runs the program if it can, or else the kernel's common code does.
const BEST_MODE: u32 = 0;
const GENERIC_MODE: u32 = 2;
const DROP: i32 = 1;
const PASS: i32 = 2;
const TC_OK: i32 = 0;
const TC_NEXT_FILTER: i32 = -1;

/// The kernel's helper functions.
const REDIRECT_MAP: i32 = 51;
const RELEASE_SOCKET: i32 = 86;
const LOOK_UP_TCP: i32 = 99;
const THIS_NAMESPACE: i32 = -1;

/// Offsets in a program's context.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const QUEUE: i16 = 16;
const MARK: i16 = 8;
const SKB_DATA: i16 = 76;
const SKB_DATA_END: i16 = 80;

/// BPF opcodes.
const ADD: u8 = 0x07;
const LOAD_64: u8 = 0x18;
const JUMP_IF_ABOVE: u8 = 0x2d;
const JUMP_IF_EQUAL: u8 = 0x15;
const JUMP_IF_ANY_BIT: u8 = 0x45;
const JUMP_UNLESS_EQUAL_32: u8 = 0x56;
const LOAD_32: u8 = 0x61;
const STORE_32: u8 = 0x62;
const STORE_16: u8 = 0x6a;
const STORE_REGISTER_32: u8 = 0x63;
const LOAD_16: u8 = 0x69;
const LOAD_8: u8 = 0x71;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
/// As the source of `LOAD_64`: the number is a map's descriptor.
const MAP_FD: u8 = 1;

fn op(code: u8, to: u8, from: u8, offset: i16, number: i32) -> u64 {
    pair(
        u32::from(code) | u32::from(from << 4 | to) << 8 | u32::from(offset.cast_unsigned()) << 16,
        number.cast_unsigned(),
    )
}

/// Two 32-bit fields as they lie in memory.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd().cast_unsigned()
}

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// # Safety
/// Each address among `fields` is of as much as the command reads there.
unsafe fn bpf(command: i32, fields: &[u64]) -> io::Result<i32> {
    // SAFETY: the caller's promise. None of these commands writes to memory of ours.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, fields.as_ptr(), size_of_val(fields)) };
    i32::try_from(result).ok().filter(|&it| it >= 0).ok_or_else(io::Error::last_os_error)
}

/// # Safety
/// As for [`bpf`], and the command returns a new descriptor.
unsafe fn make(command: i32, fields: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, fields).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn load(kind: u32, code: &[u64]) -> io::Result<OwnedFd> {
    let len = u32::try_from(code.len()).map_err(io::Error::other)?;
    // SAFETY: the call reads `len` instructions and a C string.
    unsafe { make(PROGRAM_LOAD, &[pair(kind, len), address(code), address(c"Dual MIT/GPL")]) }
}

/// Loads a traffic control program that sets the mark of each frame.
pub fn load_marker(mark: u32) -> io::Result<OwnedFd> {
    load(
        TC_PROGRAM,
        &[
            op(SET, 2, 0, 0, mark.cast_signed()),
            op(STORE_REGISTER_32, 1, 2, MARK, 0),
            op(SET, 0, 0, 0, TC_OK),
            op(EXIT, 0, 0, 0, 0),
        ],
    )
}

/// Loads a traffic control program that ends the search for a filter if a frame, read as IPv4 and
/// TCP without options, is for a socket of the host.
pub fn load_socket_check() -> io::Result<OwnedFd> {
    const ADDRESSES: i32 = 26;
    const TUPLE_LEN: i32 = 12;
    load(
        TC_PROGRAM,
        &[
            op(LOAD_32, 2, 1, SKB_DATA, 0),
            op(LOAD_32, 3, 1, SKB_DATA_END, 0),
            op(ADD, 2, 0, 0, ADDRESSES),
            op(COPY, 4, 2, 0, 0),
            op(ADD, 4, 0, 0, TUPLE_LEN),
            op(JUMP_IF_ABOVE, 4, 3, 9, 0),
            // Most frames are for 127.0.0.0/8, which is never diverted.
            op(LOAD_8, 4, 2, 4, 0),
            op(JUMP_IF_EQUAL, 4, 0, 7, 127),
            op(SET, 3, 0, 0, TUPLE_LEN),
            op(SET, 4, 0, 0, THIS_NAMESPACE),
            op(SET, 5, 0, 0, 0),
            op(CALL, 0, 0, 0, LOOK_UP_TCP),
            op(JUMP_IF_EQUAL, 0, 0, 4, 0),
            op(COPY, 1, 0, 0, 0),
            op(CALL, 0, 0, 0, RELEASE_SOCKET),
            op(SET, 0, 0, 0, TC_OK),
            op(EXIT, 0, 0, 0, 0),
            op(SET, 0, 0, 0, TC_NEXT_FILTER),
            op(EXIT, 0, 0, 0, 0),
        ],
    )
}

/// An XDP program on an interface. It is detached when this is dropped, unless it is pinned.
#[derive(Debug)]
pub struct XdpProgram {
    link: OwnedFd,
    /// Whether this process attached the program, which is then not pinned yet.
    pub is_new: bool,
}

impl XdpProgram {
    /// Redirects each queue's frames to its socket, and drops those of a queue that has none.
    pub(super) fn redirect(
        interface: &Interface,
        sockets: &[BorrowedFd<'_>],
        earlier: Option<Self>,
    ) -> io::Result<Self> {
        let count = u32::try_from(sockets.len()).map_err(io::Error::other)?;
        // SAFETY: the call takes no address.
        let map = unsafe { make(MAP_CREATE, &[pair(SOCKET_MAP, 4), pair(4, count)]) }?;
        for (queue, socket) in (0u32..).zip(sockets.iter().map(number)) {
            // SAFETY: the call reads a key and a value of 4 bytes each.
            unsafe { bpf(MAP_UPDATE, &[number(&map).into(), address(&queue), address(&socket)]) }?;
        }
        let program = load(
            XDP_PROGRAM,
            &[
                op(LOAD_32, 2, 1, QUEUE, 0),
                op(LOAD_64, 1, MAP_FD, 0, map.as_raw_fd()),
                0,
                op(SET, 3, 0, 0, DROP),
                op(CALL, 0, 0, 0, REDIRECT_MAP),
                op(EXIT, 0, 0, 0, 0),
            ],
        )?;
        let updated = |hook: &Self| {
            // SAFETY: the call takes no address.
            unsafe { bpf(LINK_UPDATE, &[pair(number(&hook.link), number(&program))]) }.is_ok()
        };
        match earlier.filter(updated) {
            Some(hook) => Ok(hook),
            // A bond would run the program on its ports, whose frames cannot reach its sockets.
            None if interface.kind.as_deref() == Some("bond") => {
                Self::attach(interface.index, &program, GENERIC_MODE)
            }
            // Some drivers refuse for their settings, such as LRO or the MTU.
            None => Self::attach(interface.index, &program, BEST_MODE)
                .or_else(|_| Self::attach(interface.index, &program, GENERIC_MODE)),
        }
    }

    /// Rewrites the destination of each broadcast and multicast frame to `new`. With `old`, it also
    /// rewrites that destination, and drops the frames for any other.
    pub(crate) fn readdress(interface: u32, old: Option<Mac>, new: Mac) -> io::Result<Self> {
        let words = |Mac([a, b, c, d, e, f])| {
            [i32::from_ne_bytes([a, b, c, d]), i32::from_ne_bytes([e, f, 0, 0])]
        };
        // No unicast frame is for the broadcast address.
        let ([old_head, old_tail], [head, tail]) =
            (words(old.unwrap_or(Mac::BROADCAST)), words(new));
        let program = load(
            XDP_PROGRAM,
            &[
                op(SET, 0, 0, 0, if old.is_some() { DROP } else { PASS }),
                op(LOAD_32, 2, 1, DATA, 0),
                op(LOAD_32, 3, 1, DATA_END, 0),
                op(COPY, 4, 2, 0, 0),
                op(ADD, 4, 0, 0, 6),
                op(JUMP_IF_ABOVE, 4, 3, 8, 0),
                op(LOAD_32, 4, 2, 0, 0),
                op(JUMP_IF_ANY_BIT, 4, 0, 3, 1),
                op(JUMP_UNLESS_EQUAL_32, 4, 0, 5, old_head),
                op(LOAD_16, 4, 2, 4, 0),
                op(JUMP_UNLESS_EQUAL_32, 4, 0, 3, old_tail),
                op(STORE_32, 2, 0, 0, head),
                op(STORE_16, 2, 0, 4, tail),
                op(SET, 0, 0, 0, PASS),
                op(EXIT, 0, 0, 0, 0),
            ],
        )?;
        Self::attach(interface, &program, GENERIC_MODE)
    }

    fn attach(interface: u32, program: &OwnedFd, mode: u32) -> io::Result<Self> {
        // SAFETY: the call takes no address.
        unsafe {
            make(LINK_CREATE, &[pair(number(program), interface), pair(XDP_ATTACHMENT, mode)])
        }
        .map(|link| Self { link, is_new: true })
    }

    /// Keeps the program attached for as long as `path`, in a BPF file system, exists.
    pub fn pin(&self, path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the call reads a C string.
        unsafe { bpf(PIN, &[address(&*path), number(&self.link).into()]) }.map(drop)
    }

    /// Opens the program that is pinned at `path`.
    pub fn pinned(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the call reads a C string.
        unsafe { make(OPEN_PINNED, &[address(&*path)]) }.map(|link| Self { link, is_new: false })
    }
}
