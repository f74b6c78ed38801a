//! Requests to the certificate authority: its directory, nonces, and the account that signs.

use std::{cell::Cell, time::Duration};

use pinnace_client::{Client, Request, TlsConnector};
use pinnace_runtime::{
    state::Store,
    time::{self, Instant},
};
use pinnace_settings::Acme;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    error::Error,
    key::{Key, from_base64},
    log::log,
    messages::{Answer, Directory},
    record::now,
    storage::{self, Loaded},
};

/// The least time between two requests of a guest. Let's Encrypt takes 20 a second for a nonce.
const REQUEST_INTERVAL: Duration = Duration::from_millis(100);
/// How many times a request is sent again with the nonce that came with a refusal.
const NONCE_TRIES: usize = 20;
const MAX_RESPONSE: usize = 64 << 10;
/// How often a guest looks whether a lock has become free.
pub const LOCK_INTERVAL: Duration = Duration::from_millis(250);
/// The variable that can hold `eab_key`, which keeps it out of the image.
const EAB_VARIABLE: &str = "PINNACE_EAB_KEY";

/// What all of a guest's domains share.
pub struct Authority {
    pub settings: &'static Acme,
    pub store: Store,
    client: Client,
    next_request: Cell<Instant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub key: Key,
    /// Its URL, once it has been registered.
    url: Option<String>,
    /// The address that the authority has for it.
    email: Option<String>,
}

impl Authority {
    pub fn new(settings: &'static Acme) -> Result<Self, pinnace_client::Error> {
        let tls = match &settings.roots[..] {
            [] => TlsConnector::default(),
            roots => TlsConnector::with_der_roots(roots)?,
        };
        let client = Client::new(tls).max_body(MAX_RESPONSE);
        Ok(Self { settings, store: Store::open(), client, next_request: time::now().into() })
    }

    /// Sends a request in its turn, and returns the response whatever its status.
    async fn send(&self, method: &str, url: &str, jws: Option<Value>) -> Result<Answer, Error> {
        if !url.starts_with("https://") {
            return Err(Error::Malformed("it names a URL without HTTPS"));
        }
        let turn = self.next_request.get().max(time::now());
        self.next_request.set(turn + REQUEST_INTERVAL);
        time::sleep(turn.since(time::now())).await;
        let request = Request::builder().method(method).uri(url);
        let request = match jws {
            Some(jws) => {
                request.header("Content-Type", "application/jose+json").body(jws.to_string().into())
            }
            None => request.body(Vec::new()),
        };
        Ok(Answer(self.client.send(&request.map_err(pinnace_client::Error::from)?).await?))
    }

    pub async fn get(&self, url: &str) -> Result<Answer, Error> {
        self.send("GET", url, None).await?.check(now())
    }

    pub async fn directory(&self) -> Result<Directory, Error> {
        self.get(&self.settings.directory).await?.json()
    }

    fn account_name(&self) -> String {
        storage::blob_name("account", &self.settings.directory)
    }

    /// Begins to talk to the authority as the store's account, which is registered if need be.
    pub async fn sign_in(&self) -> Result<Session<'_>, Error> {
        let (directory, name) = (self.directory().await?, self.account_name());
        let _lock = loop {
            match self.store.try_lock(&name).await? {
                Some(lock) => break lock,
                None => time::sleep(LOCK_INTERVAL).await,
            }
        };
        let account = match storage::load(&self.store, &name).await? {
            Loaded::Found(account) => account,
            missing => {
                // The key is stored first. To register it twice makes only one account.
                let account = Account { key: Key::generate(), url: None, email: None };
                storage::save(&self.store, &name, &account).await?;
                if let Loaded::Damaged = missing {
                    log(format_args!(
                        "warning: the stored ACME account was damaged, so a new one is made"
                    ));
                }
                account
            }
        };
        let mut session = Session { authority: self, directory, account, nonce: None };
        if session.account.url.is_none() || session.account.email != self.settings.email {
            session.register().await?;
            storage::save(&self.store, &name, &session.account).await?;
        }
        Ok(session)
    }
}

/// A run of signed requests, each of which uses the nonce of the last response.
pub struct Session<'a> {
    authority: &'a Authority,
    pub directory: Directory,
    pub account: Account,
    nonce: Option<String>,
}

impl Session<'_> {
    /// False once the authority has said that it does not know the account.
    pub fn is_registered(&self) -> bool {
        self.account.url.is_some()
    }

    /// Makes the account or finds it, and gives it the settings' address.
    async fn register(&mut self) -> Result<(), Error> {
        let Acme { email, eab_key_id, eab_key, .. } = self.authority.settings;
        let contact = Vec::from_iter(email.iter().map(|it| format!("mailto:{it}")));
        if let Some(url) = self.account.url.clone() {
            self.post(&url, Some(&json!({ "contact": contact }))).await?;
        } else {
            let url = self.directory.new_account.clone();
            let mut payload = json!({ "termsOfServiceAgreed": true, "contact": contact });
            if let Some(key_id) = eab_key_id {
                let text = std::env::var(EAB_VARIABLE).ok().or_else(|| eab_key.clone());
                let mac_key = text.and_then(|it| from_base64(&it)).ok_or(Error::Setting(
                    "eab_key_id needs its key in base64url, as eab_key or in the variable PINNACE_EAB_KEY",
                ))?;
                payload["externalAccountBinding"] =
                    self.account.key.binding(key_id, &mac_key, &url);
            }
            self.account.url = Some(self.post(&url, Some(&payload)).await?.location()?);
            let terms = self.directory.meta.terms_of_service.as_ref();
            let terms =
                terms.map(|it| format!(", and agreed to its terms at {it}")).unwrap_or_default();
            log(format_args!("Registered with the CA{terms}"));
        }
        self.account.email.clone_from(email);
        Ok(())
    }

    /// Sends a signed request. With no payload it only fetches `url` (RFC 8555, 6.3).
    pub async fn post(&mut self, url: &str, payload: Option<&Value>) -> Result<Answer, Error> {
        let (authority, payload, mut tries) = (self.authority, payload.map(Value::to_string), 0);
        loop {
            let nonce = match self.nonce.take() {
                Some(nonce) => nonce,
                None => {
                    let answer = authority
                        .send("HEAD", &self.directory.new_nonce, None)
                        .await?
                        .check(now())?;
                    answer.header("replay-nonce").ok_or(Error::Malformed("it has no nonce"))?.into()
                }
            };
            let Account { key, url: account, .. } = &self.account;
            let jws =
                key.sign_request(account.as_deref(), &nonce, url, payload.as_deref().unwrap_or(""));
            let answer = authority.send("POST", url, Some(jws)).await?;
            self.nonce = answer.header("replay-nonce").map(Into::into);
            tries += 1;
            match answer.check(now()) {
                Err(Error::Refused(it)) if it.name() == "badNonce" && tries < NONCE_TRIES => {}
                Err(Error::Refused(it)) if it.name() == "accountDoesNotExist" => {
                    // The next session registers the same key again.
                    self.account.url = None;
                    storage::save(&authority.store, &authority.account_name(), &self.account)
                        .await?;
                    return Err(Error::Refused(it));
                }
                outcome => return outcome,
            }
        }
    }
}
