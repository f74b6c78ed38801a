//! Checksum and segmentation offload, and their encoding as a virtio-net header.

use core::num::NonZeroU16;

/// The length of `virtio_net_hdr` without its buffer count (virtio 1.2, 5.1.6).
pub const VIRTIO_HEADER_LEN: usize = 10;

const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;
const GSO_NONE: u8 = 0;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;

/// The state of a frame's TCP or UDP checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    /// The frame holds a complete checksum, which has not been checked.
    #[default]
    Unverified,
    /// The frame holds a complete checksum, which the device has found correct.
    Verified,
    /// The checksum field holds the pseudo-header's sum. Such a frame has never been on a wire.
    Partial {
        /// Where summing starts, from the start of the frame.
        start: u16,
        /// Where the result goes, from `start`.
        offset: u16,
    },
}

/// How to cut a large TCP frame into segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segmentation {
    /// Payload bytes in each segment.
    pub size: NonZeroU16,
    /// Bytes of Ethernet, IP and TCP header to repeat in each.
    pub header_len: u16,
    /// Whether the frame is IPv6.
    pub ipv6: bool,
}

/// The offload metadata of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    /// The state of the frame's TCP or UDP checksum.
    pub checksum: Checksum,
    /// Set if the frame stands for several TCP segments.
    pub segmentation: Option<Segmentation>,
}

impl Offload {
    /// Encodes this as a little-endian virtio-net header.
    #[inline]
    pub fn to_virtio(self) -> [u8; VIRTIO_HEADER_LEN] {
        let (flags, start, offset) = match self.checksum {
            Checksum::Unverified => (0, 0, 0),
            Checksum::Verified => (DATA_VALID, 0, 0),
            Checksum::Partial { start, offset } => (NEEDS_CHECKSUM, start, offset),
        };
        let (kind, header_len, size) = self.segmentation.map_or((GSO_NONE, 0, 0), |segmentation| {
            (
                if segmentation.ipv6 { GSO_TCPV6 } else { GSO_TCPV4 },
                segmentation.header_len,
                segmentation.size.get(),
            )
        });
        let [[a, b], [c, d], [e, f], [g, h]] =
            [header_len, size, start, offset].map(u16::to_le_bytes);
        [flags, kind, a, b, c, d, e, f, g, h]
    }

    /// Decodes the virtio-net header of a frame of `frame_len` bytes. `None` if it asks for an
    /// offload that this type lacks, or points outside the frame.
    #[inline]
    pub fn from_virtio(header: [u8; VIRTIO_HEADER_LEN], frame_len: usize) -> Option<Self> {
        let [flags, kind, a, b, c, d, e, f, g, h] = header;
        let [header_len, size, start, offset] =
            [[a, b], [c, d], [e, f], [g, h]].map(u16::from_le_bytes);
        let checksum = match flags {
            0 => Checksum::Unverified,
            DATA_VALID => Checksum::Verified,
            NEEDS_CHECKSUM if usize::from(start) + usize::from(offset) + 2 <= frame_len => {
                Checksum::Partial { start, offset }
            }
            _ => return None,
        };
        let segmentation = match kind {
            GSO_NONE => None,
            GSO_TCPV4 | GSO_TCPV6 if usize::from(header_len) <= frame_len => Some(Segmentation {
                size: NonZeroU16::new(size)?,
                header_len,
                ipv6: kind == GSO_TCPV6,
            }),
            _ => return None,
        };
        Some(Self { checksum, segmentation })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: Offload = Offload {
        checksum: Checksum::Partial { start: 34, offset: 16 },
        segmentation: Some(Segmentation {
            size: NonZeroU16::new(1460).unwrap(),
            header_len: 54,
            ipv6: false,
        }),
    };

    #[test]
    fn the_header_has_the_layout_of_the_specification() {
        assert_eq!(LARGE.to_virtio(), [1, 1, 54, 0, 0xb4, 5, 34, 0, 16, 0]);
        assert_eq!(Offload::from_virtio(LARGE.to_virtio(), 9000), Some(LARGE));
    }

    #[test]
    fn a_header_that_points_outside_its_frame_is_refused() {
        assert_eq!(Offload::from_virtio(LARGE.to_virtio(), 51), None);
    }

    #[test]
    fn udp_fragmentation_and_empty_segments_are_refused() {
        assert_eq!(Offload::from_virtio([1, 3, 42, 0, 0, 4, 34, 0, 6, 0], 9000), None);
        assert_eq!(Offload::from_virtio([1, 1, 54, 0, 0, 0, 34, 0, 16, 0], 9000), None);
    }
}
