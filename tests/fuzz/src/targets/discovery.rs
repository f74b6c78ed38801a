//! Fuzzes the parsers of neighbour, router, multicast and DHCP messages, and the DHCP client. The
//! stack's own target reaches them only with the right addresses, checksums and transaction IDs.

use std::time::Duration;

use pinnace_discovery::{
    dhcp::{self, Action, Client},
    membership::Query,
    neighbour::Message,
    router::{Advert, AdvertOption, Redirect},
};
use pinnace_dma::Pool;
use pinnace_time::Instant;
use pinnace_wire::{
    IpHeader,
    address::{check_address, is_unicast},
};

use crate::{
    Input,
    frames::{MAC, repaired, samples},
    input::step,
};

/// Runs every parser on one frame.
pub fn messages(input: &mut Input<'_>) {
    let (frame, pool) = (repaired(input.rest()), Pool::new(1, 0));
    let packet = frame.get(14..).unwrap_or_default();
    let check_neighbour = |message| match message {
        Ok(Message::Request(request)) => {
            assert!(!request.source.is_multicast());
            assert!(request.reply(MAC, MAC, false, &pool).is_some());
        }
        Ok(Message::Advert(advert)) => {
            assert!(is_unicast(advert.target) && advert.mac.is_none_or(|it| !it.is_multicast()));
        }
        Err(_) => {}
    };
    check_neighbour(Message::parse_arp(packet));
    let Ok(header) = IpHeader::parse_v4(packet).or(IpHeader::parse_v6(packet)) else { return };
    let Ok(message) = header.payload(packet) else { return };
    if let Ok(query) = Query::parse(&header, message) {
        assert!(query.max_delay < Duration::from_secs(9000));
    }
    if header.source.is_ipv6() {
        check_neighbour(Message::parse_v6(&header, message));
        assert!(Redirect::parse(&header, message).iter().all(|it| is_unicast(it.target)));
        for option in Advert::parse(&header, message).iter().flat_map(Advert::options) {
            if let AdvertOption::Route(net, preference, _) = option {
                assert!(net == net.trunc() && (-1..=1).contains(&preference));
            }
        }
    }
}

pub fn message_seeds() -> Vec<Vec<u8>> {
    samples([1, 2])
}

/// Answers a client's messages with any options, at any time.
pub fn client(input: &mut Input<'_>) {
    let mut now = Instant::default();
    let (mut client, mut request) = (Client::new(MAC, 1500, now), Vec::new());
    while let Some(step) = input.step() {
        let bytes = input.chunk();
        now = now + Duration::from_secs((1 << (step / 8)) - 1);
        while let Some(action) = client.poll(now, step.into()) {
            if let Action::Send(message) = action {
                assert!(dhcp::Message::parse(&message.bytes).is_ok());
                request = message.bytes;
            }
        }
        assert!(client.deadline() > now, "the client spins");
        // The bytes are the offered address, the start of the `file` field, and the options.
        match (step % 8, bytes.split_first_chunk::<12>()) {
            (0, _) => drop(client.decline(now)),
            (1, _) => client.link_restored(now),
            (_, Some((fields, options))) => {
                let mut reply = [&[2], &request[1..240], options].concat();
                reply[16..20].copy_from_slice(&fields[..4]);
                reply[108..116].copy_from_slice(&fields[4..]);
                dhcp::Message::parse(&reply).iter().for_each(|it| _ = client.on_message(it, now));
            }
            _ => drop(dhcp::Message::parse(bytes)),
        }
        if let Some(lease) = client.lease() {
            assert!(check_address(lease.net.into()).is_ok() && lease.routes().len() <= 128);
        }
    }
}

pub fn client_seeds() -> Vec<Vec<u8>> {
    let reply = |kind| {
        let fields = [10, 0, 0, 7, 3, 4, 10, 0, 0, 1, 255, 0];
        let lease =
            [53, 1, kind, 52, 1, 1, 1, 4, 255, 0, 0, 0, 51, 4, 0, 0, 0, 60, 58, 4, 0, 0, 0, 9];
        let routes = [121, 6, 8, 11, 10, 0, 0, 1, 33, 8, 12, 0, 0, 0, 10, 0, 0, 1, 26, 2, 5, 0];
        [&fields[..], &lease, &routes, &[6, 4, 10, 0, 0, 53]].concat()
    };
    vec![
        [
            step(2, &reply(2)),
            step(2, &reply(5)),
            step(34, &reply(5)),
            step(42, &reply(6)),
            step(0, &[]),
        ]
        .concat(),
    ]
}
