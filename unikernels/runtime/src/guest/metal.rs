//! The entry point on bare metal, and the handler that reports a processor exception.

use std::{arch::asm, ptr};

use pinnace_x86::{Call, Exception, Fault, gate};

use crate::{
    firmware::MachineInfo,
    platform::{
        self, BARE_METAL, heap,
        metal::{self, console, fail, screen, serial, space},
    },
};

/// Watchdogs and management controllers send non-maskable interrupts, which are ignored.
const NON_MASKABLE: usize = 2;
const INVALID_OPCODE: usize = 6;

std::arch::global_asm!(include_str!("boot.s"), start = sym start, report = sym report);

unsafe extern "C" {
    static mut pinnace_gates: [[u64; 2]; 256];
    safe static pinnace_exceptions: [u64; 32];
    safe static pinnace_invalid_opcode: u8;
    safe static pinnace_interrupt: u8;
    safe static pinnace_spurious: u8;
    safe static pinnace_ignore: u8;
}

/// # Safety
/// Only `boot.s` calls this, once, with the first 4 GiB mapped.
unsafe extern "C" fn start(magic: u32, info: u32) -> ! {
    super::begin(BARE_METAL);
    for vector in 0..256 {
        let handler = match vector {
            NON_MASKABLE => &raw const pinnace_ignore,
            INVALID_OPCODE => &raw const pinnace_invalid_opcode,
            0..32 => (&raw const pinnace_exceptions[vector]).cast(),
            255 => &raw const pinnace_spurious,
            _ => &raw const pinnace_interrupt,
        };
        // SAFETY: nothing else refers to the table.
        unsafe { (&raw mut pinnace_gates[vector]).write_volatile(gate(handler.addr() as u64)) };
    }
    serial::start();

    let read = |address: u64, len: usize| {
        let start = usize::try_from(address)
            .ok()
            .filter(|start| (1..=(1usize << 32).saturating_sub(len)).contains(start))?;
        // SAFETY: it is mapped, and nothing writes to what the firmware left until the heap is made.
        Some(unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(start), len) })
    };
    let mut machine = MachineInfo::default();
    let described = machine.describe(magic, info.into(), &read);
    // SAFETY: the first 4 GiB are mapped until `map_memory`, which is followed by `screen::remap`.
    unsafe { screen::start(machine.display) };
    console::print_line(format_args!("\nPinnace {}", env!("CARGO_PKG_VERSION")));
    described.unwrap_or_else(|why| fail(why));
    // SAFETY: this is the one call, and nothing that `read` gave is still in use.
    let layout =
        unsafe { space::map_memory(&machine.ram, heap::add) }.unwrap_or_else(|why| fail(why));
    // SAFETY: the new stack is mapped and unused, and the old one stays as it is.
    unsafe {
        asm!("mov rsp, {}", "call {}", in(reg) space::STACK.end, sym on_own_stack, in("rdi") &machine, in("rsi") &layout, options(noreturn))
    }
}

extern "C" fn on_own_stack(machine: &'static MachineInfo, layout: &space::Layout) -> ! {
    let (platform, devices) = metal::open(machine, layout);
    let words = machine.command_line.split_ascii_whitespace();
    super::libc::environment::set(
        words.filter_map(|word| Some(word.strip_prefix("env.")?.as_bytes())),
    );
    super::run(platform, devices)
}

extern "C" fn report(
    vector: u8,
    code: u64,
    address: u64,
    instruction: u64,
    rax: u64,
    rsp: u64,
) -> ! {
    let exception = Exception { vector, code, address, instruction };
    let opcode = || {
        let in_code = [instruction, instruction.wrapping_add(1)]
            .iter()
            .all(|byte| space::code().contains(byte));
        // SAFETY: the code is mapped, and never changes.
        in_code.then(|| unsafe {
            ptr::with_exposed_provenance::<[u8; 2]>(platform::address(instruction)).read()
        })
    };
    let fault = if exception.is_system_call(opcode) {
        Fault::ForbiddenCall { call: Call(rax), instruction }
    } else {
        exception.explain(space::region_name(address), space::GUARD.contains(&address))
    };
    fail(format_args!("the guest {fault}, with its stack at {rsp:#x}"))
}
