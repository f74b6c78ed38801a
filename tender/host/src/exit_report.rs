//! The page on which a guest's process tells the supervisor why it ended.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use pinnace_linux::SharedWords;

/// The values of a report's first word. `launcher.s` writes a signal's number, or `CALL_FAILED`.
pub mod kind {
    /// A system call failed. The error number and the call's number follow.
    pub const CALL_FAILED: u64 = u64::MAX;
    /// KVM refused a step. The error number and the [`KvmStep`](super::KvmStep) follow.
    pub const KVM_FAILED: u64 = 1 << 8;
    /// The guest caused a VM exit that its ABI does not define.
    pub const UNEXPECTED_EXIT: u64 = 2 << 8;
    /// A hypercall named memory that is not the guest's. The address, the hypercall and the length
    /// follow.
    pub const BAD_POINTER: u64 = 3 << 8;
    /// KVM had to emulate an instruction, and could not.
    pub const UNEMULATED: u64 = 4 << 8;
    /// The guest faulted while it could not handle a fault.
    pub const TRIPLE_FAULT: u64 = 5 << 8;
}

/// A shared page on which the guest's process says why it ended. Its six words are a [`kind`], an
/// address, a system call's number, the instruction's address, an error code, and an exception
/// vector. It stays zero if the guest exits normally.
///
/// In process mode the guest can write this page too, and so can lie about why it ended.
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

    /// Reports a failure of the kind `CALL_FAILED` or `KVM_FAILED`. `what` is the call or the step.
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
    /// Completes "KVM would not ..." for the step with this number.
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

/// The name of a Solo5 hypercall, for a message.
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
