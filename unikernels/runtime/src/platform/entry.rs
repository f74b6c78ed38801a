//! What makes a binary a guest: its entry point, ABI note, allocator and panic handler.

use core::{
    alloc::{GlobalAlloc, Layout},
    panic::PanicInfo,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use pinnace_abi::{BootInfo, NOTE_ABI, NOTE_NAME, OLDEST_VERSION, PANIC_STATUS};
use talc::{TalcCell, source::Manual};

use super::{
    ALLOCATIONS, Devices, KIND, METAL, OneThread, Platform, SYSTEM, address, exit, print_serial,
    tended,
};
use crate::system::System;

#[repr(C)]
struct Note {
    name_len: u32,
    description_len: u32,
    kind: u32,
    name: [u8; 8],
    version: u32,
}

#[used]
#[unsafe(link_section = ".note.pinnace")]
static NOTE: Note = Note {
    name_len: 8,
    description_len: 4,
    kind: NOTE_ABI,
    name: NOTE_NAME,
    version: OLDEST_VERSION,
};

#[global_allocator]
static HEAP: OneThread<TalcCell<Manual>> = OneThread(TalcCell::new(Manual));

// SAFETY: every call goes to talc unchanged.
unsafe impl GlobalAlloc for OneThread<TalcCell<Manual>> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + 1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + 1, Relaxed);
        // SAFETY: as above.
        unsafe { self.0.realloc(block, layout, len) }
    }
}

unsafe extern "Rust" {
    /// Made by the `main!` macro.
    safe fn pinnace_main();
    safe fn pinnace_drives_cards() -> bool;
}

/// # Safety
/// Only the tender calls this, once, as the guest ABI says.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_entry(boot: &'static BootInfo) -> ! {
    set_kind(boot.platform);
    // SAFETY: the heap is ours alone, and nothing else is given it.
    unsafe {
        add_heap(
            core::ptr::with_exposed_provenance_mut(address(boot.heap.address)),
            address(boot.heap.len),
        )
    };
    // SAFETY: the boot info is the tender's, and this is its only use.
    let Some((platform, devices)) = (unsafe { tended::open(boot) }) else { exit(1) };
    run(platform, devices)
}

pub fn set_kind(kind: u32) {
    KIND.store(kind, Relaxed);
}

/// # Safety
/// The memory is mapped for good, and nothing else uses it.
pub unsafe fn add_heap(start: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { HEAP.0.claim(start, len) };
}

pub fn run(platform: Platform, devices: Devices) -> ! {
    let Some(system) = System::new(platform, devices, pinnace_drives_cards()) else { exit(1) };
    let system = SYSTEM.0.get_or_init(|| system);
    pinnace_main();
    if let Err(error) = system.run() {
        crate::println!("error: {error}");
        exit(1);
    }
    exit(0)
}

#[panic_handler]
fn panic(panic: &PanicInfo<'_>) -> ! {
    static PANICKING: AtomicBool = AtomicBool::new(false);
    let first = !PANICKING.swap(true, Relaxed);
    if first && KIND.load(Relaxed) == METAL {
        print_serial(format_args!("the guest {panic}"));
    } else if first && let Some(system) = SYSTEM.0.get() {
        // Nothing is being served any more, so this text may wait a second for room.
        let give_up = system.platform.now() + Duration::from_secs(1);
        system
            .console
            .print_line(format_args!("the guest {panic}"), || system.platform.now() < give_up);
    }
    exit(PANIC_STATUS)
}
