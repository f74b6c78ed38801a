//! A router with a route for each thing that a tower service may do in an image.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, Path, Request},
    http::HeaderMap,
    response::sse::{Event, KeepAlive, Sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use pinnace_service::SiteService;

/// How many requests to `/hang` are under way.
static HANGING: AtomicUsize = AtomicUsize::new(0);

pinnace_service::main!(run);

async fn run() -> Result<(), pinnace_service::Error> {
    let router = Router::new()
        .route("/about", get(about))
        .route(
            "/env/{name}",
            get(async |Path(name): Path<String>| format!("{:?}", std::env::var(name))),
        )
        .route("/echo", post(async |body: Body| body))
        .route("/count", post(count_in_a_task))
        .route("/collect", post(async |body: Bytes| body.len().to_string()))
        .route("/trailers", post(echo_trailers))
        .route("/sleep", get(sleep))
        .route("/yield", get(yield_for_ever))
        .route(
            "/events",
            get(async || {
                let events = stream::pending::<Result<Event, Infallible>>();
                Sse::new(events).keep_alive(KeepAlive::new().interval(Duration::from_millis(50)))
            }),
        )
        .route(
            "/broken",
            get(async || {
                Body::from_stream(stream::iter([
                    Ok("start"),
                    Err(std::io::Error::other("two\nlines")),
                ]))
            }),
        )
        .route("/hang", get(hang))
        .route("/hanging", get(async || HANGING.load(Relaxed).to_string()))
        .route("/panic", get(panic))
        .nest_service("/files", SiteService)
        .fallback_service(SiteService);
    pinnace_service::serve_service(router).await
}

async fn about(ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request) -> String {
    let (method, uri, version) = (request.method(), request.uri(), request.version());
    format!("{} {method} {uri} {version:?} {:?}", peer.ip(), request.headers().get("host"))
}

async fn count_in_a_task(body: Body) -> String {
    let sum =
        body.into_data_stream().fold(0, async |sum, part| sum + part.map_or(0, |it| it.len()));
    format!("{:?}", tokio::spawn(sum).await.ok())
}

async fn echo_trailers(body: Body) -> impl axum::response::IntoResponse {
    let trailers = body.collect().await.ok().and_then(|it| it.trailers().cloned());
    let trailers = std::future::ready(Some(Ok::<HeaderMap, _>(trailers.unwrap_or_default())));
    ([("trailer", "x-sum")], Body::new(Body::from("body\n").with_trailers(trailers)))
}

/// Says whether timers in a task and in a handler have both run their time.
async fn sleep() -> String {
    let (start, pause) = (Instant::now(), Duration::from_millis(50));
    let in_task = tokio::spawn(tokio::time::sleep(pause)).await;
    let timeout = tokio::time::timeout(pause, std::future::pending::<()>()).await;
    (in_task.is_ok() && timeout.is_err() && start.elapsed() >= 2 * pause).to_string()
}

async fn yield_for_ever() {
    tokio::spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
}

async fn hang() {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            HANGING.fetch_sub(1, Relaxed);
        }
    }
    HANGING.fetch_add(1, Relaxed);
    let _guard = Guard;
    std::future::pending().await
}

async fn panic() {
    panic!("on request");
}
