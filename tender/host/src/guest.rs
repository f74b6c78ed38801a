//! The process that holds a guest, in either mode, and how it ended.

use std::{io, ops::Range};

use pinnace_sandbox::{Child, ExitStatus};
use pinnace_x86::{Call, Exception, Fault};

use crate::{
    error::{Error, Solo5Error},
    exit_report::{ExitReport, KvmStep, hypercall_name, kind},
    plan::{LoadPlan, SITE},
};

/// The supervisor's handle on the guest's process, with what it needs to explain a fault.
pub struct GuestProcess {
    pub child: Child,
    report: ExitReport,
    regions: Vec<(&'static str, Range<u64>)>,
    stack_guard: Range<u64>,
}

impl GuestProcess {
    pub fn new(child: Child, report: ExitReport, plan: &LoadPlan<'_>) -> Self {
        let regions = plan
            .regions
            .iter()
            .map(|region| (region.name, region.address..region.address + region.len));
        Self { child, report, regions: regions.collect(), stack_guard: plan.stack_guard.clone() }
    }

    /// The guest's own exit status, or the error that its exit report describes.
    pub fn outcome(&self, status: ExitStatus) -> Result<u8, Error> {
        let [kind, address, number, instruction, code, vector] = self.report.read();
        let cause = || io::Error::from_raw_os_error(i32::try_from(address).unwrap_or(0));
        let region =
            self.regions.iter().find(|(_, range)| range.contains(&address)).map(|&(name, _)| name);
        let is = |signal: i32| kind == u64::from(signal.unsigned_abs());
        Err(match (status, kind) {
            (ExitStatus::Killed(libc::SIGSYS), _) => Error::ForeignSyscall,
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
            (_, kind::KVM_FAILED) => Error::Kvm(KvmStep::describe(number), cause()),
            (_, kind::UNEXPECTED_EXIT) => Error::UnexpectedExit(instruction),
            (_, kind::BAD_POINTER) => {
                Solo5Error::BadPointer { call: hypercall_name(number), address, len: instruction }
                    .into()
            }
            (_, kind::UNEMULATED) => Solo5Error::Unemulated(instruction).into(),
            (_, kind::TRIPLE_FAULT) => Solo5Error::TripleFault.into(),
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
