//! Process mode: starts a guest as a Linux process, and explains how it ended.

pub mod launcher;

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use pinnace_image::PAGE;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{
    Error, Fault,
    fault::Call,
    plan::{Contents, Devices, GAP, Plan},
    policy,
    sys::{self, Child, Ending},
};

/// In place of a signal in the report: the launcher could not do a step.
const LAUNCH_FAILED: u64 = u64::MAX;
/// Bits of the processor's page-fault code.
const FAULT_WRITE: u64 = 2;
const FAULT_FETCH: u64 = 16;

pub struct Guest {
    pub child: Child,
    /// What `launcher.s` wrote. A guest can write here too, and so lie about its own end.
    report: &'static [AtomicU64; 5],
    regions: Vec<(&'static str, Range<u64>)>,
    stack_guard: Range<u64>,
}

impl Guest {
    pub fn start(plan: &Plan<'_>, devices: &Devices) -> io::Result<Self> {
        let report_file = pinnace_linux::sealed_memory("pinnace-report", PAGE)?;
        let report = sys::shared_words(report_file.as_fd())?;
        let kept =
            [devices.wait.as_fd(), devices.control.bell.as_fd(), devices.network.bell.as_fd()];
        let filter = policy::guest_filter(policy::guest(kept[0], kept[1], kept[2]))?;
        let launcher = launcher::write(plan, report_file.as_fd(), &kept, &filter)?;
        let mapped = plan.regions.iter().filter_map(|region| match region.contents {
            Contents::File(fd, _) | Contents::Shared(fd) => Some(fd),
            Contents::Bytes(_) => None,
        });
        let inherited: Vec<BorrowedFd<'_>> =
            mapped.chain(kept).chain([report_file.as_fd(), launcher.as_fd()]).collect();
        let child = Child::fork(|| {
            let error = match inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))
            {
                Ok(()) => sys::execute(launcher.as_fd(), c"pinnace-guest"),
                Err(error) => error.into(),
            };
            let errno = error.raw_os_error().unwrap_or(0).unsigned_abs().into();
            for (word, value) in
                report.iter().zip([LAUNCH_FAILED, errno, libc::SYS_execveat.cast_unsigned()])
            {
                AtomicU64::store(word, value, Ordering::Release);
            }
            1
        })?;
        let regions = plan
            .regions
            .iter()
            .map(|region| (region.name, region.address..region.address + region.len));
        Ok(Self {
            child,
            report,
            regions: regions.collect(),
            stack_guard: plan.stack.address - GAP..plan.stack.address,
        })
    }

    /// The guest's own exit status, or what went wrong.
    pub fn outcome(&self, ending: Ending) -> Result<u8, Error> {
        let [signal, address, number, instruction, code] = sys::snapshot(self.report);
        let number = u32::try_from(number).unwrap_or(u32::MAX);
        let region =
            self.regions.iter().find(|(_, range)| range.contains(&address)).map(|&(name, _)| name);
        Err(Error::Fault(match (ending, i32::try_from(signal)) {
            (Ending::Killed(libc::SIGSYS), _) => Fault::ForeignCall,
            (Ending::Killed(signal), _) => Fault::Killed(signal),
            (Ending::Exited(status), Ok(0)) => return Ok(status),
            _ if signal == LAUNCH_FAILED => {
                let cause = io::Error::from_raw_os_error(i32::try_from(address).unwrap_or(0));
                let hint = if cause.kind() == io::ErrorKind::OutOfMemory {
                    "; try a smaller --mem"
                } else {
                    ""
                };
                let cause =
                    io::Error::new(cause.kind(), format!("{} failed: {cause}{hint}", Call(number)));
                return Err(Error::Setup("start the guest", cause));
            }
            (_, Ok(libc::SIGSYS)) => Fault::ForbiddenCall { number, instruction },
            (_, Ok(libc::SIGBUS)) if region.is_some() => Fault::ImageChanged,
            (_, Ok(libc::SIGSEGV)) if self.stack_guard.contains(&address) => {
                Fault::StackOverflow { instruction }
            }
            (_, Ok(libc::SIGSEGV)) => {
                let action = match code {
                    _ if code & FAULT_FETCH != 0 => "execute",
                    _ if code & FAULT_WRITE != 0 => "write to",
                    _ => "read",
                };
                Fault::Memory {
                    action,
                    region: region.unwrap_or("memory that it does not have"),
                    address,
                    instruction,
                }
            }
            _ => Fault::Instruction { instruction },
        }))
    }
}
