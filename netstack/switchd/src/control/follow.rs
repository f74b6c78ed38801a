//! Follows the host's addresses and routes, and routes the host's connections to its guests.

use std::{fs, io};

use pinnace_linux::{Interface, LoopbackDiversion};

use super::{ClientKind, Control, Observer, kernel::KernelState, process::PacketProcesses};
use crate::{
    error::{Error, host_error},
    event::Event,
    host::{HostTap, Snapshot},
    journal::{Change, Journal},
    options::Options,
    packets::messages::{Command, Message},
    plan::Plan,
};

/// The host's side of one uplink.
pub struct HostSide {
    pub tap: HostTap,
    /// The interface whose changes are followed.
    followed: Option<Interface>,
    snapshot: Snapshot,
    /// Whether the host's connections to its guests can be diverted to the switch.
    can_divert: bool,
    /// The last failure that the operator was told of.
    failure: Option<String>,
}

impl HostSide {
    /// Gives the host's TAP its addresses and routes. `None` if the host is left out.
    pub fn start(
        options: &Options,
        plan: &Plan,
        process: &PacketProcesses,
        journal: &mut Journal,
        observer: Observer<'_>,
    ) -> Result<Option<Self>, Error> {
        let Some(name) = &process.host_tap else { return Ok(None) };
        let found = Interface::find(name).and_then(|it| it.ok_or(io::ErrorKind::NotFound.into()));
        let interface = found.map_err(host_error("find the host's TAP"))?;
        let mut tap = HostTap::new(interface, options.alias, &options.private, plan.routes.clone());
        journal.record(Change::Diversion(tap.interface.index))?;
        let prepared = LoopbackDiversion(tap.interface.index).prepare();
        tap.apply(&plan.snapshot).map_err(host_error("set up the host's TAP"))?;

        let (uplink, followed) = (plan.uplink.name(), plan.followed().cloned());
        let mut notify = |text: &str| observer(Event::Notice(&uplink, text));
        if let Err(cause) = &prepared {
            notify(&format!("the host cannot reach its guests at the shared address ({cause})"));
        }
        if let Some(cause) = &process.bound_failure {
            notify(&format!(
                "host sockets bound to this interface get no replies, so its DHCP lease cannot be renewed and the switch will not track address changes ({cause}); the kernel needs the modules sch_ingress, cls_bpf and act_mirred"
            ));
        } else if followed.as_ref().is_some_and(has_strict_path_filter) {
            notify(&format!(
                "strict rp_filter drops replies to host sockets bound to this interface; run `sysctl net/ipv4/conf/{uplink}/rp_filter=2`"
            ));
        }
        // Without replies, the interface's leases would run out and take the addresses with them.
        let followed =
            followed.filter(|_| process.bound_failure.is_none() && plan.uplink.vlan == 0);
        Ok(Some(Self {
            tap,
            followed,
            snapshot: plan.snapshot.clone(),
            can_divert: prepared.is_ok(),
            failure: None,
        }))
    }

    /// Tells the operator of a failure, unless it is the same as the last.
    fn report(&mut self, uplink: &str, step: &str, result: io::Result<()>, observer: Observer<'_>) {
        let Err(error) = result else { return };
        let text = format!("cannot {step}: {error}");
        if self.failure.as_ref() != Some(&text) {
            observer(Event::Notice(uplink, &text));
            self.failure = Some(text);
        }
    }
}

fn has_strict_path_filter(interface: &Interface) -> bool {
    let read = |name| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter")).ok();
    read("all").max(read(&interface.name)).is_some_and(|it| it.trim() == "1")
}

impl Control {
    /// Brings each uplink and each TAP in line with the host's network, which may have changed.
    pub(super) fn follow_host(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        self.kernel.iter().for_each(KernelState::bring_links_up);
        for (host, process) in self.hosts.iter_mut().zip(&mut self.processes) {
            let (Some(host), name) = (host, process.uplink.name()) else { continue };
            let moved = host.followed.iter().try_for_each(|it| host.tap.move_stray_routes(it));
            host.report(&name, "move a new route from the host's TAP", moved, observer);
            match host.followed.as_ref().map(|it| Snapshot::of(it, &process.uplink.gateways)) {
                Some(Ok(snapshot)) => host.snapshot = snapshot.or_ipv4_of(&host.snapshot),
                Some(Err(error)) => {
                    host.report(&name, "read its addresses and routes", Err(error), observer)
                }
                None => {}
            }
            let Snapshot { addresses, gateways, .. } = host.snapshot.clone();
            if (&addresses, &gateways) != (&process.network.addresses, &process.network.gateways) {
                let command = Command::SetNetwork(addresses.clone(), gateways.clone());
                let outcome = process.execute(&command, &[])?.map(drop).map_err(io::Error::other);
                host.report(&name, "share its addresses", outcome, observer);
                let has_new_addresses = addresses != process.network.addresses;
                (process.network.addresses, process.network.gateways) = (addresses, gateways);
                if has_new_addresses {
                    observer(Event::Serving(&name, &process.network, process.host_tap.as_deref()));
                }
            }
            let applied = host.tap.apply(&host.snapshot);
            host.report(
                &name,
                "copy its addresses and routes to the host's TAP",
                applied,
                observer,
            );
        }
        self.evict_stale_clients(observer)
    }

    /// Evicts the clients whose shared addresses have been replaced. A guest cannot be given
    /// another while it runs, and one that ends is started again by its unit.
    fn evict_stale_clients(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        let stale = Vec::from_iter(self.clients.iter().filter_map(|(&key, client)| {
            let ClientKind::Ring(_, Some(welcome)) = &client.kind else { return None };
            Some((key, welcome.replaced_by(&self.processes[key.uplink].network)?))
        }));
        stale.into_iter().try_for_each(|(key, reason)| self.evict(key, reason, observer))
    }

    /// Lets the host reach the ports at which its guests listen now.
    pub(super) fn follow_guest_ports(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        for (host, process) in self.hosts.iter_mut().zip(&mut self.processes) {
            if let Some(host) = host.as_mut().filter(|it| it.can_divert)
                && let Ok((Message::Ports(ports), _)) =
                    process.execute(&Command::ListeningPorts, &[])?
            {
                let routed = host.tap.divert(&ports);
                host.report(
                    &process.uplink.name(),
                    "let the host reach its guests",
                    routed,
                    observer,
                );
            }
        }
        Ok(())
    }
}
