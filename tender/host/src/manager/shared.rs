//! What outlives each guest: the published ports, the TAP's pump and the metrics exporters.

use std::{net::TcpListener, os::fd::AsFd};

use pinnace_linux::{Tap, Waiter};
use pinnace_metrics::{Exposition, Kind};
use pinnace_sandbox::ExitStatus;
use rustix::net::sockopt;

use crate::{
    error::Error,
    event::Event,
    helper::{Helper, HelperSocket},
    metrics,
    network::{self, KeptNetwork},
    options::Network,
    pump,
    source::{Guest, RunOptions},
    status::Status,
};

pub struct Shared {
    /// The listeners of the published ports, in their order. A reload only adds or removes the last.
    listeners: Vec<TcpListener>,
    tap: Option<(Tap, Helper)>,
    /// Each replica's metrics exporter.
    exporters: Vec<Helper>,
}

impl Shared {
    /// Starts the helpers. `waiter` then wakes when one ends.
    pub fn open(
        guest: &mut Option<Guest>,
        options: &RunOptions,
        waiter: &Waiter,
        observer: &dyn Fn(Event<'_>),
    ) -> Result<Self, Error> {
        let failed = |error| Error::Setup("start the network", error);
        let mut shared = Self { listeners: Vec::new(), tap: None, exporters: Vec::new() };
        for (number, mut address) in (0..options.replicas).zip(options.metrics.into_iter().cycle())
        {
            if address.port() != 0 {
                address.set_port(address.port().saturating_add(number.into()));
            }
            let failed = |cause| Error::Metrics(address, cause);
            let listener = network::listen(address, |it| {
                sockopt::set_socket_reuseport(it, options.shares_metrics)
            });
            let listener = listener.map_err(failed)?;
            observer(Event::ServingMetrics(listener.local_addr().map_err(failed)?));
            shared.exporters.push(metrics::start(listener).map_err(failed)?);
        }
        if let Some(Network::Tap(name, _)) = guest.as_ref().and_then(Guest::kept_network) {
            let tap = Tap::open(name)?;
            let pump = pump::start(&tap, || *guest = None).map_err(failed)?;
            shared.tap = Some((tap, pump));
        }
        shared
            .helpers()
            .flat_map(|it| &it.child)
            .try_for_each(|it| waiter.watch(it, 0))
            .map_err(failed)?;
        Ok(shared)
    }

    fn helpers(&self) -> impl Iterator<Item = &Helper> {
        self.tap.iter().map(|(_, pump)| pump).chain(&self.exporters)
    }

    /// What one replica of `guest` gets: its network, and the socket of its exporter.
    pub fn lend(
        &mut self,
        guest: &Guest,
        replica: u8,
    ) -> Result<(KeptNetwork<'_>, Option<HelperSocket>), Error> {
        let failed = |error| Error::Setup("start the network", error);
        let mut network = KeptNetwork::default();
        if let Some(Network::Published(ports)) = guest.kept_network() {
            for (index, port) in ports.iter().enumerate() {
                if index == self.listeners.len() {
                    self.listeners.push(network::publish(port.host)?);
                }
                network
                    .listeners
                    .push((self.listeners[index].try_clone().map_err(failed)?, port.guest));
            }
        }
        if let Some((tap, pump)) = &self.tap {
            network.tap = Some((tap, pump.socket.try_clone().map_err(failed)?));
        }
        let exporter = self.exporters.get(usize::from(replica)).map(|it| it.socket.try_clone());
        Ok((network, exporter.transpose().map_err(failed)?))
    }

    /// Closes all but the first `count` published ports.
    pub fn keep_ports(&mut self, count: usize) {
        self.listeners.truncate(count);
    }

    /// A helper that has ended, and how. It is reported once.
    pub fn ended_helper(&self) -> Option<(&Helper, ExitStatus)> {
        self.helpers().find_map(|it| Some((it, it.try_wait().ok()??)))
    }

    /// Has each exporter show `status` beside the guests' metrics.
    pub fn export(&self, status: &Status) {
        let mut text = Exposition::default();
        let labels = [("name", &*status.name), ("hash", &status.hash)];
        text.family("image_info", Kind::Gauge, "The name and the hash of the image that serves.")
            .sample(&labels, 1);
        text.family("image_start_time_seconds", Kind::Gauge, "When that image began to run.")
            .sample(&[], status.start_time);
        let mut reloads = text.family("reloads", Kind::Counter, "Reloads, by their result.");
        reloads.sample(&[("result", "success")], status.reloads);
        reloads.sample(&[("result", "failure")], status.failed_reloads);
        text.family("restarts", Kind::Counter, "Guests that died and were started again.")
            .sample(&[], status.restarts);
        let text = String::from(text);
        self.exporters.iter().for_each(|it| metrics::set_manager_metrics(it, text.clone()));
    }

    /// Lets the pump send its last resets, and ends the helpers.
    pub fn close(self) {
        if let Some((_tap, Helper { socket, child: Some(child), .. })) = self.tap {
            // A supervisor that has been killed may have left a copy of this socket open.
            let _ = rustix::net::shutdown(socket.as_fd(), rustix::net::Shutdown::Both);
            let _ = child.wait();
        }
    }
}
