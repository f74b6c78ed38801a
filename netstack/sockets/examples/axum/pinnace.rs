//! The service on the safe stack.

use pinnace_sockets::tokio::TcpListener;

mod service;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    service::run().await
}
