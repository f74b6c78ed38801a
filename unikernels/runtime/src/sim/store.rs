//! The host's store of blobs, in memory.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use pinnace_abi::state::{MAX_ENCODED, Reply, Request};

/// A store that simulated guests can share. Its clones are the same store.
#[derive(Clone, Default)]
pub struct Store(pub Rc<RefCell<Contents>>);

/// What a [`Store`] holds.
#[derive(Default)]
pub struct Contents {
    /// The blobs, by name.
    pub blobs: BTreeMap<String, Vec<u8>>,
    /// Whether every write fails.
    pub is_full: bool,
    /// The guest that holds each lock.
    locks: BTreeMap<String, [u8; 6]>,
}

impl Store {
    /// Carries out an encoded request of the guest with this MAC address, and returns the encoded reply.
    pub(super) fn answer(&self, guest: [u8; 6], request: &[u8]) -> Vec<u8> {
        let Contents { blobs, is_full, locks } = &mut *self.0.borrow_mut();
        let request = pinnace_abi::decode(request).filter(Request::is_valid);
        let reply = match request.expect("the request is invalid") {
            Request::Read(name) => blobs.get(name).map_or(Reply::Unavailable, |it| Reply::Done(it)),
            Request::Write(..) if *is_full => Reply::Failed("No space left on device"),
            Request::Write(name, bytes) => {
                blobs.insert(name.into(), bytes.into());
                Reply::Done(&[])
            }
            Request::Lock(name) if *locks.entry(name.into()).or_insert(guest) == guest => {
                Reply::Done(&[])
            }
            Request::Lock(_) => Reply::Unavailable,
            Request::Unlock(name) => {
                locks.retain(|it, holder| (it.as_str(), *holder) != (name, guest));
                Reply::Done(&[])
            }
        };
        postcard::to_slice(&reply, &mut vec![0; MAX_ENCODED]).expect("a reply fits").into()
    }

    pub(super) fn release_locks(&self, guest: [u8; 6]) {
        self.0.borrow_mut().locks.retain(|_, holder| *holder != guest);
    }
}
