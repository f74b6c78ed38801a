//! `pinnace run .` compiles this and serves it. pinnace.toml adds HTTPS, routes and logs.

#![forbid(unsafe_code)]

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::{Router, extract::State, routing::get};
use pinnace_service::SiteService;

pinnace_service::main!(run);

async fn run() -> Result<(), pinnace_service::Error> {
    let router = Router::new()
        .route("/hello", get(hello))
        .fallback_service(SiteService)
        .with_state(Arc::default());
    pinnace_service::serve_service(router).await
}

/// What all requests share.
#[derive(Default)]
struct App {
    visits: AtomicU64,
}

async fn hello(State(app): State<Arc<App>>) -> String {
    let visits = app.visits.fetch_add(1, Ordering::Relaxed) + 1;
    format!("Hello, visitor {visits}\n")
}
