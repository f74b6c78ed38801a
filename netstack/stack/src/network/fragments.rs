//! Splits a long packet into IPv4 or IPv6 fragments (RFC 791, and RFC 8200, 4.5).

use pinnace_dma::{Packet, Pool};
use pinnace_wire::build_frame;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetProtocol, IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol,
    Ipv4Packet, Ipv6Packet,
};

/// Splits a frame with a plain IP header into fragments of at most `mtu` bytes. An item is `None` if
/// `pool` has no buffer for it.
pub fn split(
    frame: &[u8],
    is_ipv6: bool,
    mtu: usize,
    id: u32,
    pool: &Pool,
) -> impl Iterator<Item = Option<Packet>> {
    let (header_len, added) = if is_ipv6 { (IPV6_HEADER_LEN, 8) } else { (IPV4_HEADER_LEN, 0) };
    let (header, payload) = frame[ETHERNET_HEADER_LEN..].split_at(header_len);
    let step = (mtu.saturating_sub(header_len + added) & !7).max(8);
    payload.chunks(step).enumerate().map(move |(index, data)| {
        let (offset, more) =
            (u16::try_from(index * step).ok()?, (index + 1) * step < payload.len());
        let (len, [a, b, c, d]) = (u16::try_from(data.len()).ok()?, id.to_be_bytes());
        if is_ipv6 {
            let [high, low] = (offset | u16::from(more)).to_be_bytes();
            let next = Ipv6Packet::new_unchecked(header).next_header().into();
            let parts = [header, &[next, 0, high, low, a, b, c, d], data];
            let mut frame = build_frame(pool, EthernetProtocol::Ipv6.into(), &parts)?;
            let mut packet = Ipv6Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
            packet.set_next_header(IpProtocol::Ipv6Frag);
            packet.set_payload_len(8 + len);
            return Some(frame);
        }
        let mut frame = build_frame(pool, EthernetProtocol::Ipv4.into(), &[header, data])?;
        let mut packet = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
        packet.set_total_len(20 + len);
        packet.set_ident(u16::from_be_bytes([c, d]));
        packet.set_dont_frag(false);
        packet.set_more_frags(more);
        packet.set_frag_offset(offset);
        packet.fill_checksum();
        Some(frame)
    })
}
