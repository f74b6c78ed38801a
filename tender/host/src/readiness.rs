//! Decides when a guest that has just started is given clients.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

/// How long a guest on standby has for the rest of its ports and addresses, once it serves on one.
const SETTLE_TIME: Duration = Duration::from_secs(3);
/// How long a guest whose ports are unknown must run without listening to count as started.
const SILENT_TIME: Duration = Duration::from_secs(1);

/// What a guest must report before it is ready.
pub struct Readiness {
    /// Whether clients are held back until the guest is ready. The first guest gets them at once.
    pub is_standby: bool,
    /// The ports and the addresses that the guest has not reported yet.
    ports: Vec<u16>,
    addresses: Vec<IpAddr>,
    is_serving: bool,
    /// When the guest counts as ready, whatever is missing.
    deadline: Option<Instant>,
    is_done: bool,
}

impl Readiness {
    pub fn new(is_standby: bool, ports: Vec<u16>, addresses: Vec<IpAddr>) -> Self {
        let silent_time = if is_standby { SILENT_TIME } else { Duration::ZERO };
        let deadline = ports.is_empty().then(|| Instant::now() + silent_time);
        Self { is_standby, ports, addresses, is_serving: false, deadline, is_done: false }
    }

    pub fn listening(&mut self, port: u16) {
        self.ports.retain(|&it| it != port);
    }

    pub fn address_added(&mut self, address: IpAddr) {
        self.addresses.retain(|&it| it != address);
    }

    /// Records that clients can reach the guest at some port and address.
    pub fn serving(&mut self) {
        self.is_serving = true;
        self.deadline.get_or_insert_with(|| Instant::now() + SETTLE_TIME);
    }

    /// Returns true once, when the guest has become ready.
    pub fn poll(&mut self, now: Instant) -> bool {
        let is_whole = !self.is_standby || self.ports.is_empty() && self.addresses.is_empty();
        let is_ready = self.is_serving && is_whole || self.deadline.is_some_and(|it| it <= now);
        is_ready && !std::mem::replace(&mut self.is_done, true)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| !self.is_done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_on_standby_is_ready_with_all_its_ports_and_addresses_or_a_while_after_the_first() {
        let (address, now) = (IpAddr::from([10, 0, 0, 2]), Instant::now());
        let [mut whole, mut partial] =
            [(); 2].map(|()| Readiness::new(true, vec![80, 443], vec![address]));
        for readiness in [&mut whole, &mut partial] {
            assert!(!readiness.poll(now + 100 * SETTLE_TIME));
            readiness.listening(80);
            readiness.address_added(address);
            readiness.serving();
            assert!(!readiness.poll(now));
        }
        whole.listening(443);
        assert!(whole.poll(now) && !whole.poll(now));
        assert!(partial.poll(Instant::now() + SETTLE_TIME));
    }
}
