//! The guest's end of the connections that the host makes for it.
//!
//! No packet is lost on this channel, so nothing can be refused once the host has a window for it.
//! A window beyond the smallest therefore counts as used memory, and grows only while much is free.

mod stream;

use std::{
    collections::VecDeque,
    task::{Poll, Waker, ready},
};

use pinnace_abi::connector::{self, FromConnector, Grant, MAX_STREAMS, ToConnector};
use pinnace_ring::{Corrupt, Tag};
use pinnace_stack::{CloseMode, Error};
use slab::Slab;

use self::stream::Stream;
use crate::platform::Channel;

/// The least room that a writer is offered, unless it wants less.
const MIN_ROOM: usize = 512;
/// The longest record that the guest sends.
const MAX_RECORD: usize = connector::SEND_WINDOW as usize;

pub struct Connector {
    channel: Channel,
    grants: Vec<Grant<'static>>,
    streams: Slab<Stream>,
    /// Messages that wait for room in the ring. No data goes ahead of them.
    unsent: VecDeque<Tag>,
    /// The tasks that wait for room in the ring.
    blocked: Vec<Waker>,
    /// The windows that the host has, beyond the smallest for each stream.
    promised: usize,
}

impl Connector {
    /// `grants` is the text of each, with a zero byte after it.
    pub fn new(channel: Channel, grants: &'static [u8]) -> Self {
        let texts = str::from_utf8(grants).unwrap_or_default().split_terminator('\0');
        let grants = texts.map_while(|it| Grant::parse(it).ok()).collect();
        Self {
            channel,
            grants,
            streams: Slab::new(),
            unsent: VecDeque::new(),
            blocked: Vec::new(),
            promised: 0,
        }
    }

    pub fn is_granted(&self, grant: Grant<'_>) -> bool {
        self.grants.contains(&grant)
    }

    /// Asks for a connection, and returns its ID.
    pub fn open(&mut self, grant: Grant<'_>) -> Result<usize, Error> {
        let index =
            self.grants.iter().position(|&it| it == grant).and_then(|it| it.try_into().ok());
        let index = index.ok_or(Error::NotGranted)?;
        if self.streams.len() == MAX_STREAMS {
            return Err(Error::Exhausted);
        }
        let id = self.streams.insert(Stream::new(index));
        self.send(id, ToConnector::Open(index));
        Ok(id)
    }

    pub fn grant_of(&self, id: usize) -> Grant<'static> {
        self.grants[usize::from(self.streams[id].grant)]
    }

    pub fn stream(&mut self, id: usize) -> &mut Stream {
        &mut self.streams[id]
    }

    /// Discards `len` received bytes. `has_room` says whether memory is plentiful after so many more.
    pub fn consume(&mut self, id: usize, len: usize, has_room: impl FnOnce(usize) -> bool) {
        let stream = &mut self.streams[id];
        self.promised -= stream.promised();
        let increment = stream.consume(len, has_room);
        self.promised += stream.promised();
        if increment > 0 {
            self.send(id, ToConnector::Window(increment));
        }
    }

    /// Returns how many bytes one write then takes.
    pub fn reserve(
        &mut self,
        id: usize,
        waker: &Waker,
        wanted: usize,
    ) -> Poll<Result<usize, Error>> {
        let len = ready!(self.streams[id].poll_window(waker, wanted.min(MIN_ROOM)))?.min(wanted);
        if self.unsent.is_empty() && self.has_room(len) {
            return Poll::Ready(Ok(len));
        }
        if !self.blocked.last().is_some_and(|last| last.will_wake(waker)) {
            self.blocked.push(waker.clone());
        }
        Poll::Pending
    }

    pub fn write(&mut self, id: usize, waker: &Waker, bytes: &[u8]) -> Poll<Result<usize, Error>> {
        let len = ready!(self.reserve(id, waker, bytes.len()))?;
        self.channel
            .send(connector::encode(id, ToConnector::Data), &bytes[..len])
            .map_err(|_| Error::Reset)?;
        self.streams[id].count_sent(len);
        Poll::Ready(Ok(len))
    }

    pub fn shut_down(&mut self, id: usize) {
        self.streams[id].is_shut_down = true;
        self.send(id, ToConnector::Shutdown);
    }

    /// Ends the application's use of a stream. Its slot is freed when the host has answered.
    pub fn close(&mut self, id: usize) {
        let stream = &mut self.streams[id];
        self.promised -= stream.promised();
        stream.close();
        let resets = stream.close_mode == CloseMode::Reset;
        self.send(id, ToConnector::Close { resets });
    }

    fn send(&mut self, id: usize, message: ToConnector) {
        self.unsent.push_back(connector::encode(id, message));
        self.send_unsent();
    }

    fn send_unsent(&mut self) {
        while let Some(&tag) = self.unsent.front()
            && self.channel.send(tag, &[]) == Ok(true)
        {
            self.unsent.pop_front();
        }
    }

    /// Handles what the host has sent, and wakes the tasks concerned.
    pub fn receive(&mut self) -> Result<(), Corrupt> {
        let Self { channel, streams, promised, .. } = self;
        channel.awake();
        // The windows bound how much can come.
        while let Some(()) = channel.receive_with(|record| {
            match connector::decode(&record.tag).filter(|(id, _)| streams.contains(*id)) {
                Some((id, FromConnector::Closed)) => drop(streams.remove(id)),
                Some((id, message)) => {
                    *promised -= streams[id].promised();
                    streams[id].handle(message, record.payload);
                    *promised += streams[id].promised();
                }
                None => {}
            }
            Some(())
        })? {}
        self.send_unsent();
        if !self.blocked.is_empty() && self.has_room(MAX_RECORD) {
            self.blocked.drain(..).for_each(Waker::wake);
        }
        Ok(())
    }

    /// The memory that the host may yet make the streams take.
    pub fn promised(&self) -> usize {
        self.promised
    }

    pub fn flush(&mut self) {
        self.channel.flush();
    }

    pub fn may_sleep(&mut self) -> bool {
        // Asking for room once more makes the host ring when there is some.
        let is_blocked = !self.blocked.is_empty() || !self.unsent.is_empty();
        !(is_blocked && self.has_room(MAX_RECORD)) && self.channel.may_sleep()
    }

    fn has_room(&mut self, len: usize) -> bool {
        self.channel.send_with(len, |_| None) == Ok(true)
    }

    /// Whether every stream has been closed, and its data handed to the host's kernel.
    pub fn is_flushed(&self) -> bool {
        self.streams.is_empty()
    }
}
