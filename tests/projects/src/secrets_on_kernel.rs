//! The example's router as an ordinary program, on the address that its argument names.

#[path = "../../../images/examples/secrets/src"]
mod secrets {
    pub mod api;
    #[expect(dead_code, reason = "nothing expires during a benchmark")]
    pub mod store;
}

use std::sync::Arc;

use axum::serve::ListenerExt;
use secrets::{api, store};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener =
        tokio::net::TcpListener::bind(std::env::args().nth(1).unwrap_or_default()).await?;
    println!("Listening on {}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, api::router(Arc::new(store::Store::new(1000)), "token")).await
}
