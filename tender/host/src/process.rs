//! Process mode: starts a guest as a Linux process.

pub mod launcher;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use pinnace_sandbox::Child;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{
    guest::{Guest, Report, kind},
    plan::{Contents, Devices, Plan},
    policy, sys,
};

pub fn start(plan: &Plan<'_>, devices: &Devices) -> io::Result<Guest> {
    let report = Report::new()?;
    let bells: Vec<_> = devices.ports().map(|port| port.bell.as_fd()).collect();
    let kept = [&bells[..], &[devices.wait.as_fd()]].concat();
    let filter = pinnace_sandbox::trapping_filter(policy::guest(devices.wait.as_fd(), &bells))?;
    let launcher = launcher::write(plan, report.file.as_fd(), &kept, &filter)?;
    let mapped = plan.regions.iter().filter_map(|region| match region.contents {
        Contents::File(fd, _) | Contents::Registers(fd, _) | Contents::Shared(fd) => Some(fd),
        Contents::Bytes(_) => None,
    });
    let inherited: Vec<BorrowedFd<'_>> =
        mapped.chain(kept).chain([report.file.as_fd(), launcher.as_fd()]).collect();
    let child = Child::fork(|| {
        let error = match inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty())) {
            Ok(()) => sys::execute(launcher.as_fd(), c"pinnace-guest"),
            Err(error) => error.into(),
        };
        report.failure(kind::CALL_FAILED, &error, libc::SYS_execveat.cast_unsigned());
        1
    })?;
    Ok(Guest::new(child, report, plan))
}
