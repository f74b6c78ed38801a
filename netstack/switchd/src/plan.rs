//! Works out what each uplink is to be, and refuses what cannot work, before anything changes.

use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use pinnace_linux::{Hop, Interface, Route, xdp};
use pinnace_switch::{Protocol, Rule};
use pinnace_wire::address::{GatewayError, check_gateway, is_link_local, stand_in_router};

use crate::{
    Error, Options, Uplink, Vm,
    error::failed,
    options::{Device, Plug},
    ssh,
};

const PINS: &str = "/sys/fs/bpf";
const BPF_FILE_SYSTEM: rustix::fs::FsWord = 0xcafe_4a11;
/// A default route that the host did not have before is its last resort.
const LAST_RESORT: u32 = 1 << 20;

pub struct Plan {
    /// With its addresses and routers filled in.
    pub uplink: Uplink,
    /// The kernel's interface, unless the switch is the wire's only station.
    pub interface: Option<Interface>,
    /// For the host's TAP, whose index they lack.
    pub routes: Vec<Route>,
    pub allowed: Vec<Rule>,
    /// Each with its TAP, if it has one.
    pub vms: Vec<(Vm, Option<Interface>)>,
}

impl Plan {
    pub fn pin(&self) -> PathBuf {
        // A BPF file system takes no dots.
        PathBuf::from(PINS).join(format!("pinnace-{}", self.uplink.name().replace('.', "_")))
    }
}

/// The name of the macvtap on an interface.
pub fn macvtap_name(lower: &Interface) -> String {
    format!("pinnace-v{}", lower.index)
}

pub fn make(options: &Options) -> Result<Vec<Plan>, Error> {
    let Options { uplinks, allowed, vms, .. } = options;
    let named =
        allowed.iter().map(|(name, _)| name).chain(vms.iter().map(|vm| &vm.uplink)).flatten();
    let repeats =
        |index: &usize| uplinks[..*index].iter().any(|it| it.name() == uplinks[*index].name());
    let mistake = if uplinks.is_empty() {
        "name an uplink, as in --uplink xdp:eth0".into()
    } else if let Some(index) = (0..uplinks.len()).find(repeats) {
        format!("{} is named as an uplink twice", uplinks[index].name())
    } else if let Some(name) =
        named.into_iter().find(|name| !uplinks.iter().any(|it| it.is_called(name)))
    {
        format!("a port or a VM is for {name:?}, which is not an uplink")
    } else if options.no_host && !allowed.is_empty() {
        "--allow opens a port of the host, which --no-host leaves out; give one of them".into()
    } else if options.fail_closed && !uplinks.iter().all(|it| matches!(it.device, Device::Xdp(_))) {
        "--fail-closed is for xdp: uplinks".into()
    } else {
        return uplinks
            .iter()
            .enumerate()
            .map(|(index, uplink)| plan(options, uplink, index == 0))
            .collect();
    };
    Err(Error::Usage(mistake))
}

fn plan(options: &Options, uplink: &Uplink, is_first: bool) -> Result<Plan, Error> {
    let allowed = options
        .allowed
        .iter()
        .filter(|(name, _)| name.as_ref().is_none_or(|it| uplink.is_called(it)));
    let vms = options
        .vms
        .iter()
        .filter(|vm| vm.uplink.as_ref().map_or(is_first, |it| uplink.is_called(it)));
    let vms = vms.map(|vm| {
        Ok((vm.clone(), if let Plug::Tap(name) = &vm.plug { Some(find(name)?) } else { None }))
    });
    let mut plan = Plan {
        uplink: uplink.clone(),
        interface: None,
        routes: Vec::new(),
        allowed: allowed.map(|&(_, rule)| rule).collect(),
        vms: vms.collect::<Result<_, Error>>()?,
    };
    if let Device::Xdp(name) | Device::Macvtap(name) = &uplink.device {
        let interface = find(name)?;
        take_over(&mut plan, &interface, options)?;
        plan.interface = Some(interface);
    }
    let Uplink { addresses, gateways, .. } = &plan.uplink;
    if addresses.is_empty() {
        return Err(Error::Usage(format!(
            "{} has no address to share; give one with --ip",
            uplink.name()
        )));
    }
    // A /32 or a /128 has no subnet for its gateway to be in.
    let has_lone_address = addresses.iter().any(|&net| stand_in_router(net).is_some());
    let near = |gateway: &&IpAddr| match check_gateway(**gateway, addresses) {
        Err(GatewayError::OffLink) => has_lone_address,
        outcome => outcome.is_ok(),
    };
    if let Some(stray) = uplink.gateways.iter().find(|it| !near(it)) {
        return Err(Error::Usage(format!(
            "the gateway {stray} is not another machine on the network of any address"
        )));
    }
    let route = |destination, gateway, metric| {
        Route::new(destination, Hop { interface: 0, gateway }, metric)
    };
    plan.routes.extend(
        uplink
            .addresses
            .iter()
            .map(|net| route(net.trunc(), None, u32::from(net.addr().is_ipv6()))),
    );
    let everywhere = |gateway| IpNet::new_assert(gateway, 0).trunc();
    plan.routes.extend(
        gateways
            .iter()
            .filter(|it| uplink.gateways.contains(it))
            .map(|&it| route(everywhere(it), Some(it), LAST_RESORT)),
    );
    // A router must be reachable before a route can lead through it.
    plan.routes.sort_by_key(|route| route.hops[0].gateway.is_some());
    Ok(plan)
}

fn find(name: &str) -> Result<Interface, Error> {
    let unfit = |why: String| Error::Interface(name.into(), why);
    match Interface::find(name).map_err(failed("ask about an interface"))? {
        None => Err(unfit("does not exist; see `ip link`".into())),
        Some(it) if it.mac.is_none_or(|mac| mac.0 == [0; 6]) => {
            Err(unfit("is not Ethernet".into()))
        }
        Some(it) if !it.up => {
            Err(unfit(format!("is down; bring it up with `sudo ip link set {name} up`")))
        }
        Some(it) if it.controller.is_some() => {
            Err(unfit("is a port of a bridge or a bond; name that instead".into()))
        }
        Some(it) => Ok(it),
    }
}

/// The interface keeps its addresses and routes. The host's TAP gets copies that are preferred.
fn take_over(plan: &mut Plan, interface: &Interface, options: &Options) -> Result<(), Error> {
    let unfit = |why: String| Err(Error::Interface(interface.name.clone(), why));
    let own = interface.addresses().map_err(failed("list the addresses"))?;
    if matches!(plan.uplink.device, Device::Xdp(_)) && interface.mtu > xdp::MAX_MTU {
        return unfit(format!(
            "has an MTU over {}, which AF_XDP does not take here; lower it, or use macvtap:",
            xdp::MAX_MTU
        ));
    } else if options.fail_closed
        && !rustix::fs::statfs(PINS).is_ok_and(|it| it.f_type == BPF_FILE_SYSTEM)
    {
        return unfit(format!(
            "cannot be kept shut without a BPF file system; run `sudo mount -t bpf bpf {PINS}`"
        ));
    }
    if !options.force {
        let all = Interface::all().map_err(failed("list the interfaces"))?;
        // Each end of a veth pair names the other.
        let is_upper = |it: &&Interface| {
            it.lower == Some(interface.index) && interface.lower != Some(it.index)
        };
        if let Some(upper) =
            all.iter().filter(is_upper).find(|it| it.name != macvtap_name(interface))
        {
            return unfit(format!("carries {:?}, which would be cut off; use --force", upper.name));
        }
        let kept = |local: IpAddr| {
            plan.uplink.addresses.is_empty()
                || plan.uplink.addresses.iter().any(|net| net.addr() == local)
        };
        for (local, from) in ssh::logins() {
            let allows = |rule: &Rule| {
                (rule.protocol, rule.port) == (Protocol::TCP, local.port())
                    && rule.admits(|| from.ip(), from.port())
            };
            let is_here = |address| own.iter().any(|net| net.addr() == address);
            if is_here(local.ip())
                && !is_here(from.ip())
                && !(kept(local.ip()) && plan.allowed.iter().any(allows))
            {
                return Err(Error::Login { from, port: local.port() });
            }
        }
    }
    if !plan.uplink.addresses.is_empty() {
        return Ok(());
    }
    if own.iter().any(|net| !is_link_local(net.addr())) {
        plan.uplink.addresses = own;
    }
    let mut routes = Route::all().map_err(failed("list the routes"))?;
    routes.sort_by_key(|route| route.metric);
    for mut route in routes {
        route.hops.retain(|hop| hop.interface == interface.index);
        let Some(hop) = route.hops.first() else { continue };
        let (ipv6, gateways) = (route.destination.addr().is_ipv6(), &mut plan.uplink.gateways);
        if route.destination.prefix_len() == 0 && !gateways.iter().any(|it| it.is_ipv6() == ipv6) {
            gateways.extend(hop.gateway.filter(|it| it.is_ipv6() == ipv6));
        }
        // IPv6 would share the load between equal routes.
        route.metric = if ipv6 { route.metric.saturating_sub(1).max(1) } else { route.metric };
        route.source = route
            .source
            .filter(|source| plan.uplink.addresses.iter().any(|net| net.addr() == *source));
        plan.routes.push(route);
    }
    Ok(())
}
