//! Writes Prometheus's text format. Every name gets the prefix `pinnace_`.
//!
//! An [`Exposition`] is the text of one scrape. Begin a [`Family`] for each metric name, add its
//! samples, and convert the whole to a `String`:
//!
//! ```
//! use pinnace_metrics::{Exposition, Kind};
//!
//! let mut exposition = Exposition::default();
//! let mut drops = exposition.family("dropped", Kind::Counter, "Frames that were dropped.");
//! drops.sample(&[("reason", "checksum")], 3);
//! assert!(String::from(exposition).ends_with("pinnace_dropped_total{reason=\"checksum\"} 3\n"));
//! ```
//!
//! The crate is `no_std`, so that guests can use it. The feature `exporter` adds a small HTTP
//! server for processes on the host.

#![cfg_attr(not(feature = "exporter"), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "exporter")]
pub mod exporter;

use alloc::{format, string::String};
use core::fmt::{Display, Write};

/// The media type of an [`Exposition`].
pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The type of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A count that only grows. Its name gets the suffix `_total`.
    Counter,
    /// A current value, which can go up and down.
    Gauge,
    /// A distribution, written as buckets, a sum and a count.
    Histogram,
}

/// The text of one scrape.
#[derive(Default)]
pub struct Exposition(String);

impl Exposition {
    /// Writes a metric's `HELP` and `TYPE` lines. Its samples follow.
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

/// Writes the samples of one metric.
pub struct Family<'a> {
    text: &'a mut String,
    name: String,
}

impl Family<'_> {
    /// Adds a sample. Label values are escaped, so they may be untrusted text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: u64) {
        self.part("", labels, &value);
    }

    /// Adds a sample whose name has a suffix, such as a histogram's `_bucket`.
    pub fn part(&mut self, suffix: &str, labels: &[(&str, &str)], value: &dyn Display) {
        self.text.extend([&self.name, suffix]);
        for (index, (label, text)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            text.chars().for_each(|character| match character {
                '"' | '\\' => self.text.extend(['\\', character]),
                '\n' => self.text.push_str("\\n"),
                _ if character.is_control() => self.text.push(char::REPLACEMENT_CHARACTER),
                _ => self.text.push(character),
            });
            self.text.push_str(if index + 1 == labels.len() { "\"}" } else { "\"" });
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
