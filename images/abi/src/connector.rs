//! The channel over which a guest uses connections that the host makes for it.
//!
//! The guest names a [`Grant`] by its index, and chooses an ID for the stream. Each record's tag
//! holds an ID and a message, and only a `Data` record has a payload. Each side may send as many
//! bytes as the other has given it a window for. An ID is free again once the guest has sent
//! [`Close`](ToConnector::Close) and received [`Closed`](FromConnector::Closed).

use core::{
    fmt::{self, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU16,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Every stream's ID is below this.
pub const MAX_STREAMS: usize = 16_384;
/// The window that the guest starts with, for its data.
pub const SEND_WINDOW: u32 = 32 << 10;
/// The window that the connector starts with, for the peer's data.
pub const RECEIVE_WINDOW: u32 = 2 << 10;
/// The longest path that a Unix socket can have.
const MAX_PATH: usize = 107;

/// Something that a guest may connect to by way of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant<'a> {
    /// A TCP address. With 127.0.0.1, the host also tries ::1 if nothing listens there.
    Tcp(SocketAddr),
    /// A host name and a TCP port. The host resolves the name each time that its addresses expire.
    Name(&'a str, u16),
    /// The absolute path of a Unix socket.
    Unix(&'a str),
}

impl<'a> Grant<'a> {
    /// Parses `tcp:PORT`, `tcp:HOST:PORT` or `unix:PATH`. An error is the remedy.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Self::for_socket(path);
        }
        let address = text.strip_prefix("tcp:").and_then(|rest| {
            let port = rest.strip_prefix("localhost:").unwrap_or(rest).parse::<NonZeroU16>();
            port.map(|port| (Ipv4Addr::LOCALHOST, port.get()).into())
                .or_else(|_| rest.parse::<SocketAddr>())
                .ok()
        });
        let address = address.filter(|it| it.port() != 0 && !it.ip().is_unspecified());
        let named = || {
            let (name, port) = text.strip_prefix("tcp:")?.rsplit_once(':')?;
            Some(Self::Name(name, port.parse::<NonZeroU16>().ok()?.get()))
                .filter(|_| is_host_name(name))
        };
        address.map(Self::Tcp).or_else(named).ok_or(
            "write it as tcp:3000, tcp:example.com:443, tcp:172.17.0.2:80, tcp:[fd00::2]:80 or unix:/run/app.sock",
        )
    }

    /// The grant for the Unix socket at `path`. An error is the remedy.
    pub fn for_socket(path: &'a str) -> Result<Self, &'static str> {
        let is_valid =
            path.starts_with('/') && path.len() <= MAX_PATH && !path.contains(char::is_control);
        is_valid
            .then_some(Self::Unix(path))
            .ok_or("give the socket's whole path, of at most 107 bytes, as in unix:/run/app.sock")
    }

    /// Whether this is on the host itself, so that no network of the guest's can reach it.
    pub fn is_local(self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().is_loopback(),
            Self::Name(..) => false,
            Self::Unix(_) => true,
        }
    }

    /// The grant for a port of a URL's host, which is a name, `localhost` or an IP address.
    pub fn for_host(host: &'a str, port: u16) -> Option<Self> {
        match host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => Some(Self::Tcp((address, port).into())),
            Err(_) if host.eq_ignore_ascii_case("localhost") => {
                Some(Self::Tcp((Ipv4Addr::LOCALHOST, port).into()))
            }
            Err(_) => is_host_name(host).then_some(Self::Name(host, port)),
        }
    }
}

/// Whether `name` is a DNS name whose last label cannot be taken for a number.
pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let is_numeric = name.bytes().rev().take_while(|&it| it != b'.').all(|it| it.is_ascii_digit());
    name.len() <= 253 && name.split('.').all(is_label) && !is_numeric
}

/// The text that [`parse`](Grant::parse) takes. Equal grants have the same text.
impl fmt::Display for Grant<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) if address.ip() == Ipv4Addr::LOCALHOST => {
                write!(out, "tcp:{}", address.port())
            }
            Self::Tcp(address) => write!(out, "tcp:{address}"),
            Self::Name(name, port) => {
                out.write_str("tcp:")?;
                name.chars().try_for_each(|it| out.write_char(it.to_ascii_lowercase()))?;
                write!(out, ":{port}")
            }
            Self::Unix(path) => write!(out, "unix:{path}"),
        }
    }
}

/// What a guest says about a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToConnector {
    /// Connect to the grant with this index.
    Open(u16),
    /// Send the payload.
    Data,
    /// The connector may send this many more bytes.
    Window(u32),
    /// End the sending direction, after the data so far.
    Shutdown,
    /// Close the connection: after the data so far, or at once with a reset.
    Close {
        /// Whether to reset it.
        resets: bool,
    },
}

/// What the connector says about a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromConnector {
    /// The connection has been made.
    Connected,
    /// The peer has sent the payload.
    Data,
    /// The guest may send this many more bytes.
    Window(u32),
    /// The peer has ended its sending direction.
    End,
    /// The connection has failed, with this error number of Linux.
    Failed(u16),
    /// The stream is gone.
    Closed,
}

/// The tag of a record.
pub type Tag = [u8; 10];

/// Encodes a message about a stream, whose ID is below [`MAX_STREAMS`].
#[inline]
pub fn encode(id: usize, message: impl Serialize) -> Tag {
    let mut tag = Tag::default();
    postcard::to_slice(&(id, message), &mut tag).expect("an ID and a message fit in a tag");
    tag
}

/// Decodes a tag. Returns `None` if it is malformed, or its ID is out of range.
#[inline]
pub fn decode<M: DeserializeOwned>(tag: &Tag) -> Option<(usize, M)> {
    postcard::from_bytes(tag).ok().filter(|(id, _)| *id < MAX_STREAMS)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::ToString;

    use super::*;

    #[test]
    fn each_grant_has_one_text() {
        for (written, text) in [
            ("tcp:3000", Some("tcp:3000")),
            ("tcp:localhost:3000", Some("tcp:3000")),
            ("tcp:127.0.0.1:03000", Some("tcp:3000")),
            ("tcp:[0::1]:80", Some("tcp:[::1]:80")),
            ("unix:/run/my app.sock", Some("unix:/run/my app.sock")),
            ("tcp:0", None),
            ("tcp:0.0.0.0:80", None),
            ("tcp:Example.com:80", Some("tcp:example.com:80")),
            ("tcp:10.0.0:80", None),
            ("tcp:a..b:80", None),
            ("3000", None),
            ("unix:app.sock", None),
            ("unix:/a\0b", None),
        ] {
            assert_eq!(
                Grant::parse(written).ok().map(|it| it.to_string()).as_deref(),
                text,
                "{written}"
            );
        }
    }

    #[test]
    fn the_largest_message_fits_and_a_larger_id_is_refused() {
        let message = ToConnector::Window(u32::MAX);
        assert_eq!(decode(&encode(MAX_STREAMS - 1, message)), Some((MAX_STREAMS - 1, message)));
        assert_eq!(decode::<ToConnector>(&encode(MAX_STREAMS, message)), None);
    }
}
