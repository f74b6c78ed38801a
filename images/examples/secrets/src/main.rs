//! Hands out secrets that can be read once. `site/index.html` describes the API.
//!
//! `API_TOKEN` is the bearer token for storing a secret, and `MAX_SECRETS` is how many may wait.

#![forbid(unsafe_code)]

mod api;
mod store;

use std::{env, error::Error, sync::Arc, time::Duration};

use pinnace_service::SiteService;

use crate::store::Store;

const DEFAULT_MAX_SECRETS: usize = 1000;

pinnace_service::main!(run);

async fn run() -> Result<(), Box<dyn Error>> {
    let token = env::var("API_TOKEN").ok().filter(|token| !token.is_empty());
    let token = token.ok_or("API_TOKEN is not set; give it with --env or --env-file")?;
    let capacity = match env::var("MAX_SECRETS") {
        Ok(text) => text.parse().map_err(|_| "MAX_SECRETS must be a number")?,
        Err(_) => DEFAULT_MAX_SECRETS,
    };
    let store = Arc::new(Store::new(capacity));
    tokio::spawn(remove_expired(store.clone()));
    let router = api::router(store, &token).fallback_service(SiteService);
    Ok(pinnace_service::serve_service(router).await?)
}

async fn remove_expired(store: Arc<Store>) {
    let mut interval = tokio::time::interval(Duration::from_secs(1));
    loop {
        interval.tick().await;
        store.remove_expired();
    }
}
