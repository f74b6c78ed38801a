//! One request and its response, on a connection with or without TLS.

use std::task::{Context, Waker};

use http::{Method, Request, Response, header};
use pinnace_http::http1::client::{ResponseDecoder, parse_response};
use pinnace_runtime::net::TcpStream;

use crate::{error::Error, tls::TlsStream};

const USER_AGENT: &str = concat!("pinnace/", env!("CARGO_PKG_VERSION"));
/// The headers that frame a message, which are always made anew.
const FRAMING: [header::HeaderName; 2] = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];

pub enum Connection {
    Plain(TcpStream),
    Secure(TlsStream),
}

/// A response, and whether its connection can take another request.
type Outcome = (Response<Vec<u8>>, bool);

impl Connection {
    /// Whether the server has neither closed this idle connection nor sent anything on it.
    pub fn is_quiet(&mut self) -> bool {
        let (Self::Plain(stream) | Self::Secure(TlsStream { stream, .. })) = self;
        stream.poll_unread(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    async fn write_all(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match self {
            Self::Plain(stream) => Ok(stream.write_all(bytes).await?),
            Self::Secure(stream) => stream.write_all(bytes).await,
        }
    }

    /// Appends some bytes to `input`. Returns false at the end of the stream.
    async fn read(&mut self, input: &mut Vec<u8>) -> Result<bool, Error> {
        let mut buffer = [0; 4096];
        let len = match self {
            Self::Plain(stream) => stream.read(&mut buffer).await?,
            Self::Secure(stream) => stream.read(&mut buffer).await?,
        };
        input.extend_from_slice(&buffer[..len]);
        Ok(len > 0)
    }

    pub async fn exchange(
        &mut self,
        request: &Request<Vec<u8>>,
        max_body: usize,
    ) -> Result<Outcome, Error> {
        self.write_all(&encode_head(request)).await?;
        self.write_all(request.body()).await?;
        let mut input = Vec::new();
        let (mut response, mut decoder, keep_alive) = loop {
            match take_head(&mut input, request.method() == Method::HEAD)? {
                Some((response, ..)) if response.status().is_informational() => {}
                Some(head) => break head,
                None if self.read(&mut input).await? => {}
                None => return Err(Error::Closed),
            }
        };
        loop {
            let mut rest = &input[..];
            while !rest.is_empty() && !decoder.is_done() {
                let (framing, len) =
                    decoder.decode(rest, &mut Vec::new()).map_err(|_| Error::Malformed)?;
                if response.body().len() + len > max_body {
                    return Err(Error::TooLong(max_body));
                }
                response.body_mut().extend_from_slice(&rest[framing..][..len]);
                rest = &rest[framing + len..];
            }
            if decoder.is_done() {
                return Ok((response, keep_alive && rest.is_empty()));
            }
            input.clear();
            if !self.read(&mut input).await? {
                return decoder.ends_at_close().then_some((response, false)).ok_or(Error::Closed);
            }
        }
    }
}

/// The `http` crate's types have checked that nothing here can end a line.
fn encode_head(request: &Request<Vec<u8>>) -> Vec<u8> {
    let (method, uri, headers) = (request.method(), request.uri(), request.headers());
    let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
    let mut head = format!("{method} {}{query} HTTP/1.1\r\n", uri.path()).into_bytes();
    let mut add = |name: &header::HeaderName, value: &[u8]| {
        head.extend([name.as_str().as_bytes(), b": ", value, b"\r\n"].concat())
    };
    let host = uri.authority().map_or("", |it| it.as_str());
    for (name, value) in [(header::HOST, host), (header::USER_AGENT, USER_AGENT)] {
        if !headers.contains_key(&name) {
            add(&name, value.as_bytes());
        }
    }
    let own = headers.iter().filter(|(name, _)| !FRAMING.contains(name));
    own.for_each(|(name, value)| add(name, value.as_bytes()));
    if !request.body().is_empty() || [Method::POST, Method::PUT, Method::PATCH].contains(method) {
        add(&header::CONTENT_LENGTH, request.body().len().to_string().as_bytes());
    }
    head.extend(b"\r\n");
    head
}

/// A response with no body yet, the decoder of that body, and whether the connection stays open.
type Head = (Response<Vec<u8>>, ResponseDecoder, bool);

/// Removes a response's head from the start of `input`, if it is complete.
fn take_head(input: &mut Vec<u8>, is_head_request: bool) -> Result<Option<Head>, Error> {
    let parsed = parse_response(input, is_head_request, |head| {
        let builder = Response::builder().status(head.code);
        let builder =
            head.headers().fold(builder, |builder, (name, value)| builder.header(name, value));
        (head.len, builder.body(Vec::new()).map(|it| (it, head.body, head.keep_alive)))
    });
    let Some((len, head)) = parsed.map_err(|_| Error::Malformed)? else { return Ok(None) };
    input.drain(..len);
    head.map(Some).map_err(|_| Error::Malformed)
}
