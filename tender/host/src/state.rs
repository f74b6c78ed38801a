//! The helper process that keeps a guest's blobs, as files in one folder. It can use that folder and
//! nothing else. The guest names a blob, and never a path.
//!
//! Each guest has a helper of its own. Those of one folder agree by file locks, which end with them.

use std::{
    collections::BTreeMap,
    fs::{DirBuilder, File},
    io::{self, Read, Write},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::Path,
};

use landlock::{ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr};
use pinnace_abi::{
    MessagePart,
    state::{MAX_BLOB, MAX_BLOBS, MAX_ENCODED, Reply, Request},
};
use pinnace_linux::Waiter;
use pinnace_sandbox::privileges::{self, CapabilitySet};
use rustix::{
    fs::{self, AtFlags, FlockOperation, Mode, OFlags, RawDir, SeekFrom},
    io::Errno,
};

use crate::{
    error::Error,
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
    policy,
};

/// The folder of this version of the layout, inside the one that the operator names.
const VERSION: &str = "v1";
/// The file that is written before it is renamed. No blob's name starts with a dot.
const UNFINISHED: &str = ".new";
const LOCK_PREFIX: &str = ".lock-";

/// Opens the folder, which is made if need be, and starts the helper.
pub fn start(path: &Path) -> Result<Helper, Error> {
    let failed = |cause| Error::State(path.into(), cause);
    let store = Store::open(path).map_err(failed)?;
    Ok(Helper {
        role: Role::State,
        ..Helper::start(|supervisor| serve(store, supervisor)).map_err(failed)?
    })
}

/// The helper's main function.
fn serve(mut store: Store, supervisor: &HelperSocket) -> HelperResult {
    rustix::thread::set_name(c"pinnace-state")?;
    let (waiter, stderr, folder) = (Waiter::new()?, io::stderr(), store.folder.as_fd());
    waiter.interrupt_on(supervisor)?;
    pinnace_sandbox::close_all_except(&[
        stderr.as_fd(),
        waiter.as_fd(),
        supervisor.as_fd(),
        folder,
    ])?;
    let files = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::MakeReg | AccessFs::RemoveFile;
    // On a kernel without Landlock, only the check of each name keeps the process in its folder.
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rule(PathBeneath::new(folder, files))?
        .restrict_self()?;
    privileges::keep_identity_and(CapabilitySet::empty())?;
    pinnace_sandbox::confine([
        pinnace_sandbox::base_policy(waiter.as_fd()),
        policy::helper_socket(supervisor.as_fd()),
        policy::state(folder),
    ])?;
    let mut request = Vec::new();
    loop {
        waiter.wait(None, drop)?;
        match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
            Some(ToHelper::Finish) => return Ok(()),
            Some(ToHelper::State(MessagePart { bytes, is_last })) => {
                request.extend(bytes.iter().take(MAX_ENCODED - request.len()));
                if is_last {
                    let reply = store.answer(&mem::take(&mut request));
                    MessagePart::split(&reply)
                        .for_each(|it| supervisor.send_blocking(&FromHelper::State(it)));
                }
            }
            _ => {}
        }
    }
}

struct Store {
    folder: OwnedFd,
    locks: BTreeMap<String, File>,
}

impl Store {
    fn open(path: &Path) -> io::Result<Self> {
        let path = path.join(VERSION);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = fs::open(&path, flags, Mode::empty())?;
        let status = fs::fstat(&folder)?;
        if status.st_uid != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("its folder {VERSION} belongs to another user")));
        } else if status.st_mode & 0o077 != 0 {
            fs::fchmod(&folder, Mode::RWXU)?;
        }
        Ok(Self { folder, locks: BTreeMap::new() })
    }

    /// Carries out an encoded request, and returns the encoded reply.
    fn answer(&mut self, request: &[u8]) -> Vec<u8> {
        let outcome = match pinnace_abi::decode(request).filter(Request::is_valid) {
            None => Err(io::Error::other("the request is invalid")),
            Some(Request::Read(name)) => self.read(name),
            Some(Request::Write(name, bytes)) => self.write(name, bytes).map(|()| Some(Vec::new())),
            Some(Request::Lock(name)) => self.lock(name).map(|is_taken| is_taken.then(Vec::new)),
            Some(Request::Unlock(name)) => Ok(self.locks.remove(name).map(|_| Vec::new())),
        };
        let outcome = outcome.map_err(|error| error.to_string());
        let reply = match &outcome {
            Ok(bytes) => bytes.as_deref().map_or(Reply::Unavailable, Reply::Done),
            Err(why) => Reply::Failed(why),
        };
        postcard::to_slice(&reply, &mut vec![0; MAX_ENCODED])
            .map(|it| it.to_vec())
            .unwrap_or_default()
    }

    fn open_file(&self, name: &str, flags: OFlags) -> rustix::io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::openat(&self.folder, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open_file(name, OFlags::RDONLY) {
            Err(Errno::NOENT) => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_BLOB as u64).read_to_end(&mut bytes).map(|_| Some(bytes))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        fs::flock(&self.folder, FlockOperation::LockExclusive)?;
        let written = self.check_room(name).and_then(|()| self.replace(name, bytes));
        // This is gone already, unless the write has failed.
        let _ = fs::unlinkat(&self.folder, UNFINISHED, AtFlags::empty());
        fs::flock(&self.folder, FlockOperation::Unlock)?;
        written
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file =
            self.open_file(UNFINISHED, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
        fs::renameat(&self.folder, UNFINISHED, &self.folder, name)?;
        Ok(fs::fsync(&self.folder)?)
    }

    fn lock(&mut self, name: &str) -> io::Result<bool> {
        let file_name = format!("{LOCK_PREFIX}{name}");
        self.check_room(&file_name)?;
        let file = self.open_file(&file_name, OFlags::WRONLY | OFlags::CREATE)?;
        match fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Ok(false),
            locked => locked?,
        }
        self.locks.insert(name.into(), file);
        Ok(true)
    }

    /// Fails if `name` would be one blob too many, or one lock.
    fn check_room(&self, name: &str) -> io::Result<()> {
        let kind = |name: &[u8]| (name.starts_with(b"."), name.starts_with(LOCK_PREFIX.as_bytes()));
        let (mut buffer, mut count) = ([MaybeUninit::uninit(); 4096], 0);
        fs::seek(&self.folder, SeekFrom::Start(0))?;
        let mut entries = RawDir::new(&self.folder, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let other = entry.file_name().to_bytes();
            if other == name.as_bytes() {
                return Ok(());
            }
            count += usize::from(kind(other) == kind(name.as_bytes()));
        }
        let full = || {
            format!(
                "the folder has {MAX_BLOBS} files; remove those of domains that are no longer used"
            )
        };
        if count < MAX_BLOBS { Ok(()) } else { Err(io::Error::other(full())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes of the reply, `None` if the request was unavailable, or the reason for its failure.
    fn ask(store: &mut Store, request: Request<'_>) -> Result<Option<Vec<u8>>, String> {
        let reply =
            store.answer(postcard::to_slice(&request, &mut vec![0; 2 * MAX_ENCODED]).unwrap());
        match pinnace_abi::decode(&reply).unwrap() {
            Reply::Done(bytes) => Ok(Some(bytes.into())),
            Reply::Unavailable => Ok(None),
            Reply::Failed(why) => Err(why.into()),
        }
    }

    #[test]
    fn a_guest_stays_in_its_folder_and_within_the_limits() {
        let folder = tempfile::tempdir().unwrap();
        let (store, large) = (&mut Store::open(folder.path()).unwrap(), [7; MAX_BLOB + 1]);
        std::os::unix::fs::symlink("/etc/passwd", folder.path().join("v1/link")).unwrap();
        for name in ["", "..", "../a", "/a", "a/b", ".new", "a\0", &"a".repeat(101), "link"] {
            assert!(ask(store, Request::Read(name)).is_err(), "{name}");
        }
        assert_eq!(ask(store, Request::Read("a")), Ok(None));
        assert!(ask(store, Request::Write("a", &large)).is_err());
        assert!(ask(store, Request::Write("a", &large[1..])).is_ok());
        assert_eq!(ask(store, Request::Read("a")), Ok(Some(large[1..].into())));
        let names = || (0..300).map(|it| it.to_string());
        assert_eq!(
            names().filter(|it| ask(store, Request::Write(it, b"")).is_ok()).count(),
            MAX_BLOBS - 2
        );
        assert_eq!(names().filter(|it| ask(store, Request::Lock(it)).is_ok()).count(), MAX_BLOBS);
        assert!(ask(store, Request::Write("a", b"again")).is_ok());
    }

    #[test]
    fn a_lock_has_one_holder_and_ends_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let [mut one, mut other] = [(); 2].map(|()| Store::open(folder.path()).unwrap());
        let lock = |store: &mut Store| ask(store, Request::Lock("a")).unwrap().is_some();
        assert!(lock(&mut one) && !lock(&mut other));
        ask(&mut one, Request::Unlock("a")).unwrap();
        assert!(lock(&mut other) && !lock(&mut one));
        drop(other);
        assert!(lock(&mut one));
    }
}
