//! Process mode: starts a guest as a Linux process.

mod launcher;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use pinnace_sandbox::{Child, Policy};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{
    exit_report::{ExitReport, kind},
    guest::GuestProcess,
    plan::{Contents, LoadPlan},
    site::WriteGuard,
    sys,
};

/// Forks a process that executes the launcher for `plan`, and so becomes the guest under `policy`.
/// It keeps only the descriptors `kept`, and `stdout` replaces its standard output if that is
/// given.
pub fn start(
    plan: &LoadPlan<'_>,
    kept: &[BorrowedFd<'_>],
    stdout: Option<BorrowedFd<'_>>,
    policy: Policy<'_>,
) -> io::Result<GuestProcess> {
    let (report, filter) = (ExitReport::new()?, pinnace_sandbox::trapping_filter(policy)?);
    let launcher = launcher::write(plan, report.as_fd(), kept, &filter)?;
    let mapped = plan.regions.iter().filter_map(|region| match region.contents {
        Contents::File(fd, _) | Contents::Registers(fd, _) | Contents::Shared(fd) => Some(fd),
        Contents::Bytes(_) => None,
    });
    let inherited: Vec<BorrowedFd<'_>> =
        mapped.chain(kept.iter().copied()).chain([report.as_fd(), launcher.as_fd()]).collect();
    let child = Child::fork(|| {
        if let Some(Err(error)) = plan.site_guard.map(WriteGuard::arm) {
            report.failure(kind::CALL_FAILED, &error, libc::SYS_fcntl.cast_unsigned());
            return 1;
        }
        let inherit = |()| inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()));
        let error = match stdout.map_or(Ok(()), rustix::stdio::dup2_stdout).and_then(inherit) {
            Ok(()) => sys::execute(launcher.as_fd(), c"pinnace-guest"),
            Err(error) => error.into(),
        };
        report.failure(kind::CALL_FAILED, &error, libc::SYS_execveat.cast_unsigned());
        1
    })?;
    Ok(GuestProcess::new(child, report, plan))
}
