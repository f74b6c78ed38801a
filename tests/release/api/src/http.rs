//! `pinnace-http`.

use std::{
    fmt::{Debug, Display},
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{
    Body, Error, Exchange, Handler, Limits, Request, Response, Sent, Server, Status, Transport,
};

implements! {
    Error: [Copy + Debug + Eq + std::error::Error + From<Status> + Send + Sync];
    Limits: [Copy + Debug + Default + Send + Sync];
    Sent: [Debug + Send];
    Server: [Send];
    Status: [Copy + Debug + Display + Eq + Send + Sync];
}

signatures! {
    Server::new => fn(Limits) -> Server;
}

const FOOTPRINT: usize = Server::ANSWER_FOOTPRINT;
const UNNAMED: Option<Status> = Status::new(418);
const REASON: &str = Status::OK.reason();

const _: () = {
    assert!(Status::OK.code() == 200);
    assert!(Status::CREATED.code() == 201);
    assert!(Status::ACCEPTED.code() == 202);
    assert!(Status::NO_CONTENT.code() == 204);
    assert!(Status::PARTIAL_CONTENT.code() == 206);
    assert!(Status::MOVED_PERMANENTLY.code() == 301);
    assert!(Status::FOUND.code() == 302);
    assert!(Status::SEE_OTHER.code() == 303);
    assert!(Status::NOT_MODIFIED.code() == 304);
    assert!(Status::TEMPORARY_REDIRECT.code() == 307);
    assert!(Status::PERMANENT_REDIRECT.code() == 308);
    assert!(Status::BAD_REQUEST.code() == 400);
    assert!(Status::UNAUTHORIZED.code() == 401);
    assert!(Status::FORBIDDEN.code() == 403);
    assert!(Status::NOT_FOUND.code() == 404);
    assert!(Status::METHOD_NOT_ALLOWED.code() == 405);
    assert!(Status::REQUEST_TIMEOUT.code() == 408);
    assert!(Status::CONFLICT.code() == 409);
    assert!(Status::GONE.code() == 410);
    assert!(Status::PRECONDITION_FAILED.code() == 412);
    assert!(Status::CONTENT_TOO_LARGE.code() == 413);
    assert!(Status::URI_TOO_LONG.code() == 414);
    assert!(Status::UNSUPPORTED_MEDIA_TYPE.code() == 415);
    assert!(Status::RANGE_NOT_SATISFIABLE.code() == 416);
    assert!(Status::EXPECTATION_FAILED.code() == 417);
    assert!(Status::MISDIRECTED_REQUEST.code() == 421);
    assert!(Status::TOO_MANY_REQUESTS.code() == 429);
    assert!(Status::REQUEST_HEADER_FIELDS_TOO_LARGE.code() == 431);
    assert!(Status::INTERNAL_SERVER_ERROR.code() == 500);
    assert!(Status::NOT_IMPLEMENTED.code() == 501);
    assert!(Status::BAD_GATEWAY.code() == 502);
    assert!(Status::SERVICE_UNAVAILABLE.code() == 503);
    assert!(Status::GATEWAY_TIMEOUT.code() == 504);
    assert!(Status::HTTP_VERSION_NOT_SUPPORTED.code() == 505);
};

fn errors() -> [Error; 5] {
    [
        Error::Disconnected,
        Error::TimedOut,
        Error::Refused(Status::BAD_REQUEST),
        Error::BadField,
        Error::WrongLength,
    ]
}

fn limits(limits: &mut Limits, bytes: u64, timeout: Duration) {
    limits.max_body = bytes;
    limits.header_timeout = timeout;
    limits.body_timeout = timeout;
    limits.send_timeout = timeout;
    limits.keep_alive_timeout = timeout;
}

/// What a request returns outlives the borrow of the request.
fn request<'a>(request: &Request<'a>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
    let _: [&'a str; 2] = [request.method(), request.path()];
    let _: [Option<&'a str>; 2] = [request.query(), request.host()];
    let _: &'static str = request.version();
    let _: [Option<&'a [u8]>; 2] = [request.header("accept"), request.items("accept").next()];
    request.headers()
}

async fn exchange<'a, T: Transport>(
    mut exchange: Exchange<'a, T>,
) -> Result<Response<'a, T>, Error> {
    let _: usize = exchange.read(&mut [0; 8]).await?;
    let _: (Option<SocketAddr>, bool) = (exchange.peer(), exchange.is_secure());
    let response = exchange.respond(Status::OK).header("A", "text").header("B", b"bytes");
    Ok(response.header("C", String::new()).header_display("D", 1))
}

async fn send<'a, T: Transport>(
    [copied, kept, reason, streamed]: [Response<'a, T>; 4],
    bytes: &[u8],
) -> Result<[Sent; 4], Error> {
    let mut body: Body<'a, T> = streamed.stream(Some(1u64)).await?;
    let _: usize = body.read(&mut [0; 8]).await?;
    let () = body.write(bytes).await?;
    let () = body.write_static(b"static").await?;
    Ok([
        copied.send(bytes).await?,
        kept.send_static(b"static").await?,
        reason.send_reason().await?,
        body.finish().await?,
    ])
}

async fn serve(
    server: &Server,
    transport: &mut impl Transport,
    handler: &impl Handler,
) -> Result<bool, Error> {
    let () = server.greet(transport);
    server.answer(transport, handler).await
}

/// Overrides every method of `Handler`, and passes each call on.
struct Middleware<H>(H);

impl<H: Handler> Handler for Middleware<H> {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        self.0.handle(request, exchange).await
    }

    fn answered(&self, request: Option<&Request<'_>>, status: Option<Status>, bytes: u64) {
        self.0.answered(request, status, bytes);
    }
}

/// Overrides every method of `Transport`. `bin/transport.rs` has only the required ones.
struct Wrapper<'a, T>(&'a mut T);

impl<T: Transport> Transport for Wrapper<'_, T> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.0.set_timeout(timeout);
    }

    async fn readable(&mut self) -> Result<bool, Error> {
        self.0.readable().await
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.0.read(buffer).await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.0.write(bytes).await
    }

    async fn write_static(&mut self, bytes: &'static [u8]) -> Result<usize, Error> {
        self.0.write_static(bytes).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.0.flush().await
    }

    fn poll_gone(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.poll_gone(context)
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.0.peer()
    }

    fn is_secure(&self) -> bool {
        self.0.is_secure()
    }

    fn set_idle(&mut self, idle: bool) {
        self.0.set_idle(idle);
    }

    fn is_draining(&self) -> bool {
        self.0.is_draining()
    }

    fn unix_time(&self) -> Duration {
        self.0.unix_time()
    }
}
