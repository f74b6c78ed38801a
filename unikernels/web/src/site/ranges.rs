//! Range requests (RFC 9110, section 14).

use core::ops::Range;

use pinnace_abi::archive::File;
use pinnace_http::{Error, Response, Sent, Transport};

/// A request for more ranges gets the whole file.
const MAX_RANGES: usize = 16;

/// A checked `Range` header for a file of some length.
pub struct Ranges<'a> {
    list: &'a str,
    len: usize,
}

impl<'a> Ranges<'a> {
    /// `None` if the header should be ignored: it is malformed, or costs more than the file.
    pub fn parse(header: &'a [u8], len: usize) -> Option<Self> {
        let (unit, list) = str::from_utf8(header).ok()?.split_once('=')?;
        let (mut count, mut total) = (0, 0usize);
        for item in items(list) {
            count += 1;
            total = total.saturating_add(range(item, len)?.len());
        }
        let usable = unit.eq_ignore_ascii_case("bytes") && (1..=MAX_RANGES).contains(&count);
        (usable && len > 0 && total <= len).then_some(Self { list, len })
    }

    fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        items(self.list).filter_map(|item| range(item, self.len)).filter(|range| !range.is_empty())
    }

    /// Whether every range lies past the end.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Sends one range as a plain body, and several as `multipart/byteranges`.
    pub async fn send(
        &self,
        file: &File<'static>,
        response: Response<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        if let (Some(only), None) = (self.iter().next(), self.iter().nth(1)) {
            let (first, last) = (only.start, only.end - 1);
            let response = response
                .header_display("Content-Range", format_args!("bytes {first}-{last}/{}", self.len));
            return response
                .header("Content-Type", file.media_type)
                .send_static(&file.bytes()[only])
                .await;
        }
        // No file holds its own digest, so that makes a safe boundary.
        let boundary = str::from_utf8(file.digest).unwrap_or_default();
        let closing: [&[u8]; 3] = [b"\r\n--", file.digest, b"--\r\n"];
        let mut digits = [itoa::Buffer::new(); 3];
        let mut len = closing.iter().map(|bytes| bytes.len()).sum::<usize>();
        for range in self.iter() {
            len += range.len()
                + part_head(file, range, &mut digits)
                    .iter()
                    .map(|bytes| bytes.len())
                    .sum::<usize>();
        }
        let response = response.header_display(
            "Content-Type",
            format_args!("multipart/byteranges; boundary={boundary}"),
        );
        let mut body = response.stream(Some(len as u64)).await?;
        for range in self.iter() {
            for bytes in &part_head(file, range.clone(), &mut digits) {
                body.write(bytes).await?;
            }
            body.write_static(&file.bytes()[range]).await?;
        }
        for bytes in closing {
            body.write(bytes).await?;
        }
        body.finish().await
    }
}

/// The head of one part of a multipart body, as slices to concatenate.
fn part_head<'a>(
    file: &File<'a>,
    range: Range<usize>,
    [a, b, c]: &'a mut [itoa::Buffer; 3],
) -> [&'a [u8]; 11] {
    [
        b"\r\n--",
        file.digest,
        b"\r\nContent-Type: ",
        file.media_type,
        b"\r\nContent-Range: bytes ",
        a.format(range.start).as_bytes(),
        b"-",
        b.format(range.end - 1).as_bytes(),
        b"/",
        c.format(file.bytes().len()).as_bytes(),
        b"\r\n\r\n",
    ]
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim_ascii).filter(|item| !item.is_empty())
}

/// The bytes that one item selects, which may be none. `None` if it is malformed.
fn range(item: &str, len: usize) -> Option<Range<usize>> {
    let number = |digits: &str| {
        let valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        valid.then(|| digits.parse().unwrap_or(usize::MAX))
    };
    match item.split_once('-')? {
        ("", suffix) => Some(len.saturating_sub(number(suffix)?)..len),
        (first, "") => Some(number(first)?.min(len)..len),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first.min(len)..last.saturating_add(1).min(len))
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::{format, vec::Vec};

    use super::*;

    fn selected(header: &str) -> Option<Vec<(usize, usize)>> {
        let ranges = Ranges::parse(header.as_bytes(), 100)?;
        Some(ranges.iter().map(|range| (range.start, range.end)).collect())
    }

    #[test]
    fn ranges_are_cut_to_the_file() {
        assert_eq!(selected("bytes=0-0, 90-,-5").unwrap(), [(0, 1), (90, 100), (95, 100)]);
        assert_eq!(selected("Bytes=50-99999999999999999999999").unwrap(), [(50, 100)]);
        assert_eq!(selected("bytes=-500").unwrap(), [(0, 100)]);
        assert_eq!(selected("bytes=100-,-0").unwrap(), []);
    }

    #[test]
    fn malformed_and_wasteful_headers_are_ignored() {
        let many = format!("bytes={}", "0-0,".repeat(MAX_RANGES + 1));
        for header in
            ["bytes=", "bytes=5-4", "bytes=-", "bytes=+1-2", "lines=1-2", "bytes=0-,0-", &many]
        {
            assert_eq!(selected(header), None, "{header}");
        }
    }
}
