//! Sizes, times and rates, which may be written with units.

use alloc::string::String;
use core::{fmt, num::NonZeroU32, time::Duration};

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Reads a value that is written as a number or as text.
struct NumberOrText<T> {
    expected: &'static str,
    number: fn(u64) -> Option<T>,
    text: fn(&str) -> Option<T>,
}

impl<T> de::Visitor<'_> for NumberOrText<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.expected)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        let value = number.try_into().ok().and_then(self.number);
        value.ok_or_else(|| E::invalid_value(de::Unexpected::Signed(number), &self))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        (self.number)(number)
            .ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        // Only a time has the unit that this adds.
        let value = (self.text)(&alloc::format!("{number}s"));
        value.ok_or_else(|| E::invalid_value(de::Unexpected::Float(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let value = match text.trim().to_ascii_lowercase() {
            text if let Ok(number) = text.parse() => (self.number)(number),
            text => (self.text)(&text),
        };
        value.ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

fn means_no_limit(text: &str) -> bool {
    matches!(text, "unlimited" | "none" | "off")
}

/// A number of bytes. Units are powers of 1,024, as in nginx.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrText {
            expected: "a number of bytes from 0 up, a size such as \"100M\", or \"unlimited\"",
            number: |bytes| Some(Self(bytes)),
            text: |text| match means_no_limit(text) {
                true => Some(Self(u64::MAX)),
                false => parse_size::Config::new().with_binary().parse_size(text).ok().map(Self),
            },
        })
    }
}

/// A time in milliseconds, which is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub(crate) u64);

impl Time {
    /// The longest time, of 136 years, stands for no limit.
    const MAX: Self = Self(u32::MAX as u64 * 1000);

    fn new(millis: u64) -> Option<Self> {
        (1..=Self::MAX.0).contains(&millis).then_some(Self(millis))
    }

    fn parse(text: &str) -> Option<Self> {
        let duration = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
        Self::new(duration.ok()?.as_millis().try_into().ok()?)
    }

    /// The time as a duration.
    pub fn get(self) -> Duration {
        Duration::from_millis(self.0)
    }

    pub(crate) fn is_whole_seconds(self) -> bool {
        self.0.is_multiple_of(1000)
    }
}

impl From<NonZeroU32> for Time {
    fn from(seconds: NonZeroU32) -> Self {
        Self(u64::from(seconds.get()) * 1000)
    }
}

/// Rounds up to whole seconds.
impl From<Time> for NonZeroU32 {
    fn from(time: Time) -> Self {
        u32::try_from(time.0.div_ceil(1000)).ok().and_then(Self::new).unwrap_or(Self::MAX)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.is_whole_seconds() {
            true => out.serialize_u64(self.0 / 1000),
            false => out.serialize_f64(self.get().as_secs_f64()),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrText {
            expected: "a number of seconds from 1 to 4294967295, a time such as \"500ms\" or \"2m\", or \"unlimited\"",
            number: |seconds| Self::new(seconds.checked_mul(1000)?),
            text: |text| if means_no_limit(text) { Some(Self::MAX) } else { Self::parse(text) },
        })
    }
}

/// So many requests in a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The number of requests.
    pub count: NonZeroU32,
    /// The period.
    pub period: Time,
}

impl Rate {
    fn parse(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let count = count.trim().trim_end_matches('r').parse().ok();
        let period =
            Time::parse(period.trim()).or_else(|| Time::parse(&(String::from("1") + period)));
        Some(Self {
            count: count.filter(|it: &NonZeroU32| it.get() <= 1_000_000)?,
            period: period?,
        })
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{}/{:?}", self.count, self.period.get()))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrText {
            expected: "up to a million requests in a time, such as \"10/s\", \"30/m\" or \"5/10m\"",
            number: |_| None,
            text: Self::parse,
        })
    }
}
