//! What a server's options say about the network (RFC 2132 and 3442).

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use ipnet::Ipv4Net;
use pinnace_wire::address::{check_address, is_unicast};

use super::message::{Message, code};

/// The most routes that are taken from one option.
const MAX_ROUTES: usize = 60;
const MAX_NAME_SERVERS: usize = 3;
/// Every host must take packets of this size, so a smaller MTU is a server's mistake.
const MIN_MTU: u16 = 576;

/// The options that a client asks for. RFC 3442 wants classless routes before the others.
pub const PARAMETERS: [u8; 10] = [
    code::SUBNET_MASK,
    code::CLASSLESS_ROUTES,
    code::ROUTERS,
    code::NAME_SERVERS,
    code::MTU,
    code::STATIC_ROUTES,
    code::LEASE_TIME,
    code::RENEWAL_TIME,
    code::REBINDING_TIME,
    code::MICROSOFT_ROUTES,
];

/// A destination and its router, or none if the destination is on the link.
type Route = (Ipv4Net, Option<Ipv4Addr>);

/// A leased address, and the settings that came with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The address and its prefix.
    pub net: Ipv4Net,
    /// The link's MTU.
    pub mtu: Option<u16>,
    /// The name servers, best first.
    pub name_servers: Vec<Ipv4Addr>,
    routers: Vec<Ipv4Addr>,
    static_routes: Vec<Route>,
    classless_routes: Vec<Route>,
}

impl Lease {
    /// Reads an offer or an acknowledgement. What it leaves out stays as in `earlier`, if that is a
    /// lease of the same address. `None` if no interface can have the address.
    pub fn new(message: &Message<'_>, earlier: Option<&Self>) -> Option<Self> {
        let address = message.your_ip;
        let mut lease = match earlier.filter(|it| it.net.addr() == address) {
            Some(earlier) => earlier.clone(),
            None => Self { net: classful(address), ..Self::default() },
        };
        let addresses = |code, limit| {
            let bytes = message.option(code)?;
            let all = bytes.as_chunks::<4>().0.iter().map(|&octets| Ipv4Addr::from(octets));
            Some(all.filter(|&it| is_unicast(it.into())).take(limit).collect())
        };
        let net = |mask: [u8; 4]| Ipv4Net::with_netmask(address, mask.into()).ok();
        let classless = |code| classless_routes(&message.option(code)?, address);
        let classless = classless(code::CLASSLESS_ROUTES).or(classless(code::MICROSOFT_ROUTES));
        let mtu = message.value(code::MTU).map(u16::from_be_bytes).filter(|&mtu| mtu >= MIN_MTU);
        lease.net = message.value(code::SUBNET_MASK).and_then(net).unwrap_or(lease.net);
        lease.mtu = mtu.or(lease.mtu);
        lease.name_servers =
            addresses(code::NAME_SERVERS, MAX_NAME_SERVERS).unwrap_or(lease.name_servers);
        let routers = addresses(code::ROUTERS, MAX_ROUTES);
        let classed = message.option(code::STATIC_ROUTES).map(|it| static_routes(&it, address));
        // The three options are one setting, or old classless routes would hide a new router.
        if classless.is_some() || routers.is_some() || classed.is_some() {
            lease.classless_routes = classless.unwrap_or_default();
            lease.routers = routers.unwrap_or_default();
            lease.static_routes = classed.unwrap_or_default();
        }
        check_address(lease.net.into()).ok().map(|()| lease)
    }

    /// Each destination with its router, or with none if it is on the link. Of two routes to one
    /// destination the first is preferred.
    ///
    /// Classless routes replace the other two options. If they have no default route, the routers
    /// option is still used for that, since a server's operator seldom means to leave it out.
    pub fn routes(&self) -> Vec<Route> {
        let has_classless = !self.classless_routes.is_empty();
        let mut routes =
            if has_classless { &self.classless_routes } else { &self.static_routes }.clone();
        if routes.iter().all(|(net, _)| net.prefix_len() > 0) {
            let address = self.net.addr();
            routes.extend(self.routers.iter().map(|&it| (Ipv4Net::default(), router(it, address))));
        }
        routes
    }
}

/// The router that `named` stands for. Zero or the client's own address means the link itself.
fn router(named: Ipv4Addr, own: Ipv4Addr) -> Option<Ipv4Addr> {
    Some(named).filter(|&it| it != own && !it.is_unspecified())
}

/// `address` with the prefix of its class, which holds where no mask is given.
fn classful(address: Ipv4Addr) -> Ipv4Net {
    let prefix_len = match address.octets()[0] {
        ..128 => 8,
        128..192 => 16,
        192.. => 24,
    };
    Ipv4Net::new_assert(address, prefix_len)
}

/// Decodes pairs of a destination and a router. A destination is a whole class, or else one host.
fn static_routes(bytes: &[u8], own: Ipv4Addr) -> Vec<Route> {
    let routes = bytes.as_chunks::<8>().0.iter().map(|&[a, b, c, d, via @ ..]| {
        let class = classful(Ipv4Addr::new(a, b, c, d));
        let net = if class == class.trunc() { class } else { class.addr().into() };
        (net, router(via.into(), own))
    });
    routes.filter(|(net, _)| !net.addr().is_unspecified()).take(MAX_ROUTES).collect()
}

/// Decodes routes that each have a prefix length, the bytes that it covers, and a router. `None` if
/// any is malformed.
fn classless_routes(mut bytes: &[u8], own: Ipv4Addr) -> Option<Vec<Route>> {
    let mut routes = Vec::new();
    while let Some(&prefix_len) = bytes.split_off_first().filter(|_| routes.len() < MAX_ROUTES) {
        let (mut octets, len) = ([0; 4], usize::from(prefix_len).div_ceil(8));
        octets.get_mut(..len)?.copy_from_slice(bytes.split_off(..len)?);
        let via = <[u8; 4]>::try_from(bytes.split_off(..4)?).ok()?;
        routes
            .push((Ipv4Net::new(octets.into(), prefix_len).ok()?.trunc(), router(via.into(), own)));
    }
    Some(routes)
}
