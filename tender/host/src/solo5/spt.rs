//! The `spt` target: a process that makes its own system calls, on descriptors that it is handed.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use pinnace_image::solo5::DeviceKind;
use rustix::{
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    time::{TimerfdClockId, TimerfdFlags, timerfd_create},
};

use super::layout::BootConfig;
use crate::{guest::GuestProcess, policy, process};

const BOOT_INFO: u64 = 0x11000;
/// The timer's epoll token. A device's token is its handle.
const TIMER: u64 = 0xffff_fffe;

pub fn start(start: &BootConfig<'_>) -> io::Result<GuestProcess> {
    let wait = epoll::create(CreateFlags::CLOEXEC)?;
    let timer =
        timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let nets = start.devices.iter().filter(|it| it.declared.kind == DeviceKind::Net);
    for (source, token) in
        nets.map(|it| (&it.file, it.declared.handle.into())).chain([(&timer, TIMER)])
    {
        epoll::add(&wait, source, EventData::new_u64(token), EventFlags::IN)?;
    }
    let number = |file: &OwnedFd| u64::from(file.as_raw_fd().unsigned_abs());
    let plan = start.plan(BOOT_INFO, |it| {
        [
            it.memory,
            it.image_end,
            it.command_line,
            it.manifest,
            number(&wait) | number(&timer) << 32,
        ]
    });
    let (mut kept, mut allowed) = start.grants();
    kept.extend([wait.as_fd(), timer.as_fd()]);
    allowed.extend(policy::spt(wait.as_fd(), timer.as_fd()));
    process::start(&plan, &kept, start.console, allowed)
}
