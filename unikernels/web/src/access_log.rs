//! The access log. A line is ASCII and under 4 KiB, whatever the client sent.

use alloc::string::String;
use core::{fmt::Write, net::IpAddr, time::Duration};

use pinnace_http::{Request, Status};
use pinnace_settings::LogFormat;

use crate::log_text::{IsoTime, utc};

/// The most bytes that a request's target takes in a line.
const MAX_TARGET: usize = 2000;
/// The most bytes that any other text from the client takes.
const MAX_TEXT: usize = 400;
/// The most bytes that an upstream's address takes.
const MAX_UPSTREAM: usize = 120;
/// The most bytes that a method or a user's name takes.
const MAX_NAME: usize = 64;

/// What is logged of one request.
pub struct LogEntry<'a> {
    pub request: Option<&'a Request<'a>>,
    pub client: Option<IpAddr>,
    pub user: Option<&'a str>,
    pub is_secure: bool,
    pub status: Option<Status>,
    pub bytes: u64,
    pub duration: Duration,
    pub unix_time: Duration,
    /// The upstream's address, and how long it took to begin its response or to fail.
    pub upstream: Option<(&'a str, Duration)>,
}

pub struct AccessLog {
    format: LogFormat,
    line: String,
    /// The Unix time in seconds of the last line, and its formatted text.
    time: (Option<u64>, String),
}

impl AccessLog {
    pub fn new(format: LogFormat) -> Self {
        Self { format, line: String::new(), time: (None, String::new()) }
    }

    /// Formats one line, with its line end.
    pub fn line(&mut self, entry: &LogEntry<'_>) -> &[u8] {
        self.set_time(entry.unix_time.as_secs());
        self.line.clear();
        // 499 is nginx's code for a client that left before any response.
        let status = entry.status.map_or(499, Status::code);
        let header = |name| entry.request.and_then(|it| it.header(name));
        let (referer, agent) = (header("referer"), header("user-agent"));
        // Writing to a string cannot fail.
        let _ = match self.format {
            LogFormat::Json => self.json(entry, status, [referer, agent]),
            _ => self.combined(entry, status, [referer, agent]),
        };
        self.line.as_bytes()
    }

    fn combined(
        &mut self,
        entry: &LogEntry<'_>,
        status: u16,
        texts: [Option<&[u8]>; 2],
    ) -> core::fmt::Result {
        self.push_client(entry.client)?;
        self.line.push_str(" - ");
        self.push_escaped(&[entry.user.unwrap_or("-").as_bytes()], MAX_NAME)?;
        self.line.extend([" [", &self.time.1, "] \""]);
        if let Some(request) = entry.request {
            self.push_escaped(&[request.method().as_bytes()], MAX_NAME)?;
            self.line.push(' ');
            self.push_target(request)?;
            self.line.extend([" ", request.version()]);
        } else {
            self.line.push('-');
        }
        write!(self.line, "\" {status} {}", entry.bytes)?;
        for text in texts {
            self.line.push_str(" \"");
            self.push_escaped(&[text.unwrap_or(b"-")], MAX_TEXT)?;
            self.line.push('"');
        }
        self.line.write_char('\n')
    }

    fn json(
        &mut self,
        entry: &LogEntry<'_>,
        status: u16,
        [referer, agent]: [Option<&[u8]>; 2],
    ) -> core::fmt::Result {
        let LogEntry { request, bytes, duration, .. } = *entry;
        self.line.extend(["{\"time\":\"", &self.time.1, "\",\"client\":\""]);
        self.push_client(entry.client)?;
        self.line.extend([
            "\",\"scheme\":\"http",
            if entry.is_secure { "s" } else { "" },
            "\",\"target\":\"",
        ]);
        request.map_or(Ok(()), |request| self.push_target(request))?;
        for (name, text, limit) in [
            ("method", request.map(|it| it.method().as_bytes()), MAX_NAME),
            ("host", request.and_then(|it| it.host()).map(str::as_bytes), MAX_TEXT),
            ("version", request.map(|it| it.version().as_bytes()), MAX_NAME),
            ("referer", referer, MAX_TEXT),
            ("user_agent", agent, MAX_TEXT),
        ] {
            self.line.extend(["\",\"", name, "\":\""]);
            self.push_escaped(&[text.unwrap_or_default()], limit)?;
        }
        let (seconds, micros) = (duration.as_secs(), duration.subsec_micros());
        write!(
            self.line,
            "\",\"status\":{status},\"bytes\":{bytes},\"seconds\":{seconds}.{micros:06}"
        )?;
        if let Some(user) = entry.user {
            self.line.push_str(",\"user\":\"");
            self.push_escaped(&[user.as_bytes()], MAX_NAME)?;
            self.line.push('"');
        }
        if let Some((address, time)) = entry.upstream {
            self.line.push_str(",\"upstream\":\"");
            self.push_escaped(&[address.as_bytes()], MAX_UPSTREAM)?;
            write!(
                self.line,
                "\",\"upstream_seconds\":{}.{:06}",
                time.as_secs(),
                time.subsec_micros()
            )?;
        }
        self.line.write_str("}\n")
    }

    fn push_client(&mut self, client: Option<IpAddr>) -> core::fmt::Result {
        match client {
            Some(address) => write!(self.line, "{address}"),
            None => self.line.write_char('-'),
        }
    }

    fn push_target(&mut self, request: &Request<'_>) -> core::fmt::Result {
        let (mark, query) = request.query().map_or(("", ""), |query| ("?", query));
        self.push_escaped(&[request.path(), mark, query].map(str::as_bytes), MAX_TARGET)
    }

    /// Escapes the client's text, and cuts it off with `...` after about `limit` bytes.
    fn push_escaped(&mut self, parts: &[&[u8]], limit: usize) -> core::fmt::Result {
        let end = self.line.len() + limit;
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & !matches!(byte, b'"' | b'\\');
        // Most text needs no escaping. A fold has no early exit, so it tests many bytes at once.
        let is_plain = |part: &&[u8]| part.iter().fold(true, |all, &byte| all & is_plain(byte));
        if parts.iter().map(|part| part.len()).sum::<usize>() <= limit && parts.iter().all(is_plain)
        {
            self.line.extend(parts.iter().flat_map(|part| str::from_utf8(part)));
            return Ok(());
        }
        for chunk in parts.iter().flat_map(|part| part.utf8_chunks()) {
            let invalid = chunk.invalid().iter().map(|&byte| Err(byte));
            for character in chunk.valid().chars().map(Ok).chain(invalid) {
                match (character, self.format) {
                    _ if self.line.len() >= end => return self.line.write_str("..."),
                    (Ok(plain @ ' '..='~'), _) if !matches!(plain, '"' | '\\') => {
                        self.line.push(plain)
                    }
                    (Ok(other), LogFormat::Json) => other
                        .encode_utf16(&mut [0; 2])
                        .iter()
                        .try_for_each(|unit| write!(self.line, "\\u{unit:04x}"))?,
                    (Ok(other), _) => other
                        .encode_utf8(&mut [0; 4])
                        .bytes()
                        .try_for_each(|byte| write!(self.line, "\\x{byte:02X}"))?,
                    (Err(_), LogFormat::Json) => self.line.push_str("\\ufffd"),
                    (Err(byte), _) => write!(self.line, "\\x{byte:02X}")?,
                }
            }
        }
        Ok(())
    }

    fn set_time(&mut self, second: u64) {
        if self.time.0.replace(second) == Some(second) {
            return;
        }
        let (at, text) = (utc(second), &mut self.time.1);
        let (year, month, day) = (at.year(), at.month(), at.day());
        let clock = format_args!("{:02}:{:02}:{:02}", at.hour(), at.minute(), at.second());
        let name = &"   JanFebMarAprMayJunJulAugSepOctNovDec"
            [3 * usize::from(month.unsigned_abs())..][..3];
        text.clear();
        let _ = match self.format {
            LogFormat::Json => write!(text, "{}", IsoTime(second)),
            _ => write!(text, "{day:02}/{name}/{year}:{clock} +0000"),
        };
    }
}
