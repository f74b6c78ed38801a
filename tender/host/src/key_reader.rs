//! The helper process that reads keys. It can read files in a few folders, and nothing else: it
//! has no network, and receives nothing from the guest.

use std::{io, os::fd::AsFd, path::PathBuf};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use pinnace_abi::MessagePart;
use pinnace_linux::Waiter;
use pinnace_sandbox::privileges::{self, CapabilitySet};

use crate::{
    error::Error,
    event::Event,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
    policy,
    text::printable,
};

/// The source of a guest's keys. Its methods run in the key reader's process.
pub trait Secrets {
    /// The folders below which [`read`](Self::read) opens files. Landlock denies it all others.
    fn folders(&self) -> Vec<PathBuf>;

    /// Reads the keys, in the form that the guest takes. An error from the first call ends the run.
    /// After a later one, the guest keeps the keys that it has.
    fn read(&mut self, warn: &mut dyn FnMut(&str)) -> Result<Vec<u8>, String>;

    /// Whether every key has been read at some time.
    fn has_all(&self) -> bool;

    /// Makes a missing key an error from the first call of [`read`](Self::read). A guest that has all its
    /// keys must not be replaced by one that has not.
    fn require_all(&mut self);
}

/// Starts the key reader, and waits until it has checked the keys. They stay in its socket until
/// the supervisor's loop runs, so no other child is forked with a copy.
pub fn start(
    secrets: &mut dyn Secrets,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<Helper, Error> {
    let reader = Helper::start(|supervisor| read(secrets, supervisor));
    let reader = Helper {
        role: Role::Keys,
        ..reader.map_err(|it| Error::Setup("start the key reader", it))?
    };
    loop {
        match reader.socket.receive_blocking(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(FromHelper::Checked) => return Ok(reader),
            Some(FromHelper::Warning(text)) => {
                observer(Event::Warning(&printable(text.as_bytes())))
            }
            Some(FromHelper::Failed(why)) => return Err(Error::Helper(printable(why.as_bytes()))),
            _ => return Err(Error::Helper("the key reader exited unexpectedly".into())),
        }
    }
}

/// The key reader's main function.
fn read(secrets: &mut dyn Secrets, supervisor: &HelperSocket) -> HelperResult {
    rustix::thread::set_name(c"pinnace-keys")?;
    let (waiter, stderr) = (Waiter::new()?, io::stderr());
    waiter.interrupt_on(supervisor)?;
    pinnace_sandbox::close_all_except(&[stderr.as_fd(), waiter.as_fd(), supervisor.as_fd()])?;
    // On a kernel without Landlock, the process can read all that its user can.
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rules(path_beneath_rules(secrets.folders(), AccessFs::ReadFile))?
        .restrict_self()?;
    privileges::keep_identity_and(CapabilitySet::DAC_READ_SEARCH)?;
    pinnace_sandbox::confine([
        pinnace_sandbox::base_policy(waiter.as_fd()),
        policy::helper_socket(supervisor.as_fd()),
        policy::key_reader(),
    ])?;

    let mut warn =
        |text: &str| supervisor.send_blocking(&FromHelper::Warning(HelperSocket::truncate(text)));
    let hand_over = |bytes: Vec<u8>, has_all: bool| {
        if has_all {
            supervisor.send_blocking(&FromHelper::HasAllKeys);
        }
        MessagePart::split(&bytes)
            .for_each(|part| supervisor.send_blocking(&FromHelper::Secrets(part)))
    };
    let first = secrets.read(&mut warn)?;
    supervisor.send_blocking(&FromHelper::Checked);
    hand_over(first, secrets.has_all());
    loop {
        waiter.wait(None, drop)?;
        match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Finish) => return Ok(()),
            Some(ToHelper::Reload) => {
                let refuse = |why: String| {
                    supervisor.send_blocking(&FromHelper::NotReloaded(HelperSocket::truncate(&why)))
                };
                secrets.read(&mut warn).map_or_else(refuse, |it| hand_over(it, secrets.has_all()))
            }
            _ => {}
        }
    }
}
