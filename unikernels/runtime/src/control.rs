//! The guest's end of the control channel.

use alloc::vec::Vec;
use core::net::IpAddr;

use pinnace_abi::{MAX_MESSAGE, ToGuest, ToHost};
use pinnace_ring::{Corrupt, Tag};
use pinnace_stack::IpNet;

use crate::platform::Channel;

pub struct Control {
    pub channel: Channel,
    /// The addresses that the tender has been told of.
    reported: Vec<IpAddr>,
}

impl Control {
    pub fn new(channel: Channel) -> Self {
        Self { channel, reported: Vec::new() }
    }

    #[inline]
    pub fn receive(&mut self) -> Result<Option<ToGuest>, Corrupt> {
        loop {
            let record = self.channel.receive_with(|record| {
                Some(pinnace_abi::decode(record.payload.copy_to(&mut [0; MAX_MESSAGE])))
            })?;
            if record != Some(None) {
                return Ok(record.flatten());
            }
        }
    }

    /// Every message is only news, so one that the tender has no room for is left out.
    pub fn send(&mut self, message: ToHost<'_>) {
        if let Some(record) = pinnace_abi::encode(&message, &mut [0; MAX_MESSAGE]) {
            let _ = self.channel.send(Tag::default(), record);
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
