//! A request's head, as a handler sees it.

use core::ops::Range;

use crate::head::{Field, Head, split_absolute};

/// The head of a request. Its body comes from the [`Exchange`](crate::Exchange).
pub struct Request<'a> {
    bytes: &'a [u8],
    fields: &'a [Field],
    method: &'a str,
    authority: Option<&'a str>,
    path: &'a str,
    query: Option<&'a str>,
    http_10: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn new(bytes: &'a [u8], head: &Head, fields: &'a [Field]) -> Self {
        // httparse gave both as text.
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let method = match &bytes[head.method.clone()] {
            b"GET" => "GET",
            other => text(other),
        };
        let target = text(&bytes[head.target.clone()]);
        let absolute = if target.starts_with('/') { None } else { split_absolute(target) };
        let rest = absolute.map_or(target, |(_, rest)| rest);
        let mark = rest.bytes().position(|byte| byte == b'?');
        let (path, query) = mark.map_or((rest, None), |at| (&rest[..at], Some(&rest[at + 1..])));
        let path = if path.is_empty() { "/" } else { path };
        Self {
            bytes,
            fields,
            method,
            authority: absolute.map(|(host, _)| host),
            path,
            query,
            http_10: head.http_10,
        }
    }

    /// The method, such as `GET`. To `HEAD`, answer as to `GET`: the body is left out.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The path, still percent-encoded. It starts with `/`, or is the `*` of `OPTIONS`.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// What follows the `?`, still percent-encoded.
    pub fn query(&self) -> Option<&'a str> {
        self.query
    }

    /// `HTTP/1.1` or `HTTP/1.0`.
    pub fn version(&self) -> &'static str {
        if self.http_10 { "HTTP/1.0" } else { "HTTP/1.1" }
    }

    /// The host and port that the client asked for. HTTP/1.0 need not say.
    pub fn host(&self) -> Option<&'a str> {
        self.authority.or_else(|| str::from_utf8(self.header("host")?).ok())
    }

    /// Every field's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let bytes = self.bytes;
        self.fields.iter().map(|[name, value]| (&bytes[name.clone()], &bytes[value.clone()]))
    }

    /// The value of the first field of this name, in any case.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.values(name).next()
    }

    /// The comma-separated items of every field of this name.
    #[inline]
    pub fn items(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.values(name).flat_map(items)
    }

    #[inline]
    fn values(&self, wanted: &str) -> impl Iterator<Item = &'a [u8]> {
        let bytes = self.bytes;
        // Most names differ in length, which needs no look at them.
        let is_wanted = move |name: &Range<usize>| {
            name.end.wrapping_sub(name.start) == wanted.len()
                && bytes[name.clone()].eq_ignore_ascii_case(wanted.as_bytes())
        };
        self.fields.iter().filter(move |it| is_wanted(&it[0])).map(|it| &bytes[it[1].clone()])
    }
}

pub fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
