//! One client's socket joined to one connection to the guest.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, mpsc::Sender},
    task::{Poll, Wake, Waker},
    time::Duration,
};

use pinnace_stack::{ConnectionId, Tcp};
use proxy_header::{ProxiedAddress, ProxyHeader};

/// How far a flow has got towards closing.
pub enum FlowState {
    Open,
    /// All that the guest sent has been passed on, and the client may still send.
    GuestClosed,
    Finished,
}

/// A waker that puts a flow's ID in the relay's queue of woken flows.
struct FlowWaker {
    flow: usize,
    queue: Sender<usize>,
}

impl Wake for FlowWaker {
    fn wake(self: Arc<Self>) {
        // Sending fails only after the relay has been dropped.
        let _ = self.queue.send(self.flow);
    }
}

/// A client's socket on the host, and the matching connection to the guest.
pub struct Flow {
    socket: TcpStream,
    connection: ConnectionId,
    /// The guest's port.
    pub port: u16,
    /// The PROXY header, as far as it is yet to be sent.
    header: Vec<u8>,
    waker: Waker,
    client_closed: bool,
    guest_closed: bool,
}

impl Flow {
    pub fn new(
        socket: TcpStream,
        client: Option<SocketAddr>,
        connection: ConnectionId,
        port: u16,
        flow: usize,
        queue: Sender<usize>,
    ) -> Self {
        // Failing here only costs speed.
        let _ = socket.set_nodelay(true);
        let waker = Arc::new(FlowWaker { flow, queue }).into();
        // The guest has no use for the destination, which only has to be of the same family.
        let addresses = client.map(|it| ProxiedAddress::stream(it, SocketAddr::new(it.ip(), port)));
        let mut header = Vec::new();
        // With addresses of one family and no options, this cannot fail.
        let _ = addresses
            .map_or(ProxyHeader::with_local(), ProxyHeader::with_address)
            .encode_v2(&mut header);
        Self { socket, connection, port, header, waker, client_closed: false, guest_closed: false }
    }

    pub fn wake(&self) {
        self.waker.wake_by_ref();
    }

    /// Copies both ways as far as it can. A failure on one side resets the other. The guest gets nothing
    /// until it is known whether it `wants_header`.
    pub fn advance(
        &mut self,
        tcp: &mut Tcp<'_>,
        wants_header: Option<bool>,
        guest_gone: bool,
    ) -> FlowState {
        let may_send = wants_header.is_some_and(|it| !it || self.send_header(tcp));
        let sent = if may_send { self.copy_to_guest(tcp) } else { Ok(()) };
        if sent.and_then(|()| self.copy_to_client(tcp, guest_gone)).is_err() {
            tcp.abort(self.connection);
            // Failing here turns the reset into an ordinary close.
            let _ = rustix::net::sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
            return FlowState::Finished;
        }
        match (self.guest_closed, self.client_closed) {
            (true, true) => FlowState::Finished,
            (true, false) => FlowState::GuestClosed,
            (false, _) => FlowState::Open,
        }
    }

    /// Whether the client has acknowledged all that was written. Until then the socket must stay
    /// open, since one more byte from the client would reset a closed socket and lose its unsent
    /// data.
    pub fn is_delivered(&self) -> bool {
        !matches!(self.socket.take_error(), Ok(None))
            || !pinnace_linux::unacknowledged(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

    pub fn close(self, tcp: &mut Tcp<'_>) {
        tcp.close(self.connection);
    }

    /// Returns whether all of the header has been sent.
    fn send_header(&mut self, tcp: &mut Tcp<'_>) -> bool {
        while !self.header.is_empty() {
            let fill = |room: &mut [u8]| (&self.header[..]).read(room).unwrap_or(0);
            let Poll::Ready(Ok(len)) = tcp.send(self.connection, &self.waker, fill) else {
                return false;
            };
            self.header.drain(..len);
        }
        true
    }

    fn copy_to_guest(&mut self, tcp: &mut Tcp<'_>) -> io::Result<()> {
        while !self.client_closed {
            let mut read = Ok(0);
            let sent = tcp.send(self.connection, &self.waker, |room| {
                read = self.socket.read(room);
                read.as_ref().map_or(0, |&len| len)
            });
            match (sent, read) {
                (Poll::Pending, _) => break,
                // What the guest sent before it reset is still worth delivering.
                (Poll::Ready(Err(_)), _) => self.client_closed = true,
                (_, Err(error)) if error.kind() == ErrorKind::WouldBlock => break,
                (_, Err(error)) => return Err(error),
                (_, Ok(0)) => {
                    self.client_closed = true;
                    tcp.shut_down(self.connection);
                }
                (_, Ok(_)) => {}
            }
        }
        Ok(())
    }

    fn copy_to_client(&mut self, tcp: &mut Tcp<'_>, guest_gone: bool) -> io::Result<()> {
        while !self.guest_closed {
            let mut written = Ok(0);
            let received = tcp.receive(self.connection, &self.waker, |bytes| {
                written = if bytes.is_empty() { Ok(0) } else { self.socket.write(bytes) };
                written.as_ref().map_or(0, |&len| len)
            });
            match (received, written) {
                (Poll::Pending, _) if !guest_gone => break,
                (Poll::Pending | Poll::Ready(Err(_)), _) => {
                    return Err(ErrorKind::ConnectionReset.into());
                }
                (_, Err(error)) if error.kind() == ErrorKind::WouldBlock => break,
                (_, Err(error)) => return Err(error),
                (_, Ok(0)) => {
                    self.guest_closed = true;
                    // From now on, closing the socket lets the kernel deliver the rest.
                    rustix::net::sockopt::set_socket_linger(&self.socket, None)?;
                    self.socket.shutdown(Shutdown::Write)?;
                }
                (_, Ok(_)) => {}
            }
        }
        Ok(())
    }
}
