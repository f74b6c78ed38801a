//! The page that lists a folder.

use alloc::{format, string::ToString, vec::Vec};
use core::fmt::{self, Write};

use percent_encoding::percent_decode_str;
use pinnace_abi::archive::Archive;
use pinnace_http::{Error, Exchange, Sent, Status, Transport};

use super::path::{self, FolderUrl};

/// The page is made and sent in parts of about this length, however large the folder is.
const PART_LEN: usize = 4 << 10;
const STYLE: &str = "body{font-family:system-ui,sans-serif;margin:2em}td{padding:.15em 2em .15em 0}\
    td+td,th+th{text-align:right;padding-right:0}th{text-align:left}:root{color-scheme:light dark}";

/// Sends the list of `folder`, whose URL is `url`: its folders first, and then its files.
pub async fn send(
    archive: Archive<'static>,
    folder: &[u8],
    url: FolderUrl<'_>,
    exchange: Exchange<'_, impl Transport>,
) -> Result<Sent, Error> {
    let response = exchange.respond(Status::OK).header("Content-Type", "text/html; charset=utf-8");
    let mut body = response.stream(None).await?;
    let own_path = Vec::from_iter(percent_decode_str(&url.to_string()));
    let parent = if own_path == b"/" { "" } else { "<tr><td><a href=\"../\">../</a><td>\n" };
    let mut part = format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>Index of {title}</title>\n\
         <style>{STYLE}</style>\n<h1>Index of {title}</h1>\n<table>\n<tr><th>Name<th>Bytes\n{parent}",
        title = Html(&own_path),
    );
    let folder = [folder, if folder.is_empty() { b"" } else { b"/" }].concat();
    for slash in ["/", ""] {
        for file in archive.children(&folder).filter(|it| it.is_folder() != slash.is_empty()) {
            let (name, mut digits) = (path::file_name(file.path), itoa::Buffer::new());
            let size = if file.is_folder() { "" } else { digits.format(file.bytes().len()) };
            // Writing to a string cannot fail.
            let _ = writeln!(
                part,
                "<tr><td><a href=\"{}{slash}\">{}{slash}</a><td>{size}",
                path::encode(name),
                Html(name)
            );
            if part.len() >= PART_LEN {
                body.write(part.as_bytes()).await?;
                part.clear();
            }
        }
    }
    part += "</table>\n";
    body.write(part.as_bytes()).await?;
    body.finish().await
}

/// A name as the text of a page.
struct Html<'a>(&'a [u8]);

impl fmt::Display for Html<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        alloc::string::String::from_utf8_lossy(self.0).chars().try_for_each(|character| {
            match character {
                '<' => out.write_str("&lt;"),
                '>' => out.write_str("&gt;"),
                '&' => out.write_str("&amp;"),
                other => out.write_char(other),
            }
        })
    }
}
