//! The server on the kernel's sockets.

use std::net::{TcpListener, TcpStream};

mod server;

fn main() -> std::io::Result<()> {
    server::run()
}
