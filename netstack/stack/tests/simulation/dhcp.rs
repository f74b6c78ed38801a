//! The DHCP client against a scripted server, with each form that its options may take.

use pinnace_stack::Event;

use crate::{
    bed::mac,
    link::{Link, Sent, UDP, address, arp, octets, packet},
};

const LEASED: &str = "10.0.0.77";
const SERVER: &str = "10.0.0.254";
const CLIENT: &str = "192.0.2.9";
const MASK: [u8; 6] = [1, 4, 255, 255, 255, 0];
const ROUTER: [u8; 6] = [3, 4, 10, 0, 0, 254];
/// A lease of 100 seconds.
const TIME: [u8; 6] = [51, 4, 0, 0, 0, 100];
const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const DECLINE: u8 = 4;
const ACK: u8 = 5;
const NAK: u8 = 6;

fn link() -> Link {
    let alive = [(SERVER, 254), ("10.0.0.253", 253), ("172.16.0.1", 172), ("10.5.5.5", 5)];
    Link::new(|config| (config.dhcp, config.addresses) = (true, Vec::new()), &alive)
}

/// The client's messages among `sent`.
fn messages(sent: Vec<Sent>) -> Vec<Sent> {
    sent.into_iter().filter(|it| it.protocol == UDP && it.payload[..4] == [0, 68, 0, 67]).collect()
}

fn kind(message: &Sent) -> u8 {
    assert_eq!(message.payload[248..250], [53, 1]);
    message.payload[250]
}

/// Answers `request`. `file` is the start of the field of that name.
fn reply(request: &Sent, kind: u8, options: &[u8], file: &[u8]) -> Vec<u8> {
    let mut message = request.payload[8..248].to_vec();
    message[0] = 2;
    message[16..20].copy_from_slice(&octets(LEASED));
    message[108..][..file.len()].copy_from_slice(file);
    message.extend([&[53, 1, kind, 54, 4][..], &octets(SERVER), options].concat());
    let len = u16::try_from(8 + message.len()).unwrap().to_be_bytes();
    packet(254, [SERVER, LEASED], UDP, &[&[0, 67, 0, 68][..], &len, &[0, 0], &message].concat())
}

fn lease_with_file(link: &mut Link, options: &[u8], file: &[u8]) {
    let discover = messages(link.run(0)).pop().unwrap();
    let request = messages(link.send(reply(&discover, OFFER, options, file))).pop().unwrap();
    assert_eq!([kind(&discover), kind(&request)], [DISCOVER, REQUEST]);
    link.send(reply(&request, ACK, options, file));
    assert!(link.has(LEASED));
}

fn leased(options: &[&[u8]]) -> Link {
    let mut link = link();
    lease_with_file(&mut link, &options.concat(), &[]);
    link
}

#[test]
fn the_router_is_found_in_every_form_that_a_server_may_name_it() {
    let lone = &[1, 4, 255, 255, 255, 255][..];
    for (options, router) in [
        (vec![&MASK[..], &ROUTER], 254),
        (vec![lone, &[3, 4, 172, 16, 0, 1]], 172),
        (vec![&MASK, &[3, 8, 10, 0, 0, 253, 10, 0, 0, 254]], 253),
        (vec![&ROUTER, &[0, 0, 255, 3, 4]], 254),
        (vec![&MASK, &[121, 5, 0, 10, 0, 0, 253], &ROUTER], 253),
        (vec![&MASK, &[249, 5, 0, 10, 0, 0, 253]], 253),
        (vec![lone, &[121, 14, 32, 172, 16, 0, 1, 0, 0, 0, 0, 0, 172, 16, 0, 1]], 172),
        (vec![&MASK, &[121, 2, 0, 10], &TIME, &[121, 3, 0, 0, 253]], 253),
        (vec![&MASK, &[121, 8, 24, 192, 0, 2, 10, 0, 0, 253], &ROUTER], 253),
        (vec![&MASK, &[121, 6, 8, 11, 10, 0, 0, 253], &ROUTER], 254),
        (vec![&MASK, &[121, 3, 40, 1, 2], &ROUTER], 254),
        (vec![&MASK, &[33, 8, 192, 0, 2, 0, 10, 0, 0, 253], &ROUTER], 253),
    ] {
        assert_eq!(leased(&options).ping([CLIENT, LEASED]), Some(router), "{options:?}");
    }
    let mut overloaded = link();
    lease_with_file(&mut overloaded, &[52, 1, 1, 255], &[&MASK[..], &ROUTER, &[255]].concat());
    assert_eq!(overloaded.ping([CLIENT, LEASED]), Some(254));
}

#[test]
fn a_route_with_no_router_is_on_the_link() {
    let mut link = leased(&[&MASK, &[121, 12, 16, 10, 5, 0, 0, 0, 0, 0, 10, 0, 0, 254]]);
    assert_eq!(
        [link.ping(["10.5.5.5", LEASED]), link.ping([CLIENT, LEASED])],
        [Some(5), Some(254)]
    );
}

#[test]
fn the_mtu_and_the_name_servers_are_taken_and_an_impossible_mtu_is_not() {
    for (mtu, mss) in [(1400u16, 1360), (9001, 1460), (68, 1460)] {
        let mut link = leased(&[
            &MASK,
            &ROUTER,
            &[26, 2],
            &mtu.to_be_bytes(),
            &[6, 8, 10, 0, 0, 53, 10, 0, 0, 54],
        ]);
        assert_eq!(link.mss([CLIENT, LEASED]), mss);
        assert_eq!(link.node.stack.name_servers(), ["10.0.0.53", "10.0.0.54"].map(address));
    }
}

#[test]
fn a_renewal_keeps_what_it_does_not_repeat_and_changes_what_it_does() {
    let mut link = leased(&[&MASK, &ROUTER, &TIME]);
    for (options, router) in [(&MASK, 254), (&[3, 4, 10, 0, 0, 253], 253)] {
        let [renewal] = messages(link.run(50_000)).try_into().unwrap();
        assert_eq!((renewal.destination, renewal.to), (address(SERVER), mac(254)));
        link.send(reply(&renewal, ACK, &[&options[..], &TIME].concat(), &[]));
        assert_eq!(link.ping([CLIENT, LEASED]), Some(router));
    }
}

#[test]
fn a_lease_that_nobody_renews_is_rebound_by_broadcast_and_then_dropped() {
    let mut link = leased(&[&MASK, &ROUTER, &TIME]);
    assert!(messages(link.run(87_000)).iter().all(|it| it.to == mac(254)));
    let rebinding = messages(link.run(12_000));
    assert!(
        rebinding.last().unwrap().destination == address("255.255.255.255") && link.has(LEASED)
    );
    assert_eq!(messages(link.run(1000)).last().map(kind), Some(DISCOVER));
    assert_eq!((link.has(LEASED), link.events()), (false, vec![Event::LeaseExpired]));
}

#[test]
fn an_endless_lease_is_never_renewed_and_one_that_is_refused_on_a_new_link_is_dropped() {
    let mut link = leased(&[&MASK, &[51, 4, 255, 255, 255, 255]]);
    assert!(messages(link.run(10_000_000)).is_empty());
    link.node.stack.link_restored();
    let request = messages(link.run(0)).pop().unwrap();
    assert_eq!(
        messages(link.send(reply(&request, NAK, &[], &[]))).last().map(kind),
        Some(DISCOVER)
    );
    assert!(!link.has(LEASED));
}

#[test]
fn an_address_that_another_node_has_is_declined_and_never_announced() {
    let mut link = link();
    link.alive.push((LEASED, 9));
    let discover = messages(link.run(0)).pop().unwrap();
    let request = messages(link.send(reply(&discover, OFFER, &MASK, &[]))).pop().unwrap();
    let [decline] = messages(link.send(reply(&request, ACK, &MASK, &[]))).try_into().unwrap();
    assert!(kind(&decline) == DECLINE && decline.source.is_unspecified() && !link.has(LEASED));
    assert_eq!(
        link.events(),
        [Event::AddressTaken(address(LEASED), mac(9)), Event::LeaseDeclined(address(LEASED))]
    );
    assert!(link.arps.iter().all(|frame| frame[28..32] == [0; 4]));
    assert!(messages(link.run(9_999)).is_empty());
    assert_eq!(messages(link.run(1)).last().map(kind), Some(DISCOVER));
}

#[test]
fn a_lease_in_use_is_defended_once_and_given_up_at_a_second_conflict() {
    let mut link = leased(&[&MASK, &ROUTER]);
    link.run(10_000);
    for keeps in [true, false] {
        link.send(arp(9, 1, [LEASED, LEASED]));
        assert_eq!(link.has(LEASED), keeps);
    }
}

#[test]
fn replies_to_others_are_ignored_and_silence_is_reported_once() {
    let mut link = link();
    let mut discover = messages(link.run(0)).pop().unwrap();
    discover.payload[12] ^= 1;
    assert!(messages(link.send(reply(&discover, OFFER, &MASK, &[]))).is_empty());
    assert!((12..=20).contains(&messages(link.run(60_000)).len()));
    assert_eq!(link.events(), [Event::NoDhcpServer]);
}

#[test]
fn a_renewal_with_only_a_router_replaces_the_classless_routes() {
    let mut link = leased(&[&MASK, &[121, 5, 0, 10, 0, 0, 253], &TIME]);
    let renewal = messages(link.run(50_000)).pop().unwrap();
    link.send(reply(&renewal, ACK, &ROUTER, &[]));
    assert_eq!(link.ping([CLIENT, LEASED]), Some(254));
}

#[test]
fn a_lease_is_confirmed_for_a_minute_on_a_new_link_that_does_not_forward_at_first() {
    let mut link = leased(&[&MASK, &[51, 4, 0, 1, 0, 0]]);
    link.node.stack.link_restored();
    link.run(40_000);
    assert_eq!(messages(link.run(5_000)).last().map(kind), Some(REQUEST));
    link.run(30_000);
    assert!(messages(link.run(3_600_000)).is_empty() && link.has(LEASED));
}

#[test]
fn a_request_repeats_the_seconds_of_its_discover() {
    let mut link = link();
    let discover = messages(link.run(5_000)).pop().unwrap();
    link.send(reply(&discover, OFFER, &MASK, &[]));
    let request = messages(link.run(5_000)).pop().unwrap();
    assert_eq!((kind(&request), &request.payload[16..18]), (REQUEST, &discover.payload[16..18]));
}

#[test]
fn a_lease_is_probed_three_times_and_then_announced_twice() {
    let mut link = leased(&[&MASK]);
    link.run(60_000);
    let for_lease = link.arps.iter().filter(|frame| frame[38..42] == octets(LEASED));
    let is_probe = Vec::from_iter(for_lease.map(|frame| frame[28..32] == [0; 4]));
    assert_eq!(is_probe, [true, true, true, false, false]);
}
