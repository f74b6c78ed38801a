//! What the tender tells its caller while a guest runs, and when it ends.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;

/// Something that the operator may want to know. Text that came from the guest has been
/// escaped by [`printable`](crate::printable).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The guest printed a line.
    Console(&'a str),
    /// The guest has written a line to its error log.
    ErrorLog(&'a str),
    /// The guest's TCP port can now be reached at this address.
    Serving(u16, SocketAddr),
    /// The Solo5 guest's device of this name needs these addresses and routers.
    NeedsAddresses(&'a str, &'a [IpNet], &'a [IpAddr]),
    /// The Solo5 guest's device of this name needs this address, which DHCP offers it.
    OffersAddress(&'a str, IpNet),
    /// This address is forwarded to the Solo5 guest's TCP port, whether or not the guest listens.
    Forwarding(u16, SocketAddr),
    /// The guest is about to ask for an address on the network of this name.
    AwaitingDhcp(&'a str),
    /// There were too few huge pages for the NICs' DMA memory, which needs this many.
    NoHugePages(usize),
    /// The site is too large to copy, and its file cannot be leased, for this reason. So a write
    /// to the file may reach the guest before the guest is stopped.
    NoLease(&'a str),
    /// The guest no longer has this address.
    AddressLost(IpAddr),
    /// The TAP of this name is down.
    LinkDown(&'a str),
    /// The TAP of this name is up again.
    LinkUp(&'a str),
    /// The connection to the switch is lost.
    SwitchLost,
    /// The switch is running, but refuses to take the guest back, for this reason.
    SwitchRefused(&'a str),
    /// The guest has rejoined the switch.
    SwitchBack,
    /// The guest listens on a port that the switch does not forward to it.
    PortNotForwarded(u16),
    /// The guest's metrics are served at this address of the host.
    ServingMetrics(SocketAddr),
    /// The guest has started to use the keys that were read after SIGHUP.
    Reloaded,
    /// A reload has replaced the guest by one of the image with this name and hash.
    Replaced(&'a str, &'a str),
    /// A reload cannot begin until one of the many guests that are draining has ended.
    ReloadWaits,
    /// A reload has found nothing to change.
    Unchanged,
    /// A reload has failed, for this reason.
    ReloadFailed(&'a str),
    /// A guest that was replaced has not finished within this time.
    ReplacedGuestCut(Duration),
    /// A guest has died, and is started again after this time.
    Restarting(Duration),
    /// The key reader has a warning.
    Warning(&'a str),
    /// The guest has been asked to finish.
    Draining,
    /// One counter, in answer to SIGUSR1.
    Counter(&'a str, u64),
}

/// How a guest ended, if nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// The guest exited with this status.
    Exited(u8),
    /// The supervisor received this signal and killed the guest, whose ABI has no way to drain.
    Stopped(i32),
}
