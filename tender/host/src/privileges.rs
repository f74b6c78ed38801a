//! Gives up whatever the tender was started with, before any guest exists.

use std::io;

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};

const NOBODY: u32 = 65_534;

/// These calls act on one thread, which is all that the caller has.
pub fn give_up() -> io::Result<()> {
    // The relay has a descriptor for each client.
    let files = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if process::geteuid().is_root() {
        let (group, user) = (Gid::from_raw(NOBODY), Uid::from_raw(NOBODY));
        tolerate(thread::set_thread_groups(&[]))?;
        tolerate(thread::set_thread_res_gid(group, group, group))?;
        tolerate(thread::set_thread_res_uid(user, user, user))?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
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
