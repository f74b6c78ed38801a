//! Serves the files of an archive.

mod listing;
pub mod negotiate;
pub mod path;
mod ranges;

use alloc::{boxed::Box, format, string::String, vec::Vec};
use core::cell::RefCell;

use pinnace_abi::archive::{Archive, Encoding, File};
use pinnace_http::{Error, Exchange, Handler, Request, Response, Sent, Status, Transport};
use pinnace_settings::{Files, Settings};

use self::{negotiate::EntityTag, ranges::Ranges};

/// A handler that serves static files.
pub struct Site {
    archive: Archive<'static>,
    options: Files<'static>,
    /// The folder being served, with a trailing slash unless it is the archive's top.
    root: String,
    /// The only file, if the route's alias names one.
    only: Option<File<'static>>,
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
    /// A folder that was named without its trailing slash, by its path from the root.
    Folder(&'static [u8]),
    /// A folder with no index page, by its path in the archive.
    Unindexed(&'static [u8]),
    Nothing(Status),
}

impl Site {
    /// A handler for the files in `archive`.
    pub fn new(archive: Archive<'static>, settings: &Settings) -> Self {
        Self::for_route(archive, settings, Files::default())
    }

    pub(crate) fn for_route(
        archive: Archive<'static>,
        settings: &Settings,
        options: Files<'static>,
    ) -> Self {
        let root =
            if options.root.is_empty() { String::new() } else { format!("{}/", options.root) };
        let file = |path: &str| archive.find(path.as_bytes()).filter(|file| !file.is_folder());
        let page = |page: &str| file(&format!("{root}{}", page.trim_start_matches('/')));
        let not_found = settings.not_found.as_deref().unwrap_or("404.html");
        // An alias is a part of the site, and a root is a site of its own.
        let sites_page =
            || file(not_found.trim_start_matches('/')).filter(|_| !options.prefix.is_empty());
        Self {
            archive,
            options,
            only: file(options.root),
            index: settings.index.clone(),
            not_found: page(not_found).or_else(sites_page),
            fallback: options.fallback.and_then(page),
            root,
            scratch: RefCell::default(),
        }
    }

    /// The file that a request for `target` gets, if any.
    pub(crate) fn served_file(&self, target: &str) -> Option<File<'static>> {
        match self.look_up(target) {
            Lookup::File(file) => Some(file),
            Lookup::Folder(_) => None,
            missing => self.fallback_for(&missing),
        }
    }

    /// Calls `visit` with each decoded path that leads to the file which `target` gets, or to its
    /// compressed and uncompressed forms. `path` is working memory.
    pub(crate) fn visit_other_paths(
        &self,
        target: &str,
        path: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]),
    ) {
        let Some(file) = self.served_file(target).filter(|_| self.only.is_none()) else { return };
        let prefix = self.options.prefix;
        path.clear();
        path.extend(prefix.bytes().chain((!prefix.is_empty()).then_some(b'/')));
        path.extend_from_slice(&file.path[self.root.len()..]);
        let len = path.strip_suffix(b".gz").or(path.strip_suffix(b".br")).unwrap_or(path).len();
        for suffix in [".gz", ".br", ""] {
            path.truncate(len);
            path.extend_from_slice(suffix.as_bytes());
            visit(path);
        }
        let plain = &path[..];
        plain
            .strip_suffix(b".html")
            .filter(|_| self.options.clean_urls)
            .into_iter()
            .for_each(&mut visit);
        let name = path::file_name(plain);
        if self.index.iter().any(|it| it.as_bytes() == name) {
            visit(&plain[..plain.len() - name.len()]);
        }
    }

    /// What answers `target`. A fallback page is not the file that was asked for, so caches must not keep it.
    #[inline]
    fn find(&self, target: &str, exchange: &mut Exchange<'_, impl Transport>) -> Lookup {
        let lookup = self.look_up(target);
        self.fallback_for(&lookup)
            .inspect(|_| exchange.forbid_caching())
            .map_or(lookup, Lookup::File)
    }

    fn fallback_for(&self, lookup: &Lookup) -> Option<File<'static>> {
        self.fallback.filter(|_| match lookup {
            Lookup::Unindexed(_) => !self.options.listing,
            other => matches!(other, Lookup::Nothing(Status::NOT_FOUND)),
        })
    }

    fn look_up(&self, target: &str) -> Lookup {
        let path = &mut *self.scratch.borrow_mut();
        if path::resolve(target, path).is_none() {
            return Lookup::Nothing(Status::BAD_REQUEST);
        }
        let prefix_len = self.options.prefix.len();
        if let Some(file) = self.only {
            let is_own_path = matches!(path.get(prefix_len..), Some([] | [b'/']));
            return if is_own_path {
                Lookup::File(file)
            } else {
                Lookup::Nothing(Status::NOT_FOUND)
            };
        } else if prefix_len > 0 && path.len() <= prefix_len {
            return Lookup::Folder(&[]);
        } else if prefix_len > 0 {
            path.drain(..=prefix_len);
        }
        if !self.root.is_empty() {
            path.extend_from_slice(self.root.as_bytes());
            path.rotate_right(self.root.len());
        }
        if path.last().is_some_and(|&last| last != b'/') {
            return match self.archive.find(path) {
                Some(file) if !file.is_folder() => Lookup::File(file),
                _ if let Some(page) = self.find_page(path) => Lookup::File(page),
                Some(folder) => Lookup::Folder(&folder.path[self.root.len()..]),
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
        let folder = self.archive.find(&path[..folder.saturating_sub(1)]).filter(File::is_folder);
        folder.map_or(Lookup::Nothing(Status::NOT_FOUND), |it| Lookup::Unindexed(it.path))
    }

    /// The page that a clean URL stands for.
    fn find_page(&self, path: &mut Vec<u8>) -> Option<File<'static>> {
        self.options.clean_urls.then(|| path.extend_from_slice(b".html"))?;
        self.archive.find(path).filter(|file| !file.is_folder())
    }
}

impl Handler for Site {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        if !matches!(request.method(), "GET" | "HEAD") {
            return exchange
                .respond(Status::METHOD_NOT_ALLOWED)
                .header("Allow", "GET, HEAD")
                .send_reason()
                .await;
        }
        match (self.find(request.path(), &mut exchange), &self.not_found) {
            (Lookup::File(file), _) => send_file(&file, request, exchange).await,
            (Lookup::Folder(folder), _) => {
                // Made from the archive's path, so that `//host` cannot redirect to another host.
                let location =
                    path::FolderUrl { prefix: self.options.prefix, folder, query: request.query() };
                exchange
                    .respond(Status::MOVED_PERMANENTLY)
                    .header_display("Location", location)
                    .send_reason()
                    .await
            }
            (Lookup::Unindexed(folder), _) if self.options.listing => {
                let inside = folder.get(self.root.len()..).unwrap_or_default();
                let url =
                    path::FolderUrl { prefix: self.options.prefix, folder: inside, query: None };
                Box::pin(listing::send(self.archive, folder, url, exchange)).await
            }
            (Lookup::Unindexed(_), _) => exchange.respond(Status::FORBIDDEN).send_reason().await,
            (Lookup::Nothing(Status::NOT_FOUND), Some(page))
                if !exchange.has_error_page(Status::NOT_FOUND) =>
            {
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
