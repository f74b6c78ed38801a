//! A client behind a link that loses, delays and reorders frames, or has little bandwidth.
//!
//! The link is a thread between two TAPs without offloads. So the kernel has cut every large
//! frame into segments before any is lost, whoever sent it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use pinnace_linux::Tap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io,
};

use crate::Testbed;

/// The flags of `pinnace run` that put a guest behind the router.
pub const ROUTED_FLAGS: &str =
    "--net tap:tap0 --ip 10.0.0.2/24 --ip fd00::2/64 --gateway 10.0.0.1 --gateway fd00::1";

/// The faults that the link applies to TCP segments, in each direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Impairments {
    /// The share of frames that are lost.
    pub loss: f64,
    /// The share of frames that take a millisecond longer, and so are overtaken.
    pub reorder: f64,
    /// The one-way delay.
    pub delay: Duration,
    /// Bits a second, and how long a frame may queue for that before it is dropped.
    pub bottleneck: Option<(f64, Duration)>,
    /// The size above which packets are dropped with no ICMP error.
    pub mtu: Option<usize>,
}

/// A router with a TAP for a guest, and a client at the other end of its link.
pub struct RoutedNetwork {
    /// The router, which has 10.0.0.1 and the guest's TAP.
    pub router: Testbed,
    /// The client, at 10.9.0.1.
    pub client: Testbed,
    impairments: Arc<Mutex<Impairments>>,
}

impl RoutedNetwork {
    /// Creates both testbeds, and the thread that forwards frames until this is dropped.
    pub fn new(impairments: Impairments) -> Self {
        let (client, router, impairments) =
            (Testbed::new(), Testbed::new(), Arc::new(Mutex::new(impairments)));
        client.run_ok("ip link delete tap0");
        let taps = [(&client, 1), (&router, 2)].map(|(bed, host)| {
            for line in [
                "ip tuntap add wire mode tap",
                &format!("ip address add 10.9.0.{host}/24 dev wire"),
                &format!("ip address add fd09::{host}/64 dev wire nodad"),
                "ip link set wire txqueuelen 20000 up",
                "sysctl -w net.ipv4.tcp_no_metrics_save=1",
            ] {
                bed.run_ok(line);
            }
            Tap::open_bare("wire").unwrap()
        });
        router.run_ok("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        client.run_ok("ip route add default via 10.9.0.2");
        client.run_ok("ip route add default via fd09::2");
        let shared = Arc::clone(&impairments);
        thread::spawn(move || forward_frames(&taps, &shared));
        Self { router, client, impairments }
    }

    /// Changes the link's faults.
    pub fn set_impairments(&self, impairments: Impairments) {
        *self.impairments.lock().unwrap() = impairments;
    }
}

fn forward_frames(taps: &[Tap; 2], shared: &Arc<Mutex<Impairments>>) {
    let mut state = 1u64;
    let mut chance = |share: f64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 32) as f64) < share * f64::from(u32::MAX)
    };
    let (mut in_flight, mut serial) = (BTreeMap::<(Instant, u64), (usize, Vec<u8>)>::new(), 0);
    let (mut busy_until, mut buffer) = ([Instant::now(); 2], [0; 2048]);
    while Arc::strong_count(shared) > 1 {
        let next = in_flight
            .first_key_value()
            .map(|(key, _)| key.0.saturating_duration_since(Instant::now()));
        let limit = Timespec::try_from(next.unwrap_or(Duration::from_millis(100))).unwrap();
        let _ = poll(&mut taps.each_ref().map(|tap| PollFd::new(tap, PollFlags::IN)), Some(&limit));
        let impairments = *shared.lock().unwrap();
        for from in 0..2 {
            for _ in 0..64 {
                let Ok(len) = io::read(&taps[from], &mut buffer) else { break };
                let (frame, mut due) = (&buffer[..len], Instant::now());
                if matches!((frame[12], frame[20], frame[23]), (0x08, _, 6) | (0x86, 6, _))
                    && frame[13] != 6
                {
                    if chance(impairments.loss) || impairments.mtu.is_some_and(|mtu| len > 14 + mtu)
                    {
                        continue;
                    }
                    if let Some((rate, queue)) = impairments.bottleneck {
                        if busy_until[from] > due + queue {
                            continue;
                        }
                        due = busy_until[from].max(due)
                            + Duration::from_secs_f64(8.0 * len as f64 / rate);
                        busy_until[from] = due;
                    }
                    due += impairments.delay
                        + Duration::from_millis(chance(impairments.reorder).into());
                }
                serial += 1;
                in_flight.insert((due, serial), (1 - from, frame.to_vec()));
            }
        }
        let now = Instant::now();
        while let Some(entry) = in_flight.first_entry().filter(|it| it.key().0 <= now) {
            let (to, frame) = entry.remove();
            // The write fails while that TAP is down, and the frame is lost.
            let _ = io::write(&taps[to], &frame);
        }
    }
}
