//! What the kernel knows of an uplink: its XDP mode, its settings, and the frames that never reach
//! the switch.

use std::collections::BTreeMap;

use pinnace_linux::Interface;

use crate::{
    error::Error,
    options::Device,
    plan::{Plan, bound_tap_name, macvtap_name},
};

/// The interfaces of one uplink.
pub struct KernelState {
    /// Each interface as it was when the switch started, with the name of its drop counter.
    interfaces: Vec<(&'static str, Interface)>,
    /// The interface that has been taken over, as the plan found it.
    planned: Option<Interface>,
    /// The receive queues that have an AF_XDP socket.
    pub xdp_queues: Option<u32>,
    /// The counters that are 1 to say how the uplink works.
    pub modes: &'static [&'static str],
}

impl KernelState {
    /// Looks at the interfaces of an uplink whose packet process has started.
    pub fn new(plan: &Plan, host_tap: Option<&Interface>) -> Self {
        let uplink = plan.interface.as_ref().and_then(|it| it.refresh().ok().flatten());
        let macvtap = uplink.as_ref().and_then(|it| Interface::find(&macvtap_name(it)).ok()?);
        let modes: &[_] = match (&plan.uplink.device, &uplink) {
            (Device::Xdp(_), Some(it)) if it.has_native_xdp => &["mode_xdp_native", "mode_copy"],
            (Device::Xdp(_), _) => &["mode_xdp_generic", "mode_copy"],
            (Device::Macvtap(_), _) => &["mode_macvtap"],
            (Device::Vfio(_), _) => &["mode_vfio"],
            _ => &["mode_tap"],
        };
        let xdp_uplink = uplink.as_ref().filter(|_| matches!(plan.uplink.device, Device::Xdp(_)));
        let xdp_queues = xdp_uplink.and_then(|it| it.receive_queues().ok());
        let named = [
            ("kernel_interface", uplink),
            ("kernel_macvtap", macvtap),
            ("kernel_host_tap", host_tap.cloned()),
        ];
        let interfaces = named.into_iter().filter_map(|(name, it)| Some((name, it?))).collect();
        Self { interfaces, planned: plan.interface.clone(), xdp_queues, modes }
    }

    /// Fails if the interface has changed in a way that would lose traffic. Opening it again takes
    /// privileges that the switch has given up.
    pub fn check(&self) -> Result<(), Error> {
        let Some(before) = &self.planned else { return Ok(()) };
        let Ok(Some(now)) = before.refresh() else { return Ok(()) };
        let has_other_queues = |old| now.receive_queues().is_ok_and(|new| new != old);
        let changed = if now.mtu != before.mtu {
            "MTU"
        } else if now.mac != before.mac {
            "MAC address"
        } else if self.xdp_queues.is_some_and(has_other_queues) {
            "number of queues"
        } else {
            return Ok(());
        };
        Err(Error::Interface(
            now.name,
            format!("has a new {changed}, so the switch stops; restart the switch"),
        ))
    }

    /// Brings the switch's own macvtap and second TAP up, if they have been set down.
    pub fn bring_links_up(&self) {
        for name in self.planned.iter().flat_map(|it| [macvtap_name(it), bound_tap_name(it)]) {
            if let Ok(Some(own @ Interface { up: false, .. })) = Interface::find(&name) {
                let _ = own.bring_up(None);
            }
        }
    }

    /// Adds the modes to an uplink's counters, and the kernel's drops to the switch's.
    pub fn report(&self, counters: &mut BTreeMap<String, u64>, drops: &mut BTreeMap<String, u64>) {
        counters.extend(self.modes.iter().map(|&name| (name.into(), 1)));
        for (name, before) in &self.interfaces {
            let now = before.refresh().ok().flatten().map_or(0, |it| it.dropped);
            drops.insert((*name).into(), now.saturating_sub(before.dropped));
        }
    }
}
