//! A list that may be written as its only item, and lists of networks.

use alloc::{string::String, vec, vec::Vec};
use core::{fmt, net::IpAddr, ops::Deref};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::mistake::Mistake;

/// One text, or several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct List(pub Vec<String>);

impl Deref for List {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl From<String> for List {
    fn from(only: String) -> Self {
        Self(vec![only])
    }
}

impl From<&str> for List {
    fn from(only: &str) -> Self {
        String::from(only).into()
    }
}

/// Takes the first item.
impl From<List> for String {
    fn from(list: List) -> Self {
        list.0.into_iter().next().unwrap_or_default()
    }
}

impl Serialize for List {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let [only] = &self[..] { only.serialize(out) } else { self.0.serialize(out) }
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = List;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("text in quotes, or a list of such in brackets")
            }

            fn visit_str<E>(self, only: &str) -> Result<List, E> {
                Ok(only.into())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<List, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(List)
            }
        }
        input.deserialize_any(Visitor)
    }
}

/// Parses the networks or addresses of the setting `key`.
pub fn parse_networks(key: &str, texts: &[String]) -> Result<Vec<IpNet>, Mistake> {
    let parse = |text: &String| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| Mistake::new(key, "write each as 10.0.0.0/8 or 10.0.0.5"))
    };
    texts.iter().map(parse).collect()
}
