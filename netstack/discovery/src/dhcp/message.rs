//! The format of a DHCP message (RFC 2131, section 2), and of its options (RFC 2132 and 3396).

use alloc::vec::Vec;
use core::{net::Ipv4Addr, ops::Range};

use pinnace_dma::Mac;

use crate::{Invalid, array_at};

/// The codes of the options that are read or sent.
pub mod code {
    pub const PAD: u8 = 0;
    pub const SUBNET_MASK: u8 = 1;
    pub const ROUTERS: u8 = 3;
    pub const NAME_SERVERS: u8 = 6;
    pub const MTU: u8 = 26;
    pub const STATIC_ROUTES: u8 = 33;
    pub const REQUESTED_ADDRESS: u8 = 50;
    pub const LEASE_TIME: u8 = 51;
    pub const OVERLOAD: u8 = 52;
    pub const KIND: u8 = 53;
    pub const SERVER: u8 = 54;
    pub const PARAMETERS: u8 = 55;
    pub const MAX_SIZE: u8 = 57;
    pub const RENEWAL_TIME: u8 = 58;
    pub const REBINDING_TIME: u8 = 59;
    pub const CLIENT_ID: u8 = 61;
    pub const CLASSLESS_ROUTES: u8 = 121;
    /// Microsoft's servers send classless routes under this code.
    pub const MICROSOFT_ROUTES: u8 = 249;
    pub const END: u8 = 255;
}

const BOOT_REQUEST: u8 = 1;
const BOOT_REPLY: u8 = 2;
/// The hardware type of Ethernet, and the length of its addresses.
pub const ETHERNET: [u8; 2] = [1, 6];
const TRANSACTION: usize = 4;
const SECONDS: usize = 8;
const CLIENT_IP: usize = 12;
const YOUR_IP: usize = 16;
const CLIENT_MAC: usize = 28;
const SERVER_NAME: Range<usize> = 44..108;
const FILE: Range<usize> = 108..236;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
const OPTIONS: usize = 240;
/// Relay agents may drop a message that is shorter (RFC 1542, 2.1).
const MIN_LEN: usize = 300;

/// The type of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A client looks for servers.
    Discover = 1,
    /// A server offers an address.
    Offer,
    /// A client asks for an address, or for more time.
    Request,
    /// A client has found its address in use.
    Decline,
    /// A server grants a request.
    Ack,
    /// A server refuses a request.
    Nak,
    /// A client gives its address back.
    Release,
    /// A client asks for options alone.
    Inform,
}

/// A DHCP message for an Ethernet client.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The message's type.
    pub kind: Kind,
    /// The number that ties a reply to its request.
    pub transaction: u32,
    /// The client's MAC address.
    pub client: Mac,
    /// The address that the client already uses, or the unspecified one.
    pub client_ip: Ipv4Addr,
    /// The address that the server offers or grants, or the unspecified one.
    pub your_ip: Ipv4Addr,
    /// The fields that hold options, in the order in which they are joined.
    areas: [&'a [u8]; 3],
}

impl<'a> Message<'a> {
    /// Parses the payload of a UDP datagram.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        use Kind::*;
        let (fixed, options) = bytes.split_first_chunk::<OPTIONS>().ok_or(Invalid)?;
        let overload = Options(options).find(|it| it.0 == code::OVERLOAD);
        let overload = overload.and_then(|(_, value)| value.first().copied()).unwrap_or(0);
        let area = |bit: u8, range| if overload & bit == 0 { &[][..] } else { &fixed[range] };
        let areas = [options, area(1, FILE), area(2, SERVER_NAME)];
        let [number] =
            option(areas, code::KIND).and_then(|it| it.try_into().ok()).ok_or(Invalid)?;
        let kinds = [Discover, Offer, Request, Decline, Ack, Nak, Release, Inform];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == number).ok_or(Invalid)?;
        let operation = if matches!(kind, Offer | Ack | Nak) { BOOT_REPLY } else { BOOT_REQUEST };
        if fixed[0] != operation
            || fixed[1..3] != ETHERNET
            || !fixed.ends_with(&COOKIE)
            || !areas.into_iter().all(Options::is_whole)
        {
            return Err(Invalid);
        }
        Ok(Self {
            kind,
            transaction: u32::from_be_bytes(array_at(fixed, TRANSACTION)?),
            client: Mac(array_at(fixed, CLIENT_MAC)?),
            client_ip: array_at::<4>(fixed, CLIENT_IP)?.into(),
            your_ip: array_at::<4>(fixed, YOUR_IP)?.into(),
            areas,
        })
    }

    /// The value of an option. One that appears several times is joined (RFC 3396).
    pub(super) fn option(&self, code: u8) -> Option<Vec<u8>> {
        option(self.areas, code)
    }

    /// The first `N` bytes of an option. Some servers repeat an option that has one value.
    pub(super) fn value<const N: usize>(&self, code: u8) -> Option<[u8; N]> {
        self.option(code)?.first_chunk().copied()
    }

    /// The address that identifies the server.
    pub(super) fn server(&self) -> Option<Ipv4Addr> {
        self.value::<4>(code::SERVER).map(Into::into)
    }
}

fn option(areas: [&[u8]; 3], code: u8) -> Option<Vec<u8>> {
    let parts = areas.into_iter().flat_map(Options).filter(|it| it.0 == code);
    parts.map(|(_, part)| part.to_vec()).reduce(|mut whole, part| {
        whole.extend(part);
        whole
    })
}

/// The options in one field, as codes and values. The end option may be missing.
struct Options<'a>(&'a [u8]);

impl Options<'_> {
    /// Whether no option runs past the end of `area`.
    fn is_whole(area: &[u8]) -> bool {
        let mut options = Options(area);
        options.by_ref().for_each(drop);
        matches!(options.0, [] | [code::END, ..])
    }
}

impl<'a> Iterator for Options<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match *self.0 {
                [code::PAD, ref rest @ ..] => self.0 = rest,
                [code, len, ref rest @ ..] if code != code::END => {
                    let value;
                    (value, self.0) = rest.split_at_checked(len.into())?;
                    return Some((code, value));
                }
                _ => return None,
            }
        }
    }
}

/// Builds a client's message. An option with an empty value is left out.
pub fn build(
    (transaction, seconds): (u32, u16),
    (client, client_ip): (Mac, Ipv4Addr),
    options: &[(u8, &[u8])],
) -> Vec<u8> {
    let mut bytes = alloc::vec![0; OPTIONS];
    for (offset, field) in [
        (0, &[BOOT_REQUEST][..]),
        (1, &ETHERNET),
        (TRANSACTION, &transaction.to_be_bytes()),
        (SECONDS, &seconds.to_be_bytes()),
        (CLIENT_IP, &client_ip.octets()),
        (CLIENT_MAC, &client.0),
        (FILE.end, &COOKIE),
    ] {
        bytes[offset..][..field.len()].copy_from_slice(field);
    }
    for &(code, value) in options {
        if let Ok(len @ 1..) = u8::try_from(value.len()) {
            bytes.extend([code, len].iter().chain(value));
        }
    }
    bytes.push(code::END);
    bytes.resize(bytes.len().max(MIN_LEN), code::PAD);
    bytes
}
