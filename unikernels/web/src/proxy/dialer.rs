//! Connects to upstreams that have a name or speak TLS.

use alloc::{
    boxed::Box,
    format,
    rc::Rc,
    string::{String, ToString},
    vec::Vec,
};
use core::{pin::Pin, time::Duration};

use pinnace_abi::connector::Grant;
use pinnace_client::{Error, TlsConnector};
use pinnace_runtime::{
    net,
    time::{self, Instant},
};
use pinnace_settings::{Config, Mistake, Protocol, Route, Upstream};

use super::stream::UpstreamStream;

/// A connection to a name is reused only for this long, so that busy routes follow DNS too.
const MAX_AGE: Duration = Duration::from_secs(5);

/// Why no connection was made.
pub enum DialError {
    Network(net::Error),
    /// Resolving or TLS has failed, as this text says.
    Other(String),
}

type Dialing<'a> = Pin<Box<dyn Future<Output = Result<UpstreamStream, DialError>> + 'a>>;

/// Connects to an upstream by name or over TLS. It is a trait, so that a program with no such upstream does not link the clients.
pub trait Dialer {
    fn connect<'a>(&'a self, upstream: &'a Upstream<'a>) -> Dialing<'a>;
}

impl Dialer for TlsConnector {
    fn connect<'a>(&'a self, upstream: &'a Upstream<'a>) -> Dialing<'a> {
        let connecting = async move {
            let tcp = pinnace_client::connect(upstream.host, upstream.port).await?;
            let is_name = matches!(upstream.address, Grant::Name(..));
            let expires_at = if is_name { time::now() + MAX_AGE } else { Instant::NEVER };
            if upstream.protocol != Protocol::Https {
                return Ok(UpstreamStream::new(tcp, None, expires_at));
            }
            let (tcp, tls) = Self::connect(self, upstream.host, tcp).await?.into_parts();
            Ok(UpstreamStream::new(tcp, Some(tls), expires_at))
        };
        Box::pin(async move {
            connecting.await.map_err(|error| match error {
                Error::Connect(_, error) => DialError::Network(error),
                Error::NotGranted(_) => DialError::Network(net::Error::NotGranted),
                Error::Untrusted => {
                    DialError::Other(format!("{error}; name its root with `upstream_ca`"))
                }
                error => DialError::Other(error.to_string()),
            })
        })
    }
}

/// One dialer for each `upstream_ca`, and one for Mozilla's roots.
pub struct Dialers {
    config: &'static Config,
    made: Vec<(&'static Option<String>, Rc<dyn Dialer>)>,
}

impl Dialers {
    pub fn new(config: &'static Config) -> Self {
        Self { config, made: Vec::new() }
    }

    pub fn for_route(&mut self, route: &'static Route) -> Result<Rc<dyn Dialer>, Mistake> {
        if let Some((_, dialer)) = self.made.iter().find(|it| *it.0 == route.upstream_ca) {
            return Ok(dialer.clone());
        }
        let connector = match &route.upstream_ca {
            None => TlsConnector::default(),
            Some(name) => {
                let roots =
                    self.config.roots.iter().find(|it| it.0 == *name).map_or(&[][..], |it| &it.1);
                TlsConnector::with_der_roots(roots)
                    .map_err(|it| Mistake::new("upstream_ca", it.to_string()))?
            }
        };
        let dialer = Rc::new(connector);
        self.made.push((&route.upstream_ca, dialer.clone()));
        Ok(dialer)
    }
}
