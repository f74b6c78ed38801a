//! What happens on the network that an operator should hear of.

use core::{fmt, net::IpAddr};

use pinnace_dma::Mac;

/// Something that has gone wrong on the network, or right again. It displays as a line for a console.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// This router answers neither ARP nor neighbour discovery.
    RouterUnreachable(IpAddr),
    /// A router that was unreachable answers.
    RouterReachable(IpAddr),
    /// The node with this MAC address uses one of our addresses, which we keep.
    AddressDefended(IpAddr, Mac),
    /// The node with this MAC address uses one of our addresses, which we have given up for now.
    AddressTaken(IpAddr, Mac),
    /// The lease of this address was declined, because the address is taken.
    LeaseDeclined(IpAddr),
    /// The lease has run out.
    LeaseExpired,
    /// No DHCP server has answered so far.
    NoDhcpServer,
}

impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RouterUnreachable(router) => write!(
                out,
                "warning: cannot reach the router {router}, which does not answer on this link; check its address, the cable and the VLAN"
            ),
            Self::RouterReachable(router) => write!(out, "The router {router} answers now"),
            Self::AddressDefended(address, mac) => write!(
                out,
                "warning: address conflict: {mac} also uses {address}; give one of the two another address"
            ),
            Self::AddressTaken(address, mac) => write!(
                out,
                "warning: address conflict: {address} is already in use by {mac}, so it is not used here"
            ),
            Self::LeaseDeclined(address) => {
                write!(out, "warning: declined the lease of {address}, and will ask for another")
            }
            Self::LeaseExpired => {
                out.write_str("warning: the DHCP lease has run out, and no server has renewed it")
            }
            Self::NoDhcpServer => out.write_str(
                "warning: no DHCP server has answered yet; if there is none, give a fixed address",
            ),
        }
    }
}
