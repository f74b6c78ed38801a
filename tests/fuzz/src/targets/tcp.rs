//! Fuzzes one TCP connection with segments, time and application calls. Each byte of either stream
//! follows from its sequence number, so whatever is delivered or sent can be checked.

use std::{sync::LazyLock, task::Poll, time::Duration};

use pinnace_tcp::{BufferPool, Error, Header, SynOptions, Tcb, TcbConfig, TimestampOption};
use pinnace_time::Instant;

use crate::Input;

const CONFIG: TcbConfig =
    TcbConfig { initial_seq: u32::MAX - 2000, timestamp_offset: 0, mtu: 1500, ipv6: false };
const THEIRS: u32 = u32::MAX - 5000;
const BUDGET: usize = 256 << 10;

/// The start of our stream, to send without a copy.
static STATIC_STREAM: LazyLock<Vec<u8>> =
    LazyLock::new(|| stream(CONFIG.initial_seq).take(1 << 20).collect());

fn stream(from: u32) -> impl Iterator<Item = u8> {
    (0..).map(move |step| from.wrapping_add(step).wrapping_mul(0x9e37_79b9).to_be_bytes()[0])
}

pub fn run(input: &mut Input<'_>) {
    let (mut now, mut pool) = (Instant::from_micros(1 << 30), BufferPool::new(BUDGET));
    let (flags, mss, scale): (u8, u16, u8) = input.take();
    let syn_options =
        SynOptions { mss: Some(mss), scale: (flags & 1 > 0).then_some(scale), sack: flags & 2 > 0 };
    let timestamp = |value, echo| (flags & 4 > 0).then_some(TimestampOption { value, echo });
    let syn = Header {
        seq: THEIRS,
        syn: true,
        syn_options,
        timestamp: timestamp(1, 0),
        ..Header::default()
    };
    let mut tcb =
        if flags & 8 > 0 { Tcb::connect(CONFIG, now) } else { Tcb::accept(CONFIG, &syn, now) };
    let (mut read, mut written) = (THEIRS.wrapping_add(1), CONFIG.initial_seq.wrapping_add(1));
    // The TCB's last acknowledgement number, the end of what it has sent, and its last timestamp.
    let (mut next, mut sent, mut clock) = (THEIRS, CONFIG.initial_seq, 0);
    while let Some(step) = input.step() {
        let amount = usize::from(input.take::<u16>());
        let mut near = |base: u32| {
            let (distance, shift): (i8, u8) = input.take();
            base.wrapping_add_signed(i32::from(distance) << (shift % 25))
        };
        match step % 8 {
            0..3 => {
                let (seq, ack, value, echo) = (near(next), near(sent), near(1), near(clock));
                let sack_blocks =
                    [0, 1, 2].map(|index| (index < step / 8 % 4).then(|| (near(sent), near(sent))));
                let (bits, window): (u8, u16) = input.take();
                let [syn, fin, rst, lacks_ack] = [1, 2, 3, 4].map(|it| bits % 32 == it);
                let header = Header {
                    seq,
                    ack: (!lacks_ack).then_some(ack),
                    syn,
                    fin,
                    rst,
                    psh: false,
                    window,
                    syn_options,
                    timestamp: timestamp(value, echo),
                    sack_blocks,
                };
                let data = Vec::from_iter(stream(seq.wrapping_add(syn.into())).take(amount % 3000));
                // A SYN with another initial sequence number only shifts the stream's numbers.
                let began = tcb.is_handshaking() && syn && flags & 8 > 0 && next == THEIRS;
                let _ = tcb.input(&header, &data, &mut pool, now);
                read = if began { seq.wrapping_add(1) } else { read };
            }
            3 if step >= 128 => {
                let from = written.wrapping_sub(CONFIG.initial_seq) as usize;
                if let Some(bytes) = STATIC_STREAM.get(from..from + amount)
                    && let Poll::Ready(Ok(len)) = tcb.send_static(bytes, &mut pool, now)
                {
                    written = written.wrapping_add(len.try_into().unwrap());
                }
            }
            3 => {
                let fill = |room: &mut [u8]| {
                    room.iter_mut()
                        .zip(stream(written))
                        .take(amount)
                        .map(|(to, byte)| *to = byte)
                        .count()
                };
                if let Poll::Ready(Ok(len)) = tcb.send(fill, &mut pool, now) {
                    written = written.wrapping_add(len.try_into().unwrap());
                }
            }
            4 => {
                let check = |data: &[u8]| {
                    assert!(
                        data.iter().copied().eq(stream(read).take(data.len())),
                        "it delivered other bytes"
                    );
                    data.len().min(amount)
                };
                if let Poll::Ready(Ok(len)) = tcb.receive(check, &mut pool, now) {
                    read = read.wrapping_add(len.try_into().unwrap());
                }
            }
            5 => now = now + Duration::from_micros((amount as u64) << (step / 16)),
            6 if step < 128 => {
                _ = tcb.on_packet_too_big(near(sent), amount.try_into().unwrap(), now)
            }
            6 => tcb.shut_down(&mut pool, now),
            _ => now = tcb.deadline().min(now + Duration::from_secs(200)).max(now),
        }
        if tcb.deadline() <= now {
            tcb.expire(&mut pool, now);
        }
        for count in 0.. {
            let Some(it) = tcb.output(if flags & 16 > 0 { 65_000 } else { 0 }, &mut pool, now)
            else {
                break;
            };
            let mut data = vec![0; it.len];
            it.copy_to(&mut data);
            assert!(data.ends_with(it.tail()), "its tail is other bytes");
            assert!(data.into_iter().eq(stream(it.header.seq).take(it.len)), "it sent other bytes");
            assert!(count < 10_000, "it sends without end");
            let len = u32::try_from(it.len).unwrap() + u32::from(it.header.syn || it.header.fin);
            let end = it.header.seq.wrapping_add(len);
            sent = if end.wrapping_sub(sent).cast_signed() > 0 { end } else { sent };
            (next, clock) =
                (it.header.ack.unwrap_or(next), it.header.timestamp.map_or(clock, |it| it.value));
        }
        assert!(tcb.deadline() > now && pool.in_use() <= BUDGET);
        if tcb.has_ended() {
            break;
        }
    }
    tcb.abort(Error::Reset, &mut pool);
    tcb.orphan(&mut pool, now);
    assert_eq!(pool.in_use(), 0, "memory has leaked");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let segment = |len: u8, seq: u8, ack: u8| [0, len, 0, seq, 0, ack, 4, 0, 0, 0, 0, 0, 0, 0x40];
    let (write, read, wait) = ([3, 0, 0x20], [4, 0, 1], [7, 0, 0]);
    let script = [
        &wait[..],
        &segment(0, 0, 0),
        &write,
        &[0x83, 0, 9],
        &segment(9, 20, 0xc0),
        &wait,
        &segment(30, 0, 0),
        &read,
        &[0x86, 0, 0],
    ];
    [0, 7, 23, 15].map(|flags| [&[flags, 180, 5, 7][..], &script.concat()].concat()).into()
}
