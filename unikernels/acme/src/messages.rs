//! The objects that an authority sends (RFC 8555, 7.1), as far as they are used.

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use pinnace_client::Response;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    error::{Error, Problem},
    record::WEEK,
};

/// The longest URL that is stored.
const MAX_URL: usize = 512;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub new_nonce: String,
    pub new_account: String,
    pub new_order: String,
    pub renewal_info: Option<String>,
    #[serde(default)]
    pub meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub terms_of_service: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Ready,
    Processing,
    Valid,
    /// Invalid, expired, deactivated or revoked.
    #[serde(other)]
    Failed,
}

#[derive(Deserialize)]
pub struct Order {
    pub status: Status,
    #[serde(default)]
    pub authorizations: Vec<String>,
    #[serde(default)]
    pub finalize: String,
    pub certificate: Option<String>,
    pub error: Option<Problem>,
}

#[derive(Deserialize)]
pub struct Authorization {
    pub status: Status,
    #[serde(default)]
    pub challenges: Vec<OfferedChallenge>,
}

#[derive(Deserialize)]
pub struct OfferedChallenge {
    #[serde(rename = "type")]
    pub kind: String,
    pub url: String,
    pub status: Status,
    #[serde(default)]
    pub token: String,
    pub error: Option<Problem>,
}

impl OfferedChallenge {
    /// Whether the token is base64url, and so can be served as it is.
    pub fn has_valid_token(&self) -> bool {
        (1..=256).contains(&self.token.len())
            && self.token.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    }
}

/// The authority's advice on when to renew (RFC 9773, 4.2).
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewalInfo {
    suggested_window: Window,
}

#[derive(Deserialize)]
struct Window {
    start: String,
    end: String,
}

impl RenewalInfo {
    /// The window's start and end in Unix time, if it is valid.
    pub fn window(&self) -> Option<(u64, u64)> {
        let seconds =
            |text: &str| Some(text.parse::<Timestamp>().ok()?.as_second().try_into().unwrap_or(0));
        let Window { start, end } = &self.suggested_window;
        Some((seconds(start)?, seconds(end)?)).filter(|(start, end)| start < end)
    }
}

/// A response from the CA.
pub struct Answer(pub Response<Vec<u8>>);

impl Answer {
    /// Makes any other status an error. `now` is the Unix time.
    pub fn check(self, now: u64) -> Result<Self, Error> {
        if self.0.status().is_success() {
            return Ok(self);
        }
        let (http_status, retry_after) = (self.0.status().as_u16(), self.retry_after(now));
        Err(Problem { http_status, retry_after, ..self.json().unwrap_or_default() }.into())
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(self.0.body())
            .map_err(|_| Error::Malformed("its JSON is not as expected"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn location(&self) -> Result<String, Error> {
        let url = self.header("location").filter(|it| it.len() <= MAX_URL);
        url.map(Into::into).ok_or(Error::Malformed("it has no Location"))
    }

    /// The seconds that `Retry-After` asks for, as a number or as a date, up to a week.
    pub fn retry_after(&self, now: u64) -> Option<u64> {
        let text = self.header("retry-after")?;
        let as_date = || {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?.as_second();
            Some(u64::try_from(date).ok()?.saturating_sub(now))
        };
        text.parse().ok().or_else(as_date).map(|seconds| seconds.min(WEEK))
    }
}
