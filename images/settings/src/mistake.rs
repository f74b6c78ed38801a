//! The error for an invalid setting.

use alloc::string::String;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` cannot be used: {remedy}")]
pub struct Mistake {
    /// The setting's dotted path, such as `http.port` or `route.0.proxy`. Routes count from 0.
    pub key: String,
    /// How to correct the setting.
    pub remedy: String,
}

impl Mistake {
    /// An error in the setting at `key`.
    pub fn new(key: &str, remedy: impl Into<String>) -> Self {
        Self { key: key.into(), remedy: remedy.into() }
    }
}
