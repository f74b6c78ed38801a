//! IPv6 router discovery: solicitations, advertisements and redirects (RFC 4861, sections 6 and 8),
//! with preferences and routes (RFC 4191) and name servers (RFC 8106).

use core::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use ipnet::Ipv6Net;
use pinnace_dma::{Mac, Pool};
use pinnace_time::Instant;
use pinnace_wire::{
    IpHeader,
    address::{is_link_local, is_unicast},
};

use crate::{
    Frame, Invalid, array_at, lifetime,
    options::{self, Options, SOURCE_ADDRESS, TARGET_ADDRESS},
};

const SOLICITATION: u8 = 133;
/// The ICMPv6 type of a router advertisement.
pub const ADVERTISEMENT: u8 = 134;
/// The ICMPv6 type of a redirect.
pub const REDIRECT: u8 = 137;

const PREFIX_OPTION: u8 = 3;
const MTU_OPTION: u8 = 5;
const ROUTE_OPTION: u8 = 24;
const NAME_SERVERS_OPTION: u8 = 25;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;

const ALL_ROUTERS: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2));
const FIRST_INTERVAL: Duration = Duration::from_secs(4);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

/// Builds a router solicitation. Without a sender, routers multicast their answers.
pub fn solicitation(sender: Option<(IpAddr, Mac)>, pool: &Pool) -> Option<Frame> {
    let source = sender.map_or(Ipv6Addr::UNSPECIFIED.into(), |(address, _)| address);
    let option = sender.map(|(_, mac)| (SOURCE_ADDRESS, mac));
    options::build([source, ALL_ROUTERS], None, &[SOLICITATION, 0, 0, 0, 0, 0, 0, 0], option, pool)
}

/// The timer of router solicitations. They go on until a router answers, ever more rarely (RFC 7559).
#[derive(Clone, Copy, Debug)]
pub struct Solicitations {
    due: Instant,
    interval: Duration,
}

impl Solicitations {
    /// The timer once a router has answered.
    pub const STOPPED: Self = Self { due: Instant::NEVER, interval: FIRST_INTERVAL };

    /// A timer whose first solicitation is due at `at`.
    pub fn starting(at: Instant) -> Self {
        Self { due: at, ..Self::STOPPED }
    }

    /// When [`poll`](Self::poll) is due.
    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// Whether to send a solicitation now.
    pub fn poll(&mut self, now: Instant) -> bool {
        let is_due = self.due <= now;
        if is_due {
            *self =
                Self { due: now + self.interval, interval: MAX_INTERVAL.min(2 * self.interval) };
        }
        is_due
    }
}

/// A valid router advertisement. A value that the router leaves unspecified is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Advert<'a> {
    /// The router's link-local address.
    pub router: IpAddr,
    /// The router's MAC address.
    pub mac: Option<Mac>,
    /// How long the router is a default router. Zero means that it is none.
    pub lifetime: Duration,
    /// The default route's preference, from -1 for low to 1 for high.
    pub preference: i8,
    /// The hop limit for outgoing packets.
    pub hop_limit: Option<u8>,
    /// How long a neighbour counts as reachable.
    pub reachable: Option<Duration>,
    /// The interval between neighbour solicitations.
    pub retransmit: Option<Duration>,
    options: Options<'a>,
}

/// An option of a router advertisement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdvertOption<'a> {
    /// The link's MTU.
    Mtu(u32),
    /// A prefix of the link.
    Prefix(Prefix),
    /// A route through this router, its preference and its lifetime.
    Route(Ipv6Net, i8, Duration),
    /// The addresses of name servers, and their lifetime.
    NameServers(&'a [[u8; 16]], Duration),
}

/// A prefix that a router advertises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// The prefix. It is neither link-local nor multicast.
    pub net: Ipv6Net,
    /// Whether its addresses are reached without a router.
    pub is_on_link: bool,
    /// Whether a host may make itself an address in it.
    pub is_autonomous: bool,
    /// How long it is valid.
    pub valid: Duration,
    /// How long an address in it may start new connections.
    pub preferred: Duration,
}

impl<'a> Advert<'a> {
    /// Parses an ICMPv6 message of type [`ADVERTISEMENT`] (RFC 4861, 6.1.2).
    pub fn parse(header: &IpHeader, message: &'a [u8]) -> Result<Self, Invalid> {
        let (fixed, options) = Options::split::<16>(header, message)?;
        let millis = |offset| {
            let millis = u32::from_be_bytes(array_at(fixed, offset).ok()?);
            (millis > 0).then(|| Duration::from_millis(millis.into()))
        };
        Ok(Self {
            router: Some(header.source).filter(|&it| is_link_local(it)).ok_or(Invalid)?,
            mac: options.link_address(SOURCE_ADDRESS)?,
            lifetime: Duration::from_secs(u16::from_be_bytes([fixed[6], fixed[7]]).into()),
            preference: preference(fixed[5]).unwrap_or(0),
            hop_limit: Some(fixed[4]).filter(|&limit| limit > 0),
            reachable: millis(8),
            retransmit: millis(12),
            options,
        })
    }

    /// The options that are known and valid. The RFCs have a host skip the others.
    pub fn options(&self) -> impl Iterator<Item = AdvertOption<'a>> + use<'a> {
        self.options.filter_map(parse_option)
    }
}

fn parse_option(option: &[u8]) -> Option<AdvertOption<'_>> {
    let (&[kind, _, prefix_len, flags, a, b, c, d], rest) = option.split_first_chunk()?;
    let number = u32::from_be_bytes([a, b, c, d]);
    let net = |bytes: &[u8]| {
        let mut octets = [0; 16];
        octets.get_mut(..bytes.len())?.copy_from_slice(bytes);
        let net = Ipv6Net::new(octets.into(), prefix_len).ok()?.trunc();
        let is_routable = !net.addr().is_unicast_link_local() && !net.addr().is_multicast();
        (is_routable && usize::from(prefix_len) <= 8 * bytes.len()).then_some(net)
    };
    Some(match kind {
        MTU_OPTION => AdvertOption::Mtu(number),
        PREFIX_OPTION => AdvertOption::Prefix(Prefix {
            net: net(rest.get(8..24)?)?,
            is_on_link: flags & ON_LINK != 0,
            is_autonomous: flags & AUTONOMOUS != 0,
            valid: lifetime(number),
            preferred: lifetime(u32::from_be_bytes(*rest.first_chunk()?)),
        }),
        ROUTE_OPTION => AdvertOption::Route(net(rest)?, preference(flags)?, lifetime(number)),
        NAME_SERVERS_OPTION => AdvertOption::NameServers(rest.as_chunks().0, lifetime(number)),
        _ => return None,
    })
}

/// Decodes the two bits of a preference. `None` for their reserved value.
fn preference(flags: u8) -> Option<i8> {
    [Some(0), Some(1), None, Some(-1)][usize::from(flags >> 3 & 3)]
}

/// A valid redirect. The receiver must still check that it comes from the router in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// The router that sent the redirect.
    pub router: IpAddr,
    /// The destination that has a better first hop.
    pub destination: IpAddr,
    /// That first hop: another router, or the destination itself.
    pub target: IpAddr,
    /// The first hop's MAC address.
    pub mac: Option<Mac>,
}

impl Redirect {
    /// Parses an ICMPv6 message of type [`REDIRECT`] (RFC 4861, 8.1).
    pub fn parse(header: &IpHeader, message: &[u8]) -> Result<Self, Invalid> {
        let (fixed, options) = Options::split::<40>(header, message)?;
        let target = IpAddr::from(array_at::<16>(fixed, 8)?);
        let destination = IpAddr::from(array_at::<16>(fixed, 24)?);
        let (router, mac) = (header.source, options.link_address(TARGET_ADDRESS)?);
        let is_valid = is_link_local(router)
            && is_unicast(destination)
            && (is_link_local(target) || target == destination);
        if is_valid { Ok(Self { router, destination, target, mac }) } else { Err(Invalid) }
    }
}
