//! Serves the files of an archive.

mod negotiate;
pub mod path;
mod ranges;

use alloc::{format, string::String, vec::Vec};
use core::cell::RefCell;

use pinnace_abi::archive::{Archive, Encoding, File};
use pinnace_http::{Error, Exchange, Handler, Request, Response, Sent, Status, Transport};

use self::{negotiate::Tag, ranges::Ranges};
use crate::Settings;

/// A handler that serves static files.
pub struct Site {
    archive: Archive<'static>,
    /// The folder that it serves, with its slash unless it is the top.
    root: String,
    index: Vec<String>,
    not_found: Option<File<'static>>,
    /// The page of an application that does its own routing.
    fallback: Option<File<'static>>,
    /// The path being looked up. It is never held across a wait.
    scratch: RefCell<Vec<u8>>,
}

enum Found {
    File(File<'static>),
    /// A folder that was named without its slash.
    Folder(&'static [u8]),
    Nothing(Status),
}

impl Site {
    /// A handler for the files in `archive`.
    pub fn new(archive: Archive<'static>, settings: &Settings) -> Self {
        Self::below(archive, settings, "", None)
    }

    pub(crate) fn below(
        archive: Archive<'static>,
        settings: &Settings,
        root: &str,
        fallback: Option<&str>,
    ) -> Self {
        let root = if root.is_empty() { String::new() } else { format!("{root}/") };
        let file = |page: &str| {
            let path = format!("{root}{}", page.trim_start_matches('/'));
            archive.find(path.as_bytes()).filter(|file| !file.is_folder())
        };
        let not_found = file(settings.not_found.as_deref().unwrap_or("404.html"));
        let (fallback, index) = (fallback.and_then(file), settings.index.clone());
        Self { archive, root, index, not_found, fallback, scratch: RefCell::default() }
    }

    fn find(&self, target: &str) -> Found {
        match (self.look_up(target), self.fallback) {
            (Found::Nothing(status), Some(page)) if status != Status::BAD_REQUEST => {
                Found::File(page)
            }
            (found, _) => found,
        }
    }

    fn look_up(&self, target: &str) -> Found {
        let path = &mut *self.scratch.borrow_mut();
        if path::resolve(target, path).is_none() {
            return Found::Nothing(Status::BAD_REQUEST);
        } else if !self.root.is_empty() {
            path.extend_from_slice(self.root.as_bytes());
            path.rotate_right(self.root.len());
        }
        if path.last().is_some_and(|&last| last != b'/') {
            return match self.archive.find(path) {
                Some(file) if file.is_folder() => Found::Folder(&file.path[self.root.len()..]),
                Some(file) => Found::File(file),
                None => Found::Nothing(Status::NOT_FOUND),
            };
        }
        let folder = path.len();
        for name in &self.index {
            path.truncate(folder);
            path.extend_from_slice(name.as_bytes());
            if let Some(file) = self.archive.find(path).filter(|file| !file.is_folder()) {
                return Found::File(file);
            }
        }
        let exists = self
            .archive
            .find(&path[..folder.saturating_sub(1)])
            .is_some_and(|file| file.is_folder());
        Found::Nothing(if exists { Status::FORBIDDEN } else { Status::NOT_FOUND })
    }
}

impl Handler for Site {
    async fn handle(
        &self,
        request: &Request<'_>,
        exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        if !matches!(request.method(), "GET" | "HEAD") {
            return exchange
                .respond(Status::METHOD_NOT_ALLOWED)
                .header("Allow", "GET, HEAD")
                .send_reason()
                .await;
        }
        match (self.find(request.path()), &self.not_found) {
            (Found::File(file), _) => send_file(&file, request, exchange).await,
            (Found::Folder(folder), _) => {
                // Made from the archive's path, so that `//host` cannot lead off the site.
                let location = path::Location { folder, query: request.query() };
                exchange
                    .respond(Status::MOVED_PERMANENTLY)
                    .header_display("Location", location)
                    .send_reason()
                    .await
            }
            (Found::Nothing(Status::NOT_FOUND), Some(page)) => {
                let (encoding, bytes) = negotiate::encoding(request, page);
                describe(vary(exchange.respond(Status::NOT_FOUND), page), page, encoding)
                    .send_static(bytes)
                    .await
            }
            (Found::Nothing(status), _) => exchange.respond(status).send_reason().await,
        }
    }
}

async fn send_file(
    file: &File<'static>,
    request: &Request<'_>,
    exchange: Exchange<'_, impl Transport>,
) -> Result<Sent, Error> {
    // Those who ask for a range mean one of the file itself.
    let range = request.header("range").filter(|_| request.method() == "GET");
    let (encoding, bytes) = match range {
        Some(_) => (Encoding::Identity, file.bytes()),
        None => negotiate::encoding(request, file),
    };
    let tag = Tag::new(file, encoding);
    let status = negotiate::precondition(request, &tag);
    if status == Status::PRECONDITION_FAILED {
        return exchange.respond(status).send_reason().await;
    }
    let respond =
        |exchange, status| vary(Exchange::respond(exchange, status), file).header("ETag", &tag);
    if status == Status::NOT_MODIFIED {
        return respond(exchange, status).send(&[]).await;
    }
    let unchanged = || request.header("if-range").is_none_or(|theirs| theirs == tag.as_ref());
    match range.filter(|_| unchanged()).and_then(|range| Ranges::parse(range, bytes.len())) {
        None => {
            describe(respond(exchange, status), file, encoding)
                .header("Accept-Ranges", "bytes")
                .send_static(bytes)
                .await
        }
        Some(ranges) if ranges.is_empty() => {
            let response = exchange.respond(Status::RANGE_NOT_SATISFIABLE);
            response
                .header_display("Content-Range", format_args!("bytes */{}", bytes.len()))
                .send_reason()
                .await
        }
        Some(ranges) => ranges.send(file, respond(exchange, Status::PARTIAL_CONTENT)).await,
    }
}

#[inline]
fn vary<'a, T: Transport>(response: Response<'a, T>, file: &File<'_>) -> Response<'a, T> {
    let varies = file.encoded(Encoding::Gzip).or(file.encoded(Encoding::Brotli)).is_some();
    if varies { response.header("Vary", "Accept-Encoding") } else { response }
}

#[inline]
fn describe<'a, T: Transport>(
    response: Response<'a, T>,
    file: &File<'_>,
    encoding: Encoding,
) -> Response<'a, T> {
    let response = response.header("Content-Type", file.media_type);
    match encoding {
        Encoding::Identity => response,
        Encoding::Gzip => response.header("Content-Encoding", "gzip"),
        Encoding::Brotli => response.header("Content-Encoding", "br"),
    }
}
