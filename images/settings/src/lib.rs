//! The settings of a web service: the `[http]`, `[https]`, `[metrics]` and `[[route]]` tables of
//! `pinnace.toml`. The `pinnace` command and the guest share this one schema.
//!
//! The command deserializes the tables into a [`Config`], validates it with [`Config::check`], and
//! stores [`Config::to_bytes`] in the image's archive. The guest calls [`Config::from_bytes`] when
//! it starts, and asks each [`Route`] for its [`Action`].
//!
//! ```
//! use pinnace_settings::{Config, Route};
//!
//! let api = Route { proxy: Some("http://127.0.0.1:3000".into()), ..Route::default() };
//! let config = Config { routes: vec![api], ..Config::default() };
//! config.check()?;
//! assert_eq!(Config::from_bytes(&config.to_bytes())?, config);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A program may be packed by a later `pinnace` than the one that compiled it, so the encoding is
//! versioned. The `encoding` module says how to add a key.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod acme;
mod config;
mod encoding;
mod header_limit;
mod http;
mod list;
mod mistake;
mod redirect_loop;
mod route;
mod route_check;
mod table;
mod units;
mod upstream;

pub use acme::{Acme, check_domain, is_local_domain};
pub use config::{Certificate, Config, Https, Metrics, User};
pub use encoding::DecodeError;
pub use http::{LogFormat, Settings};
pub use list::{List, parse_networks};
pub use mistake::Mistake;
pub use route::{Action, Files, MAX_UPSTREAMS, Route, error_statuses};
pub use route_check::{VARIABLES, has_variable};
pub use table::RouteTable;
pub use units::{Rate, Size, Time};
pub use upstream::{Protocol, Upstream};
