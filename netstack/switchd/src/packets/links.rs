//! Opens the links that need privileges: the uplink's queues, the host's TAPs and the VMs' macvtaps.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use pinnace_dma::{Filter, Link, LinkInfo, Mac};
use pinnace_linux::{
    BoundLink, FrameLink, Framing, Interface, Macvtap, Tap,
    xdp::{XdpLink, XdpProgram},
};

use crate::{
    error::{Error, host_error},
    options::{Device, Options},
    plan::{Plan, bound_tap_name, macvtap_name},
};

/// The links of one uplink, for all its workers.
pub struct Links {
    pub info: LinkInfo,
    /// The uplink's queues for each worker.
    pub queues: Vec<UplinkQueues>,
    pub host: Option<Tap>,
    /// The link of the host's sockets that are bound to the interface, if they should have one.
    pub bound: Option<io::Result<BoundLink>>,
    /// For each VM, a macvtap on its TAP, whose own descriptor the VM's monitor holds.
    pub vms: Vec<Option<Macvtap>>,
}

/// One worker's share of the uplink.
pub struct UplinkQueues {
    pub link: Box<dyn Link>,
    /// Whether the link's frames are in shared memory, and so can be polled.
    pub is_polled: bool,
    /// The descriptors that say when it has frames.
    pub wakeups: Vec<OwnedFd>,
}

impl Links {
    pub fn open(options: &Options, plan: &Plan) -> Result<Self, Error> {
        let (queues, marked) = open_uplink(options, plan)?;
        let info = queues[0].link.info();
        let host = (!options.no_host).then(|| open_host(info)).transpose()?;
        let bound = plan.followed().filter(|_| host.is_some() && plan.uplink.vlan == 0);
        let bound = bound.map(|it| marked.and_then(|()| BoundLink::open(&bound_tap_name(it), it)));
        let take_over = |tap| Macvtap::create(&macvtap_name(tap), tap, None);
        let vms = plan.vms.iter().map(|(_, tap)| tap.as_ref().map(take_over).transpose());
        let vms = vms.collect::<Result<_, _>>().map_err(host_error("take over a VM's TAP"))?;
        Ok(Self { info, queues, host, bound, vms })
    }
}

/// Also returns whether the uplink's frames can be told from the host's own on the interface.
fn open_uplink(
    options: &Options,
    plan: &Plan,
) -> Result<(Vec<UplinkQueues>, io::Result<()>), Error> {
    let (workers, mut marked) = (usize::from(options.workers), Ok(()));
    let mtu = |interface: &Interface| u16::try_from(interface.mtu).unwrap_or(u16::MAX);
    let queues: io::Result<_> = match (&plan.uplink.device, &plan.interface) {
        (Device::Xdp(_), Some(interface)) => {
            let earlier = XdpProgram::pinned(&plan.pin_path()).ok();
            let links =
                XdpLink::open(interface, workers, earlier).map_err(host_error("set up AF_XDP"))?;
            if options.fail_closed && links[0].hook().is_new {
                // A previous pin belongs to an interface that has been deleted.
                let _ = std::fs::remove_file(plan.pin_path());
                links[0].hook().pin(&plan.pin_path()).map_err(host_error("pin the XDP program"))?;
            }
            let queues = |link: XdpLink| {
                let wakeups = duplicate(link.sockets())?;
                Ok(UplinkQueues { link: Box::new(link), is_polled: true, wakeups })
            };
            links.into_iter().map(queues).collect()
        }
        (Device::Macvtap(_), Some(interface @ Interface { mac: Some(mac), .. })) => {
            let macvtaps = Macvtap::take_over(&macvtap_name(interface), interface)
                .and_then(|it| it.into_queues(workers))
                .map_err(host_error("make a macvtap"))?;
            marked = macvtaps[0].mark_frames();
            let link = |it| FrameLink::new(it, Framing::Virtio, *mac, mtu(interface));
            macvtaps
                .into_iter()
                .map(|it| read_queue(it, |it| link(it).restoring_destination()))
                .collect()
        }
        (&Device::Vfio(address), _) => {
            // Endpoints may want any multicast group.
            let links =
                pinnace_vfio::open_queues(address, plan.uplink.mac, &Filter::PROMISCUOUS, workers)?;
            let queues = |(link, bell)| UplinkQueues { link, is_polled: true, wakeups: vec![bell] };
            Ok(links.into_iter().map(queues).collect())
        }
        _ => {
            let taps = Tap::open_queues(&plan.uplink.name(), workers)?;
            let mac = plan.uplink.mac.unwrap_or(taps[0].peer_mac());
            let mtu = mtu(&taps[0].interface);
            let link = |tap| FrameLink::new(tap, Framing::Virtio, mac, mtu);
            taps.into_iter().map(|tap| read_queue(tap, link)).collect()
        }
    };
    Ok((queues.map_err(host_error("wait for frames"))?, marked))
}

/// A queue whose frames are read from a descriptor.
fn read_queue<F: AsFd + 'static>(
    file: F,
    link: impl FnOnce(F) -> FrameLink<F>,
) -> io::Result<UplinkQueues> {
    let wakeups = duplicate([file.as_fd()])?;
    Ok(UplinkQueues { link: Box::new(link(file)), is_polled: false, wakeups })
}

fn duplicate<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Vec<OwnedFd>> {
    files.into_iter().map(|it| it.try_clone_to_owned()).collect()
}

/// Makes a new TAP for the host's kernel.
fn open_host(LinkInfo { mac, mtu, .. }: LinkInfo) -> Result<Tap, Error> {
    let tap = Tap::create("pinnace%d")?;
    configure_host(&tap.interface, mac, mtu).map_err(host_error("set up the host's TAP"))?;
    Ok(tap)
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
