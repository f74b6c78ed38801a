//! Asks an upstream for its health at intervals.

use alloc::vec::Vec;
use core::{future::poll_fn, task::Poll, time::Duration};

use pinnace_http::{
    Request, Version,
    forward::{ForwardedRequest, Value},
    headers::Headers,
    http1::client,
    http2::client::{Client, Event},
};
use pinnace_runtime::{net::CloseMode, time};
use pinnace_settings::{Protocol, Route};

use super::{backend::Backend, failure::Failure, stream::UpstreamStream};
use crate::error_log;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);
/// A longer body is not read to its end.
const MAX_BODY_LEN: usize = 64 << 10;

/// Runs until the guest drains. `replacements` are the route's request headers.
pub async fn watch(backend: &Backend, route: &Route, replacements: &[(&str, Value<'_>)]) {
    let target = route.health_check.as_deref().unwrap_or("/");
    // Many applications refuse a host that they do not serve.
    let host = route.hosts.iter().find(|it| !it.starts_with('*')).map(|it| it.as_str());
    let request = Request::new("GET", host, target, Version::Http11, Headers::NONE, Some(0));
    let forwarded = ForwardedRequest {
        request: &request,
        path: [request.path(), ""],
        default_host: backend.upstream.authority,
        client: None,
        is_secure: false,
        upgrade: None,
        replacements,
    };
    let (url, timeout) =
        (backend.upstream.url, route.timeout.map_or(TIMEOUT, |it| it.get().min(TIMEOUT)));
    let mut checking = core::pin::pin!(async {
        loop {
            let outcome = time::timeout(timeout, ask(backend, &forwarded))
                .await
                .unwrap_or(Err(Failure::TimedOut));
            let is_healthy = matches!(outcome, Ok(200..400));
            match (backend.is_unhealthy.replace(!is_healthy), outcome) {
                (true, _) if is_healthy => {
                    backend.note_success();
                    error_log::emit(
                        "notice",
                        format_args!("upstream {url} passes its health check again"),
                    );
                }
                (false, Ok(code)) if !is_healthy => {
                    error_log::emit(
                        "error",
                        format_args!("upstream {url} fails its health check: {target} gave {code}"),
                    );
                }
                (false, Err(failure)) => {
                    error_log::emit(
                        "error",
                        format_args!(
                            "upstream {url} fails its health check: {}",
                            backend.explain(failure)
                        ),
                    );
                }
                _ => {}
            }
            time::sleep(route.health_interval.map_or(DEFAULT_INTERVAL, |it| it.get())).await;
        }
    });
    poll_fn(|context| {
        if pinnace_runtime::is_draining() {
            Poll::Ready(())
        } else {
            checking.as_mut().poll(context)
        }
    })
    .await
}

/// Sends the request on a new connection, and returns the status of its response.
async fn ask(backend: &Backend, request: &ForwardedRequest<'_>) -> Result<u16, Failure> {
    let (mut stream, mut bytes) = (backend.connect().await?, Vec::new());
    stream.tcp.set_close_mode(CloseMode::Reset);
    if backend.upstream.protocol == Protocol::H2c {
        return ask_over_http2(stream, request).await;
    }
    client::write_request_head(request, &mut bytes);
    stream.write_all(&bytes).await?;
    bytes.clear();
    let (code, mut body) = loop {
        match client::parse_response(&bytes, false, |head| (head.len, head.code, head.body))? {
            Some((len, code, body)) => {
                bytes.drain(..len);
                if code >= 200 {
                    break (code, body);
                }
            }
            None => read(&mut stream, &mut bytes).await?,
        }
    };
    // A server that is cut off in the middle of its response logs an error.
    let mut total = 0;
    while !body.is_done()
        && total < MAX_BODY_LEN
        && (!bytes.is_empty() || read(&mut stream, &mut bytes).await.is_ok())
    {
        let (framing, len) = body.decode(&bytes, &mut Vec::new())?;
        total += bytes.drain(..framing + len).len();
    }
    stream.tcp.set_close_mode(CloseMode::ResetOnInput);
    Ok(code)
}

async fn ask_over_http2(
    mut stream: UpstreamStream,
    request: &ForwardedRequest<'_>,
) -> Result<u16, Failure> {
    let (mut client, mut bytes) = (Client::default(), Vec::new());
    client.begin_request(request, &mut bytes);
    loop {
        stream.write_all(&core::mem::take(client.output())).await?;
        bytes.clear();
        read(&mut stream, &mut bytes).await?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            if let Some(Event::Head(head)) = client.receive(&mut rest, time::now())? {
                return Ok(head.status.code());
            }
        }
    }
}

async fn read(stream: &mut UpstreamStream, bytes: &mut Vec<u8>) -> Result<(), Failure> {
    let (start, arrived) = (bytes.len(), poll_fn(|context| stream.poll_unread(context)).await?);
    bytes.resize(start + arrived.min(client::MAX_UPSTREAM_HEAD), 0);
    let len = stream.read(&mut bytes[start..]).await?;
    bytes.truncate(start + len);
    if len == 0 { Err(Failure::Closed) } else { Ok(()) }
}
