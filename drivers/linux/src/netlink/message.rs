//! The body of a routing netlink message: a fixed header, and then attributes.
//!
//! Only the values that a caller asks for are decoded, so the kernel may add or lengthen others.

use std::{convert::Infallible, io, net::IpAddr};

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NetlinkDeserializable, NetlinkHeader,
    NetlinkSerializable, NlasIterator, parse_string,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A request or a reply.
#[derive(Debug)]
pub struct Message {
    /// The message type, such as `RTM_NEWLINK`.
    pub kind: u16,
    body: Vec<u8>,
}

impl Message {
    /// A message with a fixed header and the given attributes.
    pub fn new(kind: u16, header: impl IntoBytes + Immutable, attributes: &[Attribute]) -> Self {
        Self { kind, body: [header.as_bytes(), &emit(attributes)].concat() }
    }

    /// The message's fixed header and its attributes.
    pub fn parse<H: FromBytes>(&self) -> io::Result<(H, Attributes<'_>)> {
        let (header, rest) = split(&self.body)?;
        Ok((header, Attributes::parse(rest)?))
    }
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.body.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.body);
    }
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, body: &[u8]) -> Result<Self, Infallible> {
        Ok(Self { kind: header.message_type, body: body.into() })
    }
}

/// An attribute to send.
pub struct Attribute(DefaultNla);

impl Attribute {
    /// An attribute that holds bytes, or a number in the host's byte order.
    pub fn new(kind: u16, value: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        Self(DefaultNla::new(kind, value.as_bytes().into()))
    }

    /// An attribute that holds a NUL-terminated string.
    pub fn string(kind: u16, text: &str) -> Self {
        Self::new(kind, format!("{text}\0").as_bytes())
    }

    /// An attribute that holds an IP address.
    pub fn ip(kind: u16, address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::new(kind, &v4.octets()),
            IpAddr::V6(v6) => Self::new(kind, &v6.octets()),
        }
    }

    /// An attribute that holds other attributes.
    pub fn nested(kind: u16, attributes: &[Self]) -> Self {
        Self(DefaultNla::new(kind, emit(attributes)))
    }
}

fn emit(attributes: &[Attribute]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Attribute(attribute) in attributes {
        let start = bytes.len();
        bytes.resize(start + attribute.buffer_len(), 0);
        attribute.emit(&mut bytes[start..]);
    }
    bytes
}

/// Received attributes. Each getter returns `None` if there is no attribute of that kind, and an
/// error if its value is too short.
pub struct Attributes<'a>(Vec<(u16, &'a [u8])>);

impl<'a> Attributes<'a> {
    /// Splits `bytes` into attributes.
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let mut all = Vec::new();
        for attribute in NlasIterator::new(bytes) {
            // The iterator has checked the attribute's length.
            let attribute = attribute.map_err(io::Error::other)?;
            let (kind, end) = (attribute.kind(), attribute.length().into());
            all.push((kind, &attribute.into_inner()[NLA_HEADER_SIZE..end]));
        }
        Ok(Self(all))
    }

    /// An attribute's undecoded value.
    pub fn bytes(&self, kind: u16) -> Option<&'a [u8]> {
        self.0.iter().find(|(it, _)| *it == kind).map(|&(_, value)| value)
    }

    /// The number or array at the start of an attribute's value.
    pub fn get<T: FromBytes>(&self, kind: u16) -> io::Result<Option<T>> {
        self.bytes(kind).map(|value| Ok(split(value)?.0)).transpose()
    }

    /// The string in an attribute.
    pub fn string(&self, kind: u16) -> io::Result<Option<String>> {
        self.bytes(kind).map(parse_string).transpose().map_err(io::Error::other)
    }

    /// The IP address in an attribute. `None` also if `family` is neither IPv4 nor IPv6.
    pub fn ip(&self, kind: u16, family: u8) -> io::Result<Option<IpAddr>> {
        Ok(match family.into() {
            libc::AF_INET => self.get::<[u8; 4]>(kind)?.map(IpAddr::from),
            libc::AF_INET6 => self.get::<[u8; 16]>(kind)?.map(IpAddr::from),
            _ => None,
        })
    }

    /// The attributes inside an attribute, which are none if it is absent.
    pub fn nested(&self, kind: u16) -> io::Result<Self> {
        Self::parse(self.bytes(kind).unwrap_or_default())
    }
}

/// Reads a `T` from the start of `bytes`, and returns it with the rest.
pub fn split<T: FromBytes>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
    T::read_from_prefix(bytes).map_err(|_| too_short())
}

/// The error for a header or a value that is shorter than its type.
pub fn too_short() -> io::Error {
    io::Error::other("a field of the kernel's netlink reply is too short")
}
