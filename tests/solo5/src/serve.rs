//! A TCP echo service or a web page on each net device, with a stack that checks every checksum.

use alloc::vec::Vec;
use core::{
    task::{Poll, Waker},
    time::Duration,
};

use pinnace_dma::{Batch, Link, LinkError, LinkInfo, Mac, Pool};
use pinnace_stack::{Config, ConnectionId, Stack, Tcp};
use pinnace_time::Instant;

use crate::abi::{Host, NET};

pub struct Service {
    port: u16,
    /// How long the stack runs before it listens.
    boot_time: Duration,
    /// The answer to each request head. Without one, the service echoes.
    response: Option<&'static str>,
}

pub const ECHO: Service = Service { port: 7, boot_time: Duration::ZERO, response: None };
/// Like the MirageOS example, this listens on port 8081, and not at once.
pub const WEB: Service = Service {
    port: 8081,
    boot_time: Duration::from_secs(1),
    response: Some("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nsolo5"),
};

struct Device<'a> {
    host: &'a Host,
    handle: usize,
    /// Whether the tender has reported a waiting frame. The device is read only then.
    is_ready: bool,
}

impl Link for Device<'_> {
    fn info(&self) -> LinkInfo {
        let [mac @ .., a, b, _, _, _, _, _, _, _, _] = self.host.entries[self.handle].properties;
        LinkInfo {
            mac: Mac(mac),
            mtu: u16::from_le_bytes([a, b]),
            checksum_offload: false,
            segmentation_offload: false,
        }
    }

    fn receive(&mut self, pool: &Pool, batch: &mut Batch) -> Result<(), LinkError> {
        while self.is_ready
            && batch.room() > 0
            && let Some(mut frame) = pool.take(usize::from(self.info().mtu) + 14)
            && let Some(len) = self.host.receive(self.handle, &mut frame)
        {
            frame.truncate(len);
            batch.push(frame);
        }
        Ok(())
    }

    fn transmit(&mut self, batch: &mut Batch) -> Result<(), LinkError> {
        while let Some(frame) = batch.pop() {
            self.host.send(self.handle, &frame);
        }
        Ok(())
    }
}

/// Runs `service` on every net device. The first device takes the first of `addresses`, and so on.
pub fn serve(host: &Host, service: Service, addresses: &[&str]) -> ! {
    let now = || Instant::from_micros(host.nanos() / 1000);
    let start = |((handle, _), address): ((usize, _), &&str)| {
        let (device, addresses) =
            (Device { host, handle, is_ready: false }, Vec::from_iter(address.parse()));
        let config = Config {
            addresses,
            dhcp: *address == "dhcp",
            max_connections: 64,
            buffer_memory: 1 << 20,
            ..Config::new([1; 32])
        };
        let stack = Stack::new(&config, device.info(), now());
        (device, stack, None, Vec::new())
    };
    let (mut services, mut ready): (Vec<_>, u64) =
        (host.devices(NET).zip(addresses).map(start).collect(), 0);
    say!("echoing");
    let booted = now() + service.boot_time;
    loop {
        let has_booted = now() >= booted;
        let mut deadline = if has_booted { Instant::NEVER } else { booted };
        for (device, stack, listener, clients) in &mut services {
            if has_booted && listener.is_none() {
                *listener = Some(stack.tcp().listen(service.port, 16).expect("a free port"));
            }
            device.is_ready = ready >> device.handle & 1 == 1;
            stack.receive(device, now()).expect("a sound link");
            while let Some(listener) = *listener
                && let Poll::Ready(id) = stack.tcp().accept(listener, Waker::noop())
            {
                clients.push((id, Vec::new()));
            }
            clients.retain_mut(|(id, pending)| {
                answer(&mut stack.tcp(), *id, pending, service.response)
            });
            stack.transmit(device).expect("a sound link");
            deadline = deadline.min(stack.deadline());
        }
        ready = host
            .wait(u64::try_from(deadline.since(now()).as_nanos()).unwrap_or(u64::MAX).min(1 << 40));
    }
}

/// Answers what has arrived, through `pending`. Returns false once the connection is closed.
fn answer(
    tcp: &mut Tcp<'_>,
    id: ConnectionId,
    pending: &mut Vec<u8>,
    response: Option<&str>,
) -> bool {
    loop {
        let moved = if pending.is_empty() {
            tcp.receive(id, Waker::noop(), |bytes| {
                match response {
                    Some(text) if bytes.ends_with(b"\r\n\r\n") => pending.extend(text.as_bytes()),
                    Some(_) => {}
                    None => pending.extend(bytes),
                }
                bytes.len()
            })
        } else {
            tcp.send(id, Waker::noop(), |buffer| {
                let len = buffer.len().min(pending.len());
                buffer[..len].copy_from_slice(pending.drain(..len).as_slice());
                len
            })
        };
        match moved {
            Poll::Pending => return true,
            Poll::Ready(Ok(1..)) => {}
            Poll::Ready(_) => {
                tcp.close(id);
                return false;
            }
        }
    }
}
