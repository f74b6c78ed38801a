//! Frames in DMA memory, of which the stack parses only a copy.

use std::{net::SocketAddr, time::Duration};

use crate::bed::{Node, Pair, SERVER};

/// A server that receives into DMA memory is given the same frames as one that does not: a
/// handshake and data, each after every truncation of it and a corruption of each header byte.
#[test]
fn a_frame_in_dma_memory_has_the_same_effect_as_any_other() {
    for address in [SERVER, SocketAddr::new("fd00::1".parse().unwrap(), SERVER.port())] {
        let (mut pair, mut twin) = (Pair::new(8, 8), Node::new(1, 8));
        let twin_listener = twin.stack.tcp().listen(SERVER.port(), 8).unwrap();
        twin.use_dma_memory();
        let data = Vec::from_iter((0..=250).cycle().take(3001));
        let (client, mut sent) = (pair.client.stack.tcp().connect(address).unwrap(), 0);
        for _ in 0..100 {
            sent += pair.client.write(client, &data[sent..]);
            pair.client.step(Duration::from_millis(1));
            for frame in pair.client.wire.outbox.drain(..) {
                let truncated = (0..frame.len()).map(|len| frame[..len].to_vec());
                // A changed Ethernet source would make the frame valid, and misdirect replies.
                let corrupted = (0..6).chain(12..frame.len().min(140)).map(|at| {
                    let mut copy = frame.clone();
                    copy[at] ^= 0x50;
                    copy
                });
                let frames = Vec::from_iter(truncated.chain(corrupted).chain([frame.clone()]));
                pair.server.wire.inbox.extend(frames.clone());
                twin.wire.inbox.extend(frames);
            }
            pair.server.step(Duration::from_millis(1));
            twin.step(Duration::from_millis(1));
            assert_eq!(std::mem::take(&mut twin.wire.outbox), pair.server.wire.outbox);
            pair.client.wire.inbox.extend(pair.server.wire.outbox.drain(..));
        }
        assert!(twin.stack.drops().iter().eq(pair.server.stack.drops().iter()));
        let (connection, mut received) = (twin.accept(twin_listener).unwrap(), Vec::new());
        twin.read(connection, &mut received).unwrap();
        assert_eq!(received, data);
    }
}
