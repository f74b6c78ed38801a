//! Plans how each uplink is set up, and refuses what cannot work before anything on the host
//! changes.

use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;
use pinnace_linux::{Hop, Interface, Route};
use pinnace_switch::{Protocol, Rule};
use pinnace_wire::address::{GatewayError, check_address, check_gateway, stand_in_router};

use crate::{
    error::{Error, host_error},
    host::Snapshot,
    options::{Device, Options, Uplink, Vm, VmLink},
    ssh,
    uplink_kind::{self, find_interface},
};

const BPF_MOUNT: &str = "/sys/fs/bpf";
const BPF_FILE_SYSTEM: rustix::fs::FsWord = 0xcafe_4a11;
/// The metric of a default route that the host did not have before, so that its own routes win.
const FALLBACK_METRIC: u32 = 1 << 20;

/// What the switch will do with one uplink.
pub struct Plan {
    pub uplink: Uplink,
    /// The addresses and gateways to start with, and the copies of the interface's routes.
    pub snapshot: Snapshot,
    /// The interface that the switch takes over from the kernel. `None` for a TAP or a VFIO uplink.
    pub interface: Option<Interface>,
    /// The routes for the addresses and gateways that the user gave. The interface index is filled in once the TAP exists.
    pub routes: Vec<Route>,
    /// The host's ports that can be reached through this uplink.
    pub allowed: Vec<Rule>,
    /// The VMs on this uplink, each with its TAP if it has one.
    pub vms: Vec<(Vm, Option<Interface>)>,
}

impl Plan {
    /// The interface whose addresses are shared, unless the user gave others.
    pub fn followed(&self) -> Option<&Interface> {
        self.interface.as_ref().filter(|_| self.uplink.addresses.is_empty())
    }

    /// Where `--fail-closed` pins the XDP program, so that it outlives the switch.
    pub fn pin_path(&self) -> PathBuf {
        // A BPF file system allows no dots in names.
        PathBuf::from(BPF_MOUNT).join(format!("pinnace-{}", self.uplink.name().replace('.', "_")))
    }
}

/// The name of the macvtap that the switch creates on an interface.
pub fn macvtap_name(lower: &Interface) -> String {
    format!("pinnace-v{}", lower.index)
}

/// The name of the TAP through which the switch reaches the sockets that are bound to an interface.
pub fn bound_tap_name(interface: &Interface) -> String {
    format!("pinnace-b{}", interface.index)
}

/// Checks the options, and returns a plan for each uplink.
pub fn plan_all(options: &Options) -> Result<Vec<Plan>, Error> {
    let Options { uplinks, allowed, vms, .. } = options;
    let named =
        allowed.iter().map(|(name, _)| name).chain(vms.iter().map(|vm| &vm.uplink)).flatten();
    let repeats =
        |index: &usize| uplinks[..*index].iter().any(|it| it.name() == uplinks[*index].name());
    let usage_error = if uplinks.is_empty() {
        "name an uplink, as in --uplink auto or --uplink xdp:eth0".into()
    } else if let Some(index) = (0..uplinks.len()).find(repeats) {
        format!("{} is named as an uplink twice", uplinks[index].name())
    } else if let Some(name) =
        named.into_iter().find(|name| !uplinks.iter().any(|it| it.has_name(name)))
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
            .map(|(index, uplink)| plan_uplink(options, uplink, index == 0))
            .collect();
    };
    Err(Error::Usage(usage_error))
}

fn plan_uplink(options: &Options, uplink: &Uplink, is_first: bool) -> Result<Plan, Error> {
    check_given_addresses(uplink)?;
    let allowed = options
        .allowed
        .iter()
        .filter(|(name, _)| name.as_ref().is_none_or(|it| uplink.has_name(it)));
    let vms = options
        .vms
        .iter()
        .filter(|vm| vm.uplink.as_ref().map_or(is_first, |it| uplink.has_name(it)));
    let vms = vms.map(|vm| {
        Ok((
            vm.clone(),
            if let VmLink::Tap(name) = &vm.link { Some(find_interface(name)?) } else { None },
        ))
    });
    let mut plan = Plan {
        uplink: uplink.clone(),
        interface: None,
        snapshot: Snapshot {
            addresses: uplink.addresses.clone(),
            gateways: uplink.gateways.clone(),
            ..Snapshot::default()
        },
        routes: Vec::new(),
        allowed: allowed.map(|&(_, rule)| rule).collect(),
        vms: vms.collect::<Result<_, Error>>()?,
    };
    if let Device::Xdp(name) | Device::Macvtap(name) = &uplink.device {
        let interface = find_interface(name)?;
        check_takeover(&plan, &interface, options)?;
        if uplink.addresses.is_empty() {
            plan.snapshot = Snapshot::of(&interface, &uplink.gateways)
                .map_err(host_error("list the addresses and routes"))?;
        }
        plan.interface = Some(interface);
    }
    let addresses = &plan.snapshot.addresses;
    // The host's DHCP client may yet get an address for an interface.
    if addresses.is_empty() && (plan.interface.is_none() || options.no_host) {
        let reason = "has no address to share; give one with --ip";
        return Err(match plan.interface {
            Some(interface) => Error::Interface(interface.name, reason.into()),
            None => Error::Usage(format!("{} {reason}", uplink.name())),
        });
    }
    check_private(&plan.snapshot, options)?;
    // A /32 or a /128 has no subnet for its gateway to be in.
    let has_lone_address = addresses.iter().any(|&net| stand_in_router(net).is_some());
    let is_usable = |gateway: &&IpAddr| match check_gateway(**gateway, addresses) {
        Err(GatewayError::OffLink) => has_lone_address || addresses.is_empty(),
        result => result.is_ok(),
    };
    if let Some(unusable) = uplink.gateways.iter().find(|it| !is_usable(it)) {
        return Err(Error::Usage(format!(
            "the gateway {unusable} is not another machine on the network of any address"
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
    let default_destination = |gateway| IpNet::new_assert(gateway, 0).trunc();
    plan.routes.extend(
        uplink.gateways.iter().map(|&it| route(default_destination(it), Some(it), FALLBACK_METRIC)),
    );
    Ok(plan)
}

/// Checks that no private network hides a part of the real one, which would be cut off.
fn check_private(snapshot: &Snapshot, options: &Options) -> Result<(), Error> {
    let private = &options.private;
    if private.is_empty() {
        return Ok(());
    }
    let routes = Route::all().map_err(host_error("list the routes"))?;
    let subnets = routes.iter().filter(|it| it.hops.iter().all(|hop| hop.gateway.is_none()));
    let peers = ssh::logins().into_iter().map(|(_, from)| from.ip());
    let lone = snapshot.gateways.iter().copied().chain([options.alias.into()]).chain(peers);
    let mut in_use = Vec::from_iter(snapshot.addresses.iter().map(IpNet::trunc));
    in_use.extend(subnets.map(|it| it.destination).filter(|it| it.prefix_len() > 1));
    in_use.extend(options.pools.iter().map(|it| it.net).chain(lone.map(IpNet::from)));
    for net in private {
        if let Some(used) = in_use.iter().find(|it| net.contains(*it) || it.contains(net)) {
            return Err(Error::Usage(format!(
                "--private {net} overlaps {used}, which is in use; choose another range"
            )));
        }
    }
    Ok(())
}

/// Checks the addresses that the user gave an uplink. The unspecified address passes, since it can
/// stand in for the required address where every endpoint has its own.
fn check_given_addresses(uplink: &Uplink) -> Result<(), Error> {
    uplink.addresses.iter().filter(|net| !net.addr().is_unspecified()).try_for_each(|&net| {
        check_address(net).map_err(|problem| {
            Error::Usage(format!("{} cannot share {net}: {problem}", uplink.name()))
        })
    })
}

/// Checks that taking over `interface` works, and cuts nothing off.
fn check_takeover(plan: &Plan, interface: &Interface, options: &Options) -> Result<(), Error> {
    let unsuitable = |reason: String| Err(Error::Interface(interface.name.clone(), reason));
    let interface_addresses = interface.addresses().map_err(host_error("list the addresses"))?;
    if matches!(plan.uplink.device, Device::Xdp(_))
        && let Some(obstacle) = uplink_kind::xdp_obstacle(interface)?
    {
        let (name, without) =
            (&interface.name, if options.fail_closed { ", without --fail-closed" } else { "" });
        return unsuitable(format!(
            "cannot use AF_XDP, since {obstacle}; use --uplink macvtap:{name}{without}"
        ));
    } else if options.fail_closed
        && !rustix::fs::statfs(BPF_MOUNT).is_ok_and(|it| it.f_type == BPF_FILE_SYSTEM)
    {
        return unsuitable(format!(
            "cannot use --fail-closed without a BPF file system; run `sudo mount -t bpf bpf {BPF_MOUNT}`"
        ));
    }
    if !options.force {
        let all = Interface::all().map_err(host_error("list the interfaces"))?;
        // Each end of a veth pair names the other.
        let is_upper = |it: &&Interface| {
            it.lower == Some(interface.index) && interface.lower != Some(it.index)
        };
        if let Some(upper) =
            all.iter().filter(is_upper).find(|it| it.name != macvtap_name(interface))
        {
            return unsuitable(format!(
                "carries {:?}, which would be cut off; use --force",
                upper.name
            ));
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
            let is_local = |address| interface_addresses.iter().any(|net| net.addr() == address);
            let leaves_here = || {
                Route::interface_for(local.ip(), from.ip())
                    .is_ok_and(|it| it == Some(interface.index))
            };
            if !is_local(local.ip()) && leaves_here() {
                return unsuitable(format!(
                    "carries the SSH login from {from} to {local}, which is not its own address and would be cut off; add that address to it, or use --force"
                ));
            } else if is_local(local.ip())
                && !is_local(from.ip())
                && !(kept(local.ip()) && plan.allowed.iter().any(allows))
            {
                return Err(Error::Login { from, port: local.port() });
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(net: &str) -> Result<(), Error> {
        check_given_addresses(
            &format!("tap:tap0,ip=192.0.2.2/24,ip={net}").parse().expect("an uplink"),
        )
    }

    #[test]
    fn an_address_that_no_host_can_have_is_refused() {
        for net in ["224.0.0.1/24", "10.0.0.255/24", "127.0.0.1/8", "ff02::1/64", "::1/128"] {
            assert!(matches!(check(net), Err(Error::Usage(text)) if text.contains(net)), "{net}");
        }
    }

    #[test]
    fn unusual_addresses_that_work_are_accepted() {
        for net in ["10.0.0.0/24", "10.0.0.255/31", "240.0.0.1/32", "fe80::1/64", "0.0.0.0/32"] {
            assert!(check(net).is_ok(), "{net}");
        }
    }
}
