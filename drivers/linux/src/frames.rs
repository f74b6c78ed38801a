//! A descriptor that frames are read from and written to, as a [`Link`].

use std::{io::IoSlice, os::fd::AsFd};

use pinnace_dma::{
    Batch, Link, LinkError, LinkInfo, MAX_FRAME, Mac, Offload, Pool, VIRTIO_HEADER_LEN,
};
use rustix::io::{self, Errno};

/// The length in front of each frame in a stream.
const PREFIX_LEN: usize = 4;

/// How a descriptor carries frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Each frame follows a virtio-net header, as on a TAP.
    Virtio,
    /// Each frame is one datagram.
    Datagram,
    /// Each frame follows its length in a byte stream, as QEMU sends them.
    Stream,
}

pinnace_dma::counters! {
    /// Why a [`FrameLink`] dropped a frame.
    enum Reason counted by Drops {
        /// The interface is down, or the kernel refused the frame.
        Refused = "link_dropped_refused",
        /// The frame is too long, or its virtio-net header asks for an offload that is off.
        BadFrame = "link_dropped_bad_frame",
    }
}

/// A link over a non-blocking descriptor. Its user waits on the descriptor edge-triggered.
pub struct FrameLink<F> {
    file: F,
    framing: Framing,
    info: LinkInfo,
    /// The read buffer. In a stream it may hold part of a frame, or several frames.
    input: Box<[u8]>,
    unread: std::ops::Range<usize>,
    /// The end of a frame that a stream had no room for.
    unsent: Vec<u8>,
    /// Whether the last read found nothing.
    drained: bool,
    restores_destination: bool,
    drops: Drops,
}

impl<F: AsFd> FrameLink<F> {
    /// Makes a link, which has offloads only with [`Framing::Virtio`].
    pub fn new(file: F, framing: Framing, mac: Mac, mtu: u16) -> Self {
        let offloads = framing == Framing::Virtio;
        let info =
            LinkInfo { mac, mtu, checksum_offload: offloads, segmentation_offload: offloads };
        let input = vec![0; VIRTIO_HEADER_LEN + MAX_FRAME + 1].into();
        Self {
            file,
            framing,
            info,
            input,
            unread: 0..0,
            unsent: Vec::new(),
            drained: false,
            restores_destination: false,
            drops: Drops::default(),
        }
    }

    /// Makes every received frame have the link's MAC address as its destination, for a
    /// [macvtap](crate::Macvtap::take_over) whose frames have lost their own.
    pub fn restoring_destination(self) -> Self {
        Self { restores_destination: true, ..self }
    }

    pub(crate) fn file(&self) -> &F {
        &self.file
    }

    /// Reads once into the buffer. False if there was nothing to read.
    fn read(&mut self) -> Result<bool, LinkError> {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match io::read(&self.file, &mut self.input[self.unread.end..]) {
            Ok(0) if self.framing == Framing::Stream => return Err(LinkError::Closed),
            Ok(len) => self.unread.end += len,
            Err(Errno::AGAIN) => self.drained = true,
            // The kernel has no virtio header for that frame, and has dropped it.
            Err(Errno::INVAL | Errno::INTR) => {}
            // A packet socket reports this once, when its interface goes down.
            Err(Errno::NETDOWN) => {}
            Err(_) => return Err(LinkError::Closed),
        }
        Ok(!self.drained)
    }

    /// The header and the frame that are next in the input, if they are whole.
    fn next_frame(&mut self) -> Result<Option<[&[u8]; 2]>, LinkError> {
        let input = &self.input[self.unread.clone()];
        let (header_len, len) = match (self.framing, input.first_chunk::<PREFIX_LEN>()) {
            (Framing::Virtio, _) => (VIRTIO_HEADER_LEN.min(input.len()), input.len()),
            (Framing::Datagram, _) => (0, input.len()),
            (Framing::Stream, None) => return Ok(None),
            (Framing::Stream, Some(&prefix)) => match u32::from_be_bytes(prefix) as usize {
                len @ ..=MAX_FRAME => (PREFIX_LEN, PREFIX_LEN + len),
                _ => return Err(LinkError::Corrupt),
            },
        };
        let whole = input.get(..len).filter(|it| !it.is_empty());
        self.unread.start += whole.map_or(0, <[u8]>::len);
        Ok(whole.map(|it| it.split_at(header_len).into()))
    }

    /// Writes one frame. False if the descriptor has no room.
    fn write(&mut self, header: &[u8], frame: &[u8]) -> Result<bool, LinkError> {
        match io::writev(&self.file, &[IoSlice::new(header), IoSlice::new(frame)]) {
            Ok(len) if self.framing == Framing::Stream => {
                self.unsent = header.iter().chain(frame).skip(len).copied().collect()
            }
            Ok(_) => {}
            Err(Errno::AGAIN) => return Ok(false),
            Err(
                Errno::BADFD | Errno::PIPE | Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOTCONN,
            ) => return Err(LinkError::Closed),
            Err(_) => self.drops.count(Reason::Refused),
        }
        Ok(true)
    }
}

impl<F: AsFd> Link for FrameLink<F> {
    fn info(&self) -> LinkInfo {
        self.info
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        self.drained = false;
        // Each iteration reads once at most, so that empty or bad frames cannot prolong the loop.
        for _ in 0..2 * batch.room() {
            if batch.room() == 0 || !pool.has_every_size() {
                break;
            }
            let Some([header, bytes]) = self.next_frame()? else {
                if self.read()? { continue } else { break }
            };
            let offload = header
                .try_into()
                .map_or(Some(Offload::default()), |it| Offload::from_virtio(it, bytes.len()));
            let Some((offload, mut frame)) = offload.zip(pool.take(bytes.len())) else {
                self.drops.count(Reason::BadFrame);
                continue;
            };
            frame.copy_from_slice(bytes);
            if let Some(destination) = frame.first_chunk_mut().filter(|_| self.restores_destination)
            {
                *destination = self.info.mac.0;
            }
            *frame.offload_mut() = offload;
            batch.push(frame);
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        let rest = std::mem::take(&mut self.unsent);
        if !rest.is_empty() && !self.write(&[], &rest)? {
            self.unsent = rest;
        }
        while let Some(frame) = batch.front().filter(|_| self.unsent.is_empty()) {
            let header = match self.framing {
                Framing::Virtio => &frame.offload().to_virtio()[..],
                Framing::Datagram => &[],
                Framing::Stream => &u32::try_from(frame.len()).unwrap_or(0).to_be_bytes(),
            };
            if !self.write(header, frame)? {
                break;
            }
            batch.pop();
        }
        Ok(())
    }

    fn may_sleep(&mut self) -> bool {
        self.drained
    }

    fn counters(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.drops.iter().for_each(|(name, value)| report(name, value));
    }
}
