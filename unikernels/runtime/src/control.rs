//! The guest's end of the control channel. With no tender, its messages go to the serial port and the screen.

use std::{collections::VecDeque, net::IpAddr, task::Waker};

use pinnace_abi::{MAX_MESSAGE, MessagePart, TicketKey, ToGuest, ToHost};
use pinnace_ring::{Corrupt, Tag};
use pinnace_stack::IpNet;

use crate::platform::{Channel, print_line_directly, show_addresses};

/// Takes the encoded reply to a request for the host's store.
type Deliver = Box<dyn FnOnce(Vec<u8>)>;

pub struct Control {
    pub channel: Option<Channel>,
    /// The addresses that the tender has been told of.
    reported: Vec<IpAddr>,
    pub secrets: SecretsBuffer,
    pub ticket_keys: TicketKeys,
    /// The encoded requests for the host's store. Only the first has been sent.
    store_requests: VecDeque<(Vec<u8>, Deliver)>,
    /// How many of the first one's parts have been sent, and what has come of its reply.
    store_parts_sent: usize,
    store_reply: Vec<u8>,
}

impl Control {
    pub fn new(channel: Option<Channel>) -> Self {
        Self {
            channel,
            reported: Vec::new(),
            secrets: SecretsBuffer::default(),
            ticket_keys: TicketKeys::default(),
            store_requests: VecDeque::new(),
            store_parts_sent: 0,
            store_reply: Vec::new(),
        }
    }

    /// The next message from the tender. Keys are not returned, but moved out of the ring to
    /// `secrets` and `ticket_keys`.
    #[inline]
    pub fn receive(&mut self) -> Result<Option<ToGuest<'static>>, Corrupt> {
        let Some(channel) = &mut self.channel else { return Ok(None) };
        loop {
            let record = channel.receive_with(|record| {
                Some(match pinnace_abi::decode(record.payload.copy_to(&mut [0; MAX_MESSAGE])) {
                    Some(ToGuest::Drain) => Some(ToGuest::Drain),
                    Some(ToGuest::Link { up }) => Some(ToGuest::Link { up }),
                    Some(ToGuest::Report) => Some(ToGuest::Report),
                    Some(ToGuest::Abort) => Some(ToGuest::Abort),
                    Some(ToGuest::Replaced) => Some(ToGuest::Replaced),
                    Some(ToGuest::Leave) => Some(ToGuest::Leave),
                    Some(ToGuest::Scrape) => Some(ToGuest::Scrape),
                    Some(ToGuest::LinesLost(count)) => Some(ToGuest::LinesLost(count)),
                    Some(ToGuest::Secrets(part)) => {
                        self.secrets.add(part);
                        record.payload.erase();
                        None
                    }
                    Some(ToGuest::TicketKey(key)) => {
                        self.ticket_keys.add(key);
                        record.payload.erase();
                        None
                    }
                    Some(ToGuest::State(MessagePart { bytes, is_last })) => {
                        self.store_reply.extend_from_slice(bytes);
                        record.payload.erase();
                        if let Some((_, deliver)) = self.store_requests.pop_front_if(|_| is_last) {
                            deliver(std::mem::take(&mut self.store_reply));
                            self.store_parts_sent = 0;
                        }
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

    /// Sends a message to the tender. None needs an answer, so one that finds the ring full is dropped.
    pub fn send(&mut self, message: ToHost<'_>) {
        let Some(channel) = &mut self.channel else {
            match message {
                ToHost::Listening(port) => {
                    print_line_directly(format_args!("Listening on TCP port {port}"))
                }
                ToHost::AddressAdded(address) => {
                    print_line_directly(format_args!("Address {address}"))
                }
                ToHost::AddressRemoved(address) => {
                    print_line_directly(format_args!("Lost the address {address}"))
                }
                ToHost::Counter(name, value) => {
                    print_line_directly(format_args!("counter {name} {value}"))
                }
                ToHost::SecretsTaken
                | ToHost::WantsProxyHeaders(_)
                | ToHost::Metrics(_)
                | ToHost::ErrorLog(_)
                | ToHost::State(_) => true,
            };
            return;
        };
        if let Some(record) = pinnace_abi::encode(&message, &mut [0; MAX_MESSAGE]) {
            let _ = channel.send(Tag::default(), record);
        }
    }

    /// Queues a request for the host's store.
    pub fn ask_store(&mut self, request: Vec<u8>, deliver: Deliver) {
        self.store_requests.push_back((request, deliver));
    }

    /// Sends what fits in the ring of the first request for the store, and makes all messages visible.
    #[inline]
    pub fn flush(&mut self) {
        let Some(channel) = &mut self.channel else { return };
        if let Some((request, _)) = self.store_requests.front() {
            self.store_parts_sent += send_request(channel, request, self.store_parts_sent);
        }
        channel.flush();
    }

    pub fn send_metrics(&mut self, text: &str) {
        MessagePart::split(text.as_bytes()).for_each(|part| self.send(ToHost::Metrics(part)));
    }

    pub fn report_addresses(&mut self, nets: &[IpNet]) {
        let current: Vec<IpAddr> = nets.iter().map(IpNet::addr).collect();
        let earlier = std::mem::take(&mut self.reported);
        for &address in earlier.iter().filter(|address| !current.contains(address)) {
            self.send(ToHost::AddressRemoved(address));
        }
        for &address in current.iter().filter(|address| !earlier.contains(address)) {
            self.send(ToHost::AddressAdded(address));
        }
        if self.channel.is_none() {
            show_addresses(&current);
        }
        self.reported = current;
    }
}

/// Sends the parts of a request for the store from `first` on, and returns how many fit.
#[cold]
fn send_request(channel: &mut Channel, request: &[u8], first: usize) -> usize {
    let mut send = |part| {
        let buffer = &mut [0; MAX_MESSAGE];
        let record = pinnace_abi::encode(&ToHost::State(part), buffer);
        record.is_some_and(|record| channel.send(Tag::default(), record) == Ok(true))
    };
    MessagePart::split(request).skip(first).take_while(|&part| send(part)).count()
}

/// The ticket keys of the previous, the current and the next period. Each new key overwrites the one
/// that has expired.
#[derive(Default)]
pub struct TicketKeys([Option<TicketKey>; 3]);

impl TicketKeys {
    fn slot(period: u64) -> usize {
        (period % 3) as usize
    }

    fn add(&mut self, key: TicketKey) {
        self.0[Self::slot(key.period)] = Some(key);
    }

    pub fn get(&self, period: u64) -> Option<[u8; 32]> {
        self.0[Self::slot(period)].filter(|it| it.period == period).map(|it| it.key)
    }
}

/// Gathers the parts of the keys that the tender sends.
#[derive(Default)]
pub struct SecretsBuffer {
    partial: Vec<u8>,
    pub complete: Option<Vec<u8>>,
    /// The task that waits for complete keys.
    pub waker: Option<Waker>,
}

impl SecretsBuffer {
    fn add(&mut self, MessagePart { bytes, is_last }: MessagePart<'_>) {
        self.partial.extend_from_slice(bytes);
        if is_last {
            self.complete = Some(std::mem::take(&mut self.partial));
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}
