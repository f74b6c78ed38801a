//! One upstream of a route: its connections, its load and its health.

use alloc::{
    format,
    rc::Rc,
    string::{String, ToString},
};
use core::{
    cell::{Cell, RefCell},
    fmt,
    net::SocketAddr,
    time::Duration,
};

use pinnace_abi::connector::Grant;
use pinnace_runtime::{
    net::{self, TcpStream},
    time::{self, Instant},
};
use pinnace_settings::Upstream;

use super::{
    dialer::{DialError, Dialer},
    failure::Failure,
    h2c::Http2Connection,
    pool::{ConnectionPool, Idle},
    stream::UpstreamStream,
};

/// After a failure, an upstream is passed over for this long, and then gets one request as a trial.
const PAUSE: Duration = Duration::from_secs(10);

pub struct Backend {
    pub upstream: Upstream<'static>,
    /// The upstream's address, for the access log.
    pub address_text: String,
    pub pool: ConnectionPool<UpstreamStream>,
    pub http2_pool: ConnectionPool<Http2Connection>,
    pub logins: ConnectionPool<Login>,
    dialer: Option<Rc<dyn Dialer>>,
    /// The text of the latest [`Failure::Dial`].
    dial_error: RefCell<String>,
    connect_timeout: Duration,
    /// The requests and tunnels that it has now.
    active: Cell<usize>,
    /// Set from a failure until the next success.
    paused_until: Cell<Option<Instant>>,
    /// Whether it has failed its latest health check.
    pub is_unhealthy: Cell<bool>,
}

/// A connection in the middle of a login by NTLM or Negotiate, which takes two requests. Only the same client
/// gets it, and only for a request with such credentials. Once logged in, it is closed.
pub struct Login {
    pub stream: UpstreamStream,
    pub client: SocketAddr,
}

impl Idle for Login {
    fn stream(&mut self) -> &mut UpstreamStream {
        &mut self.stream
    }
}

/// Counts a request or a tunnel against its upstream.
pub struct InUse(pub &'static Backend);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.active.update(|count| count - 1);
    }
}

impl Backend {
    pub fn new(
        upstream: Upstream<'static>,
        dialer: Option<Rc<dyn Dialer>>,
        connect_timeout: Duration,
    ) -> Self {
        let address_text = match upstream.address {
            Grant::Tcp(address) => address.to_string(),
            Grant::Name(name, port) => format!("{name}:{port}"),
            unix => unix.to_string(),
        };
        Self {
            upstream,
            address_text,
            pool: ConnectionPool::new(),
            http2_pool: ConnectionPool::new(),
            logins: ConnectionPool::new(),
            dialer,
            dial_error: RefCell::default(),
            connect_timeout,
            active: Cell::new(0),
            paused_until: Cell::new(None),
            is_unhealthy: Cell::new(false),
        }
    }

    /// Lower is better: an upstream that works, and then one with fewer requests.
    pub fn rank(&self) -> impl Ord + use<> {
        let is_paused = self.paused_until.get().is_some_and(|it| time::now() < it);
        (self.is_unhealthy.get(), is_paused, self.active.get())
    }

    pub fn begin_request(&'static self) -> InUse {
        self.active.update(|count| count + 1);
        // While a trial is under way, other requests keep away.
        self.paused_until.update(|it| it.map(|_| time::now() + PAUSE));
        InUse(self)
    }

    pub fn note_failure(&self) {
        self.paused_until.set(Some(time::now() + PAUSE));
    }

    pub fn note_success(&self) {
        self.paused_until.set(None);
    }

    pub fn has_login(&self, client: SocketAddr) -> bool {
        self.logins.has(|it| it.client == client)
    }

    pub fn take_login(&self, client: SocketAddr) -> Option<UpstreamStream> {
        self.logins.take_where(|it| it.client == client).map(|it| it.stream)
    }

    pub async fn connect(&self) -> Result<UpstreamStream, Failure> {
        let connecting = async {
            let connected = match (&self.dialer, self.upstream.address) {
                (Some(dialer), _) => return dialer.connect(&self.upstream).await,
                // A program without the TLS client must not fall back to plain text.
                (None, _) if self.upstream.needs_client() => Err(net::Error::Unreachable),
                (None, Grant::Tcp(address)) => TcpStream::connect(address).await,
                (None, other) => TcpStream::connect_by_grant(other).await,
            };
            connected
                .map(|it| UpstreamStream::new(it, None, Instant::NEVER))
                .map_err(DialError::Network)
        };
        match time::timeout(self.connect_timeout, connecting).await {
            Some(Ok(stream)) => Ok(stream),
            Some(Err(DialError::Network(error))) => Err(Failure::Connect(error)),
            Some(Err(DialError::Other(why))) => {
                self.dial_error.replace(why);
                Err(Failure::Dial)
            }
            None => Err(Failure::Connect(net::Error::TimedOut)),
        }
    }

    /// The cause of a failure, and its remedy.
    pub fn explain(&self, failure: Failure) -> impl fmt::Display {
        fmt::from_fn(move |out| match failure {
            Failure::Dial => out.write_str(&self.dial_error.borrow()),
            _ => write!(out, "{}", failure.explain(self.upstream.address)),
        })
    }
}
