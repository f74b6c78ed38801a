//! The process that holds a guest, in either mode, and how it ended.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use pinnace_image::PAGE;
use pinnace_sandbox::{Child, ExitStatus};
use pinnace_x86::{Call, Exception, Fault};

use crate::{
    Error, kvm,
    plan::{Plan, SITE},
    solo5, sys,
};

/// The first word of a report. `launcher.s` writes a signal's number, or `CALL_FAILED`.
pub mod kind {
    /// Then an error number, and the system call that gave it.
    pub const CALL_FAILED: u64 = u64::MAX;
    /// Then an error number, and the monitor's step that gave it.
    pub const KVM_FAILED: u64 = 1 << 8;
    /// The guest left KVM in a way that the ABI has no place for.
    pub const STRAY_EXIT: u64 = 2 << 8;
    /// Then an address that is not the guest's, the hypercall that named it, and a length.
    pub const STRAY_POINTER: u64 = 3 << 8;
    /// KVM had to emulate an instruction, and could not.
    pub const UNEMULATED: u64 = 4 << 8;
    /// The guest faulted while it could not handle a fault.
    pub const TRIPLE_FAULT: u64 = 5 << 8;
}

/// A page on which the guest's process says why it ended: a [`kind`], an address, a
/// system call's number, the instruction's address, an error code, and a vector.
/// A guest that is a process can write here too, and so lie about its own end.
pub struct Report {
    pub file: OwnedFd,
    words: &'static [AtomicU64; 6],
}

impl Report {
    pub fn new() -> io::Result<Self> {
        let file = pinnace_linux::sealed_memory("pinnace-report", PAGE)?;
        Ok(Self { words: sys::shared_words(file.as_fd())?, file })
    }

    pub fn write(&self, words: [u64; 6]) {
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Ordering::Release));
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

pub struct Guest {
    pub child: Child,
    report: Report,
    regions: Vec<(&'static str, Range<u64>)>,
    stack_guard: Range<u64>,
}

impl Guest {
    pub fn new(child: Child, report: Report, plan: &Plan<'_>) -> Self {
        let regions = plan
            .regions
            .iter()
            .map(|region| (region.name, region.address..region.address + region.len));
        Self { child, report, regions: regions.collect(), stack_guard: plan.stack_guard.clone() }
    }

    /// The guest's own exit status, or what went wrong.
    pub fn outcome(&self, ending: ExitStatus) -> Result<u8, Error> {
        let [kind, address, number, instruction, code, vector] = sys::snapshot(self.report.words);
        let cause = || io::Error::from_raw_os_error(i32::try_from(address).unwrap_or(0));
        let region =
            self.regions.iter().find(|(_, range)| range.contains(&address)).map(|&(name, _)| name);
        let is = |signal: i32| kind == u64::from(signal.unsigned_abs());
        Err(match (ending, kind) {
            (ExitStatus::Killed(libc::SIGSYS), _) => Error::ForeignCall,
            (ExitStatus::Killed(signal), _) => Error::Killed(signal),
            (ExitStatus::Exited(status), 0) => return Ok(status),
            (_, kind::CALL_FAILED) => {
                let cause = cause();
                let hint = if cause.kind() == io::ErrorKind::OutOfMemory {
                    "; try a smaller --mem"
                } else {
                    ""
                };
                Error::Setup(
                    "start the guest",
                    io::Error::new(cause.kind(), format!("{} failed: {cause}{hint}", Call(number))),
                )
            }
            (_, kind::KVM_FAILED) => Error::Kvm(kvm::Step::describe(number), cause()),
            (_, kind::STRAY_EXIT) => Error::StrayExit(instruction),
            (_, kind::STRAY_POINTER) => solo5::Error::StrayPointer {
                call: solo5::hypercall_name(number),
                address,
                len: instruction,
            }
            .into(),
            (_, kind::UNEMULATED) => solo5::Error::Unemulated(instruction).into(),
            (_, kind::TRIPLE_FAULT) => solo5::Error::TripleFault.into(),
            _ if is(libc::SIGSYS) => {
                Fault::ForbiddenCall { call: Call(number), instruction }.into()
            }
            _ if is(libc::SIGBUS) && region == Some(SITE) => Error::ImageChanged,
            _ => {
                let exception = Exception {
                    vector: u8::try_from(vector).unwrap_or(u8::MAX),
                    code,
                    address,
                    instruction,
                };
                exception.explain(region, self.stack_guard.contains(&address)).into()
            }
        })
    }
}
