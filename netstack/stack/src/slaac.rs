//! Applies router advertisements: routers, routes and link settings (RFC 4861, 6.3.4), and addresses
//! (RFC 4862, 5.5.3).

use core::time::Duration;

use ipnet::Ipv6Net;
use pinnace_discovery::router::{Advert, AdvertOption, Prefix, Solicitations, solicitation};
use pinnace_time::Instant;
use pinnace_wire::address::{link_local, with_eui64};

use crate::{addresses::Origin, network::Network, routes::Route};

const MAX_ADDRESSES: usize = 4;
/// A router repeats a prefix that is in use at least this often (RFC 4861, 6.2.1).
const MAX_ADVERT_INTERVAL: Duration = Duration::from_secs(1800);
/// An advertisement cannot shorten an address's lifetime below this (RFC 4862, 5.5.3 e).
const TWO_HOURS: Duration = Duration::from_secs(7200);
/// The bounds on the intervals that a router may set, so that it can neither make us flood the link
/// nor keep a dead neighbour for days.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REACHABLE: Duration = Duration::from_secs(3600);
const MAX_RETRANSMIT: Duration = Duration::from_secs(60);

/// The state of stateless autoconfiguration. What it has learned is in the [`Network`].
pub struct Slaac(Solicitations);

impl Slaac {
    /// Starts to solicit routers.
    pub fn new(now: Instant) -> Self {
        Self(Solicitations::starting(now))
    }

    /// Sends a solicitation if one is due, and returns when to call this again.
    pub fn poll(&mut self, network: &mut Network) -> Instant {
        if self.0.poll(network.now) {
            let own = link_local(network.egress.link.mac).addr();
            let source = Some(own).filter(|&it| network.addresses.is_ours(it));
            network.egress.send(|mac, pool| solicitation(source.map(|it| (it, mac)), pool));
        }
        self.0.deadline()
    }

    pub fn on_advert(&mut self, advert: &Advert<'_>, network: &mut Network) {
        let (now, router) = (network.now, advert.router);
        if !advert.lifetime.is_zero() {
            self.0 = Solicitations::STOPPED;
        }
        let timing = &mut network.neighbours.timing[1];
        timing.reachable =
            advert.reachable.unwrap_or(timing.reachable).clamp(MIN_INTERVAL, MAX_REACHABLE);
        timing.retransmit =
            advert.retransmit.unwrap_or(timing.retransmit).clamp(MIN_INTERVAL, MAX_RETRANSMIT);
        // A hop limit of 1 would reach nobody beyond the link.
        network.settings.hop_limit_v6 =
            advert.hop_limit.filter(|&it| it > 1).unwrap_or(network.settings.hop_limit_v6);
        // A lifetime of zero makes a route expire before the next packet is sent.
        let route =
            |route, preference, lifetime| Route { preference, until: now + lifetime, ..route };
        let default = Route::default_via(router, Origin::Advert);
        network.routes.set(route(default, advert.preference, advert.lifetime));
        for option in advert.options() {
            match option {
                AdvertOption::Mtu(mtu) => network.settings.advertise_mtu(mtu),
                AdvertOption::Prefix(prefix) => {
                    if prefix.is_on_link {
                        let on_link = Route::new(prefix.net.into(), None, Origin::Advert);
                        network.routes.set(route(on_link, 0, prefix.valid));
                    }
                    configure_address(&prefix, network);
                }
                AdvertOption::Route(net, preference, lifetime) => {
                    let routed = Route::new(net.into(), Some(router), Origin::Advert);
                    network.routes.set(route(routed, preference, lifetime));
                }
                AdvertOption::NameServers(servers, lifetime) => {
                    for &server in servers {
                        network.settings.advertise_server(server.into(), now + lifetime);
                    }
                }
            }
        }
        network.routes.remove(|it| it.until <= now);
        advert.mac.into_iter().for_each(|mac| network.learn(router, mac, true));
        network.on_answer(router);
    }
}

/// Makes an address in a prefix, or renews it.
fn configure_address(prefix: &Prefix, network: &mut Network) {
    if !prefix.is_autonomous || prefix.net.prefix_len() != 64 || prefix.preferred > prefix.valid {
        return;
    }
    let (now, own) = (network.now, with_eui64(prefix.net.addr(), network.egress.link.mac));
    let (preferred_until, valid_until) = (now + prefix.preferred, now + prefix.valid);
    let all = &mut network.addresses.all;
    if let Some(address) =
        all.iter_mut().find(|it| it.net.addr() == own && it.origin == Origin::Advert)
    {
        (address.preferred_until, address.refreshed_at) = (preferred_until, now);
        address.valid_until = valid_until.max(address.valid_until.min(now + TWO_HOURS));
        return;
    } else if prefix.valid.is_zero() {
        return;
    }
    // An ISP that changes its prefix daily leaves old ones behind, and the new one must find room.
    let advertised = || all.iter().enumerate().filter(|(_, it)| it.origin == Origin::Advert);
    if advertised().count() == MAX_ADDRESSES {
        let stale = advertised().filter(|(_, it)| {
            it.preferred_until <= now || now.since(it.refreshed_at) > MAX_ADVERT_INTERVAL
        });
        let oldest = stale.min_by_key(|(_, it)| it.refreshed_at);
        let Some((index, _)) = oldest.filter(|_| now < preferred_until) else { return };
        all.remove(index);
    }
    let net = Ipv6Net::new_assert(own, if prefix.is_on_link { 64 } else { 128 });
    if let Some(address) = network.add_address(net.into(), Origin::Advert) {
        (address.preferred_until, address.valid_until) = (preferred_until, valid_until);
    }
    network.apply_addresses();
}
