//! What a guest did wrong.

use std::fmt;

/// Why a guest was ended. Each message follows the words "the guest".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It made a system call that is not allowed, or with arguments that are not.
    #[error("made a forbidden system call, {}, at {instruction:#x}", Call(*.number))]
    ForbiddenCall {
        /// The call.
        number: u32,
        /// Where the guest was.
        instruction: u64,
    },
    /// It used another architecture's system calls.
    #[error("made a forbidden system call of another architecture")]
    ForeignCall,
    /// It ran off its stack.
    #[error("overflowed its stack at {instruction:#x}")]
    StackOverflow {
        /// Where the guest was.
        instruction: u64,
    },
    /// It used memory in a way that was not granted.
    #[error("tried to {action} {region} (address {address:#x}) at {instruction:#x}")]
    Memory {
        /// To read, write to or execute.
        action: &'static str,
        /// What is at the address.
        region: &'static str,
        /// The address.
        address: u64,
        /// Where the guest was.
        instruction: u64,
    },
    /// Part of its site has gone from the file.
    #[error(
        "lost its site, because the image file was cut short while it ran; replace an image by renaming"
    )]
    ImageChanged,
    /// It ran an instruction that the processor refused.
    #[error("ran an illegal or faulting instruction at {instruction:#x}")]
    Instruction {
        /// Where the guest was.
        instruction: u64,
    },
    /// Something else ended it.
    #[error(
        "was killed by signal {0}; if nobody sent it, check that the host has the memory that --mem promises"
    )]
    Killed(i32),
}

/// A system call by name and number.
pub(crate) struct Call(pub u32);

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = syscalls::Sysno::new(self.0 as usize).map_or("unknown", |call| call.name());
        write!(out, "{name} ({})", self.0)
    }
}
