//! What the routes have chosen for a response, before it is known which response that will be.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{
    headers::{HeaderList, is_settable, items},
    status::Status,
};

/// The page that is sent for some error statuses, in place of a line of text.
pub struct ErrorPage {
    /// The status codes.
    pub codes: Range<u16>,
    /// The value of `Content-Type`.
    pub media_type: &'static [u8],
    /// The page.
    pub body: &'static [u8],
}

/// In each list, what was added first wins.
#[derive(Default)]
pub struct Presets {
    pub headers: HeaderList,
    /// Headers that apply if one of the same name, which lets caches keep the response, is left off.
    overridden: HeaderList,
    pub error_pages: Vec<&'static ErrorPage>,
}

impl Presets {
    #[inline]
    pub fn clear(&mut self) {
        self.headers.clear();
        self.overridden.clear();
        self.error_pages.clear();
    }

    pub fn add_header(&mut self, name: &str, value: &str) {
        let (is_first, value) = (!self.headers.contains(name), value.as_bytes());
        if is_settable(name, value) && (is_first || !lets_caches_keep(name.as_bytes(), value)) {
            if is_first { &mut self.headers } else { &mut self.overridden }
                .push(name.as_bytes(), value);
        }
    }

    /// Leaves off the headers that let caches keep the response.
    #[cold]
    pub fn forbid_caching(&mut self) {
        self.headers.retain(|name, value| !lets_caches_keep(name, value));
        for (name, value) in self.overridden.as_headers().iter() {
            if !self.headers.contains(str::from_utf8(name).unwrap_or_default()) {
                self.headers.push(name, value);
            }
        }
    }

    pub fn error_page(&self, status: Status) -> Option<&'static ErrorPage> {
        self.error_pages.iter().copied().find(|it| it.codes.contains(&status.code()))
    }
}

fn lets_caches_keep(name: &[u8], value: &[u8]) -> bool {
    let is = |text: &[u8], known: &str| text.eq_ignore_ascii_case(known.as_bytes());
    if is(name, "expires") {
        // An invalid date means that it has expired, and so does the epoch.
        return value.len() > 2 && !value.windows(4).any(|it| it == b"1970");
    } else if !is(name, "surrogate-control")
        && !is(&name[name.len().saturating_sub(13)..], "cache-control")
    {
        return false;
    }
    let has = |known: &str| items(value).any(|it| is(it, known));
    let lifetimes =
        items(value).filter_map(|it| Some(&it[it.iter().position(|&byte| byte == b'=')? + 1..]));
    let longest = lifetimes.map(|seconds| seconds.iter().any(|it| matches!(it, b'1'..=b'9'))).max();
    !["no-store", "no-cache", "private"].into_iter().any(has)
        && longest.unwrap_or_else(|| has("public") || has("immutable"))
}
