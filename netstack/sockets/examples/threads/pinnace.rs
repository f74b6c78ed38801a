//! The server on the safe stack.

use pinnace_sockets::{TcpListener, TcpStream};

mod server;

fn main() -> std::io::Result<()> {
    server::run()
}
