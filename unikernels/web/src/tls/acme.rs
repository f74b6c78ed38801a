//! What the servers need of the ACME client. They use it through a trait object, so that its code is
//! linked only into a program that opens one.

use alloc::{
    boxed::Box,
    string::{String, ToString},
    vec::Vec,
};
use core::pin::Pin;

use pinnace_acme::Issuer;
use pinnace_metrics::Exposition;
use pinnace_settings::{Https, Mistake};
use pinnace_tls::Identity;

type Answer<'a, T> = Pin<Box<dyn Future<Output = Option<T>> + 'a>>;

pub async fn open(https: &'static Https) -> Result<&'static dyn AcmeClient, Mistake> {
    Ok(Issuer::open(https)
        .await
        .map_err(|error| Mistake::new("https.acme.ca", error.to_string()))?)
}

/// The methods of [`Issuer`], which documents them.
pub trait AcmeClient {
    fn start(&'static self, on_change: Box<dyn Fn()>);
    fn identities(&self) -> Vec<Identity>;
    fn has_domain(&self, host: &str) -> bool;
    fn http_answer<'a>(&'a self, host: &'a str, token: &'a str) -> Answer<'a, String>;
    fn tls_answer<'a>(&'a self, host: &'a str) -> Answer<'a, Identity>;
    fn report(&self, text: &mut Exposition);
}

impl AcmeClient for Issuer {
    fn start(&'static self, on_change: Box<dyn Fn()>) {
        self.start(on_change);
    }

    fn identities(&self) -> Vec<Identity> {
        self.identities()
    }

    fn has_domain(&self, host: &str) -> bool {
        self.has_domain(host)
    }

    fn http_answer<'a>(&'a self, host: &'a str, token: &'a str) -> Answer<'a, String> {
        Box::pin(self.http_answer(host, token))
    }

    fn tls_answer<'a>(&'a self, host: &'a str) -> Answer<'a, Identity> {
        Box::pin(self.tls_answer(host))
    }

    fn report(&self, text: &mut Exposition) {
        self.report(text);
    }
}
