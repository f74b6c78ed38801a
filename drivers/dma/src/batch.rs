//! A queue of frames on their way to or from a link.

use alloc::boxed::Box;

use crate::{Index, Packet};

const PLACES: usize = 256;

/// A bounded queue of frames, which allocates only when it is made.
#[derive(Debug)]
pub struct Batch {
    frames: Box<[Option<Packet>; PLACES]>,
    first: Index<PLACES>,
    end: Index<PLACES>,
    limit: usize,
}

impl Batch {
    /// An empty batch with room for `limit` frames, or for 255 if that is fewer.
    pub fn new(limit: usize) -> Self {
        let (first, end, limit) = (Index::default(), Index::default(), limit.min(PLACES - 1));
        Self { frames: Box::new([const { None }; _]), first, end, limit }
    }

    /// How many more frames fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit.wrapping_sub(self.end.since(self.first))
    }

    /// Whether it holds no frame.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == self.end
    }

    /// Appends a frame. A full batch drops it and returns false.
    #[inline]
    pub fn push(&mut self, frame: Packet) -> bool {
        let fits = self.room() > 0;
        if fits {
            self.put(frame);
        }
        fits
    }

    /// Appends what `next` gives, until the batch is full or it gives `None`.
    #[inline]
    pub fn fill(&mut self, mut next: impl FnMut() -> Option<Packet>) {
        for _ in 0..self.room() {
            let Some(frame) = next() else { break };
            self.put(frame);
        }
    }

    #[inline]
    fn put(&mut self, frame: Packet) {
        self.frames[self.end] = Some(frame);
        self.end = self.end.next();
    }

    /// The oldest frame.
    #[inline]
    pub fn front(&self) -> Option<&Packet> {
        self.frames[self.first].as_ref()
    }

    /// Removes the oldest frame.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        let frame = self.frames[self.first].take()?;
        self.first = self.first.next();
        Some(frame)
    }
}
