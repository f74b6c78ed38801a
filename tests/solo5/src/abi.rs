//! The guest's half of Solo5's ABI. The tests write a target and a manifest into its notes.

use core::{arch::asm, ffi::CStr, fmt, ptr, slice};

pub const BLOCK: u32 = 1;
pub const NET: u32 = 2;

const NAME: [u32; 2] = [u32::from_le_bytes(*b"Solo"), b'5' as u32];

#[used]
#[unsafe(link_section = ".note.abi")]
static ABI: [u32; 9] = [6, 16, u32::from_le_bytes(*b"ABI1"), NAME[0], NAME[1], 0, 2, 0, 0];

/// The manifest's ELF note, with room for the longest manifest.
#[repr(C)]
struct ManifestNote([u32; 5], [u8; 12 + 64 * 104]);

#[used]
#[unsafe(link_section = ".note.manifest")]
static MANIFEST: ManifestNote =
    ManifestNote([6, 0, u32::from_le_bytes(*b"MFT1"), NAME[0], NAME[1]], [0; _]);

/// One device in the manifest.
#[repr(C)]
pub struct Entry {
    name: [u8; 68],
    pub kind: u32,
    pub properties: [u8; 16],
    pub descriptor: u64,
    pub attached: u8,
}

impl Entry {
    pub fn name(&self) -> &str {
        text(&self.name)
    }
}

fn text(bytes: &[u8]) -> &str {
    CStr::from_bytes_until_nul(bytes).ok().and_then(|it| it.to_str().ok()).unwrap_or("?")
}

pub fn is_hvt() -> bool {
    // SAFETY: it is a static. The compiler must not assume the value that it was given.
    unsafe { ptr::read_volatile(&raw const ABI[5]) == 1 }
}

/// Makes a Linux system call, as an spt guest does.
pub fn call(number: u64, [a, b, c, d]: [u64; 4]) -> i64 {
    let result;
    // SAFETY: not sound in general. The tests ask for bad calls on purpose.
    unsafe {
        asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") 0, in("r9") 0, out("rcx") _, out("r11") _);
    }
    result
}

/// Makes a hypercall whose argument block is at the address `block`, as an hvt guest does.
pub fn hypercall(number: u64, block: u64) {
    // SAFETY: not sound in general, for the same reason as `call`.
    unsafe { asm!("out dx, eax", in("rdx") 0x500 + number, in("rax") block) };
}

/// Makes a hypercall with `words` as its argument block, and returns the block afterwards.
pub fn hypercall_with<const N: usize>(number: u64, mut words: [u64; N]) -> [u64; N] {
    hypercall(number, address_of(&raw mut words));
    words
}

pub fn address_of<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

pub fn exit(status: u64) -> ! {
    loop {
        if is_hvt() { _ = hypercall_with(8, [0, status]) } else { _ = call(231, [status, 0, 0, 0]) }
    }
}

pub fn print(text: &[u8]) {
    let (data, len) = (address_of(text), text.len() as u64);
    if is_hvt() { _ = hypercall_with(2, [data, len]) } else { _ = call(1, [1, data, len, 0]) }
}

pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        print(text.as_bytes());
        Ok(())
    }
}

/// The boot information, and the devices and clocks that it gives access to.
pub struct Host {
    pub memory: u64,
    pub image_end: u64,
    pub command_line: &'static str,
    pub entries: &'static [Entry],
    /// For hvt, the frequency of the time-stamp counter. For spt, the epoll and timer descriptors.
    extra: u64,
}

impl Host {
    /// # Safety
    /// `boot` is what the tender gave.
    pub unsafe fn new(&[memory, image_end, a, b, c]: &[u64; 5]) -> Self {
        let (line, manifest, extra) = if is_hvt() { (b, c, a) } else { (a, b, c) };
        // SAFETY: the tender has put these there.
        unsafe {
            let count = ((manifest + 4) as *const u32).read() as usize;
            let entries = slice::from_raw_parts((manifest + 8) as *const Entry, count);
            let command_line = text(slice::from_raw_parts(line as *const u8, 8192));
            Self { memory, image_end, command_line, entries, extra }
        }
    }

    pub fn devices(&self, kind: u32) -> impl Iterator<Item = (usize, &'static Entry)> {
        self.entries.iter().enumerate().filter(move |(_, it)| it.kind == kind)
    }

    fn clock(id: u64) -> u64 {
        let mut time = [0u64; 2];
        call(228, [id, address_of(&raw mut time), 0, 0]);
        time[0] * 1_000_000_000 + time[1]
    }

    pub fn wall_nanos() -> u64 {
        if is_hvt() { hypercall_with(1, [0])[0] } else { Self::clock(0) }
    }

    pub fn nanos(&self) -> u64 {
        if !is_hvt() {
            return Self::clock(1);
        }
        // SAFETY: it only reads the counter.
        let ticks = u128::from(unsafe { core::arch::x86_64::_rdtsc() });
        u64::try_from(ticks * 1_000_000_000 / u128::from(self.extra)).unwrap_or(u64::MAX)
    }

    /// Waits for at most `nanos`, and returns the set of devices that have a frame.
    pub fn wait(&self, nanos: u64) -> u64 {
        if is_hvt() {
            let [_, ready, count] = hypercall_with(3, [nanos, 0, 0]);
            assert_eq!(u64::from(ready.count_ones()), count);
            return ready;
        }
        let end = self.nanos() + nanos;
        let (timer, mut events) =
            ([0, 0, end / 1_000_000_000, end % 1_000_000_000], [[0u32; 3]; 64]);
        assert_eq!(call(286, [self.extra >> 32, 1, address_of(&raw const timer), 0]), 0);
        let count =
            call(281, [self.extra & 0xffff_ffff, address_of(&raw mut events), 64, u64::MAX]);
        let events = &events[..usize::try_from(count).unwrap_or(0)];
        events.iter().filter(|it| it[1..] != [0xffff_fffe, 0]).map(|it| 1 << it[1]).sum()
    }

    /// Reads or writes one sector of a disk, and returns whether that succeeded.
    pub fn transfer(&self, handle: usize, offset: u64, sector: &mut [u8], reads: bool) -> bool {
        let (len, data) = (sector.len() as u64, address_of(&raw mut *sector));
        if is_hvt() {
            return hypercall_with(
                if reads { 5 } else { 4 },
                [handle as u64, offset, data, len, 9],
            )[4] == 0;
        }
        call(if reads { 17 } else { 18 }, [self.entries[handle].descriptor, data, len, offset])
            .cast_unsigned()
            == len
    }

    pub fn send(&self, handle: usize, frame: &[u8]) -> bool {
        let (data, len) = (address_of(frame), frame.len() as u64);
        if is_hvt() {
            return hypercall_with(6, [handle as u64, data, len, 9])[3] == 0;
        }
        call(1, [self.entries[handle].descriptor, data, len, 0]).cast_unsigned() == len
    }

    pub fn receive(&self, handle: usize, buffer: &mut [u8]) -> Option<usize> {
        let (len, data) = (buffer.len() as u64, address_of(&raw mut *buffer));
        if is_hvt() {
            let [_, _, len, result] = hypercall_with(7, [handle as u64, data, len, 9]);
            return usize::try_from(len).ok().filter(|_| result == 0);
        }
        usize::try_from(call(0, [self.entries[handle].descriptor, data, len, 0])).ok()
    }
}
