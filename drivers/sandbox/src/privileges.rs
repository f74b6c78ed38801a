//! Drops privileges. These calls act on one thread, so the process must have no other.

use std::io;

pub use rustix::thread::CapabilitySet;
use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid},
    thread::{self, CapabilitySets},
};

const NOBODY: u32 = 65_534;

/// Drops every capability. A process of root also becomes the user nobody.
pub fn drop_all() -> io::Result<()> {
    let (parent, death) = (process::getppid(), process::parent_process_death_signal()?);
    if process::geteuid().is_root() {
        let (group, user) = (Gid::from_raw(NOBODY), Uid::from_raw(NOBODY));
        ignore_if_not_permitted(thread::set_thread_groups(&[]))?;
        ignore_if_not_permitted(thread::set_thread_res_gid(group, group, group))?;
        ignore_if_not_permitted(thread::set_thread_res_uid(user, user, user))?;
    }
    keep_only(CapabilitySet::empty())?;
    // A change of user clears the parent-death signal.
    process::set_parent_process_death_signal(death)?;
    if death.is_some() && process::getppid() != parent { Err(Errno::SRCH.into()) } else { Ok(()) }
}

/// Drops every capability but `wanted`, and keeps the real and effective user. Root's saved user
/// becomes nobody, so that a parent that has become nobody can still signal the process.
pub fn keep_identity_and(wanted: CapabilitySet) -> io::Result<()> {
    if process::geteuid().is_root() {
        ignore_if_not_permitted(thread::set_thread_res_uid(None, None, Uid::from_raw(NOBODY)))?;
    }
    keep_only(wanted)
}

/// Drops every capability but `wanted`, forbids gaining any, and raises the limit on open files.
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

/// Ignores a failure to change user. A container's root may have no other user to become, or no
/// right to. It keeps its ID, and still loses its capabilities.
fn ignore_if_not_permitted(result: Result<(), Errno>) -> Result<(), Errno> {
    result.or_else(
        |error| if matches!(error, Errno::INVAL | Errno::PERM) { Ok(()) } else { Err(error) },
    )
}
