//! Extension headers, fragments and multicast groups.

use pinnace_stack::DropReason;

use crate::link::{ICMP, ICMPV6, Link, Sent, TCP, address, octets, raw, summed, syn};

const ENDS: [&str; 2] = ["fd00::9", "fd00::1"];
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION: u8 = 60;

fn link() -> Link {
    let mut link = Link::new(|config| config.slaac = false, &[("fd00::9", 9), ("10.0.0.9", 9)]);
    link.node.stack.tcp().listen(80, 4).unwrap();
    link.run(10_000);
    link
}

/// What the stack answers, without its neighbour solicitations.
fn answers(link: &mut Link, first: u8, payload: &[u8]) -> Vec<Sent> {
    link.send(raw(9, ENDS, first, 64, payload))
        .into_iter()
        .filter(|it| !it.is(ICMPV6, 135))
        .collect()
}

fn fragment(next: u8, offset: usize, more: bool, data: &[u8]) -> Vec<u8> {
    let field = (u16::try_from(offset).unwrap() | u16::from(more)).to_be_bytes();
    [&[next, 0, field[0], field[1], 0, 0, 0, 7], data].concat()
}

fn echo(len: usize) -> Vec<u8> {
    summed(ENDS, ICMPV6, &[&[128, 0, 0, 0, 0, 1, 0, 1][..], &crate::bed::pattern(len)].concat())
}

#[test]
fn tcp_is_answered_behind_any_harmless_chain_of_headers() {
    let pad = |next| vec![next, 0, 1, 4, 0, 0, 0, 0];
    for (first, headers) in [
        (DESTINATION, pad(TCP)),
        (HOP_BY_HOP, pad(TCP)),
        (HOP_BY_HOP, vec![TCP, 0, 5, 2, 0, 0, 0, 0]),
        (DESTINATION, vec![TCP, 0, 0x1e, 4, 1, 2, 3, 4]),
        (HOP_BY_HOP, [pad(ROUTING), vec![DESTINATION, 0, 4, 0, 0, 0, 0, 0], pad(TCP)].concat()),
        (FRAGMENT, fragment(DESTINATION, 0, false, &pad(TCP))),
    ] {
        let sent =
            answers(&mut link(), first, &[&headers[..], &summed(ENDS, TCP, &syn())].concat());
        assert!(sent[0].protocol == TCP && sent[0].payload[13] == 0x12, "{headers:?}");
    }
}

#[test]
fn a_header_that_cannot_be_followed_gets_the_error_that_points_at_it() {
    for (first, headers, error) in [
        (DESTINATION, vec![TCP, 0, 0x9e, 4, 0, 0, 0, 0], Some((2, 42))),
        (DESTINATION, vec![TCP, 0, 0x5e, 4, 0, 0, 0, 0], None),
        (DESTINATION, vec![TCP, 0, 1, 9, 0, 0, 0, 0], None),
        (ROUTING, vec![TCP, 0, 0, 1, 0, 0, 0, 0], Some((0, 42))),
        (DESTINATION, vec![HOP_BY_HOP, 0, 1, 4, 0, 0, 0, 0], Some((1, 40))),
        (DESTINATION, [DESTINATION, 0, 1, 4, 0, 0, 0, 0].repeat(20), None),
        (253, vec![], Some((1, 6))),
        (59, vec![], None),
        (FRAGMENT, fragment(DESTINATION, 0, true, &[TCP, 9, 0, 0, 0, 0, 0, 0]), Some((3, 0))),
    ] {
        let sent =
            answers(&mut link(), first, &[&headers[..], &summed(ENDS, TCP, &syn())].concat());
        let found =
            Vec::from_iter(sent.iter().map(|it| (it.is(ICMPV6, 4), it.payload[1], it.payload[7])));
        assert_eq!(found, Vec::from_iter(error.map(|(code, at)| (true, code, at))), "{headers:?}");
    }
}

#[test]
fn a_long_ping_is_reassembled_in_any_order_and_answered_in_fragments_that_are_no_longer() {
    for (len, step) in [(1453, 1448), (9000, 1232), (65_000, 1448)] {
        let (mut link, request, mut sent) = (link(), echo(len), Vec::new());
        let mut pieces = Vec::from_iter(request.chunks(step).enumerate());
        pieces.rotate_left(1);
        pieces.insert(1, pieces[0]);
        for (index, data) in pieces {
            let more = (index + 1) * step < request.len();
            sent = answers(&mut link, FRAGMENT, &fragment(ICMPV6, index * step, more, data));
        }
        assert!(sent.iter().all(|it| it.payload.len() <= step));
        let reply = Vec::from_iter(sent.into_iter().flat_map(|it| it.payload));
        assert!(reply[0] == 129 && reply[4..] == request[4..]);
    }
}

#[test]
fn overlapping_fragments_void_their_packet_and_a_missing_one_is_reported_after_a_minute() {
    let (mut link, request) = (link(), echo(40));
    for (range, more) in [(0..24, true), (16..32, true), (24..48, false)] {
        assert!(
            answers(&mut link, FRAGMENT, &fragment(ICMPV6, range.start, more, &request[range]))
                .is_empty()
        );
    }
    assert!(link.run(60_000).is_empty(), "without a first fragment there is nothing to quote");
    answers(&mut link, FRAGMENT, &fragment(ICMPV6, 0, true, &request[..24]));
    assert!(link.run(60_000).iter().any(|it| it.is(ICMPV6, 3) && it.payload[1] == 1));
    assert_eq!(link.node.stack.drops()[DropReason::BadFragment], 3);
}

#[test]
fn a_discovery_message_in_a_fragment_is_ignored() {
    let solicitation =
        summed(ENDS, ICMPV6, &[&[135, 0, 0, 0, 0, 0, 0, 0][..], &octets(ENDS[1])].concat());
    let mut link = link();
    assert_eq!(link.send(raw(9, ENDS, ICMPV6, 255, &solicitation)).len(), 1);
    assert!(
        link.send(raw(9, ENDS, FRAGMENT, 255, &fragment(ICMPV6, 0, false, &solicitation)))
            .is_empty()
    );
}

#[test]
fn groups_are_reported_in_the_version_of_the_oldest_querier() {
    let mld = |len: usize| [&[130, 0, 0, 0, 3, 0xe8][..], &vec![0; len - 6]].concat();
    let igmp = |code, len: usize| [&[0x11, code][..], &vec![0; len - 2]].concat();
    let (v6, v4, igmp_number) = (["fe80::9", "ff02::1"], ["0.0.0.0", "224.0.0.1"], ICMP + 1);
    let mut link = link();
    let socket = link.node.stack.udp_bind(0).unwrap();
    link.node.stack.udp_set_membership(socket, address("239.1.1.1"), true).unwrap();
    link.run(2000);
    for (ends, protocol, query, kind, destination) in [
        (v6, ICMPV6, mld(28), 143, "ff02::16"),
        (v6, ICMPV6, mld(24), 131, "ff02::1:ff00:1"),
        (v6, ICMPV6, mld(28), 131, "ff02::1:ff00:1"),
        (v4, igmp_number, igmp(10, 12), 0x22, "224.0.0.22"),
        (v4, igmp_number, igmp(10, 8), 0x16, "239.1.1.1"),
        (v4, igmp_number, igmp(0, 8), 0x12, "239.1.1.1"),
    ] {
        let mut sent = link.send(raw(9, ends, protocol, 1, &summed(ends, protocol, &query)));
        sent.extend(link.run(10_000));
        assert!(
            sent.iter().any(|it| it.is(protocol, kind) && it.destination == address(destination)),
            "{sent:?}"
        );
    }
    link.run(260_000);
    link.node.stack.udp_close(socket);
    let left = link.run(2000);
    assert!(
        left.len() == 2 && left.iter().all(|it| it.is(igmp_number, 0x22) && it.payload[8] == 3)
    );
}
