//! Who a request's client is, when a load balancer or the relay of published ports is in front.

use alloc::{boxed::Box, vec::Vec};
use core::{
    future::poll_fn,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use pinnace_http::{Error, Request, Transport};
use pinnace_settings::{Mistake, Settings, parse_networks};
use proxy_header::{ParseConfig, ProxyHeader};

use crate::{connection::Connection, error::disconnected, error_log::ErrorLog, scratch::Scratch};

const MAX_HEADER_LEN: usize = 4 << 10;

/// A client's address, and whether it has used TLS.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub address: Option<IpAddr>,
    pub is_secure: bool,
}

impl Origin {
    #[inline]
    pub fn of<const TLS: bool>(connection: &Connection<TLS>) -> Self {
        let is_secure =
            connection.is_secure() || connection.proxied.as_ref().is_some_and(|it| it.1);
        Self { address: connection.peer().map(|it| it.ip()), is_secure }
    }
}

/// The proxies whose word is believed.
pub struct Proxies {
    trusted: Vec<IpNet>,
    send_header: bool,
    /// Whether every connection comes from the relay, which begins it with a PROXY header.
    pub is_relayed: bool,
    errors: ErrorLog,
}

impl Proxies {
    pub fn new(settings: &Settings) -> Result<Self, Mistake> {
        Ok(Self {
            trusted: parse_networks("http.trusted_proxies", &settings.trusted_proxies)?,
            send_header: settings.proxy_protocol,
            is_relayed: pinnace_runtime::net::has_relay(),
            errors: ErrorLog::new("connections with no PROXY header"),
        })
    }

    #[inline]
    pub fn are_any_trusted(&self) -> bool {
        !self.trusted.is_empty()
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|it| it.contains(&address))
    }

    /// Whether a connection from `peer` begins with a PROXY header of its own.
    #[inline]
    pub fn sends_header(&self, peer: Option<SocketAddr>) -> bool {
        self.send_header && peer.is_some_and(|it| self.trusts(it.ip()))
    }

    /// The client of a request that has come from `peer`. Each trusted proxy appends its own peer to
    /// `X-Forwarded-For`, so the last address that is not trusted is the client's.
    pub fn client_of(&self, request: &Request<'_>, peer: Origin) -> Origin {
        if !peer.address.is_some_and(|it| self.trusts(it)) {
            return peer;
        }
        let mut client = None;
        for item in request.items("x-forwarded-for") {
            let text = str::from_utf8(item).unwrap_or_default();
            let address = text
                .trim_matches(['[', ']'])
                .parse()
                .or_else(|_| text.parse().map(|it: SocketAddr| it.ip()));
            let address = address.ok().map(|it: IpAddr| it.to_canonical());
            // What comes before an entry that is no address is not believed.
            if client.is_none() || !address.is_some_and(|it| self.trusts(it)) {
                client = address;
            }
        }
        let scheme = request.items("x-forwarded-proto").last();
        let is_secure =
            |it: &[u8]| it.eq_ignore_ascii_case(b"https") || it.eq_ignore_ascii_case(b"wss");
        Origin {
            address: client.or(peer.address),
            is_secure: scheme.map_or(peer.is_secure, is_secure),
        }
    }

    /// Reads the relay's PROXY header and then a load balancer's, as far as they are due.
    pub async fn read_headers<const TLS: bool>(
        &self,
        connection: &mut Connection<TLS>,
        scratch: &Scratch,
    ) -> Result<bool, Error> {
        connection.awaits_proxy_header = false;
        if self.is_relayed {
            read_header(connection, scratch).await?;
        }
        let Some(peer) = connection.peer().filter(|&it| self.sends_header(Some(it))) else {
            return Ok(true);
        };
        let outcome = read_header(connection, scratch).await;
        if matches!(outcome, Err(Error::BadField)) {
            self.errors.write(format_args!(
                "the connection from {} has no valid PROXY header; have that proxy send one, or turn proxy_protocol off",
                peer.ip()
            ));
        }
        outcome.map(|()| true)
    }
}

async fn read_header<const TLS: bool>(
    connection: &mut Connection<TLS>,
    scratch: &Scratch,
) -> Result<(), Error> {
    let mut start = Vec::new();
    poll_fn(|context| {
        loop {
            let buffer = &mut scratch.buffer()[..MAX_HEADER_LEN];
            buffer[..start.len()].copy_from_slice(&start);
            let poll = connection
                .stream
                .poll_peek(context, &mut buffer[start.len()..])
                .map_err(disconnected);
            let len = start.len() + core::task::ready!(connection.with_timeout(context, poll))?;
            match ProxyHeader::parse(&buffer[..len], ParseConfig::default()) {
                Ok((header, len)) => {
                    connection.stream.skip(len.saturating_sub(start.len()));
                    if let Some(source) = header.proxied_address().map(|it| it.source) {
                        let source = SocketAddr::new(source.ip().to_canonical(), source.port());
                        connection.proxied = Some(Box::new((
                            source,
                            header.ssl().is_some_and(|it| it.client_ssl()),
                        )));
                    }
                    return Ok(()).into();
                }
                Err(proxy_header::Error::BufferTooShort) if len == start.len() => {
                    return Err(Error::Disconnected).into();
                }
                Err(proxy_header::Error::BufferTooShort) if len < MAX_HEADER_LEN => {
                    connection.stream.skip(len - start.len());
                    start = buffer[..len].into();
                }
                Err(_) => return Err(Error::BadField).into(),
            }
        }
    })
    .await
}
