//! Sends the shortest UDP frames from its first NIC as fast as that takes them, and
//! counts what arrives on every NIC.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use pinnace_dma::{Batch, Filter, Mac, NicError, Pool, Rss};
use pinnace_forward::{PERIOD, RateMeter, show_totals};
use pinnace_runtime::{
    cards::{self, Cards},
    is_draining,
    time::{self, Instant},
};
use smoltcp::{
    phy::ChecksumCapabilities,
    wire::{
        EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, Ipv4Repr,
        UdpPacket,
    },
};

/// From the ranges that are set aside for testing devices (RFC 2544), to the discard port.
const SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const DESTINATION: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const DESTINATION_MAC: [u8; 6] = [2, 0, 198, 19, 0, 1];
const DISCARD: u16 = 9;
const FRAME_LEN: usize = 60;
const UDP_LEN: u16 = 26;
/// The number of bursts between two checks of the clock and of the tender's messages.
const ROUNDS: usize = 16;

pinnace_runtime::main!(cards: generate);

async fn generate(Cards { cards: nics, mut memory, .. }: Cards) -> Result<(), NicError> {
    let mut links = Vec::new();
    for mut nic in nics {
        nic.set_filter(&Filter::PROMISCUOUS)?;
        links.push((nic.start(&mut memory, &Rss::NONE)?, RateMeter::default()));
    }
    let (template, pool) = (
        template(links[0].0.info().mac),
        links[0].0.send_pool().unwrap_or_else(|| Pool::new(32, 0)),
    );
    let (mut outgoing, mut arrived) = (Batch::new(32), Batch::new(64));
    let (mut sequence, mut due) = (0u64, Instant::default());
    while !is_draining() {
        for _ in 0..ROUNDS {
            outgoing.fill(|| {
                let mut frame = pool.take(FRAME_LEN)?;
                frame.copy_from_slice(&template);
                frame[FRAME_LEN - 8..].copy_from_slice(&sequence.to_be_bytes());
                sequence += 1;
                Some(frame)
            });
            links[0].0.transmit(&mut outgoing)?;
            for (nic_link, _) in &mut links {
                nic_link.receive_from(0, &mut arrived)?;
                while arrived.pop().is_some() {}
            }
        }
        if due <= time::now() {
            for (number, (nic_link, meter)) in links.iter_mut().enumerate() {
                let Some(link) = nic_link.poll_link()? else { continue };
                meter.show(number, link, nic_link.nic().statistics(), time::now());
            }
            due = time::now() + PERIOD;
        }
        cards::pause(false).await;
    }
    for (number, (nic_link, _)) in links.iter_mut().enumerate() {
        nic_link.finish()?;
        nic_link.poll_link()?;
        show_totals(number, nic_link.nic().statistics());
    }
    Ok(())
}

/// A frame whose last eight bytes are left for a sequence number. It has no UDP checksum.
fn template(mac: Mac) -> [u8; FRAME_LEN] {
    let mut ethernet = EthernetFrame::new_unchecked([0; FRAME_LEN]);
    ethernet.set_src_addr(EthernetAddress(mac.0));
    ethernet.set_dst_addr(EthernetAddress(DESTINATION_MAC));
    ethernet.set_ethertype(EthernetProtocol::Ipv4);
    let (mut ip, payload_len) = (Ipv4Packet::new_unchecked(ethernet.payload_mut()), UDP_LEN.into());
    Ipv4Repr {
        src_addr: SOURCE,
        dst_addr: DESTINATION,
        next_header: IpProtocol::Udp,
        payload_len,
        hop_limit: 64,
    }
    .emit(&mut ip, &ChecksumCapabilities::default());
    let mut udp = UdpPacket::new_unchecked(ip.payload_mut());
    udp.set_src_port(DISCARD);
    udp.set_dst_port(DISCARD);
    udp.set_len(UDP_LEN);
    ethernet.into_inner()
}
