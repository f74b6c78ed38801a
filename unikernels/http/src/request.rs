//! A request's head, as a handler sees it.

use crate::headers::{self, Headers};

/// The protocol version that a request arrived in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// HTTP/1.0.
    Http10,
    /// HTTP/1.1.
    Http11,
    /// HTTP/2.
    Http2,
}

/// The head of a request. Its body comes from the [`Exchange`](crate::Exchange).
pub struct Request<'a> {
    method: &'a str,
    authority: Option<&'a str>,
    path: &'a str,
    query: Option<&'a str>,
    version: Version,
    headers: Headers<'a>,
    name_lengths: u32,
    body_len: Option<u64>,
}

impl<'a> Request<'a> {
    /// A request from parts that the protocol has validated. `authority` overrides the `Host`
    /// header, `target` is the path with any query, and `body_len` is `None` if it is unknown.
    #[doc(hidden)]
    #[inline]
    pub fn new(
        method: &'a str,
        authority: Option<&'a str>,
        target: &'a str,
        version: Version,
        headers: Headers<'a>,
        body_len: Option<u64>,
    ) -> Self {
        let mark = target.bytes().position(|byte| byte == b'?');
        let (path, query) =
            mark.map_or((target, None), |at| (&target[..at], Some(&target[at + 1..])));
        let path = if path.is_empty() { "/" } else { path };
        Self {
            method,
            authority,
            path,
            query,
            version,
            headers,
            name_lengths: headers.name_lengths(),
            body_len,
        }
    }

    /// The method, such as `GET`. Answer `HEAD` as you would `GET`: the server omits the body.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The path, still percent-encoded. It starts with `/`, or is the `*` of `OPTIONS`.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The query after the `?`, still percent-encoded.
    pub fn query(&self) -> Option<&'a str> {
        self.query
    }

    /// The protocol version: `HTTP/2.0`, `HTTP/1.1` or `HTTP/1.0`.
    pub fn version(&self) -> &'static str {
        match self.version {
            Version::Http10 => "HTTP/1.0",
            Version::Http11 => "HTTP/1.1",
            Version::Http2 => "HTTP/2.0",
        }
    }

    /// The host and port that the client asked for. An HTTP/1.0 request may name none.
    pub fn host(&self) -> Option<&'a str> {
        self.authority.or_else(|| str::from_utf8(self.header("host")?).ok())
    }

    /// The bytes of [`host`](Self::host), which are quicker to get.
    #[doc(hidden)]
    #[inline]
    pub fn host_bytes(&self) -> Option<&'a [u8]> {
        self.authority.map(str::as_bytes).or_else(|| self.header("host"))
    }

    /// Every header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.headers.iter()
    }

    /// The value of the first header of this name, ignoring case.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.values(name).next()
    }

    /// The value of every header of this name.
    #[doc(hidden)]
    #[inline(always)]
    pub fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let may_exist = self.name_lengths & headers::length_bit(name.len()) != 0;
        if may_exist { self.headers } else { Headers::NONE }.values(name)
    }

    /// The comma-separated items of every header of this name.
    #[inline]
    pub fn items(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.values(name).flat_map(headers::items)
    }

    /// The length of the body, or `None` if it is unknown until the body ends.
    #[doc(hidden)]
    pub fn body_len(&self) -> Option<u64> {
        self.body_len
    }
}
