//! The site and the proxy, driven through a request stream that is not HTTP/1, and cancelled at
//! each of their awaits. The appliance runs in the test's guest, and its upstream in another.

use alloc::{format, rc::Rc, string::String, vec};
use core::{
    future::poll_fn,
    net::SocketAddr,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_abi::archive::{Archive, Entry, Header, MAGIC, Span};
use pinnace_http::{
    Version,
    dispatch::{Adapter, ResponseState, dispatch},
    headers::{HeaderList, Headers},
    stream::{BodyLength, Data, RequestStream},
};
use pinnace_runtime::{
    net::{self, TcpListener},
    sim::{self, Simulation},
};
use pinnace_settings::Route;
use zerocopy::IntoBytes;

use super::*;
use crate::site::Site;

/// Longer than the proxy keeps an idle upstream connection.
const POOL_LIFETIME: Duration = Duration::from_secs(10);

/// A request's method, target, headers and body. The body comes in parts, and has no stated length.
type Case = (&'static str, &'static str, &'static [[&'static str; 2]], &'static [&'static str]);

const FILE: Case = ("GET", "/a.txt", &[], &[]);
const RANGES: Case = ("GET", "/a.txt", &[["range", "bytes=0-1,4-5"]], &[]);
const DOWNLOAD: Case = ("GET", "/api/whole", &[], &[]);
const UPLOAD: Case = ("POST", "/api/parts", &[], &["one", "two"]);
const WEBSOCKET: Case =
    ("GET", "/api/socket", &[["connection", "upgrade"], ["upgrade", "websocket"]], &[]);

/// A stream that keeps the response as it is given, and waits in each operation.
#[derive(Default)]
struct MemoryStream {
    request_body: &'static [&'static str],
    /// Whether a read has waited once, and so completes at its next poll.
    is_read_due: bool,
    status: Option<Status>,
    /// A line of `name=value` for each header.
    headers: Vec<u8>,
    length: Option<BodyLength>,
    body: Vec<u8>,
}

async fn pause() -> Result<(), Error> {
    time::sleep(Duration::from_millis(1)).await;
    Ok(())
}

impl RequestStream for MemoryStream {
    fn peer(&self) -> Option<SocketAddr> {
        Some(([192, 0, 2, 7], 1000).into())
    }

    fn is_secure(&self) -> bool {
        false
    }

    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    async fn send_continue(&mut self) -> Result<(), Error> {
        pause().await
    }

    async fn read_body(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        // The proxy drops and retries a read that is pending, so this wait keeps its state outside.
        poll_fn(|context| {
            self.is_read_due ^= true;
            context.waker().wake_by_ref();
            if self.is_read_due { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        let part = self.request_body.split_off_first().copied().unwrap_or_default();
        buffer[..part.len()].copy_from_slice(part.as_bytes());
        Ok(part.len())
    }

    fn take_trailers(&mut self) -> HeaderList {
        HeaderList::default()
    }

    fn abandon_request(&mut self) {
        self.request_body = &[];
    }

    fn begin_head(&mut self, status: Status) {
        (self.status, self.headers) = (Some(status), Vec::new());
    }

    fn begin_header(&mut self, name: &[u8]) -> &mut Vec<u8> {
        self.headers.extend([name, b"="].concat());
        &mut self.headers
    }

    fn end_header(&mut self) {
        self.headers.push(b'\n');
    }

    fn end_head(&mut self, length: BodyLength, _: bool) {
        self.length = Some(length);
    }

    async fn send_head(&mut self) -> Result<(), Error> {
        pause().await
    }

    async fn send_data(&mut self, data: Data<'_>) -> Result<(), Error> {
        self.body.extend(data.bytes());
        pause().await
    }

    async fn reserve(&mut self, wanted: usize) -> Result<usize, Error> {
        pause().await.map(|()| wanted)
    }

    async fn end_body(&mut self, _: Headers<'_>) -> Result<(), Error> {
        pause().await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        pause().await
    }

    async fn upgrade(&mut self) -> Result<&[u8], Error> {
        pause().await.map(|()| &b"early"[..])
    }
}

/// What the upstream has seen.
#[derive(Default)]
struct UpstreamLog {
    open_connections: Cell<usize>,
    last_request: RefCell<String>,
}

async fn serve_upstream(
    mut stream: pinnace_runtime::net::TcpStream,
    log: &UpstreamLog,
) -> Result<(), net::Error> {
    let (mut request, mut buffer) = (String::new(), [0; 1024]);
    while let len @ 1.. = stream.read(&mut buffer).await? {
        request += str::from_utf8(&buffer[..len]).unwrap();
        let parts: &[&str] = match request.split(' ').nth(1) {
            Some("/api/whole") => &["HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole"],
            Some("/api/socket") => &["HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\nframe"],
            Some("/api/parts") if request.ends_with("\r\n0\r\n\r\n") => &[
                "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 201 Created\r\n",
                "Keep-Alive: 5\r\nX-Upstream: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                "2\r\nab\r\n",
                "2\r\ncd\r\n0\r\n\r\n",
            ],
            _ => continue,
        };
        log.last_request.replace(core::mem::take(&mut request));
        for part in parts {
            time::sleep(Duration::from_millis(20)).await;
            stream.write_all(part.as_bytes()).await?;
        }
    }
    Ok(())
}

/// An archive with one file, `a.txt`.
fn archive() -> Archive<'static> {
    let (start, contents) = (size_of::<Header>() + size_of::<Entry>(), "a.txttext/plain0123456789");
    let span =
        |offset, len: u64| Span { offset: ((start + offset) as u64).into(), len: len.into() };
    let entry = Entry {
        path: span(0, 5),
        media_type: span(5, 10),
        digest: [b'0'; 32],
        contents: [span(15, 10), Span::default(), Span::default()],
    };
    let len = ((start + contents.len()) as u64).into();
    let header = Header { magic: MAGIC, len, entries: 1.into(), settings: Span::default() };
    Archive::open([header.as_bytes(), entry.as_bytes(), contents.as_bytes()].concat().leak())
        .unwrap()
}

/// An appliance with a site, and a route from `/api` to the upstream.
struct Fixture {
    appliance: Appliance<Site>,
    upstream: Rc<UpstreamLog>,
}

impl Fixture {
    fn new(simulation: &Simulation) -> Self {
        let upstream = Rc::<UpstreamLog>::default();
        let log = upstream.clone();
        simulation.start(sim::Options::default(), async move || {
            let mut listener = TcpListener::bind(80, 16)?;
            while let Some(stream) = listener.accept().await {
                let log = log.clone();
                log.open_connections.update(|count| count + 1);
                pinnace_runtime::spawn(async move {
                    // A cancelled request may reset its connection.
                    let _ = serve_upstream(stream, &log).await;
                    log.open_connections.update(|count| count - 1);
                });
            }
            Ok::<_, net::Error>(())
        });
        let proxy = Some(format!("http://{}", sim::GUEST_ADDRESS).into());
        let routes = vec![
            Route { path: Some("/api".into()), proxy, ..Route::default() },
            Route { headers: [("X-Route".into(), "1".into())].into(), ..Route::default() },
        ];
        let config = &*Box::leak(Box::new(Config { routes, ..Config::default() }));
        let (routes, site) =
            (Routes::new::<true, true>(config, archive()), Site::new(archive(), &config.http));
        let appliance = Appliance::new(config, routes.unwrap(), site).unwrap();
        Self { appliance, upstream }
    }

    /// Runs a request. Returns `None` if it was cancelled, which happens at its `max_waits`th wait.
    async fn request(&self, case: Case, max_waits: usize) -> Option<MemoryStream> {
        let ((method, target, pairs, request_body), mut headers) = (case, HeaderList::default());
        pairs.iter().for_each(|[name, value]| headers.push(name.as_bytes(), value.as_bytes()));
        let (headers, body_len) = (headers.as_headers(), request_body.is_empty().then_some(0));
        let request =
            Request::new(method, Some("a.test"), target, Version::Http11, headers, body_len);
        let mut stream = Adapter(MemoryStream { request_body, ..MemoryStream::default() });
        let handler = self.appliance.handler_for::<true>(ListenerKind::Http, Origin::default());
        {
            let (mut state, mut waits) = (ResponseState::default(), 0);
            let mut future = pin!(dispatch(&handler, &request, u64::MAX, &mut stream, &mut state));
            let outcome = poll_fn(|context| match future.as_mut().poll(context) {
                Poll::Pending => {
                    waits += 1;
                    if waits == max_waits { Poll::Ready(None) } else { Poll::Pending }
                }
                Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            });
            assert_eq!(outcome.await?, Ok(()));
        }
        Some(stream.0)
    }

    /// The status code, headers, length and body of the response to `case`.
    async fn response(&self, case: Case) -> (u16, String, Option<BodyLength>, String) {
        let MemoryStream { status, headers, length, body, .. } =
            self.request(case, usize::MAX).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (status.unwrap().code(), text(headers), length, text(body))
    }
}

#[test]
fn the_site_and_the_proxy_answer_on_a_stream_that_is_not_http_1() {
    sim::run(async |simulation| {
        let fixture = Fixture::new(&simulation);
        let etag = "0".repeat(32);
        let headers =
            format!("X-Route=1\nETag=\"{etag}\"\nContent-Type=text/plain\nAccept-Ranges=bytes\n");
        let expected = (200, headers, Some(BodyLength::Known(10)), "0123456789".into());
        assert_eq!(fixture.response(FILE).await, expected);

        let headers = "X-Route=1\nX-Upstream=1\n".into();
        let expected = (201, headers, Some(BodyLength::Unknown), "abcd".into());
        assert_eq!(fixture.response(UPLOAD).await, expected);
        assert_eq!(
            fixture.upstream.last_request.take(),
            "POST /api/parts HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\
             X-Forwarded-Host: a.test\r\nX-Forwarded-Proto: http\r\nX-Forwarded-For: 192.0.2.7\r\n\
             \r\n3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n"
        );

        let expected = (101, "X-Route=1\nUpgrade=websocket\n".into(), None, String::new());
        assert_eq!(fixture.response(WEBSOCKET).await, expected);
    });
}

#[test]
fn a_request_cancelled_at_any_await_loses_no_permit_buffer_connection_or_count() {
    sim::run(async |simulation| {
        let fixture = Fixture::new(&simulation);
        let Appliance { admission, scratch, metrics, .. } = &fixture.appliance;
        for case in [DOWNLOAD, UPLOAD, WEBSOCKET, FILE, RANGES] {
            let expected = fixture.response(case).await;
            for reuses_connection in [false, true] {
                for waits in 1.. {
                    time::sleep(POOL_LIFETIME).await;
                    let at = format!("{case:?}, reusing: {reuses_connection}, wait {waits}");
                    assert_eq!(fixture.upstream.open_connections.get(), 0, "before {at}");
                    if reuses_connection {
                        fixture.response(DOWNLOAD).await;
                    }
                    let counted = metrics.total_responses();
                    if fixture.request(case, waits).await.is_some() {
                        assert!(waits > 2, "{at}");
                        break;
                    }
                    assert_eq!((admission.active(), scratch.spare()), (0, 2), "{at}");
                    assert_eq!(metrics.total_responses(), counted + 1, "{at}");
                    // This would fail if a half-used connection had gone back to the pool.
                    assert_eq!(fixture.response(case).await, expected, "{at}");
                }
            }
        }
    });
}
