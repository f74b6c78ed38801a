//! Finds an uplink's interface, and decides whether AF_XDP or a macvtap suits it.

use pinnace_linux::{Interface, Route, xdp};

use crate::{
    error::{Error, host_error},
    options::{Device, Options, Uplink},
};

/// The drivers that run XDP programs themselves, with every queue and with their default settings.
/// igb and igc do too, but they restart for it, and a copper link then takes seconds to come back.
const NATIVE_XDP_DRIVERS: [&str; 4] = ["i40e", "ice", "ixgbe", "mlx5_core"];
/// The features that merge frames in a device, and the one that does so in the kernel.
const DEVICE_MERGING: [&str; 2] = ["rx-gro-hw", "rx-lro"];
const KERNEL_MERGING: &str = "rx-gro";
const STANDARD_MTU: u32 = 1500;

/// Gives an `auto` uplink its interface and its kind. Returns a sentence on the choice, or `None`
/// for an uplink of any other kind.
pub fn resolve(uplink: &mut Uplink, options: &Options) -> Result<Option<String>, Error> {
    let Device::Auto(name) = &uplink.device else { return Ok(None) };
    let (interface, origin) = match name {
        Some(name) => (find_interface(name)?, ""),
        None => (find_interface(&default_interface()?)?, ", the interface of the default route"),
    };
    let Interface { name, mtu, .. } = &interface;
    let driver = interface.driver().unwrap_or_default();
    let (is_xdp, reason) = match (xdp_obstacle(&interface)?, &interface.kind) {
        _ if options.fail_closed => (true, "--fail-closed needs AF_XDP".into()),
        (_, Some(kind)) => (false, format!("it is a {kind}, and a macvtap keeps its offloads")),
        _ if *mtu > STANDARD_MTU => (false, format!("it has a jumbo MTU of {mtu}")),
        (Some(obstacle), _) => (false, obstacle),
        _ if NATIVE_XDP_DRIVERS.contains(&&*driver) => {
            (true, format!("its driver, {driver}, runs XDP itself"))
        }
        _ => (false, format!("a macvtap works with its driver, {driver}, and keeps its offloads")),
    };
    let choice =
        format!("Using {}:{name}{origin}: {reason}", if is_xdp { "xdp" } else { "macvtap" });
    uplink.device =
        if is_xdp { Device::Xdp(interface.name) } else { Device::Macvtap(interface.name) };
    Ok(Some(choice))
}

/// The name of the interface of the best default route. IPv4 and the main table come first.
fn default_interface() -> Result<String, Error> {
    let routes = Route::all().map_err(host_error("list the routes"))?;
    let defaults = routes.iter().filter(|it| it.destination.prefix_len() == 0 && !it.is_copy);
    let best = defaults.min_by_key(|it| {
        (it.table != u32::from(libc::RT_TABLE_MAIN), it.destination.addr().is_ipv6(), it.metric)
    });
    let index = best.and_then(|it| it.hops.first()).map(|hop| hop.interface);
    let interfaces = Interface::all().map_err(host_error("list the interfaces"))?;
    let found = interfaces.into_iter().find(|it| Some(it.index) == index);
    found.map(|it| it.name).ok_or(Error::NoDefaultRoute)
}

/// Why AF_XDP would lose an interface's traffic, if it would. A frame must fit in one buffer, so
/// nothing may merge frames before the XDP program sees them.
pub fn xdp_obstacle(interface: &Interface) -> Result<Option<String>, Error> {
    if interface.mtu > xdp::MAX_MTU {
        return Ok(Some(format!("it has an MTU over {}", xdp::MAX_MTU)));
    }
    // Attaching a program turns merging off on the interface itself, unless it is fixed.
    let offloads = |it: &Interface| it.offloads().unwrap_or_default().into_iter();
    if let Some(fixed) =
        offloads(interface).find(|it| it.is_fixed && DEVICE_MERGING.contains(&&*it.name))
    {
        return Ok(Some(format!(
            "its device merges frames ({}), and cannot be told not to",
            fixed.name
        )));
    }
    let mut others = Interface::all().map_err(host_error("list the interfaces"))?;
    let mut stack = vec![interface.clone()];
    while let Some(upper) = stack.pop() {
        // Each end of a veth pair names the other.
        let is_lower = |it: &mut Interface| {
            it.controller == Some(upper.index)
                || upper.lower == Some(it.index) && it.lower != Some(upper.index)
        };
        for lower in others.extract_if(.., is_lower) {
            let merges = |name: &str| {
                // Only a driver's own receive path merges, so the setting of a bond or a VLAN is idle.
                let is_stacked =
                    matches!(lower.kind.as_deref(), Some("bond" | "bridge" | "vlan" | "tun"));
                !is_stacked && (name == KERNEL_MERGING || DEVICE_MERGING.contains(&name))
            };
            if let Some(offload) = offloads(&lower).find(|it| merges(&it.name)) {
                return Ok(Some(format!(
                    "{} below it merges frames ({})",
                    lower.name, offload.name
                )));
            }
            stack.push(lower);
        }
    }
    Ok(None)
}

/// Finds an interface, and checks that the switch can use it.
pub fn find_interface(name: &str) -> Result<Interface, Error> {
    let unsuitable = |reason: String| Error::Interface(name.into(), reason);
    match Interface::find(name).map_err(host_error("ask about an interface"))? {
        None => Err(unsuitable("does not exist; see `ip link`".into())),
        Some(it) if it.mac.is_none_or(|mac| mac.0 == [0; 6]) => {
            Err(unsuitable("is not Ethernet".into()))
        }
        Some(it) if !it.up => {
            Err(unsuitable(format!("is down; bring it up with `sudo ip link set {name} up`")))
        }
        Some(it) if it.controller.is_some() => Err(unsuitable(
            "is a port of a bridge or a bond; name that instead, or use --uplink auto".into(),
        )),
        Some(it) => Ok(it),
    }
}
