//! Named blobs that outlast the guest: in a folder of the host, or with no tender on a virtio disk.

mod disk;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    rc::Rc,
    task::Poll,
};

use pinnace_abi::state::{MAX_ENCODED, Reply, Request};

use self::disk::DiskStore;
use crate::system::system;

/// Why the store has failed, in words for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The guest's blobs. Open it once.
pub struct Store {
    backend: Backend,
    /// The locks that this guest's own tasks hold or have asked for.
    locks: RefCell<BTreeSet<String>>,
}

enum Backend {
    Host,
    Disk(RefCell<DiskStore>),
    /// There is nowhere to keep blobs, for this reason, so they last only as long as the guest.
    Memory(RefCell<BTreeMap<String, Vec<u8>>>, String),
}

/// A lock, which is released when this is dropped.
pub struct Lock<'a> {
    store: &'a Store,
    name: String,
}

impl Store {
    /// Finds the store. With no tender, this reads the partition table of each virtio disk.
    pub fn open() -> Self {
        let backend = match system().arguments("state").find(|&it| it == "yes") {
            Some(_) => Backend::Host,
            None => match DiskStore::find(system().platform.open_disks()) {
                Ok(disk) => Backend::Disk(disk.into()),
                Err(why) => Backend::Memory(RefCell::default(), why.to_string()),
            },
        };
        Self { backend, locks: RefCell::default() }
    }

    /// Why blobs are lost when the guest ends, if they are.
    pub fn why_volatile(&self) -> Option<&str> {
        if let Backend::Memory(_, why) = &self.backend { Some(why) } else { None }
    }

    /// The blob of this name, if there is one.
    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        match &self.backend {
            Backend::Host => ask_host(Request::Read(name)).await,
            Backend::Disk(disk) => disk.borrow_mut().read(name).map_err(|it| Error(it.to_string())),
            Backend::Memory(blobs, _) => Ok(blobs.borrow().get(name).cloned()),
        }
    }

    /// Replaces a blob. After a crash it is whole, and is either the old one or the new one.
    pub async fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let request = Request::Write(name, bytes);
        match &self.backend {
            _ if !request.is_valid() => Err(Error("the blob or its name is too long".into())),
            Backend::Host => ask_host(request).await.map(drop),
            Backend::Disk(disk) => {
                disk.borrow_mut().write(name, bytes).map_err(|it| Error(it.to_string()))
            }
            Backend::Memory(blobs, _) => {
                blobs.borrow_mut().insert(name.into(), bytes.into());
                Ok(())
            }
        }
    }

    /// Takes a lock, unless another task or another guest of this store has it.
    pub async fn try_lock(&self, name: &str) -> Result<Option<Lock<'_>>, Error> {
        if !self.locks.borrow_mut().insert(name.into()) {
            return Ok(None);
        }
        // This exists before the host answers, so that a caller who stops waiting holds nothing.
        let lock = Lock { store: self, name: name.into() };
        match self.backend {
            Backend::Host => Ok(ask_host(Request::Lock(name)).await?.map(|_| lock)),
            _ => Ok(Some(lock)),
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.store.locks.borrow_mut().remove(&self.name);
        if let Backend::Host = self.store.backend {
            system()
                .control
                .borrow_mut()
                .ask_store(encode(Request::Unlock(&self.name)), Box::new(drop));
        }
    }
}

fn encode(request: Request<'_>) -> Vec<u8> {
    postcard::to_slice(&request, &mut vec![0; MAX_ENCODED])
        .map(|it| it.to_vec())
        .unwrap_or_default()
}

async fn ask_host(request: Request<'_>) -> Result<Option<Vec<u8>>, Error> {
    let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let slot = Rc::new(Cell::new(None));
    let filled = Rc::clone(&slot);
    let deliver = move |reply| {
        filled.set(Some(reply));
        waker.wake();
    };
    system().control.borrow_mut().ask_store(encode(request), Box::new(deliver));
    let reply: Vec<u8> = poll_fn(|_| slot.take().map_or(Poll::Pending, Poll::Ready)).await;
    match pinnace_abi::decode(&reply) {
        Some(Reply::Done(bytes)) => Ok(Some(bytes.into())),
        Some(Reply::Unavailable) => Ok(None),
        Some(Reply::Failed(why)) => Err(Error(why.into())),
        None => Err(Error("the host's reply is malformed".into())),
    }
}
