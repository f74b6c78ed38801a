//! Writes Prometheus's text format. Every name gets the prefix `pinnace_`.

#![cfg_attr(not(feature = "exporter"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "exporter")]
pub mod exporter;

use alloc::{format, string::String};
use core::fmt::{Display, Write};

/// The media type of an [`Exposition`].
pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What a family's numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// They only grow. The name gets `_total`.
    Counter,
    /// They say how things are now.
    Gauge,
    /// They are buckets, a sum and a count.
    Histogram,
}

/// The text so far.
#[derive(Default)]
pub struct Exposition(String);

impl Exposition {
    /// Begins the samples of one name.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) -> Family<'_> {
        let (suffix, kind) = match kind {
            Kind::Counter => ("_total", "counter"),
            Kind::Gauge => ("", "gauge"),
            Kind::Histogram => ("", "histogram"),
        };
        let name = format!("pinnace_{name}{suffix}");
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }
}

impl From<Exposition> for String {
    fn from(exposition: Exposition) -> Self {
        exposition.0
    }
}

/// The samples of one name.
pub struct Family<'a> {
    text: &'a mut String,
    name: String,
}

impl Family<'_> {
    /// Adds one. A label's value may be anyone's text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: u64) {
        self.part("", labels, &value);
    }

    /// Adds one of a histogram's, whose name has a suffix.
    pub fn part(&mut self, suffix: &str, labels: &[(&str, &str)], value: &dyn Display) {
        self.text.extend([&self.name, suffix]);
        for (place, (label, text)) in labels.iter().enumerate() {
            self.text.extend([if place == 0 { "{" } else { "," }, label, "=\""]);
            text.chars().for_each(|character| match character {
                '"' | '\\' => self.text.extend(['\\', character]),
                '\n' => self.text.push_str("\\n"),
                _ if character.is_control() => self.text.push(char::REPLACEMENT_CHARACTER),
                _ => self.text.push(character),
            });
            self.text.push_str(if place + 1 == labels.len() { "\"}" } else { "\"" });
        }
        let _ = writeln!(self.text, " {value}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line() {
        let mut text = Exposition::default();
        text.family("x", Kind::Counter, "Help.").sample(&[("a", "\"}\\\n\x1b"), ("b", "")], 7);
        let expected = "# HELP pinnace_x_total Help.\n# TYPE pinnace_x_total counter\n\
                        pinnace_x_total{a=\"\\\"}\\\\\\n\u{fffd}\",b=\"\"} 7\n";
        assert_eq!(String::from(text), expected);
    }
}
