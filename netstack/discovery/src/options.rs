//! What all neighbour discovery messages share: their header checks and their options (RFC 4861,
//! 4.6).

use core::net::IpAddr;

use pinnace_dma::{Mac, Pool};
use pinnace_wire::{IpBuilder, IpHeader, Protocol, address::multicast_mac};

use crate::{Frame, Invalid};

pub const SOURCE_ADDRESS: u8 = 1;
pub const TARGET_ADDRESS: u8 = 2;

/// A list of options whose lengths are valid. Each item is a whole option, with its type and length.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a>(&'a [u8]);

impl<'a> Options<'a> {
    /// Checks a message, and splits it into its `N` fixed bytes and its options. A hop limit below
    /// 255 shows that the message has crossed a router.
    pub fn split<const N: usize>(
        header: &IpHeader,
        message: &'a [u8],
    ) -> Result<(&'a [u8; N], Self), Invalid> {
        let (fixed, options) = message.split_first_chunk::<N>().ok_or(Invalid)?;
        let is_whole = Self(options).map(<[u8]>::len).sum::<usize>() == options.len();
        let is_valid = header.hop_limit == u8::MAX && fixed[1] == 0 && is_whole;
        if is_valid { Ok((fixed, Self(options))) } else { Err(Invalid) }
    }

    /// The MAC address in the first option of type `kind`. It must be unicast.
    pub fn link_address(mut self, kind: u8) -> Result<Option<Mac>, Invalid> {
        let Some(option) = self.find(|option| option[0] == kind) else { return Ok(None) };
        let mac = option[2..].try_into().map(Mac).map_err(|_| Invalid)?;
        if mac.is_multicast() { Err(Invalid) } else { Ok(Some(mac)) }
    }
}

impl<'a> Iterator for Options<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let units = self.0.get(1).filter(|&&units| units > 0)?;
        self.0.split_off(..8 * usize::from(*units))
    }
}

/// Builds a message from its fixed part and an option of a type with a MAC address. Without `to`,
/// `destination` is a multicast group.
pub fn build(
    [source, destination]: [IpAddr; 2],
    to: Option<Mac>,
    fixed: &[u8],
    option: Option<(u8, Mac)>,
    pool: &Pool,
) -> Option<Frame> {
    let option = option.map(|(kind, Mac([a, b, c, d, e, f]))| [kind, 1, a, b, c, d, e, f]);
    let builder = IpBuilder { source, destination, protocol: Protocol::ICMP, hop_limit: u8::MAX };
    let packet = builder.build(pool, fixed, option.as_slice().as_flattened())?;
    Some(Frame { to: to.unwrap_or(multicast_mac(destination)), packet })
}
