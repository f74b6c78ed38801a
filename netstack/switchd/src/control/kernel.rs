//! What the kernel knows of an uplink: its XDP mode, and the frames that never reach the switch.

use std::collections::BTreeMap;

use pinnace_linux::Interface;

use crate::{
    options::Device,
    plan::{Plan, macvtap_name},
};

/// The interfaces of one uplink.
pub struct KernelState {
    /// Each interface as it was when the switch started, with the name of its drop counter.
    interfaces: Vec<(&'static str, Interface)>,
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
        let named = [
            ("kernel_interface", uplink),
            ("kernel_macvtap", macvtap),
            ("kernel_host_tap", host_tap.cloned()),
        ];
        let interfaces = named.into_iter().filter_map(|(name, it)| Some((name, it?))).collect();
        Self { interfaces, modes }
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
