//! The process that reads keys. It keeps the right to read a few folders, and has no other:
//! no network, no frame, and nothing from the guest.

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

/// Where a guest's keys come from. This runs in the reader's process.
pub trait Secrets {
    /// All that [`read`](Self::read) opens lies below these.
    fn folders(&self) -> Vec<PathBuf>;

    /// What the guest is to have. An error ends the run if it is the first time, and
    /// otherwise leaves the guest with what it has.
    fn read(&mut self, warn: &mut dyn FnMut(&str)) -> Result<Vec<u8>, String>;
}

/// Starts the reader, and waits for its verdict. The keys themselves stay with it until the
/// supervisor listens, so that no other child is forked with a copy.
pub fn start(
    secrets: &mut dyn Secrets,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<Helper, Error> {
    let reader = Helper::start(|line| read(secrets, line));
    let reader = Helper {
        role: Role::Keys,
        ..reader.map_err(|it| Error::Setup("start the reader of keys", it))?
    };
    loop {
        match reader.line.receive_blocking(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(FromHelper::Checked) => return Ok(reader),
            Some(FromHelper::Warning(text)) => {
                observer(Event::Warning(&printable(text.as_bytes())))
            }
            Some(FromHelper::Failed(why)) => return Err(Error::Helper(printable(why.as_bytes()))),
            _ => return Err(Error::Helper("the reader of keys ended without a word".into())),
        }
    }
}

fn read(secrets: &mut dyn Secrets, line: &HelperSocket) -> HelperResult {
    rustix::thread::set_name(c"pinnace-keys")?;
    let (waiter, stderr) = (Waiter::new()?, io::stderr());
    waiter.interrupt_on(line)?;
    pinnace_sandbox::close_all_except(&[stderr.as_fd(), waiter.as_fd(), line.as_fd()])?;
    // A kernel without Landlock leaves it all that its user can read.
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rules(path_beneath_rules(secrets.folders(), AccessFs::ReadFile))?
        .restrict_self()?;
    privileges::keep_identity_and(CapabilitySet::DAC_READ_SEARCH)?;
    pinnace_sandbox::confine([
        pinnace_sandbox::base_policy(waiter.as_fd()),
        policy::helper_socket(line.as_fd()),
        policy::key_reader(),
    ])?;

    let mut warn =
        |text: &str| line.send_blocking(&FromHelper::Warning(HelperSocket::truncate(text)));
    let hand_over = |bytes: Vec<u8>| {
        MessagePart::split(&bytes).for_each(|piece| line.send_blocking(&FromHelper::Secrets(piece)))
    };
    let first = secrets.read(&mut warn)?;
    line.send_blocking(&FromHelper::Checked);
    hand_over(first);
    loop {
        waiter.wait(None, drop)?;
        match line.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Finish) => return Ok(()),
            Some(ToHelper::Reload) => {
                secrets.read(&mut warn).map_or_else(|why| warn(&why), hand_over)
            }
            _ => {}
        }
    }
}
