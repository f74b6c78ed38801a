//! Attaching and detaching endpoints, and the checks on their addresses and rules.

use alloc::{collections::BTreeSet, vec::Vec};
use core::net::IpAddr;

use super::{INNER_MAC, MAX_PORTS, PortId, Switch, SwitchPort};
use crate::{
    EndpointConfig, EndpointError, Protocol, Report, Rule,
    claims::Claim,
    endpoint::Endpoint,
    hash::KeyedHasher,
    packet::{PackedIp, service},
};

const MAX_PER_OWNER: usize = 64;
const MAX_ADDRESSES: usize = 8;
const MAX_GRANTS: usize = 64;
const MAX_RULES: usize = 4096;
const MAX_RULES_PER_PORT: usize = 16;
const ROOT: u32 = 0;

fn check_limit(count: usize, limit: usize, what: &str) -> Result<(), EndpointError> {
    if count <= limit { Ok(()) } else { Err(EndpointError::Limit(limit, what.into())) }
}

impl Switch {
    /// Adds an endpoint with its initial rules. On an error, nothing is changed.
    pub fn attach(
        &mut self,
        config: EndpointConfig,
        rules: &[Rule],
    ) -> Result<PortId, EndpointError> {
        let owned = self.endpoints.iter().filter(|(_, it)| it.config.owner == config.owner).count();
        check_limit(owned + 1, MAX_PER_OWNER, "endpoints of one user")?;
        check_limit(self.endpoints.iter().count() + 1, MAX_PORTS - 1, "endpoints")?;
        check_limit(config.grants.len(), MAX_GRANTS, "grants")?;
        let free = (1..).zip(&self.endpoints.0[1..]).find(|(_, it)| it.is_none());
        let port = PortId(free.map_or(0, |(number, _)| number));

        let (requested, is_host) = (config.addresses.clone(), config.is_host);
        let vlan =
            requested.iter().flatten().next().map_or(self.config.vlan, |&it| self.vlan_for(it));
        self.flows.set_owner(port, (!is_host).then_some(config.owner));
        let mut endpoint =
            Endpoint::new(config, vlan, self.worker, KeyedHasher::new(&self.config.seed));
        // The worker that has the link replaces this with the endpoint's own MAC address.
        endpoint.mac = (endpoint.config.worker != self.worker.index()).then_some(INNER_MAC);
        if requested.is_none() {
            endpoint.addresses = self.shared.clone();
        }
        self.endpoints.0[port.index()] = Some(endpoint);
        let granted = requested.iter().flatten().try_for_each(|&address| self.grant(port, address));
        if let Err(error) =
            granted.and_then(|()| rules.iter().try_for_each(|&rule| self.add_rule(port, rule)))
        {
            self.remove_endpoint(port);
            return Err(error);
        }
        self.host = if is_host { Some(port) } else { self.host };
        self.rebuild_local_addresses();
        requested.into_iter().flatten().for_each(|address| self.announce(address.into(), vlan));
        Ok(port)
    }

    /// Adds a second port for the host, and returns it. It is for the sockets that the host has
    /// bound to the uplink's own interface, such as those of a DHCP client.
    ///
    /// Their frames reach the wire without the switch, so its link must receive copies of them.
    /// The switch forwards none of the copies, but sends the replies to this port. Those always
    /// have the uplink's MAC address, since a macvtap would hand a multicast back to the switch.
    pub fn attach_bound_sockets(&mut self) -> Result<PortId, EndpointError> {
        let config = EndpointConfig {
            // No user has this ID, so the port counts against nobody's limit.
            owner: u32::MAX,
            is_host: true,
            addresses: Some(Vec::new()),
            ..EndpointConfig::default()
        };
        let (host, port) = (self.host, self.attach(config, &[])?);
        self.endpoints[port].mac = Some(self.config.mac);
        self.endpoints[port].wants_router_adverts = true;
        (self.host, self.bound) = (host, Some(port));
        Ok(port)
    }

    /// Removes an endpoint. Its ports and addresses are free at once, and its TCP peers are told by
    /// [`send_resets`](Self::send_resets).
    pub fn detach(&mut self, port: PortId) {
        if self.endpoints.0[port.index()].is_some() {
            self.queue_resets(port);
            self.remove_endpoint(port);
        }
    }

    fn remove_endpoint(&mut self, port: PortId) {
        let Some(endpoint) = self.endpoints.0[port.index()].take() else { return };
        endpoint.rules.iter().for_each(|rule| self.claims.remove(port, rule));
        self.flows.remove_where(port, |_| true);
        self.ports
            .iter_mut()
            .for_each(|it| it.fragments.invalidate_routes(|route| route.to == port));
        self.ports[port.index()] = SwitchPort::new();
        self.changes.retain(|&(it, _)| it != port);
        self.pending_ports.retain(|&it| it != port);
        self.host = self.host.filter(|&it| it != port);
        self.bound = self.bound.filter(|&it| it != port);
        self.rebuild_local_addresses();
    }

    /// Adds a rule for an endpoint. If the rule names an address that the endpoint lacks, the
    /// endpoint also gets that address, if it is allowed to.
    pub fn claim(&mut self, port: PortId, rule: Rule) -> Result<(), EndpointError> {
        let had = self.endpoints[port].addresses.len();
        let address = rule.address.filter(|&it| !self.is_multi_destination(it.into()));
        address.map_or(Ok(()), |address| self.grant(port, address))?;
        self.add_rule(port, rule).inspect_err(|_| self.endpoints[port].addresses.truncate(had))?;
        self.endpoints[port].claim_gave_address = self.endpoints[port].addresses.len() > had;
        if let Some(&new) = self.endpoints[port].addresses.get(had) {
            self.rebuild_local_addresses();
            self.announce(new, self.endpoints[port].vlan);
        }
        Ok(())
    }

    /// Takes back the endpoint's last [`claim`](Self::claim), which another worker has refused.
    pub fn undo_claim(&mut self, port: PortId, rule: &Rule) {
        self.release(port, rule);
        if core::mem::take(&mut self.endpoints[port].claim_gave_address) {
            self.endpoints[port].addresses.pop();
            self.rebuild_local_addresses();
        }
    }

    /// Removes one of an endpoint's rules. Does nothing if the endpoint has no such rule. TCP
    /// connections that the rule has let in go on, and other flows end with it.
    pub fn release(&mut self, port: PortId, rule: &Rule) {
        self.endpoints[port].rules.retain(|it| it != rule);
        self.claims.remove(port, rule);
        self.flows.actions.clear();
        if rule.protocol != Protocol::TCP {
            let (claims, endpoints) =
                (self.claims.on(service(rule.protocol, rule.port)), &self.endpoints);
            self.flows.remove_where(port, |flow| {
                let incoming = flow.outside.reversed();
                flow.accepted
                    && (incoming.protocol, incoming.destination_port) == (rule.protocol, rule.port)
                    && !claims.iter().any(|it| it.port == port && it.matches(&incoming, endpoints))
            });
        }
    }

    /// Sends new connections to the other members of the endpoint's group, if there are any.
    pub fn drain(&mut self, port: PortId) {
        self.endpoints[port].is_draining = true;
        self.flows.actions.clear();
    }

    /// Reports an endpoint's addresses, rules and counters.
    pub fn report(&self, port: PortId) -> Report {
        let (endpoint, [frames_from, frames_to], mut seen) =
            (&self.endpoints[port], self.frames(port), BTreeSet::new());
        let sources = self
            .flows
            .opened(port)
            .take(8 * Report::MAX_LISTED)
            .filter(|it| it.protocol.has_ports() && it.source != self.alias());
        let in_use = sources.filter(|it| seen.insert((it.source, it.protocol.0, it.source_port)));
        let in_use = in_use.map(|it| Rule {
            address: Some(it.source.ip()),
            ..Rule::new(it.protocol, it.source_port)
        });
        let mut report = Report::default();
        report.addresses = endpoint.addresses.iter().map(|it| it.ip()).collect();
        report.vlan = endpoint.vlan;
        report.group = endpoint.config.group.clone();
        report.leaving = endpoint.is_draining;
        report.rules = endpoint.rules.iter().take(Report::MAX_LISTED).copied().collect();
        report.ports_in_use = in_use.take(Report::MAX_LISTED).collect();
        report.grants = endpoint.config.grants.clone();
        report.worker = (self.worker.count() > 1).then_some(endpoint.config.worker);
        report.flows = self.flows.count(port);
        (report.frames_from, report.frames_to) = (frames_from, frames_to);
        report
    }

    fn add_rule(&mut self, port: PortId, rule: Rule) -> Result<(), EndpointError> {
        let (endpoint, service) = (&self.endpoints[port], service(rule.protocol, rule.port));
        let foreign = rule
            .address
            .is_some_and(|it| !endpoint.has(it.into()) && !self.is_multi_destination(it.into()));
        if rule.protocol.has_ports() != (rule.port != 0)
            || rule.protocol == Protocol::ICMPV6
            || foreign
        {
            return Err(EndpointError::BadRule(rule));
        } else if endpoint.rules.contains(&rule) {
            return Ok(());
        }
        check_limit(endpoint.rules.len() + 1, MAX_RULES, "rules of one endpoint")?;
        let own = self.claims.on(service).iter().filter(|claim| claim.port == port).count();
        check_limit(own + 1, MAX_RULES_PER_PORT, "rules of one endpoint for one port")?;
        let new = Claim { port, rule };
        let mut addresses =
            endpoint.addresses.iter().filter(|&&it| new.covers(it, &self.endpoints));
        if addresses.any(|&address| self.is_port_taken(port, address, service)) {
            return Err(EndpointError::Taken(rule));
        }
        self.claims.add(port, rule);
        self.flows.actions.clear();
        self.endpoints[port].rules.push(rule);
        Ok(())
    }

    /// Whether an endpoint outside this one's group holds a service at an address. Any rule holds
    /// the whole port, whatever senders it is limited to, and so does a flow opened from the port.
    fn is_port_taken(&self, port: PortId, address: PackedIp, service: usize) -> bool {
        let is_competitor = |other: PortId| {
            other != port && !self.endpoints[port].shares_with(&self.endpoints[other])
        };
        let claimed = self
            .claims
            .on(service)
            .iter()
            .any(|it| is_competitor(it.port) && it.covers(address, &self.endpoints));
        let has_flows = service != crate::packet::service(Protocol::ICMP, 0)
            && self
                .endpoints
                .iter()
                .any(|(other, _)| is_competitor(other) && self.flows.uses(other, address, service));
        claimed || has_flows
    }

    /// The VLAN of an address: its pool's, or else that of the shared addresses.
    fn vlan_for(&self, address: IpAddr) -> u16 {
        let pool = self
            .config
            .pools
            .iter()
            .find(|pool| pool.net.contains(&address) && !self.shared.contains(&address.into()));
        pool.and_then(|pool| pool.vlan).unwrap_or(self.config.vlan)
    }

    /// Gives an endpoint an address, if it may have it. The caller must then call
    /// [`rebuild_local_addresses`](Self::rebuild_local_addresses).
    pub(super) fn grant(&mut self, port: PortId, ip: IpAddr) -> Result<(), EndpointError> {
        let (endpoint, address) = (&self.endpoints[port], PackedIp::from(ip));
        if endpoint.has(address) {
            return Ok(());
        }
        check_limit(
            endpoint.addresses.len() + 1,
            self.shared.len() + MAX_ADDRESSES,
            "addresses of one endpoint",
        )?;
        let (owner, is_private) = (endpoint.config.owner, self.is_private(address));
        if !self.shared.contains(&address) {
            let used =
                self.endpoints.iter().any(|(_, it)| it.has(address) && it.config.owner != owner);
            let special = !address.is_unicast()
                || self.is_multi_destination(address)
                || address == self.alias();
            if used || special || self.config.gateways.contains(&address.ip()) {
                return Err(EndpointError::AddressTaken(ip));
            } else if owner != ROOT
                && !is_private
                && !self.config.pools.iter().any(|pool| pool.net.contains(&ip))
            {
                return Err(EndpointError::NotInPool(ip));
            }
        }
        if self.vlan_for(ip) != endpoint.vlan {
            return Err(EndpointError::OtherVlan(ip));
        } else if !endpoint.addresses.is_empty() && endpoint.is_private != is_private {
            return Err(EndpointError::PartlyPrivate(ip));
        }
        // The endpoint's rules that name no address will cover the new address too.
        let mut widened = endpoint.rules.iter().filter(|rule| rule.address.is_none());
        if let Some(&rule) = widened
            .find(|rule| self.is_port_taken(port, address, service(rule.protocol, rule.port)))
        {
            return Err(EndpointError::Taken(rule));
        }
        self.endpoints[port].addresses.push(address);
        self.endpoints[port].is_private = is_private;
        Ok(())
    }
}
