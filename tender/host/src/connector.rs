//! The helper process that makes a guest's granted connections from the host, and copies their bytes.
//!
//! The guest names a grant only by its index, so it can reach nothing else. Whatever breaks the
//! protocol ends the run, as a corrupt ring does. Each stream buffers at most the guest's window.

mod stream;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    os::fd::AsFd,
    time::Duration,
};

use pinnace_abi::connector::{self, FromConnector, Grant, SEND_WINDOW, ToConnector};
use pinnace_linux::{Bell, Waiter, Woken};
use pinnace_ring::{Channel, Corrupt, Side, Tag};

use self::stream::{Progress, Stream};
use crate::{
    helper::{FromHelper, Helper, HelperResult, HelperSocket, MAX_HELPER_MESSAGE, Role, ToHelper},
    policy,
    resolver::Resolved,
    rings::RingDevice,
};

/// The most records that one poll takes, so that a guest cannot delay the supervisor's messages.
const MAX_RECORDS_PER_POLL: usize = 1024;
/// The most that is read from a socket at once.
const READ_LEN: usize = 64 << 10;
/// The tokens of the resolver's socket, and of the stream with ID 0. The doorbell's is 0.
const RESOLVER: u64 = 1;
const FIRST_STREAM: u64 = 2;

/// Why the connector stopped.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the guest corrupted its connector ring: {0}")]
    Corrupt(#[from] Corrupt),
    #[error("the guest broke the connector's protocol: it {0}")]
    Protocol(&'static str),
    #[error("the connector cannot wait for its sockets: {0}")]
    Io(#[from] io::Error),
}

/// Starts the connector for these grants. `resolver` is needed if any has a name. The doorbell `guest` wakes the guest.
pub fn start(
    grants: &[String],
    resolver: Option<HelperSocket>,
    device: &RingDevice,
    guest: &Bell,
) -> io::Result<Helper> {
    let helper = Helper::start(|supervisor| -> HelperResult {
        let grants = grants.iter().map(|it| Grant::parse(it)).collect::<Result<_, _>>()?;
        let (channel, waiter) =
            (Channel::new(device.ring.map()?, Side::Host, guest.clone()), Waiter::new()?);
        waiter.watch(&device.bell, 0)?;
        let mut kept = vec![device.bell.as_fd(), guest.as_fd()];
        kept.extend(resolver.iter().map(AsFd::as_fd));
        resolver.iter().try_for_each(|it| waiter.watch(it, RESOLVER))?;
        let allowed = supervisor.enter_sandbox(&waiter, &kept)?;
        rustix::thread::set_name(c"pinnace-connect")?;
        pinnace_sandbox::confine([
            allowed,
            policy::doorbell(guest.as_fd()),
            policy::connector(waiter.as_fd()),
        ])?;
        let mut connector =
            Connector { resolver: resolver.as_ref(), ..Connector::new(channel, grants, &waiter) };
        loop {
            while connector.poll()? == Woken::Normally {}
            match supervisor.receive(&mut [0; MAX_HELPER_MESSAGE]) {
                Some(ToHelper::Report) => {
                    supervisor.send(&FromHelper::Counter(
                        "host_connections",
                        connector.streams.len() as u64,
                    ));
                }
                Some(ToHelper::Finish) => {
                    // A guest that has ended in order has closed them all.
                    connector.streams.values().for_each(Stream::reset_on_drop);
                    return Ok(());
                }
                _ => {}
            }
        }
    })?;
    Ok(Helper { role: Role::Connector, ..helper })
}

struct Connector<'a> {
    resolver: Option<&'a HelperSocket>,
    /// The grants whose names the resolver has been asked about.
    resolving: BTreeSet<u16>,
    channel: Channel<Bell>,
    grants: Vec<Grant<'a>>,
    waiter: &'a Waiter,
    streams: BTreeMap<usize, Stream>,
    /// The streams that may have something to do, each once.
    ready: VecDeque<usize>,
    buffer: Vec<u8>,
}

impl<'a> Connector<'a> {
    fn new(channel: Channel<Bell>, grants: Vec<Grant<'a>>, waiter: &'a Waiter) -> Self {
        let (streams, ready, buffer) = (BTreeMap::new(), VecDeque::new(), vec![0; READ_LEN]);
        Self {
            resolver: None,
            resolving: BTreeSet::new(),
            channel,
            grants,
            waiter,
            streams,
            ready,
            buffer,
        }
    }

    /// Handles the guest's records, gives each ready stream a turn, and then waits if there is no more to do.
    fn poll(&mut self) -> Result<Woken, Error> {
        let mut buffer = std::mem::take(&mut self.buffer);
        for _ in 0..MAX_RECORDS_PER_POLL {
            let take = |it: pinnace_ring::Record<'_>| {
                Some((it.tag, it.payload.copy_to(&mut buffer).len()))
            };
            let Some((tag, len)) = self.channel.receive_with(take)? else { break };
            self.handle(&tag, &buffer[..len])?;
        }
        let is_blocked = !self.advance_streams(&mut buffer)?;
        self.buffer = buffer;
        self.channel.flush();
        let may_sleep = (is_blocked || self.ready.is_empty()) && self.channel.may_sleep();
        let (Self { waiter, streams, ready, .. }, mut has_answers) = (&mut *self, false);
        let woken = waiter.wait((!may_sleep).then_some(Duration::ZERO), |token| {
            has_answers |= token == RESOLVER;
            let id = token.checked_sub(FIRST_STREAM).and_then(|id| usize::try_from(id).ok());
            if let Some((id, stream)) = id.and_then(|id| Some((id, streams.get_mut(&id)?))) {
                stream.may_be_readable = true;
                enqueue(ready, id, stream);
            }
        })?;
        self.channel.awake();
        if has_answers {
            self.take_answers();
        }
        Ok(woken)
    }

    /// Lets the streams that have waited for the resolver connect.
    fn take_answers(&mut self) {
        while let Some((index, addresses)) =
            self.resolver.and_then(|it| it.receive::<Resolved>(&mut [0; MAX_HELPER_MESSAGE]))
        {
            self.resolving.remove(&index);
            for (&id, stream) in &mut self.streams {
                if stream.resolved(index, &addresses, self.waiter, FIRST_STREAM + id as u64) {
                    enqueue(&mut self.ready, id, stream);
                }
            }
        }
    }

    fn handle(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), Error> {
        let (id, message) =
            connector::decode(tag).ok_or(Error::Protocol("sent a malformed message"))?;
        if let ToConnector::Open(index) = message {
            let grant = self
                .grants
                .get(usize::from(index))
                .ok_or(Error::Protocol("named a grant that it does not have"))?;
            if self.streams.contains_key(&id) {
                return Err(Error::Protocol("opened a stream twice"));
            }
            if matches!(grant, Grant::Name(..)) && self.resolving.insert(index) {
                self.resolver.inspect(|it| it.send(&index));
            }
            self.streams
                .insert(id, Stream::connect(index, *grant, self.waiter, FIRST_STREAM + id as u64));
        }
        let stream = self.streams.get_mut(&id).filter(|it| !it.is_closing());
        let stream = stream.ok_or(Error::Protocol("used a stream that is not open"))?;
        match message {
            ToConnector::Open(_) => {}
            ToConnector::Data
                if stream.unconfirmed_len() + payload.len() > SEND_WINDOW as usize =>
            {
                return Err(Error::Protocol("sent more than its window"));
            }
            ToConnector::Data => stream.write(payload),
            ToConnector::Window(more) => {
                stream.window = stream.window.saturating_add(more as usize)
            }
            ToConnector::Shutdown => stream.shut_down(),
            ToConnector::Close { resets } => stream.close(resets),
        }
        enqueue(&mut self.ready, id, stream);
        Ok(())
    }

    /// Lets each ready stream send the guest one record. Returns false if the ring is too full for that.
    fn advance_streams(&mut self, buffer: &mut [u8]) -> Result<bool, Error> {
        for _ in 0..self.ready.len() {
            if !self.channel.send_with(buffer.len(), |_| None)? {
                return Ok(false);
            }
            let Some((id, stream)) =
                self.ready.pop_front().and_then(|id| Some((id, self.streams.get_mut(&id)?)))
            else {
                continue;
            };
            stream.is_queued = false;
            let Progress::Send(message, len) =
                stream.advance(buffer, self.waiter, FIRST_STREAM + id as u64)
            else {
                continue;
            };
            self.channel.send(connector::encode(id, message), &buffer[..len])?;
            if message == FromConnector::Closed {
                self.streams.remove(&id);
            } else {
                enqueue(&mut self.ready, id, stream);
            }
        }
        Ok(true)
    }
}

fn enqueue(ready: &mut VecDeque<usize>, id: usize, stream: &mut Stream) {
    if !std::mem::replace(&mut stream.is_queued, true) {
        ready.push_back(id);
    }
}

#[cfg(test)]
mod tests {
    use pinnace_linux::SharedRing;

    use super::*;
    use crate::rings::CONNECTOR_RING;

    #[test]
    fn a_guest_that_breaks_the_protocol_is_not_followed() {
        let full = &[0; SEND_WINDOW as usize][..];
        let (open, close) = (
            (0, ToConnector::Open(0), &[][..]),
            (0, ToConnector::Close { resets: false }, &[][..]),
        );
        for (records, words) in [
            (&[(0, ToConnector::Open(1), &[][..])][..], "a grant that it does not have"),
            (&[(connector::MAX_STREAMS, ToConnector::Open(0), &[])], "malformed"),
            (&[open, open], "twice"),
            (&[(7, ToConnector::Data, b"a")], "not open"),
            (&[open, close, close], "not open"),
            (
                &[open, (0, ToConnector::Data, full), (0, ToConnector::Data, b"a")],
                "more than its window",
            ),
        ] {
            let (ring, bell, waiter) = (
                SharedRing::new("test", CONNECTOR_RING).unwrap(),
                Bell::new().unwrap(),
                Waiter::new().unwrap(),
            );
            let [mut guest, host] = [Side::Guest, Side::Host]
                .map(|side| Channel::new(ring.map().unwrap(), side, bell.clone()));
            for &(id, message, payload) in records {
                assert!(guest.send(connector::encode(id, message), payload).unwrap());
            }
            guest.flush();
            let error = Connector::new(host, vec![Grant::Unix("/no/such/socket")], &waiter)
                .poll()
                .unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
