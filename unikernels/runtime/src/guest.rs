//! What makes a binary a guest: its entry points, its ELF notes, its heap and its panic hook.
//! With `platform` below it, this is the runtime's only unsafe code.

mod libc;
mod metal;

use std::{
    fmt,
    io::{self, Write},
    panic, ptr, slice,
};

use pinnace_abi::{BootInfo, NOTE_ABI, NOTE_THREAD_POINTER, PANIC_STATUS, SEED_LEN, VERSION};

use crate::{
    platform::{self, Devices, Platform, address, heap, tender},
    system::{System, try_system},
};

// Each note is the lengths of its owner's name and of its value, its type, the name, and the value.
std::arch::global_asm!(
    ".pushsection .note.pinnace, \"a\", @note",
    ".balign 4",
    ".long 8, 4, {abi}",
    ".asciz \"Pinnace\"",
    ".long {version}",
    ".long 8, 8, {thread_pointer}",
    ".asciz \"Pinnace\"",
    ".quad pinnace_thread_pointer",
    ".popsection",
    // If every thread-local started as zero, the linker would give their block no addresses.
    ".pushsection .tdata.pinnace, \"awT\", @progbits",
    ".quad 0",
    ".popsection",
    abi = const NOTE_ABI,
    version = const VERSION,
    thread_pointer = const NOTE_THREAD_POINTER,
);

unsafe extern "Rust" {
    /// Spawns the guest's first task. The `main!` macro defines it.
    safe fn pinnace_main();
    /// Whether that task drives the NICs itself. The `main!` macro defines it.
    safe fn pinnace_drives_nics() -> bool;
}

/// The entry point under a tender.
///
/// # Safety
/// Only the tender calls this, once, as the guest ABI says.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_entry(boot: &'static BootInfo) -> ! {
    begin(boot.platform);
    let memory = ptr::with_exposed_provenance_mut::<u8>(address(boot.heap.address));
    // SAFETY: this memory is ours alone. It starts with the seed, and the heap gets the rest.
    let seed = unsafe {
        heap::add(memory.add(SEED_LEN), address(boot.heap.len) - SEED_LEN);
        &mut *memory.cast()
    };
    // SAFETY: the boot information is the tender's, and this is its only use.
    let Some((platform, devices)) = (unsafe { tender::open(boot, seed) }) else {
        platform::exit(1)
    };
    // SAFETY: the tender maps the region permanently and read-only. An empty one has no address.
    let environment = unsafe {
        let start = ptr::with_exposed_provenance(address(boot.environment.address).max(1));
        slice::from_raw_parts(start, address(boot.environment.len))
    };
    libc::environment::set(environment.split(|&byte| byte == 0));
    run(platform, devices)
}

/// Prepares to report any failure on this kind of platform. It needs no heap, since the hook
/// captures nothing.
fn begin(kind: u32) {
    platform::set_kind(kind);
    panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("the panic has no message");
        match panic.location() {
            Some(location) => fail(format_args!("the guest panicked at {location}:\n{message}")),
            None => fail(format_args!("the guest panicked:\n{message}")),
        }
    }));
}

/// Starts the runtime and the first task, and ends the guest when all tasks have finished.
fn run(platform: Platform, devices: Devices) -> ! {
    let Some(system) = System::new(platform, devices, pinnace_drives_nics()) else {
        platform::exit(1)
    };
    system.enter();
    libc::run_constructors();
    pinnace_main();
    if let Err(error) = system.run() {
        system.console.print_line(format_args!("error: {error}"));
        finish(1);
    }
    system.send_last_metrics();
    finish(0)
}

/// Resets the guest's connections, and ends it.
pub fn exit(status: u8) -> ! {
    try_system().inspect(|system| system.reset_connections());
    finish(status)
}

/// Prints what `print!` has left in its buffer, and ends the guest.
fn finish(status: u8) -> ! {
    // The console takes every write, so there is no error to report.
    let _ = io::stdout().flush();
    try_system().inspect(|system| system.console.finish_line());
    platform::exit(status)
}

/// Prints why the guest cannot go on, and ends it with the status of a panic. Its peers are reset.
fn fail(reason: fmt::Arguments<'_>) -> ! {
    if let Some(system) = try_system() {
        system.console.finish_line();
        system.console.print_line(reason);
        system.reset_connections();
    } else if platform::is_bare_metal() {
        platform::print_line_directly(reason);
    }
    platform::exit(PANIC_STATUS)
}
