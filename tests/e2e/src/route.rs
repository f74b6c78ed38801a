//! A client whose way to its servers loses, delays and reorders, or is narrow.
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

use crate::Bed;

/// What puts a guest behind the router.
pub const ROUTED: &str =
    "--net tap:tap0 --ip 10.0.0.2/24 --ip fd00::2/64 --gateway 10.0.0.1 --gateway fd00::1";

/// What the link does to TCP, in each direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// The share of frames that are lost.
    pub loss: f64,
    /// The share that take a millisecond longer.
    pub late: f64,
    /// One way.
    pub delay: Duration,
    /// Bits a second, and how long a frame may queue for that before it is dropped.
    pub bottleneck: Option<(f64, Duration)>,
    /// Longer packets vanish.
    pub mtu: Option<usize>,
}

/// A router with a TAP for a guest, and a client at the other end of its link.
pub struct Route {
    /// It has 10.0.0.1, and the guest's TAP.
    pub router: Bed,
    /// It has 10.9.0.1.
    pub client: Bed,
    weather: Arc<Mutex<Weather>>,
}

impl Route {
    /// Makes them. The link ends with this.
    pub fn new(weather: Weather) -> Self {
        let (client, router, weather) = (Bed::new(), Bed::new(), Arc::new(Mutex::new(weather)));
        client.ok("ip link delete tap0");
        let taps = [(&client, 1), (&router, 2)].map(|(bed, host)| {
            for line in [
                "ip tuntap add wire mode tap",
                &format!("ip address add 10.9.0.{host}/24 dev wire"),
                &format!("ip address add fd09::{host}/64 dev wire nodad"),
                "ip link set wire txqueuelen 20000 up",
                "sysctl -w net.ipv4.tcp_no_metrics_save=1",
            ] {
                bed.ok(line);
            }
            Tap::open_bare("wire").unwrap()
        });
        router.ok("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        client.ok("ip route add default via 10.9.0.2");
        client.ok("ip route add default via fd09::2");
        let shared = Arc::clone(&weather);
        thread::spawn(move || carry(&taps, &shared));
        Self { router, client, weather }
    }

    /// Changes what the link does.
    pub fn set(&self, weather: Weather) {
        *self.weather.lock().unwrap() = weather;
    }
}

fn carry(taps: &[Tap; 2], shared: &Arc<Mutex<Weather>>) {
    let mut state = 1u64;
    let mut chance = |share: f64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((state >> 32) as f64) < share * f64::from(u32::MAX)
    };
    let (mut flying, mut serial) = (BTreeMap::<(Instant, u64), (usize, Vec<u8>)>::new(), 0);
    let (mut busy_until, mut buffer) = ([Instant::now(); 2], [0; 2048]);
    while Arc::strong_count(shared) > 1 {
        let next = flying
            .first_key_value()
            .map(|(key, _)| key.0.saturating_duration_since(Instant::now()));
        let limit = Timespec::try_from(next.unwrap_or(Duration::from_millis(100))).unwrap();
        let _ = poll(&mut taps.each_ref().map(|tap| PollFd::new(tap, PollFlags::IN)), Some(&limit));
        let weather = *shared.lock().unwrap();
        for from in 0..2 {
            for _ in 0..64 {
                let Ok(len) = io::read(&taps[from], &mut buffer) else { break };
                let (frame, mut due) = (&buffer[..len], Instant::now());
                if matches!((frame[12], frame[20], frame[23]), (0x08, _, 6) | (0x86, 6, _))
                    && frame[13] != 6
                {
                    if chance(weather.loss) || weather.mtu.is_some_and(|mtu| len > 14 + mtu) {
                        continue;
                    }
                    if let Some((rate, queue)) = weather.bottleneck {
                        if busy_until[from] > due + queue {
                            continue;
                        }
                        due = busy_until[from].max(due)
                            + Duration::from_secs_f64(8.0 * len as f64 / rate);
                        busy_until[from] = due;
                    }
                    due += weather.delay + Duration::from_millis(chance(weather.late).into());
                }
                serial += 1;
                flying.insert((due, serial), (1 - from, frame.to_vec()));
            }
        }
        let now = Instant::now();
        while let Some(entry) = flying.first_entry().filter(|it| it.key().0 <= now) {
            let (to, frame) = entry.remove();
            // It fails while that end is down, as a wire would.
            let _ = io::write(&taps[to], &frame);
        }
    }
}
