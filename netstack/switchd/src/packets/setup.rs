//! Starts a packet process: opens its links while it has privileges, and then confines it.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
    time,
};

use pinnace_attach::{Line, Network};
use pinnace_dma::{Filter, Link, LinkInfo, Mac};
use pinnace_linux::{
    BoundLink, FrameLink, Framing, Interface, Macvtap, Tap, Waiter,
    xdp::{XdpLink, XdpProgram},
};
use pinnace_sandbox::{
    Argument::{Fd, Int, Is, Lacks},
    Policy, allow, privileges,
};
use pinnace_switch::{Config, EndpointConfig, PortId, SavedFlow, Switch};

use super::{
    Forwarder,
    messages::{HOST, Message},
    pcap::Pcap,
};
use crate::{
    connections,
    error::{Error, host_error},
    options::{Device, Options},
    plan::{Plan, bound_tap_name, macvtap_name},
};

/// The size of the flow table, which takes about 120 MiB when it is full.
const MAX_FLOWS: usize = 1 << 20;

/// The body of a packet process. It reports an error to the control process, and returns its exit
/// status.
pub fn main(options: &Options, plan: &Plan, control: Line, pcap: Option<File>) -> u8 {
    let stderr = io::stderr();
    let kept = [Some(control.as_fd()), Some(stderr.as_fd()), pcap.as_ref().map(AsFd::as_fd)];
    let closed = pinnace_sandbox::close_all_except(&Vec::from_iter(kept.into_iter().flatten()));
    let control = Rc::new(control);
    let started = closed
        .map_err(host_error("close descriptors"))
        .and_then(|()| start(options, plan, Rc::clone(&control), pcap));
    let Err(error) = started.and_then(|mut forwarder| forwarder.run()) else { return 0 };
    let _ = control.send(&Message::Failed(error.to_string()), &[]);
    1
}

fn start(
    options: &Options,
    plan: &Plan,
    control: Rc<Line>,
    pcap: Option<File>,
) -> Result<Forwarder, Error> {
    rustix::thread::set_name(c"pinnace-packets").map_err(host_error("name the process"))?;
    let waiter = Waiter::new().map_err(host_error("wait for frames"))?;
    waiter.interrupt_on(&control).map_err(host_error("wait for commands"))?;
    let OpenUplink { link, is_polled, marked } = open_uplink(options, plan, &waiter)?;
    let (uplink, addresses, gateways) =
        (link.info(), plan.snapshot.addresses.clone(), plan.snapshot.gateways.clone());
    let config = Config {
        mac: uplink.mac,
        addresses: addresses.clone(),
        gateways: gateways.clone(),
        vlan: plan.uplink.vlan,
        pools: options.pools.clone(),
        private: options.private.clone(),
        alias: options.alias,
        reject_closed: options.reject_closed,
        max_flows: MAX_FLOWS,
        seed: pinnace_sandbox::random().map_err(host_error("get random bytes"))?,
    };
    let mut forwarder = Forwarder {
        switch: Switch::new(config, Default::default()),
        uplink,
        links: (0..=u8::MAX).map(|_| None).collect(),
        linked_ports: Vec::new(),
        ports: BTreeMap::new(),
        bound: None,
        waiting_flows: BTreeMap::new(),
        waiter,
        control,
        pcap: pcap.map(Pcap::new),
        started: time::Instant::now(),
        link_state: None,
    };
    forwarder
        .set_link(PortId::UPLINK, link, is_polled, None)
        .map_err(host_error("wait for frames"))?;
    if let Some(pcap) = forwarder.pcap.clone() {
        forwarder.switch.capture(move |frame| pcap.add(frame));
    }
    forwarder.switch.expect_rejoins(forwarder.now());
    if matches!(plan.uplink.device, Device::Xdp(_)) {
        forwarder.switch.expect_unfinished_checksums();
    }
    let host_tap = (!options.no_host).then(|| forwarder.add_host(plan)).transpose()?;
    let bound_failure = plan
        .followed()
        .filter(|_| host_tap.is_some() && plan.uplink.vlan == 0)
        .and_then(|interface| marked.and_then(|()| forwarder.add_bound_sockets(interface)).err())
        .map(|error| error.to_string());
    forwarder.add_vms(plan)?;

    privileges::drop_all().map_err(host_error("give up privileges"))?;
    let policies = [
        pinnace_sandbox::base_policy(forwarder.waiter.as_fd()),
        packet_policy(forwarder.control.as_fd()),
    ];
    pinnace_sandbox::confine(policies).map_err(host_error("confine the packet process"))?;
    let network =
        Network { mac: uplink.mac.0, mtu: uplink.mtu, addresses, gateways, alias: options.alias };
    forwarder.notify(&Message::Ready { network, host_tap, bound_failure });
    Ok(forwarder)
}

/// The system calls of a packet process, besides the base policy. It can open no file and name no
/// address, so it has only the descriptors that it is given.
fn packet_policy(control: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_read();
        SYS_write();
        SYS_writev();
        SYS_sendto(Is(4, 0));
        SYS_getsockopt(Int(1, libc::SOL_XDP));
        SYS_recvmsg(Fd(0, control));
        SYS_sendmsg(Fd(0, control));
        // For an endpoint's ring and its doorbells.
        SYS_fcntl(Int(1, libc::F_GET_SEALS));
        SYS_fcntl(Int(1, libc::F_DUPFD_CLOEXEC));
        SYS_fstat();
        SYS_fstatfs();
        SYS_mmap(Lacks(2, libc::PROT_EXEC));
        SYS_eventfd2();
        SYS_epoll_create1();
        SYS_epoll_ctl();
        // For leaving a TAP as it was found.
        SYS_ioctl(Is(1, libc::TUNSETOFFLOAD), Is(2, 0));
    }
}

struct OpenUplink {
    link: Box<dyn Link>,
    /// Whether the link's frames are in shared memory, and so can be polled.
    is_polled: bool,
    /// Whether the link's frames can be told from the host's own on the interface.
    marked: io::Result<()>,
}

fn open_uplink(options: &Options, plan: &Plan, waiter: &Waiter) -> Result<OpenUplink, Error> {
    let opened = |link, is_polled| OpenUplink { link, is_polled, marked: Ok(()) };
    let watch =
        |source: BorrowedFd<'_>| waiter.watch(source, 0).map_err(host_error("wait for frames"));
    let mtu = |interface: &Interface| u16::try_from(interface.mtu).unwrap_or(u16::MAX);
    match (&plan.uplink.device, &plan.interface) {
        (Device::Xdp(_), Some(interface)) => {
            let link = XdpLink::open(interface, XdpProgram::pinned(&plan.pin_path()).ok())
                .map_err(host_error("set up AF_XDP"))?;
            link.sockets().try_for_each(watch)?;
            if options.fail_closed && link.hook().is_new {
                // A previous pin belongs to an interface that has been deleted.
                let _ = std::fs::remove_file(plan.pin_path());
                link.hook().pin(&plan.pin_path()).map_err(host_error("pin the XDP program"))?;
            }
            Ok(opened(Box::new(link), true))
        }
        (Device::Macvtap(_), Some(interface @ Interface { mac: Some(mac), .. })) => {
            let macvtap = Macvtap::take_over(&macvtap_name(interface), interface)
                .map_err(host_error("make a macvtap"))?;
            watch(macvtap.as_fd())?;
            let marked = macvtap.mark_frames();
            let link = FrameLink::new(macvtap, Framing::Virtio, *mac, mtu(interface));
            Ok(OpenUplink { marked, ..opened(Box::new(link.restoring_destination()), false) })
        }
        (&Device::Vfio(address), _) => {
            // Endpoints may want any multicast group.
            let filter = Filter::PROMISCUOUS;
            Ok(opened(pinnace_vfio::open_link(address, plan.uplink.mac, &filter, waiter, 0)?, true))
        }
        _ => {
            let tap = Tap::open(&plan.uplink.name())?;
            watch(tap.as_fd())?;
            let (mac, mtu) = (plan.uplink.mac.unwrap_or(tap.peer_mac()), mtu(&tap.interface));
            Ok(opened(Box::new(FrameLink::new(tap, Framing::Virtio, mac, mtu)), false))
        }
    }
}

impl Forwarder {
    /// Adds the host's kernel as an endpoint on a new TAP. Returns the TAP's name.
    fn add_host(&mut self, plan: &Plan) -> Result<String, Error> {
        let (port, tap) = (
            self.switch.attach(
                EndpointConfig { is_host: true, identity: Some(HOST), ..EndpointConfig::default() },
                &plan.allowed,
            )?,
            Tap::create("pinnace%d")?,
        );
        let (interface, LinkInfo { mac, mtu, .. }) = (tap.interface.clone(), self.uplink);
        configure_host(&interface, mac, mtu).map_err(host_error("set up the host's TAP"))?;
        self.set_descriptor_link(port, tap, Framing::Virtio)
            .map_err(host_error("wait for the host's frames"))?;
        self.ports.insert(HOST, port);
        // A peer may be the next to speak on a connection that the host has already opened.
        for socket in connections::outgoing() {
            self.switch.restore_flow(port, SavedFlow::established(socket.local, socket.remote));
        }
        Ok(interface.name)
    }

    fn add_bound_sockets(&mut self, interface: &Interface) -> io::Result<()> {
        let link = BoundLink::open(&bound_tap_name(interface), interface)?;
        let wakeup = link.as_fd().try_clone_to_owned()?;
        let port = self.switch.attach_bound_sockets().map_err(io::Error::other)?;
        self.bound = Some(port);
        self.set_link(port, Box::new(link), false, Some(wakeup))
    }

    fn add_vms(&mut self, plan: &Plan) -> Result<(), Error> {
        for (id, (vm, tap)) in (HOST + 1..).zip(&plan.vms) {
            let addresses = Some(vm.addresses.clone()).filter(|it| !it.is_empty());
            let port = self.switch.attach(
                EndpointConfig {
                    addresses,
                    grants: vm.grants.clone(),
                    identity: Some(id),
                    ..EndpointConfig::default()
                },
                &vm.rules,
            )?;
            // The VM's monitor holds the TAP's descriptor, so the switch puts a macvtap on top.
            if let Some(tap) = tap {
                let macvtap = Macvtap::create(&macvtap_name(tap), tap, None)
                    .map_err(host_error("take over a VM's TAP"))?;
                self.set_descriptor_link(port, macvtap, Framing::Virtio)
                    .map_err(host_error("wait for a VM's frames"))?;
            }
            self.ports.insert(id, port);
        }
        Ok(())
    }
}

/// Prepares the host's TAP for the addresses and routes that the control process gives it.
fn configure_host(tap: &Interface, mac: Mac, mtu: u16) -> io::Result<()> {
    tap.configure("ipv6", "accept_ra", "0")?;
    tap.configure("ipv6", "accept_dad", "0")?;
    // Only the switch can put a packet for the loopback here, and only for a granted port.
    tap.configure("ipv4", "route_localnet", "1")?;
    // A guest's replies to the host come from the host's own address. The switch lets no such
    // packet in from the wire.
    tap.configure("ipv4", "accept_local", "1")?;
    tap.configure("ipv4", "rp_filter", "2")?;
    tap.bring_up(Some((mac, mtu.into())))
}
