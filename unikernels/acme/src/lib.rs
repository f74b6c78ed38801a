//! An ACME client (RFC 8555), which gets a certificate for each of a service's domains and renews it.
//!
//! Make one [`Issuer`], [`start`](Issuer::start) it, and give its [`identities`](Issuer::identities) to
//! the TLS server whenever they change. The servers on ports 80 and 443 pass it the authority's
//! challenges: [`http_answer`](Issuer::http_answer) and [`tls_answer`](Issuer::tls_answer).
//!
//! Each domain has a certificate, a record and a task of its own, so one that fails holds up no other.
//! Guests that share a store share the work: replicas, and a guest with the one that replaces it.

#![forbid(unsafe_code)]

mod authority;
mod certificate;
mod domain;
mod error;
mod key;
mod log;
mod messages;
mod order;
mod record;
mod storage;

use std::{cell::OnceCell, collections::BTreeSet, future::poll_fn, pin::pin, rc::Rc, task::Poll};

pub use pinnace_client::Error as RootsError;
use pinnace_keys::Identity;
use pinnace_metrics::{Exposition, Kind};
use pinnace_settings::{Https, is_local_domain};

#[doc(hidden)]
pub use crate::key::Key;
use crate::{authority::Authority, certificate::Certificate, domain::Domain, record::Challenge};

/// Called when a certificate has changed.
type Observer = Rc<OnceCell<Box<dyn Fn()>>>;

/// The certificates of a service's domains.
pub struct Issuer {
    domains: Vec<Domain>,
    observer: Observer,
}

impl Issuer {
    /// Reads the certificates that have been stored. This leaks, so call it once.
    pub async fn open(https: &'static Https) -> Result<&'static Self, RootsError> {
        let (authority, observer) =
            (&*Box::leak(Box::new(Authority::new(&https.acme)?)), Observer::default());
        let names = https.domains.iter().map(|it| it.trim_end_matches('.').to_ascii_lowercase());
        let domains = Vec::from_iter(BTreeSet::from_iter(names).into_iter().map(|name| {
            let observer = Rc::clone(&observer);
            Domain::new(
                name,
                authority,
                Box::new(move || observer.get().into_iter().for_each(|it| it())),
            )
        }));
        let has_orders = domains.iter().any(|it| !is_local_domain(&it.name));
        if let Some(why) = authority.store.why_volatile().filter(|_| has_orders) {
            log::log(format_args!(
                "warning: every boot makes a new order, and a CA allows only a few each week, since {why}"
            ));
        }
        for domain in &domains {
            // The domain's task reports a store that fails.
            let _ = domain.read().await;
        }
        Ok(Box::leak(Box::new(Self { domains, observer })))
    }

    /// Starts each domain's task, which ends when the guest drains. `on_change` is called when a certificate changes.
    pub fn start(&'static self, on_change: impl Fn() + 'static) {
        self.observer.get_or_init(|| Box::new(on_change));
        for domain in &self.domains {
            pinnace_runtime::spawn(async {
                let mut task = pin!(domain.run(self.domains.len()));
                poll_fn(|context| match pinnace_runtime::is_draining() {
                    true => Poll::Ready(()),
                    false => task.as_mut().poll(context),
                })
                .await
            });
        }
    }

    /// The certificates that the domains have now.
    pub fn identities(&self) -> Vec<Identity> {
        self.domains
            .iter()
            .filter_map(|it| it.record().certificate.as_ref()?.identity(&it.name))
            .collect()
    }

    fn find(&self, host: &str) -> Option<&Domain> {
        self.domains.iter().find(|it| it.name.eq_ignore_ascii_case(host.trim_end_matches('.')))
    }

    /// Whether `host` is one of the domains.
    pub fn has_domain(&self, host: &str) -> bool {
        self.find(host).is_some()
    }

    /// The body that answers the HTTP-01 challenge for `host` with this token, if that is under way.
    pub async fn http_answer(&self, host: &str, token: &str) -> Option<String> {
        let answer = self.find(host)?.authorization(Challenge::Http).await;
        answer.filter(|it| it.split('.').next() == Some(token))
    }

    /// The certificate that answers the TLS-ALPN-01 challenge for `host`, if that is under way.
    pub async fn tls_answer(&self, host: &str) -> Option<Identity> {
        let domain = self.find(host)?;
        let authorization = domain.authorization(Challenge::TlsAlpn).await?;
        Certificate::for_challenge(&domain.name, &authorization, record::now())
    }

    /// Adds the metrics of each domain.
    pub fn report(&self, text: &mut Exposition) {
        type Value = fn(&Domain) -> u64;
        let metrics: [(_, _, _, Value); 3] = [
            ("acme_certificates", Kind::Counter, "Certificates that were obtained.", |it| {
                it.certificates.get()
            }),
            (
                "acme_failures",
                Kind::Counter,
                "Tries to get or renew a certificate that failed.",
                |it| it.failures.get(),
            ),
            (
                "acme_next_order_timestamp_seconds",
                Kind::Gauge,
                "When the next order is due.",
                |it| it.record().order_at(None),
            ),
        ];
        for (name, kind, help, value) in metrics {
            let mut family = text.family(name, kind, help);
            self.domains.iter().for_each(|it| family.sample(&[("domain", &it.name)], value(it)));
        }
    }
}

/// Parses `bytes` as each thing that an authority or the store can send, for the fuzzer.
#[doc(hidden)]
pub fn parse_everything(bytes: &[u8], key: Key) {
    let mut response = pinnace_client::Response::new(bytes.to_vec());
    if let Ok(value) = bytes.try_into() {
        response.headers_mut().insert("retry-after", value);
    }
    let answer = messages::Answer(response);
    let _ = (
        answer.json::<messages::Directory>(),
        answer.json::<messages::Order>(),
        answer.retry_after(1),
    );
    let _ = answer.json::<messages::Authorization>();
    let _ = answer.json::<messages::RenewalInfo>().map(|it| it.window());
    let _ = answer.json::<error::Problem>().map(|it| it.to_string());
    let _ = Certificate::parse(bytes, key, "example.test").map(|it| it.identity("example.test"));
    let _ = (storage::decode::<record::Record>(bytes), answer.json::<record::Record>());
}
