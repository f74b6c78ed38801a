//! The service on the kernel's sockets.

use tokio::net::TcpListener;

mod service;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    service::run().await
}
