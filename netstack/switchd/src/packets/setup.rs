//! Starts the packet processes of an uplink. The first opens every link while it has privileges, and
//! forks the others. Each then takes its own links, and confines itself.

use std::{
    collections::BTreeMap,
    fs::File,
    io, mem,
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
    time,
};

use pinnace_attach::{Line, Network};
use pinnace_linux::{BoundLink, Framing, Macvtap, Tap, Waiter};
use pinnace_sandbox::{
    Argument::{Fd, Int, Is, Lacks},
    Child, Policy, allow, privileges,
};
use pinnace_switch::{Config, EndpointConfig, PortId, SavedFlow, Switch, Worker};

use super::{
    Forwarder,
    links::{Links, UplinkQueues},
    mesh::{self, Peers},
    messages::{EndpointId, HOST, Message, fixed_worker},
    pcap::Pcap,
};
use crate::{
    connections,
    error::{Error, host_error},
    options::{Device, Options},
    plan::Plan,
};

/// The size of a worker's flow table, which takes about 120 MiB when it is full.
const MAX_FLOWS: usize = 1 << 20;
/// The token of the doorbell that other workers ring. No switch port has this number.
const MESH: u64 = 1 << 16;

/// What the first worker has made for all of them.
struct Inherited {
    /// Each worker's line to the control process.
    lines: Vec<Line>,
    links: Links,
    mesh: Vec<Peers>,
    pcap: Option<File>,
}

/// The body of an uplink's first packet process, which gets a line for each worker. It reports an
/// error to the control process, and returns its exit status.
pub fn main(options: &Options, plan: &Plan, lines: Vec<Line>, pcap: Option<File>) -> u8 {
    let (links, mesh) = match open(options, plan, &lines, pcap.as_ref()) {
        Ok(opened) => opened,
        Err(error) => return fail(&lines[0], &error),
    };
    let mut inherited = Some(Inherited { lines, links, mesh, pcap });
    let mut run = |worker| inherited.take().map_or(1, |it| run(options, plan, worker, it));
    // The others are forked first. They end with this process, or when their control sockets close.
    let (first, others): (Vec<_>, _) = Worker::all(options.workers).partition(|it| it.is_first());
    for worker in others {
        // If this fails, the control process finds that worker's control socket closed.
        mem::forget(Child::fork(|| run(worker)));
    }
    run(first[0])
}

fn open(
    options: &Options,
    plan: &Plan,
    lines: &[Line],
    pcap: Option<&File>,
) -> Result<(Links, Vec<Peers>), Error> {
    let stderr = io::stderr();
    let kept = lines.iter().map(AsFd::as_fd).chain([stderr.as_fd()]).chain(pcap.map(AsFd::as_fd));
    pinnace_sandbox::close_all_except(&Vec::from_iter(kept))
        .map_err(host_error("close descriptors"))?;
    rustix::thread::set_name(c"pinnace-packets").map_err(host_error("name the process"))?;
    let links = Links::open(options, plan)?;
    let mesh = mesh::create(options.workers, links.info);
    Ok((links, mesh.map_err(host_error("connect the workers"))?))
}

fn fail(control: &Line, error: &Error) -> u8 {
    let _ = control.send(&Message::Failed(error.to_string()), &[]);
    1
}

fn run(options: &Options, plan: &Plan, worker: Worker, inherited: Inherited) -> u8 {
    let (Inherited { mut lines, links, mut mesh, pcap }, index) =
        (inherited, worker.index().into());
    let (control, peers) = (Rc::new(lines.swap_remove(index)), mesh.swap_remove(index));
    drop((lines, mesh));
    // The control process takes the end of this socket to mean that the worker has let go of the
    // uplink, which it does only as it exits.
    mem::forget(Rc::clone(&control));
    let started = start(options, plan, worker, Rc::clone(&control), links, peers, pcap);
    started.and_then(|mut it| it.run()).map_or_else(|error| fail(&control, &error), |()| 0)
}

fn start(
    options: &Options,
    plan: &Plan,
    worker: Worker,
    control: Rc<Line>,
    Links { info: uplink, mut queues, host, bound, vms }: Links,
    Peers { bell, links: peers }: Peers,
    pcap: Option<File>,
) -> Result<Forwarder, Error> {
    let UplinkQueues { link, is_polled, wakeups } = queues.swap_remove(worker.index().into());
    // Dropping another worker's link would stop its NIC, or turn its TAP's offloads off.
    mem::forget(queues);
    let waiter = Waiter::new().map_err(host_error("wait for frames"))?;
    waiter.interrupt_on(&control).map_err(host_error("wait for commands"))?;
    let watched = wakeups.iter().try_for_each(|it| waiter.watch(it, 0));
    watched.and_then(|()| waiter.watch(&bell, MESH)).map_err(host_error("wait for frames"))?;
    // Each descriptor must stay open for as long as it is watched.
    mem::forget((wakeups, bell));
    let (addresses, gateways) = (plan.snapshot.addresses.clone(), plan.snapshot.gateways.clone());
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
        switch: Switch::for_worker(config, worker, Default::default()),
        worker,
        uplink,
        links: (0..=u8::MAX).map(|_| None).collect(),
        linked_ports: Vec::new(),
        peers,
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
    let host_tap = host.map(|tap| forwarder.add_host(plan, tap)).transpose()?;
    let bound = bound.map(|link| link.and_then(|link| forwarder.add_bound_sockets(link)));
    let bound_failure = bound.and_then(Result::err).map(|error| error.to_string());
    forwarder.add_vms(plan, vms)?;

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
        SYS_lseek();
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

impl Forwarder {
    /// Adds the host's kernel as an endpoint. Returns its TAP's name.
    fn add_host(&mut self, plan: &Plan, tap: Tap) -> Result<String, Error> {
        let (config, name) = (self.fixed_endpoint(HOST), tap.interface.name.clone());
        let port = self.switch.attach(EndpointConfig { is_host: true, ..config }, &plan.allowed)?;
        self.add_fixed_link(HOST, port, Some(tap))?;
        // A peer may be the next to speak on a connection that the host has already opened.
        for socket in connections::outgoing() {
            self.switch.restore_flow(port, SavedFlow::established(socket.local, socket.remote));
        }
        Ok(name)
    }

    fn add_bound_sockets(&mut self, link: BoundLink) -> io::Result<()> {
        let wakeup = link.as_fd().try_clone_to_owned()?;
        let port = self.switch.attach_bound_sockets().map_err(io::Error::other)?;
        if !self.worker.is_first() {
            mem::forget(link);
            return Ok(());
        }
        self.bound = Some(port);
        self.set_link(port, Box::new(link), false, Some(wakeup))
    }

    fn add_vms(&mut self, plan: &Plan, macvtaps: Vec<Option<Macvtap>>) -> Result<(), Error> {
        for ((id, (vm, _)), macvtap) in (HOST + 1..).zip(&plan.vms).zip(macvtaps) {
            let addresses = Some(vm.addresses.clone()).filter(|it| !it.is_empty());
            let config =
                EndpointConfig { addresses, grants: vm.grants.clone(), ..self.fixed_endpoint(id) };
            let port = self.switch.attach(config, &vm.rules)?;
            self.add_fixed_link(id, port, macvtap)?;
        }
        Ok(())
    }

    /// What the configurations of the host and the VMs have in common.
    fn fixed_endpoint(&self, id: EndpointId) -> EndpointConfig {
        let worker = fixed_worker(id, self.worker.count());
        EndpointConfig { identity: Some(id), worker, ..EndpointConfig::default() }
    }

    /// Records the port of the host or a VM, and reads its TAP if this is its worker.
    fn add_fixed_link(
        &mut self,
        id: EndpointId,
        port: PortId,
        tap: Option<impl AsFd + 'static>,
    ) -> Result<(), Error> {
        self.ports.insert(id, port);
        match tap {
            Some(tap) if fixed_worker(id, self.worker.count()) == self.worker.index() => self
                .set_descriptor_link(port, tap, Framing::Virtio)
                .map_err(host_error("wait for an endpoint's frames"))?,
            other => mem::forget(other),
        }
        Ok(())
    }
}
