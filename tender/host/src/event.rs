//! What the tender tells its caller while a guest runs, and when it ends.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

/// Something that the operator may want to know. Its text is [`printable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The guest printed a line.
    Console(&'a str),
    /// The guest's TCP port can now be reached at this address.
    Serving(u16, SocketAddr),
    /// The Solo5 guest's device of this name needs these addresses and routers.
    NeedsAddresses(&'a str, &'a [IpNet], &'a [IpAddr]),
    /// Or it needs this address, which DHCP offers it.
    OffersAddress(&'a str, IpNet),
    /// This address leads to the Solo5 guest's TCP port, whether or not it listens.
    Forwarding(u16, SocketAddr),
    /// The guest is about to ask for an address on the network of this name.
    AwaitingDhcp(&'a str),
    /// There were too few huge pages for the cards' memory, which would take this many.
    NoHugePages(usize),
    /// The site is too large to copy, and its file cannot be leased, for this reason. So a write
    /// to the file may reach the guest before the guest is stopped.
    NoLease(&'a str),
    /// The guest no longer has this address.
    AddressLost(IpAddr),
    /// The TAP of this name is down.
    LinkDown(&'a str),
    /// It is up again.
    LinkUp(&'a str),
    /// The switch has gone.
    SwitchLost,
    /// It is there, but refuses the guest for this reason.
    SwitchRefused(&'a str),
    /// The guest has its place again.
    SwitchBack,
    /// The guest listens on a port that the switch does not lead to it.
    PortNotForwarded(u16),
    /// Its metrics can be had at this address of the host.
    ServingMetrics(SocketAddr),
    /// It uses the keys that were read after SIGHUP.
    Reloaded,
    /// Something is wrong with its keys.
    Warning(&'a str),
    /// The guest has been asked to finish.
    Draining,
    /// One counter, in answer to SIGUSR1.
    Counter(&'a str, u64),
}

/// How a guest came to its end, if nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// By itself, with this status.
    Exited(u8),
    /// This signal asked for it, and the guest's ABI has no way to pass that on.
    Stopped(i32),
}
