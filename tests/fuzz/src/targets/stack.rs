//! Fuzzes the stack with frames, while it has DHCP and SLAAC on, a listener and a UDP socket.

use std::{
    task::{Poll, Waker},
    time::Duration,
};

use pinnace_dma::{Link, Offload};
use pinnace_stack::{Config, Stack};
use pinnace_time::Instant;

use crate::{
    Input,
    frames::{ADDRESSES, TestLink, repaired},
};

pub fn run(input: &mut Input<'_>) {
    let addresses = ADDRESSES.map(|it| it.parse().unwrap()).into();
    let config = Config {
        addresses,
        dhcp: true,
        slaac: true,
        max_connections: 4,
        buffer_memory: 1 << 20,
        ..Config::new([0; 32])
    };
    let (mut wire, mut now) = (TestLink::default(), Instant::from_micros(1 << 30));
    let mut stack = Stack::new(&config, wire.info(), now);
    let (listener, socket) = (stack.tcp().listen(80, 2).unwrap(), stack.udp_bind(7).unwrap());
    // The acknowledgement number that would be valid for the stack's last segment.
    let mut wanted = [0; 4];
    while let Some(step) = input.step() {
        let mut frame = input.chunk().to_vec();
        match step % 4 {
            1 => now = now + Duration::from_millis(1 << (step / 12)),
            2 => frame.get_mut(42..46).into_iter().for_each(|ack| ack.copy_from_slice(&wanted)),
            _ => {}
        }
        wire.arriving =
            Some((if step % 4 == 3 { frame } else { repaired(&frame) }, Offload::default()));
        stack.receive(&mut wire, now).unwrap();
        if let Poll::Ready(connection) = stack.tcp().accept(listener, Waker::noop()) {
            let _ = stack.tcp().send_static(connection, Waker::noop(), &[7; 4000]);
            stack.tcp().close(connection);
        }
        if let Poll::Ready((_, sender)) = stack.udp_receive(socket, &mut [0; 64], Waker::noop()) {
            let _ = stack.udp_send(socket, b"answer", sender);
        }
        stack.transmit(&mut wire).unwrap();
        assert!(stack.tcp().connections() <= 4 && stack.tcp().buffered() <= 1 << 20);
        for frame in wire.sent.drain(..) {
            assert!(frame.len() <= 1514);
            if let (6, Some(&number)) = (frame[23], frame[38..].first_chunk()) {
                wanted = u32::from_be_bytes(number).wrapping_add(1).to_be_bytes();
            }
        }
    }
}
