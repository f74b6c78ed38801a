//! The HTTP client.

use std::{rc::Rc, time::Duration};

use http::{Request, Response, Uri};
use pinnace_runtime::{net, time};
use send_wrapper::SendWrapper;

use crate::{
    dns,
    error::Error,
    http1::Connection,
    pool::{Origin, Pool},
    tls::TlsConnector,
};

/// An HTTP/1.1 client, which keeps idle connections for a few seconds. Its clones share those.
///
/// Bodies are held in memory. It follows no redirect, keeps no cookie and decompresses nothing.
/// It and its futures are `Send`, as axum requires, since a guest has only one thread.
#[derive(Clone)]
pub struct Client {
    tls: TlsConnector,
    timeout: Duration,
    max_body: usize,
    pool: SendWrapper<Rc<Pool>>,
}

/// A client that trusts Mozilla's roots.
impl Default for Client {
    fn default() -> Self {
        Self::new(TlsConnector::default())
    }
}

impl Client {
    /// A client that verifies servers with `tls`.
    pub fn new(tls: TlsConnector) -> Self {
        let pool = SendWrapper::new(Rc::default());
        Self { tls, timeout: Duration::from_secs(30), max_body: 8 << 20, pool }
    }

    /// Sets how long a request may take, from resolving the name to the end of the body. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the length of the longest body that a response may have. The default is 8 MiB.
    pub fn max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// Fetches a URL. A response with any status is a success.
    pub async fn get(&self, url: &str) -> Result<Response<Vec<u8>>, Error> {
        let request = Request::get(url).body(Vec::new())?;
        self.send(&request).await
    }

    /// Sends a request whose URI is a whole `http://` or `https://` URL.
    pub async fn send(&self, request: &Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let origin = origin_of(request.uri())?;
        let work =
            SendWrapper::new(time::timeout(self.timeout, Box::pin(self.exchange(origin, request))));
        work.await.unwrap_or(Err(Error::TimedOut(self.timeout)))
    }

    async fn exchange(
        &self,
        origin: Origin,
        request: &Request<Vec<u8>>,
    ) -> Result<Response<Vec<u8>>, Error> {
        let mut pooled = Pool::take(&self.pool, &origin);
        loop {
            // The server may close an idle connection just as a request is sent on it.
            let may_repeat = pooled.is_some() && request.method().is_idempotent();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => self.connect(&origin).await?,
            };
            match connection.exchange(request, self.max_body).await {
                Err(Error::Closed | Error::Io(net::Error::Reset)) if may_repeat => {}
                Ok((response, true)) => {
                    self.pool.put(origin, connection);
                    return Ok(response);
                }
                outcome => return outcome.map(|(response, _)| response),
            }
        }
    }

    async fn connect(&self, (is_secure, host, port): &Origin) -> Result<Connection, Error> {
        let stream = dns::connect(host, *port).await?;
        Ok(match is_secure {
            true => Connection::Secure(self.tls.connect(host, stream).await?),
            false => Connection::Plain(stream),
        })
    }
}

fn origin_of(uri: &Uri) -> Result<Origin, Error> {
    let invalid = |why: &str| Err(Error::Request(why.into()));
    let (is_secure, authority) = match (uri.scheme_str(), uri.authority()) {
        (Some(scheme @ ("http" | "https")), Some(authority)) => (scheme == "https", authority),
        _ => return invalid("its URL must start with http:// or https://"),
    };
    if authority.as_str().contains('@') {
        return invalid("put credentials in an Authorization header, and not in the URL");
    } else if authority.port().is_none() && authority.as_str() != authority.host() {
        return invalid("its URL's port is not a number up to 65535");
    }
    let port = authority.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    Ok((is_secure, authority.host().to_ascii_lowercase(), port))
}

/// Fails to compile if an axum handler could not hold a client, or wait for it.
#[cfg(test)]
fn _is_send(client: &Client) -> impl Send {
    (client, client.get(""))
}
