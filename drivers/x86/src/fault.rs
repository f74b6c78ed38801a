//! Processor exceptions, and the messages that explain them.

use core::fmt;

const INVALID_OPCODE: u8 = 6;
const PAGE_FAULT: u8 = 14;
/// Bits of a page fault's error code.
const WRITE: u64 = 2;
const FETCH: u64 = 16;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// Why a guest was ended. Each message follows the words "the guest".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The guest made a system call that is not allowed, or with arguments that are not.
    #[error("made a forbidden system call, {call}, at {instruction:#x}")]
    ForbiddenCall {
        /// The system call.
        call: Call,
        /// The address of the instruction.
        instruction: u64,
    },
    /// The guest overflowed its stack.
    #[error("overflowed its stack at {instruction:#x}")]
    StackOverflow {
        /// The address of the instruction.
        instruction: u64,
    },
    /// The guest accessed memory in a way that was not granted.
    #[error("tried to {action} {region} (address {address:#x}) at {instruction:#x}")]
    Memory {
        /// The access: "read", "write to" or "execute".
        action: &'static str,
        /// The name of the memory region.
        region: &'static str,
        /// The address that was accessed.
        address: u64,
        /// The address of the instruction.
        instruction: u64,
    },
    /// The processor raised some other exception.
    #[error("caused {name} (vector {vector}, code {code:#x}) at {instruction:#x}", name = name(*.vector))]
    Exception {
        /// The exception's vector.
        vector: u8,
        /// The exception's error code.
        code: u64,
        /// The address of the instruction.
        instruction: u64,
    },
}

/// An exception, as the processor reports it.
#[derive(Clone, Copy, Debug)]
pub struct Exception {
    /// The exception's vector.
    pub vector: u8,
    /// The exception's error code, or zero if it has none.
    pub code: u64,
    /// For a page fault, the address that was used.
    pub address: u64,
    /// The address of the instruction.
    pub instruction: u64,
}

impl Exception {
    /// Whether a `syscall` instruction caused this, on a machine that has system calls off.
    /// `opcode` reads the instruction, and is called only if the processor could fetch it.
    pub fn is_system_call(&self, opcode: impl FnOnce() -> Option<[u8; 2]>) -> bool {
        self.vector == INVALID_OPCODE && opcode() == Some(SYSCALL)
    }

    /// Classifies the exception. `region` names the memory at the faulting address, and `in_guard`
    /// says that the address is just below the stack.
    pub fn explain(self, region: Option<&'static str>, in_guard: bool) -> Fault {
        let Self { vector, code, address, instruction } = self;
        let action = match code {
            _ if vector != PAGE_FAULT => return Fault::Exception { vector, code, instruction },
            _ if in_guard => return Fault::StackOverflow { instruction },
            _ if code & FETCH != 0 => "execute",
            _ if code & WRITE != 0 => "write to",
            _ => "read",
        };
        Fault::Memory {
            action,
            region: region.unwrap_or("memory that it does not have"),
            address,
            instruction,
        }
    }
}

fn name(vector: u8) -> &'static str {
    match vector {
        0 => "a division error",
        1 | 3 => "a debug trap",
        2 => "a non-maskable interrupt",
        INVALID_OPCODE => "an invalid-opcode fault",
        8 => "a double fault",
        12 => "a stack fault",
        13 => "a general-protection fault",
        16 | 19 => "a floating-point error",
        18 => "a machine check",
        _ => "an exception",
    }
}

/// The number of one of Linux's system calls. It is shown with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call(pub u64);

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = usize::try_from(self.0).ok().and_then(syscalls::Sysno::new);
        write!(out, "{} ({})", call.map_or("unknown", |call| call.name()), self.0)
    }
}
