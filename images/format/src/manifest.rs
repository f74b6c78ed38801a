//! The manifest: an image's versions, checksums, ports and settings, as JSON.

use serde::{Deserialize, Serialize};

use crate::Error;

/// The version of the image format. Within one, the manifest only gains optional keys.
pub const FORMAT_VERSION: u32 = 1;

/// The type of the note that holds the manifest.
pub(crate) const NOTE_MANIFEST: u32 = 2;

/// An image's metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The [`FORMAT_VERSION`] that the image was written in.
    pub format: u32,
    /// The version of the guest ABI that the image's program needs.
    pub abi: u32,
    /// The keys that the builder chose.
    #[serde(flatten)]
    pub description: Description,
    /// The CRC-32 of the program's entry, layout and bytes. It finds damage, not forgery.
    pub program_crc32: u32,
    /// The CRC-32 of the archive.
    pub archive_crc32: u32,
}

/// The part of a manifest that a builder chooses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The project's name, for display.
    pub name: String,
    /// The program, and the version of Pinnace that it came from.
    pub unikernel: String,
    /// The guest's memory in MiB, unless the command line says otherwise.
    pub memory_mib: Option<u32>,
    /// The TCP ports that the guest listens on.
    pub ports: Vec<ListenPort>,
    /// The TCP port on which the guest serves metrics. It is not in `ports`, since it is not
    /// public.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics_port: Option<u16>,
    /// The ports on the host's loopback that the guest wants to connect to. This grants nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<u16>,
    /// Every upstream of the proxy, and the certificate authority, written as its grant would be. This grants nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstreams: Vec<String>,
    /// The domains whose certificates the guest gets itself. It needs a store for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<String>,
    /// Whether the archive holds private keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_keys: bool,
    /// Whether the settings hold other secrets: hashes of passwords, or the key of an account binding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    /// A copy of the service's settings, for display. The service reads those in the archive.
    pub settings: serde_json::Value,
}

/// A TCP port that an image listens on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListenPort {
    /// The port number.
    pub number: u16,
    /// The URL scheme that is served on the port, such as `http`.
    pub scheme: String,
}

impl Manifest {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let damaged = |_| Error::Damaged("its manifest cannot be read");
        match serde_json::from_slice(json).map_err(damaged)? {
            Versioned { format: FORMAT_VERSION } => serde_json::from_slice(json).map_err(damaged),
            Versioned { format } => {
                Err(Error::Version { what: "image format", found: format, known: FORMAT_VERSION })
            }
        }
    }
}

impl Description {
    /// Whether only its owner may read the image's file.
    pub fn is_secret(&self) -> bool {
        self.has_keys || self.has_secrets
    }
}
