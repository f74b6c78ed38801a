//! The guest's end of the control channel. With no tender, its news goes to the console.

use alloc::vec::Vec;
use core::net::IpAddr;

use pinnace_abi::{MAX_MESSAGE, ToGuest, ToHost};
use pinnace_ring::{Corrupt, Tag};
use pinnace_stack::IpNet;

use crate::{
    platform::{Channel, print_serial},
    secrets::Inbox,
};

pub struct Control {
    pub channel: Option<Channel>,
    /// The addresses that the tender has been told of.
    reported: Vec<IpAddr>,
    pub secrets: Inbox,
}

impl Control {
    pub fn new(channel: Option<Channel>) -> Self {
        Self { channel, reported: Vec::new(), secrets: Inbox::default() }
    }

    /// Secrets are put aside, and not returned.
    #[inline]
    pub fn receive(&mut self) -> Result<Option<ToGuest<'static>>, Corrupt> {
        let Some(channel) = &mut self.channel else { return Ok(None) };
        loop {
            let record = channel.receive_with(|record| {
                Some(match pinnace_abi::decode(record.payload.copy_to(&mut [0; MAX_MESSAGE])) {
                    Some(ToGuest::Drain) => Some(ToGuest::Drain),
                    Some(ToGuest::Link { up }) => Some(ToGuest::Link { up }),
                    Some(ToGuest::Report) => Some(ToGuest::Report),
                    Some(ToGuest::Leave) => Some(ToGuest::Leave),
                    Some(ToGuest::Scrape) => Some(ToGuest::Scrape),
                    Some(ToGuest::Secrets(piece)) => {
                        self.secrets.add(piece);
                        None
                    }
                    None => None,
                })
            })?;
            if record != Some(None) {
                return Ok(record.flatten());
            }
        }
    }

    /// Every message is only news, so one that the tender has no room for is left out.
    pub fn send(&mut self, message: ToHost<'_>) {
        let Some(channel) = &mut self.channel else {
            match message {
                ToHost::Listening(port) => {
                    print_serial(format_args!("Listening on TCP port {port}"))
                }
                ToHost::AddressAdded(address) => print_serial(format_args!("Address {address}")),
                ToHost::AddressRemoved(address) => {
                    print_serial(format_args!("No longer at {address}"))
                }
                ToHost::Counter(name, value) => {
                    print_serial(format_args!("counter {name} {value}"))
                }
                ToHost::SecretsTaken | ToHost::Metrics(_) => true,
            };
            return;
        };
        if let Some(record) = pinnace_abi::encode(&message, &mut [0; MAX_MESSAGE]) {
            let _ = channel.send(Tag::default(), record);
        }
    }

    pub fn report_addresses(&mut self, nets: &[IpNet]) {
        let current: Vec<IpAddr> = nets.iter().map(IpNet::addr).collect();
        let earlier = core::mem::take(&mut self.reported);
        for &address in earlier.iter().filter(|address| !current.contains(address)) {
            self.send(ToHost::AddressRemoved(address));
        }
        for &address in current.iter().filter(|address| !earlier.contains(address)) {
            self.send(ToHost::AddressAdded(address));
        }
        self.reported = current;
    }
}
