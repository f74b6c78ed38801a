//! Fragments from one port, which all go the way that their first one does.

use std::{collections::VecDeque, ops::Range, time::Duration};

use pinnace_time::Instant;

use crate::{
    DropReason, Protocol,
    switch::Route,
    wire::{
        Address,
        ip::{Fragment, Ip},
    },
};

const MAX_DATAGRAMS: usize = 128;
const MAX_PIECES: usize = 64;
const MAX_HELD_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Datagram {
    identity: (Address, Address, Protocol, u32),
    /// Known once the first fragment has come. After a mistake it is an error for good.
    pub route: Option<Result<Route, DropReason>>,
    /// Frames that came before the first.
    pub held: Vec<Vec<u8>>,
    pieces: Vec<Range<usize>>,
    len: Option<usize>,
    until: Instant,
}

impl Datagram {
    /// False if the piece overlaps another, lies beyond the end, or cannot be followed.
    fn admit(&mut self, piece: Range<usize>, more: bool) -> bool {
        let aligned = !more || piece.len().is_multiple_of(8);
        let apart = self.pieces.iter().all(|it| it.end <= piece.start || piece.end <= it.start);
        if !more && self.len.replace(piece.end).is_some() {
            return false;
        }
        let has_room = self.pieces.len() < MAX_PIECES && !piece.is_empty();
        if has_room {
            self.pieces.push(piece);
        }
        has_room
            && aligned
            && apart
            && self.pieces.iter().all(|it| it.end <= self.len.unwrap_or(usize::MAX))
    }

    fn is_whole(&self) -> bool {
        self.len == Some(self.pieces.iter().map(Range::len).sum()) && self.held.is_empty()
    }
}

/// There are few enough to search. The oldest makes way for a new one.
#[derive(Default)]
pub struct Fragments {
    datagrams: VecDeque<Datagram>,
    /// Held frames that were given up on, for the caller to count.
    pub lost: usize,
}

impl Fragments {
    /// Notes a fragment, and returns its datagram.
    pub fn admit(&mut self, ip: &Ip, fragment: Fragment, now: Instant) -> &mut Datagram {
        self.datagrams.retain(|it| !it.is_whole());
        self.expire(now);
        let identity = (ip.source, ip.destination, ip.protocol, fragment.id);
        let place =
            self.datagrams.iter().position(|it| it.identity == identity).unwrap_or_else(|| {
                if self.datagrams.len() == MAX_DATAGRAMS {
                    self.lost += self.datagrams.pop_front().map_or(0, |oldest| oldest.held.len());
                }
                let (held, pieces, until) = (Vec::new(), Vec::new(), now + PATIENCE);
                self.datagrams.push_back(Datagram {
                    identity,
                    route: None,
                    held,
                    pieces,
                    len: None,
                    until,
                });
                self.datagrams.len() - 1
            });
        let (datagram, start) = (&mut self.datagrams[place], usize::from(fragment.offset));
        let piece = start..start + ip.end - ip.payload;
        let fits = piece.end + if ip.is_v6() { 0 } else { ip.payload } <= usize::from(u16::MAX);
        if !(datagram.admit(piece, fragment.more) && fits) {
            datagram.route = Some(Err(DropReason::BadFragment));
        }
        datagram
    }

    pub fn expire(&mut self, now: Instant) {
        let bytes = |datagram: &Datagram| datagram.held.iter().map(Vec::len).sum::<usize>();
        let mut held: usize = self.datagrams.iter().map(bytes).sum();
        while let Some(oldest) =
            self.datagrams.pop_front_if(|it| held > MAX_HELD_BYTES || it.until <= now)
        {
            (held, self.lost) = (held - bytes(&oldest), self.lost + oldest.held.len());
        }
    }

    /// Stops the datagrams whose route `ends` picks.
    pub fn cut_off(&mut self, ends: impl Fn(&Route) -> bool) {
        for route in self.datagrams.iter_mut().filter_map(|it| it.route.as_mut()) {
            if route.as_ref().is_ok_and(&ends) {
                *route = Err(DropReason::Unsolicited);
            }
        }
    }
}
