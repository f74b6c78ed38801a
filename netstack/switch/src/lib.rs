//! The forwarding logic of the L4 switch, which lets many network stacks share one IP address.
//! It does no I/O of its own: the caller passes in each [`Link`](pinnace_dma::Link) and the time.
//!
//! A [`Switch`] has numbered ports. [`PortId::UPLINK`] connects to the network, and every other
//! port connects to an *endpoint*: a guest, a program or the host's kernel. No endpoint is trusted.
//!
//! An incoming packet goes to the endpoint that owns its *flow*, which the switch learns from
//! outgoing traffic. Without a flow it goes to the endpoint that has claimed its TCP or UDP port
//! with a [`Rule`]. Any other packet is dropped, and counted by [`DropReason`]. If two endpoints
//! pick the same source port, the switch translates one of them. It answers ARP and neighbour
//! discovery itself.
//!
//! # Order of calls
//!
//! 1. Create the switch from a [`Config`], and [`attach`](Switch::attach) endpoints at any time.
//!    [`claim`](Switch::claim) and [`release`](Switch::release) change their rules.
//! 2. Call [`receive`](Switch::receive) for each port that may have frames.
//! 3. Call [`transmit`](Switch::transmit) for each port that
//!    [`next_pending_port`](Switch::next_pending_port) returns, and again for the uplink while it
//!    [is congested](Switch::is_uplink_congested).
//! 4. Call [`tick`](Switch::tick) once every [`Switch::TICK`], and
//!    [`send_resets`](Switch::send_resets) until it has nothing left.
//!
//! For a restart, [`save_flows`](Switch::save_flows) of the old switch feeds
//! [`restore_flow`](Switch::restore_flow) of the new one.
//!
//! # Workers
//!
//! To use several cores, make one switch for each [`Worker`], with some of the uplink's queues and a
//! link to each other worker. Attach every endpoint to all of them in the same order, and change its
//! rules in all of them. Only the worker that its [`EndpointConfig`] names gets its link. Each round
//! also calls [`receive_from_worker`](Switch::receive_from_worker), and
//! [`transmit_to_worker`](Switch::transmit_to_worker) for each
//! [`next_pending_worker`](Switch::next_pending_worker). The other workers must
//! [`apply`](Switch::apply) each [`next_change`](Switch::next_change).
//!
//! # Example
//!
//! One round of forwarding:
//!
//! ```
//! use pinnace_dma::{Link, LinkError};
//! use pinnace_switch::{PortId, Switch};
//! use pinnace_time::Instant;
//! use std::collections::BTreeMap;
//!
//! fn forward<L: Link>(
//!     switch: &mut Switch,
//!     links: &mut BTreeMap<PortId, L>,
//!     now: Instant,
//! ) -> Result<(), LinkError> {
//!     for (&port, link) in links.iter_mut() {
//!         switch.receive(port, link, now)?;
//!     }
//!     let congested = switch.is_uplink_congested().then_some(PortId::UPLINK);
//!     let mut next = congested.or_else(|| switch.next_pending_port());
//!     while let Some(port) = next {
//!         switch.transmit(port, links.get_mut(&port).map(|link| link as &mut dyn Link))?;
//!         next = switch.next_pending_port();
//!     }
//!     Ok(())
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod claims;
mod coalesce;
mod config;
mod drops;
mod endpoint;
mod flows;
mod fragments;
mod hash;
mod nat_ports;
mod packet;
mod port;
mod route;
mod switch;
mod tx_queue;
mod worker;

pub use config::{AddressPool, Config};
pub use drops::{DropReason, Drops};
pub use endpoint::{EndpointConfig, EndpointError};
pub use flows::SavedFlow;
pub use pinnace_wire::{Protocol, Report, Rule};
pub use port::PortId;
pub use switch::Switch;
pub use worker::{EndpointChange, Worker};
