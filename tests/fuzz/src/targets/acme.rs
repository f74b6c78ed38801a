//! What a certificate authority sends, and what is read from the store.

use pinnace_acme::{Key, parse_everything};
use serde_json::json;

use super::keys::{certificate, pem_block};
use crate::Input;

/// A P-256 scalar, in base64url.
const KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE";

pub fn run(input: &mut Input<'_>) {
    parse_everything(input.rest(), Key::try_from(KEY.to_owned()).unwrap());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let url = "https://ca.test/a";
    let problem = json!({ "type": "urn:ietf:params:acme:error:dns", "detail": "no name" });
    let challenge = json!({ "type": "http-01", "url": url, "token": "a", "status": "invalid", "error": problem });
    let messages = [
        json!({ "newNonce": url, "newAccount": url, "newOrder": url, "renewalInfo": url, "meta": { "externalAccountRequired": true } }),
        json!({ "status": "valid", "authorizations": [url], "finalize": url, "certificate": url, "error": problem }),
        json!({ "status": "invalid", "challenges": [challenge] }),
        json!({ "suggestedWindow": { "start": "2030-01-01T00:00:00Z", "end": "2030-01-02T00:00:00.5+01:00" } }),
        json!({ "type": "urn:ietf:params:acme:error:compound", "subproblems": [problem] }),
        json!({ "order": { "url": url, "key": KEY }, "attempts": 1, "challenge": "TlsAlpn", "issued_at": [1, 2] }),
    ];
    let texts = messages.map(|it| it.to_string()).into_iter();
    let texts = texts.chain(["Tue, 01 Jan 2030 05:00:05 GMT".into(), "120".into()]);
    let chain = pem_block("CERTIFICATE", &certificate(include_bytes!("../../seeds/rsa-key.der")));
    texts.map(String::into_bytes).chain([chain]).collect()
}
