//! Serves the files of an archive.

mod negotiate;
pub mod path;
mod ranges;

use alloc::{format, string::String, vec::Vec};
use core::cell::RefCell;

use pinnace_abi::archive::{Archive, Encoding, File};
use pinnace_http::{Error, Exchange, Handler, Request, Response, Sent, Status, Transport};
use pinnace_settings::Settings;

use self::{negotiate::EntityTag, ranges::Ranges};

/// A handler that serves static files.
pub struct Site {
    archive: Archive<'static>,
    /// The folder being served, with a trailing slash unless it is the archive's top.
    root: String,
    index: Vec<String>,
    not_found: Option<File<'static>>,
    /// The page for every missing file, for a single-page application.
    fallback: Option<File<'static>>,
    /// The path being looked up. It is never borrowed across an await.
    scratch: RefCell<Vec<u8>>,
}

/// The result of looking up a path.
enum Lookup {
    File(File<'static>),
    /// A folder that was named without its trailing slash.
    Folder(&'static [u8]),
    Nothing(Status),
}

impl Site {
    /// A handler for the files in `archive`.
    pub fn new(archive: Archive<'static>, settings: &Settings) -> Self {
        Self::with_root(archive, settings, "", None)
    }

    /// A handler for the files in the folder `root`, with a `fallback` page for missing ones.
    pub(crate) fn with_root(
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

    fn find(&self, target: &str) -> Lookup {
        match (self.look_up(target), self.fallback) {
            (Lookup::Nothing(status), Some(page)) if status != Status::BAD_REQUEST => {
                Lookup::File(page)
            }
            (found, _) => found,
        }
    }

    fn look_up(&self, target: &str) -> Lookup {
        let path = &mut *self.scratch.borrow_mut();
        if path::resolve(target, path).is_none() {
            return Lookup::Nothing(Status::BAD_REQUEST);
        } else if !self.root.is_empty() {
            path.extend_from_slice(self.root.as_bytes());
            path.rotate_right(self.root.len());
        }
        if path.last().is_some_and(|&last| last != b'/') {
            return match self.archive.find(path) {
                Some(file) if file.is_folder() => Lookup::Folder(&file.path[self.root.len()..]),
                Some(file) => Lookup::File(file),
                None => Lookup::Nothing(Status::NOT_FOUND),
            };
        }
        let folder = path.len();
        for name in &self.index {
            path.truncate(folder);
            path.extend_from_slice(name.as_bytes());
            if let Some(file) = self.archive.find(path).filter(|file| !file.is_folder()) {
                return Lookup::File(file);
            }
        }
        let exists = self
            .archive
            .find(&path[..folder.saturating_sub(1)])
            .is_some_and(|file| file.is_folder());
        Lookup::Nothing(if exists { Status::FORBIDDEN } else { Status::NOT_FOUND })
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
            (Lookup::File(file), _) => send_file(&file, request, exchange).await,
            (Lookup::Folder(folder), _) => {
                // Made from the archive's path, so that `//host` cannot redirect to another host.
                let location = path::FolderUrl { folder, query: request.query() };
                exchange
                    .respond(Status::MOVED_PERMANENTLY)
                    .header_display("Location", location)
                    .send_reason()
                    .await
            }
            (Lookup::Nothing(Status::NOT_FOUND), Some(page)) => {
                let (encoding, bytes) = negotiate::encoding(request, page);
                add_content_headers(
                    add_vary(exchange.respond(Status::NOT_FOUND), page),
                    page,
                    encoding,
                )
                .send_static(bytes)
                .await
            }
            (Lookup::Nothing(status), _) => exchange.respond(status).send_reason().await,
        }
    }
}

async fn send_file(
    file: &File<'static>,
    request: &Request<'_>,
    exchange: Exchange<'_, impl Transport>,
) -> Result<Sent, Error> {
    // A range refers to the uncompressed file.
    let range = request.header("range").filter(|_| request.method() == "GET");
    let (encoding, bytes) = match range {
        Some(_) => (Encoding::Identity, file.bytes()),
        None => negotiate::encoding(request, file),
    };
    let tag = EntityTag::new(file, encoding);
    let status = negotiate::precondition(request, &tag);
    if status == Status::PRECONDITION_FAILED {
        return exchange.respond(status).send_reason().await;
    }
    let respond =
        |exchange, status| add_vary(Exchange::respond(exchange, status), file).header("ETag", &tag);
    if status == Status::NOT_MODIFIED {
        return respond(exchange, status).send(&[]).await;
    }
    let unchanged = || request.header("if-range").is_none_or(|theirs| theirs == tag.as_ref());
    match range.filter(|_| unchanged()).and_then(|range| Ranges::parse(range, bytes.len())) {
        None => {
            add_content_headers(respond(exchange, status), file, encoding)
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
fn add_vary<'a, T: Transport>(response: Response<'a, T>, file: &File<'_>) -> Response<'a, T> {
    let varies = file.encoded(Encoding::Gzip).or(file.encoded(Encoding::Brotli)).is_some();
    if varies { response.header("Vary", "Accept-Encoding") } else { response }
}

#[inline]
fn add_content_headers<'a, T: Transport>(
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
