//! An axum service. `/` is a greeting, and `POST /echo` gives its body back.

use axum::{
    Router,
    body::Bytes,
    routing::{get, post},
};

use crate::TcpListener;

pub async fn run() -> std::io::Result<()> {
    let routes = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/echo", post(async |body: Bytes| body));
    let listener =
        TcpListener::bind(std::env::args().nth(1).unwrap_or("0.0.0.0:8080".into())).await?;
    println!("Listening on {}", listener.local_addr()?);
    axum::serve(listener, routes).await
}
