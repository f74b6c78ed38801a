//! A certificate authority for one account, which runs as a guest at 10.0.0.9. It checks no signature,
//! since the tests with Pebble do.

use std::{cell::RefCell, rc::Rc, time::Duration};

use base64ct::{Base64UrlUnpadded, Encoding};
use pinnace_acme::Key;
use pinnace_client::Client;
use pinnace_http::{Error, Exchange, Handler, Request, Sent, Status, Transport};
use pinnace_runtime::{
    sim::{self, Guest, Simulation},
    time,
};
use pinnace_tls::Identity;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyIdMethod, PublicKeyData};
use serde_json::{Value, json};

use super::Project;

pub const BASE: &str = "https://10.0.0.9";
pub const DAY: u64 = 86_400;

pub fn now() -> u64 {
    time::unix_time().as_secs()
}

/// How the authority behaves, and what it has seen. Times are in Unix seconds.
#[derive(Default)]
pub struct State {
    pub lifetime: u64,
    /// With ARI: the start and the end of the window, counted from when the latest certificate was issued.
    pub window: Option<[u64; 2]>,
    pub fails_validation: bool,
    /// The `Retry-After` with which new orders are refused.
    pub rate_limit: Option<String>,
    /// For how many seconds a challenge stays pending once it has been asked for. Asking again gets 409.
    pub validation_time: u64,
    /// How many more requests for a certificate get 404.
    pub missing_chains: usize,
    pub requests: Vec<u64>,
    pub challenges: Vec<(usize, u64)>,
    /// When each order was asked for, and whether it named the certificate that it replaces.
    pub asked_orders: Vec<(u64, bool)>,
    pub issued: Vec<u64>,
    /// Each order's domain, its status and its certificate.
    orders: Vec<(String, &'static str, String)>,
}

pub struct Authority {
    pub guest: Guest,
    pub state: Rc<RefCell<State>>,
    pub root: Vec<u8>,
}

struct Service {
    state: Rc<RefCell<State>>,
    issuer: Issuer<'static, Key>,
}

/// The public key in a request for a certificate.
struct RequestedKey(Vec<u8>);

impl PublicKeyData for RequestedKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

fn params(name: &str, lifetime: u64) -> CertificateParams {
    let mut params = CertificateParams::new([name.into()]).unwrap();
    params.not_before = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now());
    params.not_after = params.not_before + Duration::from_secs(lifetime);
    params.serial_number = Some(now().into());
    params.key_identifier_method = KeyIdMethod::PreSpecified(vec![1; 20]);
    params.use_authority_key_identifier_extension = true;
    params
}

impl Authority {
    pub fn start(simulation: &Simulation, state: State) -> Self {
        let (mut root, root_key, key) =
            (params("root.test", 9999 * DAY), Key::generate(), Key::generate());
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let root_der = root.self_signed(&root_key).unwrap().der().to_vec();
        let issuer = Issuer::new(root, root_key);
        let own = params("10.0.0.9", 9999 * DAY).signed_by(&key, &issuer).unwrap();
        let identity = Identity {
            chain: vec![own.der().to_vec()],
            key: key.to_pkcs8().unwrap(),
            ..Identity::default()
        };
        let mut project = Project::new("https.redirect = false");
        project.config.baked_keys = Identity::encode(&[identity]);
        let options =
            sim::Options { arguments: "ip=10.0.0.9/24 slaac=off".into(), ..project.into_options() };
        let state = Rc::new(RefCell::new(state));
        let service = Service { state: state.clone(), issuer };
        let guest =
            simulation.start(options, async || pinnace_web::serve_project(|_| service).await);
        Self { guest, state, root: root_der }
    }
}

fn decode(text: &Value) -> Vec<u8> {
    Base64UrlUnpadded::decode_vec(text.as_str().unwrap_or_default()).unwrap()
}

impl Service {
    /// A response's status, its `Location` or `Retry-After`, and its body.
    async fn answer(&self, path: &str, payload: Value) -> (u16, String, Value) {
        let (kind, rest) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        let number: usize = rest.parse().unwrap_or(0);
        let url = |kind: &str| format!("{BASE}/{kind}/{number}");
        let asked_at =
            self.state.borrow().challenges.iter().find(|it| it.0 == number).map(|it| it.1);
        let refusal = |status, kind| {
            (status, String::new(), json!({ "type": format!("urn:ietf:params:acme:error:{kind}") }))
        };
        if kind == "challenge" {
            self.state.borrow_mut().challenges.push((number, now()));
            if asked_at.is_some() {
                return refusal(409, "conflict");
            }
        }
        let is_due = |at| {
            at + self.state.borrow().validation_time <= now()
                && self.state.borrow().orders[number].1 == "pending"
        };
        if kind == "order" && asked_at.is_some_and(is_due) {
            let domain = self.state.borrow().orders[number].0.clone();
            let request = pinnace_client::Request::get(format!(
                "http://10.0.0.2/.well-known/acme-challenge/t{number}"
            ));
            let response = Client::default()
                .send(&request.header("Host", domain).body(Vec::new()).unwrap())
                .await;
            let is_right =
                response.is_ok_and(|it| it.body().starts_with(format!("t{number}.").as_bytes()));
            let state = &mut *self.state.borrow_mut();
            state.orders[number].1 =
                if is_right && !state.fails_validation { "ready" } else { "invalid" };
        }
        let state = &mut *self.state.borrow_mut();
        state.requests.push(now());
        let body = match kind {
            "dir" => json!({
                "newNonce": url("nonce"), "newAccount": url("account"), "newOrder": url("new"),
                "renewalInfo": state.window.map(|_| format!("{BASE}/window")),
            }),
            "account" => return (201, url("account"), json!({})),
            "new" => {
                state.asked_orders.push((now(), payload["replaces"].is_string()));
                if let Some(wait) = state.rate_limit.clone() {
                    return (
                        429,
                        wait,
                        json!({ "type": "urn:ietf:params:acme:error:rateLimited", "detail": "too\nmany" }),
                    );
                }
                state.orders.push((
                    payload["identifiers"][0]["value"].as_str().unwrap().into(),
                    "pending",
                    String::new(),
                ));
                return (201, format!("{BASE}/order/{}", state.orders.len() - 1), json!({}));
            }
            "order" => json!({
                "status": state.orders[number].1, "authorizations": [url("authz")],
                "finalize": url("finalize"), "certificate": url("chain"),
            }),
            "authz" => {
                let status = state.orders[number].1.replace("ready", "valid");
                let error = json!({ "type": "urn:ietf:params:acme:error:connection", "detail": "no answer" });
                let challenge = json!({
                    "type": "http-01", "url": url("challenge"), "token": format!("t{number}"), "status": status,
                    "error": (status == "invalid").then_some(error),
                });
                json!({ "status": status, "challenges": [challenge] })
            }
            "finalize" => {
                let request = decode(&payload["csr"]);
                let start = request.windows(4).position(|it| it == [3, 0x42, 0, 4]).unwrap() + 3;
                let (key, order) =
                    (RequestedKey(request[start..][..65].into()), &mut state.orders[number]);
                (order.1, order.2) = (
                    "valid",
                    params(&order.0, state.lifetime).signed_by(&key, &self.issuer).unwrap().pem(),
                );
                state.issued.push(now());
                json!({})
            }
            "chain" if state.missing_chains > 0 => {
                state.missing_chains -= 1;
                return refusal(404, "malformed");
            }
            "chain" => state.orders[number].2.clone().into(),
            "window" => {
                let date = |offset| {
                    jiff::Timestamp::from_second(
                        i64::try_from(state.issued.last().unwrap() + offset).unwrap(),
                    )
                };
                let [start, end] = state.window.unwrap().map(|it| date(it).unwrap().to_string());
                return (
                    200,
                    "21600".into(),
                    json!({ "suggestedWindow": { "start": start, "end": end } }),
                );
            }
            _ => json!({}),
        };
        (200, String::new(), body)
    }
}

impl Handler for Service {
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (mut body, mut buffer) = (Vec::new(), [0; 4096]);
        while let len @ 1.. = exchange.read(&mut buffer).await? {
            body.extend_from_slice(&buffer[..len]);
        }
        let jws: Value = serde_json::from_slice(&body).unwrap_or_default();
        let payload = serde_json::from_slice(&decode(&jws["payload"])).unwrap_or_default();
        let (code, value, body) = self.answer(request.path(), payload).await;
        let response = exchange.respond(Status::new(code).unwrap()).header("Replay-Nonce", "n");
        let response =
            response.header(if code == 201 { "Location" } else { "Retry-After" }, &value);
        response.send(body.as_str().map_or(body.to_string(), Into::into).as_bytes()).await
    }
}
