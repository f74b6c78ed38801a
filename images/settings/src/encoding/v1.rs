//! The keys of version 1, in their encoded order. Postcard stores no names, so these structs must
//! never change. They are separate from the schema's so that the schema can.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use core::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Serialize};

use crate::{config, http, route};

macro_rules! or_default {
    () => {
        Default::default()
    };
    ($value:expr) => {
        $value
    };
}

/// Defines the encoded form of a table, and the conversions from and to the schema's struct. A key
/// that is a table, or several, names the function that converts it. The keys of later versions
/// follow `later`, each with its default if that is not its type's.
///
/// A key that is added to the schema stops this from compiling, so it cannot be left out by mistake.
macro_rules! table {
    ($name:ident for $schema:path { $($key:ident: $kind:ty $(as $convert:path)?,)+ } $(later { $($new:ident $(: $default:expr)?,)+ })?) => {
        #[derive(Serialize, Deserialize)]
        pub struct $name { $($key: $kind,)+ }

        impl From<$schema> for $name {
            fn from(table: $schema) -> Self {
                Self { $($key: $($convert)?(table.$key),)+ }
            }
        }

        impl From<$name> for $schema {
            fn from(table: $name) -> Self {
                Self { $($key: $($convert)?(table.$key),)+ $($($new: or_default!($($default)?),)+)? }
            }
        }
    };
}

fn optional<A, B: From<A>>(table: Option<A>) -> Option<B> {
    table.map(B::from)
}

fn each<A, B: From<A>>(tables: Vec<A>) -> Vec<B> {
    tables.into_iter().map(B::from).collect()
}

table!(Config for config::Config {
    http: Http as Into::into,
    https: Option<Https> as optional,
    metrics: Option<Metrics> as optional,
    routes: Vec<Route> as each,
    baked_keys: Vec<u8>,
} later {
    users,
    roots,
});

table!(Http for http::Settings {
    port: NonZeroU16,
    index: Vec<String>,
    not_found: Option<String>,
    max_connections: Option<NonZeroU32>,
    max_body: u64,
    header_timeout: NonZeroU32,
    body_timeout: NonZeroU32,
    send_timeout: NonZeroU32,
    keep_alive_timeout: NonZeroU32,
    health: Option<String>,
    access_log: Option<http::LogFormat>,
} later {
    h2c,
    trusted_proxies,
    proxy_protocol,
    error_pages,
    rounding,
});

table!(Https for config::Https {
    port: NonZeroU16,
    redirect: bool,
    certificate: Vec<Certificate> as each,
} later {
    http2: true,
    domains,
    acme,
});

table!(Certificate for config::Certificate {
    chain: String,
    key: Option<String>,
});

table!(Metrics for config::Metrics {
    port: NonZeroU16,
    allow: Vec<String>,
});

table!(Route for route::Route {
    hosts: Vec<String>,
    path: Option<String>,
    root: Option<String>,
    fallback: Option<String>,
    redirect: Option<String>,
    status: Option<u16>,
    proxy: Option<String> as optional,
    timeout: Option<NonZeroU32> as optional,
    headers: BTreeMap<String, String>,
} later {
    exact,
    files,
    alias,
    clean_urls,
    listing,
    error_pages,
    allow,
    auth,
    rate,
    burst,
    max_body,
    body_timeout,
    send_timeout,
    health_check,
    health_interval,
    upstream_ca,
    request_headers,
    compress,
    upgrades,
    rewrite_cookie_paths,
    ignore_half_close,
});
