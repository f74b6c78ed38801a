//! Runs several supervisors, each with its own guest, as one command.

use std::{os::fd::AsFd, time::SystemTime};

use pinnace_linux::Waiter;
use pinnace_sandbox::{Child, ExitStatus, Signals, privileges};

use crate::{
    error::Error,
    policy,
    ticket_keys::{TicketKeyReceiver, TicketKeySender},
};

/// Forks `count` processes, and calls `replica` in each, with its number and its source of ticket
/// keys. Forwards signals to them, waits for them all, and returns the first exit status that is not
/// 0. When one fails the others are drained, so that a service manager sees the failure and can
/// restart them all.
///
/// Like [`run`](crate::run), this confines the caller for good.
pub fn run_replicas(
    count: u8,
    mut replica: impl FnMut(u8, TicketKeyReceiver) -> u8,
) -> Result<u8, Error> {
    let failed = |error| Error::Setup("run the replicas", error);
    let (signals, waiter) = (Signals::take().map_err(failed)?, Waiter::new().map_err(failed)?);
    let mut ticket_keys = TicketKeySender::default();
    pinnace_output::share_with_children().map_err(failed)?;
    let start = |number| {
        let receiver = ticket_keys.subscribe()?;
        Child::fork(|| {
            // In our process group it would get Ctrl-C twice, and a second signal cuts connections.
            let _ = rustix::process::setpgid(None, None);
            pinnace_output::forget_inherited();
            let status = replica(number, receiver);
            pinnace_output::finish();
            status
        })
    };
    let mut children = (0..count).map(start).collect::<Result<Vec<_>, _>>().map_err(failed)?;
    children
        .iter()
        .map(AsFd::as_fd)
        .chain([signals.as_fd()])
        .try_for_each(|it| waiter.watch(it, 0))
        .map_err(failed)?;
    privileges::drop_all().map_err(failed)?;
    let own = [
        pinnace_sandbox::base_policy(waiter.as_fd()),
        policy::supervisor(signals.as_fd()),
        pinnace_output::output_policy(),
        policy::ticket_keys(),
    ];
    let sockets = ticket_keys.sockets.iter().map(|it| policy::helper_socket(it.as_fd()));
    pinnace_sandbox::confine(
        own.into_iter()
            .chain(sockets)
            .chain(children.iter().map(|it| policy::child_control(it.as_fd()))),
    )
    .map_err(failed)?;
    let (mut status, mut is_stopping) = (0, false);
    while !children.is_empty() {
        ticket_keys.poll(SystemTime::now()).map_err(failed)?;
        let timeout = pinnace_output::flush().unwrap_or(TicketKeySender::POLL_INTERVAL);
        waiter.wait(Some(timeout), drop).map_err(failed)?;
        while let Some(signal) = signals.next() {
            is_stopping |= matches!(signal, libc::SIGTERM | libc::SIGINT);
            children.iter().for_each(|child| child.signal(signal));
        }
        children.retain(|child| {
            let exit = child.try_wait().unwrap_or(Some(ExitStatus::Exited(1)));
            if let (0, Some(exit)) = (status, exit) {
                status = if let ExitStatus::Exited(code) = exit { code } else { 1 };
            }
            exit.is_none()
        });
        if status != 0 && !std::mem::replace(&mut is_stopping, true) {
            children.iter().for_each(|child| child.signal(libc::SIGTERM));
        }
    }
    Ok(status)
}
