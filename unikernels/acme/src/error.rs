//! Why an order has failed, in the authority's words and with the likely cause.

use std::fmt;

use pinnace_runtime::state;
use serde::Deserialize;

/// An error that the authority reports (RFC 8555, 6.7).
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub detail: String,
    pub subproblems: Vec<Problem>,
    /// The HTTP status of the response that had it, or 0 if it was part of an object.
    #[serde(skip)]
    pub http_status: u16,
    /// The seconds in that response's `Retry-After`.
    #[serde(skip)]
    pub retry_after: Option<u64>,
    /// The port of the challenge that has failed.
    #[serde(skip)]
    pub port: Option<u16>,
}

impl Problem {
    /// The last part of its type, such as `badNonce`.
    pub fn name(&self) -> &str {
        self.kind.rsplit(':').next().unwrap_or_default()
    }

    fn likely_cause(&self) -> Option<String> {
        // Authorities differ in the type that they give to these two.
        let name = match self.port {
            Some(_) if self.detail.contains("not resolve") => "dns",
            Some(_) if self.detail.contains("to connect") => "connection",
            _ => self.name(),
        };
        Some(match (name, self.port) {
            ("dns", _) => "the name probably has no A or AAAA record yet".into(),
            ("caa", _) => "a CAA record of the domain forbids this CA".into(),
            ("connection", Some(port)) => {
                format!(
                    "port {port} is probably closed to the CA, or the name resolves to another machine"
                )
            }
            ("unauthorized" | "incorrectResponse" | "tls", Some(port)) => format!(
                "another server has answered on port {port}, so the name probably resolves to another machine; check its A and AAAA records"
            ),
            ("unauthorized", None) if self.detail.contains("ccount is not valid") => {
                "to make a new account, delete the account's file in the state folder and restart"
                    .into()
            }
            ("externalAccountRequired", _) => "set eab_key_id and eab_key in [https.acme]".into(),
            ("invalidContact" | "unsupportedContact", _) => "check `email` in [https.acme]".into(),
            ("rejectedIdentifier", _) => "check `domains`".into(),
            _ => return None,
        })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "" => write!(out, "the CA has answered with status {}", self.http_status)?,
            name => write!(out, "the CA says \"{}\" ({name})", shortened(&self.detail))?,
        }
        self.subproblems
            .iter()
            .take(2)
            .try_for_each(|it| write!(out, ", \"{}\"", shortened(&it.detail)))?;
        self.likely_cause().iter().try_for_each(|cause| write!(out, "; {cause}"))
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(1000)]
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the CA: {0}{remedy}", remedy = match .0 {
        pinnace_client::Error::Untrusted => "; for a private CA, name its root with `ca` in [https.acme]",
        _ => "",
    })]
    Client(#[from] pinnace_client::Error),
    #[error("{0}")]
    Refused(Box<Problem>),
    #[error("the CA's answer is not ACME, since {0}; check `directory` in [https.acme]")]
    Malformed(&'static str),
    #[error("the CA's certificate {0}")]
    BadCertificate(&'static str),
    #[error("the CA offers neither HTTP-01 nor TLS-ALPN-01 for this name")]
    NoChallenge,
    #[error("the CA has given up on the order")]
    Invalid,
    #[error("the CA is still working on the order")]
    Slow,
    #[error("no certificate is ordered, since the state cannot be saved: {0}")]
    Store(#[from] state::Error),
    #[error("{0}")]
    Setting(&'static str),
}

impl Error {
    pub fn problem(&self) -> Option<&Problem> {
        if let Self::Refused(problem) = self { Some(problem) } else { None }
    }

    /// Whether an open order may still succeed.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Refused(it) => {
                matches!(it.http_status, 408 | 429 | 500..) || it.name() == "badNonce"
            }
            Self::BadCertificate(_) | Self::NoChallenge | Self::Invalid => false,
            _ => true,
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem.into())
    }
}
