//! The encoding of a [`Config`] in an image's archive.
//!
//! | Part | Encoding |
//! |---|---|
//! | the keys of version 1 | postcard, as [`v1`] lays them out |
//! | the version | a postcard `u32`; if the bytes end before it, 1 |
//! | the keys that each later version adds | one section for each version, in order |
//!
//! The version follows the first part because programs compiled by Pinnace 0.1.0 read that part
//! from the first byte, and ignore whatever comes after it.
//!
//! To add a key, leave [`v1`] and every other released section as they are. Give the key a section
//! in a new version, and write that version only when a key of it is set. An older guest then still
//! runs with settings that it understands in full, and refuses the others.

mod v1;
mod v2;
mod v3;
mod v4;

use alloc::vec::Vec;

use pinnace_abi::archive::Damaged;

use crate::{config::Config, http::Settings};

/// The latest version of the encoding.
const VERSION: u32 = 4;

/// Why the settings in an image cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are not encoded settings.
    #[error("the image's settings are damaged; build the image again")]
    Damaged,
    /// The settings are of this version, which is later than the program's.
    #[error(
        "the image's settings are of version {0}, and its program reads up to version {VERSION}; compile the program with the pinnace that builds the image"
    )]
    UnknownVersion(u32),
}

impl Config {
    /// Encodes the settings for an image's archive.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (first, second) = (v1::Config::from(self.clone()), v2::Section::of(self));
        let fourth = v4::Section::of(self);
        match v3::Section::of(self) {
            third if fourth != v4::Section::default() => {
                postcard::to_allocvec(&(first, 4u32, second, third.unwrap_or_default(), fourth))
            }
            None if second == v2::Section::default() => postcard::to_allocvec(&(first, 1u32)),
            None => postcard::to_allocvec(&(first, 2u32, second)),
            Some(third) => postcard::to_allocvec(&(first, 3u32, second, third)),
        }
        .expect("plain data encodes into a growing buffer")
    }

    /// Decodes the settings of an image's archive.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let damaged = |_| DecodeError::Damaged;
        let (config, rest) = postcard::take_from_bytes::<v1::Config>(bytes).map_err(damaged)?;
        let (version, later_sections) = match rest {
            [] => (1, rest),
            _ => postcard::take_from_bytes::<u32>(rest).map_err(damaged)?,
        };
        let mut config = Self::from(config);
        let mut rest = later_sections;
        if (2..=VERSION).contains(&version) {
            let section: v2::Section;
            (section, rest) = postcard::take_from_bytes(rest).map_err(damaged)?;
            section.apply(&mut config);
        }
        if (3..=VERSION).contains(&version) {
            let section: v3::Section;
            (section, rest) = postcard::take_from_bytes(rest).map_err(damaged)?;
            section.apply(&mut config);
        }
        if (4..=VERSION).contains(&version) {
            let section: v4::Section;
            (section, rest) = postcard::take_from_bytes(rest).map_err(damaged)?;
            section.apply(&mut config);
        }
        match (version, rest) {
            (1..=VERSION, []) => Ok(config),
            (..=VERSION, _) => Err(DecodeError::Damaged),
            _ => Err(DecodeError::UnknownVersion(version)),
        }
    }
}

impl Settings {
    /// Decodes the `[http]` table from the settings of an image's archive.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Damaged> {
        Config::from_bytes(bytes).map(|config| config.http).map_err(|_| Damaged)
    }
}
