//! A Solo5 guest that does what its command line says, good or bad.

#![no_std]
#![no_main]

extern crate alloc;

macro_rules! say {
    ($($argument:tt)*) => {{
        let _ = core::fmt::Write::write_fmt(&mut crate::abi::Console, format_args!("{}\n", format_args!($($argument)*)));
    }};
}

mod abi;
#[path = "../../../unikernels/runtime/src/platform/memory.rs"]
mod memory;
mod serve;

use alloc::{vec, vec::Vec};
use core::{
    alloc::{GlobalAlloc, Layout},
    arch::asm,
};

use talc::{TalcCell, source::Manual};

use crate::abi::{BLOCK, Host};

/// The bytes at the end of memory that are left for the stack.
const STACK_LEN: u64 = 256 << 10;

struct Heap(TalcCell<Manual>);

// SAFETY: there is one thread.
unsafe impl Sync for Heap {}

// SAFETY: every call goes to talc unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: Heap = Heap(TalcCell::new(Manual));

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    say!("{info}");
    abi::exit(255)
}

#[unsafe(no_mangle)]
extern "C" fn start(boot: &[u64; 5]) -> ! {
    // SAFETY: it comes from the tender.
    let host = unsafe { Host::new(boot) };
    let len = usize::try_from(host.memory - STACK_LEN - host.image_end).expect("64 bits");
    // SAFETY: all between the image and the stack is free.
    unsafe { HEAP.0.claim(host.image_end as *mut u8, len) };
    if !abi::is_hvt() {
        // As real guests do first: no thread-local storage.
        assert_eq!(abi::call(158, [0x1002, 0, 0, 0]), 0);
    }
    run_command(&host, &host.command_line.split(' ').collect::<Vec<_>>());
    abi::exit(0)
}

fn run_command(host: &Host, words: &[&str]) {
    // Numbers are hexadecimal. `heap` stands for an address in the heap, and a device's name for
    // its descriptor.
    let number = |word: &str| match host.entries.iter().find(|it| it.name() == word) {
        Some(entry) => entry.descriptor,
        None if word == "heap" => host.memory / 2,
        None => u64::from_str_radix(word, 16).expect("a number"),
    };
    match *words {
        ["exit", status] => abi::exit(number(status)),
        ["text"] => abi::print(b"\x1b[1mbold\r\n\xff no end"),
        ["flood"] => abi::print(&b"0123456789abcde\n".repeat(1 << 14)),
        ["clocks"] => {
            let (wall, before) = (Host::wall_nanos(), host.nanos());
            assert_eq!(host.wait(300_000_000), 0);
            say!("clocks {wall} {} {}", Host::wall_nanos() - wall, host.nanos() - before);
        }
        ["copy"] => copy(host),
        ["serve", ref addresses @ ..] => serve::serve(host, serve::ECHO, addresses),
        ["web", ref addresses @ ..] => serve::serve(host, serve::WEB, addresses),
        ["call", call, a, b, c, d] => {
            say!("result {}", abi::call(number(call), [a, b, c, d].map(number)))
        }
        ["hypercall", call, block] => abi::hypercall(number(call), number(block)),
        ["hypercall", call, a, b, c, d] => {
            say!("words {:?}", abi::hypercall_with(number(call), [a, b, c, d, "9"].map(number)))
        }
        // SAFETY: none. It must fault.
        ["write", address] => unsafe { asm!("mov byte ptr [{}], 0", in(reg) number(address)) },
        // SAFETY: as above.
        ["jump", address] => unsafe { asm!("jmp {}", in(reg) number(address)) },
        _ => {
            say!("memory {} MiB, arguments [{}]", host.memory >> 20, host.command_line);
            for entry in &host.entries[1..] {
                say!(
                    "device {} {} {} {:02x?}",
                    entry.name(),
                    entry.kind,
                    entry.attached,
                    &entry.properties[..10]
                );
            }
        }
    }
}

/// Copies the first disk to the second, each in sectors of its own size.
fn copy(host: &Host) {
    let mut data = Vec::new();
    for ((handle, entry), reads) in host.devices(BLOCK).zip([true, false]) {
        let [capacity @ .., a, b, _, _, _, _, _, _] = entry.properties;
        if reads {
            data = vec![0; usize::from_le_bytes(capacity)];
        }
        let size = u16::from_le_bytes([a, b]);
        for (offset, sector) in (0..).step_by(size.into()).zip(data.chunks_mut(size.into())) {
            assert!(host.transfer(handle, offset, sector, reads));
        }
    }
}
