//! The Linux host's side of a link: TAP interfaces, the shared memory and doorbells
//! of a ring, and the [`Pump`] that moves frames between the two without parsing them.

#![deny(unsafe_code)]

mod interface;
mod netlink;
mod pump;
mod route;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod tap;
mod waiter;

pub use interface::{Interface, Watch};
pub use pump::{Pump, PumpError};
pub use route::Route;
pub use shared::{Bell, SharedRing, sealed_memory};
pub use socket::unacknowledged;
pub use tap::{Tap, TapError};
pub use waiter::{Waiter, Woken};
