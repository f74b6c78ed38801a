//! Does the one forbidden thing that its site's file `violation` names.

#![no_main]

use std::{arch::asm, hint::black_box, sync::Mutex};

use pinnace_abi::ChannelInfo;
use pinnace_abi::archive::Archive;
use pinnace_runtime::{archive, boot_info};

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    let site = Archive::open(archive()).map_err(|_| "its site is damaged")?;
    match site.find(b"violation").ok_or("its site names no violation")?.bytes() {
        // SAFETY: `socket` takes no address.
        b"forbidden-call" => unsafe {
            asm!("syscall", inout("rax") 41 => _, in("rdi") 2, in("rsi") 1, in("rdx") 0, out("rcx") _, out("r11") _);
        },
        // An allowed call, on a descriptor that it was not given.
        // SAFETY: `write` reads the eight bytes.
        b"wrong-descriptor" => unsafe {
            asm!("syscall", inout("rax") 1 => _, in("rdi") 1, in("rsi") b"escaped\n", in("rdx") 8, out("rcx") _, out("r11") _);
        },
        // On the 32-bit entry, the numbers mean other calls.
        // SAFETY: `getpid` takes no address.
        b"foreign-call" => unsafe { asm!("int 0x80", inout("eax") 20 => _, clobber_abi("C")) },
        // SAFETY: it only reads a register, and must fault.
        b"privileged-instruction" => unsafe { asm!("mov rax, cr3", out("rax") _) },
        // SAFETY: it touches no memory.
        b"stray-port" => unsafe { asm!("out 0x80, al", in("al") 0u8) },
        // SAFETY: none. The read must fault.
        b"read-null" => unsafe { asm!("mov rax, [0]", out("rax") _) },
        // SAFETY: none. The write must fault.
        b"write-site" => unsafe { archive().as_ptr().cast_mut().write_volatile(0) },
        b"write-text" => {
            let code = pinnace_runtime::is_draining as fn() -> bool as *mut u8;
            // SAFETY: none. The write must fault.
            unsafe { code.write_volatile(0xc3) };
        }
        b"execute-heap" => {
            let code = black_box(vec![0xc3u8]);
            // SAFETY: the byte is a `ret`, and fetching it must fault.
            unsafe { asm!("call {}", in(reg) code.as_ptr(), clobber_abi("C")) };
        }
        b"overflow-stack" => descend(&[0; 100_000]),
        b"corrupt-network" => corrupt(boot_info().network),
        b"corrupt-console" => corrupt(boot_info().console),
        // Its text would steer a terminal.
        b"panic" => panic!("the answer was {}\x1b[2J", black_box(41)),
        b"deadlock" => {
            let lock = Mutex::new(());
            drop((lock.lock(), lock.lock()));
        }
        b"spawn-thread" => drop(std::thread::spawn(|| ())),
        _ => return Err("it knows no such violation"),
    }
    Err("it was allowed")
}

/// Each frame is larger than a page, so that a guard of one page could be stepped over.
#[inline(never)]
fn descend(above: &[u8; 100_000]) {
    let frame = black_box(*above);
    if frame[0] == 0 {
        descend(&frame);
    }
    black_box(&frame);
}

/// Writes an impossible position for the guest's side of a channel, and rings its doorbell.
fn corrupt(channel: ChannelInfo) -> ! {
    // SAFETY: the guest's `Written` word is the fifth cache line of the control page.
    unsafe { ((channel.address + 4 * 64) as *mut u32).write_volatile(0x7fff_fff0) };
    pinnace_runtime::ring_doorbell(channel);
    // The runtime would write the true position again.
    loop {
        core::hint::spin_loop();
    }
}
