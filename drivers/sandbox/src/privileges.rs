//! Gives up what a process was started with. These calls act on one thread, which is
//! all that the caller has.

use std::io;

pub use rustix::thread::CapabilitySet;
use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid},
    thread::{self, CapabilitySets},
};

const NOBODY: u32 = 65_534;

/// Gives up every capability, and if it is root becomes nobody.
pub fn drop_all() -> io::Result<()> {
    let (parent, death) = (process::getppid(), process::parent_process_death_signal()?);
    if process::geteuid().is_root() {
        let (group, user) = (Gid::from_raw(NOBODY), Uid::from_raw(NOBODY));
        tolerate(thread::set_thread_groups(&[]))?;
        tolerate(thread::set_thread_res_gid(group, group, group))?;
        tolerate(thread::set_thread_res_uid(user, user, user))?;
    }
    keep_only(CapabilitySet::empty())?;
    // A change of user cancels this.
    process::set_parent_process_death_signal(death)?;
    if death.is_some() && process::getppid() != parent { Err(Errno::SRCH.into()) } else { Ok(()) }
}

/// Gives up every other capability, but stays the user that it is. A parent that has become
/// nobody can still end it.
pub fn keep_identity_and(wanted: CapabilitySet) -> io::Result<()> {
    if process::geteuid().is_root() {
        tolerate(thread::set_thread_res_uid(None, None, Uid::from_raw(NOBODY)))?;
    }
    keep_only(wanted)
}

/// Gives up every capability but these.
pub fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    // A relay or a switch has descriptors for each client.
    let files = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let kept = thread::capabilities(None)?.permitted & wanted;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // Without this, an exec would give root its capabilities back.
    thread::set_no_new_privs(true)?;
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// A container's root may have no other user to become, or no right to. It keeps its
/// number, and still loses its capabilities.
fn tolerate(result: Result<(), Errno>) -> Result<(), Errno> {
    result.or_else(
        |error| if matches!(error, Errno::INVAL | Errno::PERM) { Ok(()) } else { Err(error) },
    )
}
