//! The page on which a guest's process tells the supervisor why it ended.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use pinnace_linux::SharedWords;

/// The first word of a report. `launcher.s` writes a signal's number, or `CALL_FAILED`.
pub mod kind {
    /// Then an error number, and the system call that gave it.
    pub const CALL_FAILED: u64 = u64::MAX;
    /// Then an error number, and the monitor's step that gave it.
    pub const KVM_FAILED: u64 = 1 << 8;
    /// The guest left KVM in a way that the ABI has no place for.
    pub const UNEXPECTED_EXIT: u64 = 2 << 8;
    /// Then an address that is not the guest's, the hypercall that named it, and a length.
    pub const BAD_POINTER: u64 = 3 << 8;
    /// KVM had to emulate an instruction, and could not.
    pub const UNEMULATED: u64 = 4 << 8;
    /// The guest faulted while it could not handle a fault.
    pub const TRIPLE_FAULT: u64 = 5 << 8;
}

/// A page on which the guest's process says why it ended: a [`kind`], an address, a
/// system call's number, the instruction's address, an error code, and a vector.
/// A guest that is a process can write here too, and so lie about its own end.
pub struct ExitReport(SharedWords<6>);

impl AsFd for ExitReport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl ExitReport {
    pub fn new() -> io::Result<Self> {
        SharedWords::new("pinnace-report").map(Self)
    }

    pub fn read(&self) -> [u64; 6] {
        self.0.load()
    }

    pub fn write(&self, words: [u64; 6]) {
        self.0.store(words);
    }

    pub fn failure(&self, kind: u64, error: &io::Error, what: u64) {
        self.write([
            kind,
            error.raw_os_error().unwrap_or(libc::EINVAL).unsigned_abs().into(),
            what,
            0,
            0,
            0,
        ]);
    }
}

/// What the monitor was doing when KVM refused.
#[derive(Clone, Copy)]
pub enum KvmStep {
    Vm,
    Memory,
    Vcpu,
    Confine,
    Run,
}

impl KvmStep {
    pub fn describe(number: u64) -> &'static str {
        let steps = [
            "make a virtual machine",
            "give it its memory",
            "set up its processor",
            "confine the monitor",
        ];
        usize::try_from(number).ok().and_then(|index| steps.get(index)).unwrap_or(&"run the guest")
    }

    pub fn failed<E: Into<io::Error>>(self) -> impl Fn(E) -> (Self, io::Error) {
        move |error| (self, error.into())
    }
}

pub fn hypercall_name(number: u64) -> &'static str {
    let names = [
        "wall-time",
        "console",
        "poll",
        "block-write",
        "block-read",
        "net-write",
        "net-read",
        "halt",
    ];
    (1..).zip(names).find(|&(it, _)| it == number).map_or("unknown", |(_, name)| name)
}
