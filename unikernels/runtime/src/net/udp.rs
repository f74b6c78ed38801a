//! UDP sockets.

use std::{future::poll_fn, net::SocketAddr, task::Poll};

use pinnace_stack::UdpId;

use super::{Error, stack};
use crate::system::system;

/// A UDP socket.
#[derive(Debug)]
pub struct UdpSocket(UdpId);

impl UdpSocket {
    /// Opens `port` at every address. Port 0 picks a free one.
    pub fn bind(port: u16) -> Result<Self, Error> {
        stack().udp_bind(port).map(Self)
    }

    /// The port that the socket is bound to.
    pub fn port(&self) -> u16 {
        stack().udp_port(self.0)
    }

    /// The next datagram, cut to fit `buffer`, with its length and its sender.
    /// `None` once the guest [is draining](crate::is_draining).
    pub async fn recv_from(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        poll_fn(|context| match stack().udp_receive(self.0, buffer, context.waker()) {
            _ if system().draining.get() => Poll::Ready(None),
            poll => poll.map(Some),
        })
        .await
    }

    /// Sends a datagram that fits in one packet. [`Error::Exhausted`] if the link is behind.
    pub fn send_to(&self, datagram: &[u8], to: SocketAddr) -> Result<(), Error> {
        stack().udp_send(self.0, datagram, to)
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        stack().udp_close(self.0);
    }
}
