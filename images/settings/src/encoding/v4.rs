//! The keys that version 4 adds, in their encoded order. These structs must never change.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use core::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, User},
    list::List,
    route::Route,
    units::{Rate, Size, Time},
};

/// With its default values the section is left out.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    trusted_proxies: Vec<String>,
    proxy_protocol: bool,
    error_pages: BTreeMap<String, String>,
    rounding: [u64; 4],
    /// The routes that have any of these keys, with their numbers.
    routes: Vec<(usize, RouteKeys)>,
    users: Vec<(String, Vec<User>)>,
    roots: Vec<(String, Vec<Vec<u8>>)>,
}

/// Times are in milliseconds.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
struct RouteKeys {
    /// The upstreams after the first, and a timeout that is not whole seconds.
    further_upstreams: Vec<String>,
    timeout: Option<u64>,
    /// `exact`, `clean_urls`, `listing`, `compress`, `rewrite_cookie_paths` and `ignore_half_close`.
    flags: [bool; 6],
    /// `alias`, `auth`, `health_check` and `upstream_ca`.
    texts: [Option<String>; 4],
    /// `body_timeout`, `send_timeout` and `health_interval`.
    times: [Option<u64>; 3],
    /// `allow` and `upgrades`.
    lists: [Option<Vec<String>>; 2],
    files: Vec<String>,
    error_pages: BTreeMap<String, String>,
    request_headers: BTreeMap<String, String>,
    rate: Option<(NonZeroU32, u64)>,
    burst: Option<u32>,
    max_body: Option<u64>,
}

impl RouteKeys {
    fn of(it: Route) -> Self {
        Self {
            further_upstreams: it.proxy.into_iter().flat_map(|it| it.0).skip(1).collect(),
            timeout: it.timeout.filter(|it| !it.is_whole_seconds()).map(|it| it.0),
            flags: [
                it.exact,
                it.clean_urls,
                it.listing,
                it.compress,
                it.rewrite_cookie_paths,
                it.ignore_half_close,
            ],
            texts: [it.alias, it.auth, it.health_check, it.upstream_ca],
            times: [it.body_timeout, it.send_timeout, it.health_interval].map(|it| Some(it?.0)),
            lists: [it.allow, it.upgrades].map(|it| Some(it?.0)),
            files: it.files.0,
            error_pages: it.error_pages,
            request_headers: it.request_headers,
            rate: it.rate.map(|it| (it.count, it.period.0)),
            burst: it.burst,
            max_body: it.max_body.map(|it| it.0),
        }
    }

    fn apply(self, it: &mut Route) {
        if let Some(upstreams) = &mut it.proxy {
            upstreams.0.extend(self.further_upstreams);
        }
        it.timeout = self.timeout.map(Time).or(it.timeout);
        [
            it.exact,
            it.clean_urls,
            it.listing,
            it.compress,
            it.rewrite_cookie_paths,
            it.ignore_half_close,
        ] = self.flags;
        [it.alias, it.auth, it.health_check, it.upstream_ca] = self.texts;
        [it.body_timeout, it.send_timeout, it.health_interval] = self.times.map(|it| it.map(Time));
        [it.allow, it.upgrades] = self.lists.map(|it| it.map(List));
        (it.files, it.error_pages, it.request_headers) =
            (List(self.files), self.error_pages, self.request_headers);
        it.rate = self.rate.map(|(count, period)| Rate { count, period: Time(period) });
        (it.burst, it.max_body) = (self.burst, self.max_body.map(Size));
    }
}

impl Section {
    pub fn of(config: &Config) -> Self {
        let Config { http, routes, users, roots, .. } = config.clone();
        let routes = routes.into_iter().map(RouteKeys::of).enumerate();
        Self {
            trusted_proxies: http.trusted_proxies,
            proxy_protocol: http.proxy_protocol,
            error_pages: http.error_pages,
            rounding: http.rounding,
            routes: routes.filter(|(_, keys)| *keys != RouteKeys::default()).collect(),
            users,
            roots,
        }
    }

    pub fn apply(self, config: &mut Config) {
        let http = &mut config.http;
        (http.trusted_proxies, http.proxy_protocol) = (self.trusted_proxies, self.proxy_protocol);
        (http.error_pages, http.rounding) = (self.error_pages, self.rounding);
        for (number, keys) in self.routes {
            if let Some(route) = config.routes.get_mut(number) {
                keys.apply(route);
            }
        }
        (config.users, config.roots) = (self.users, self.roots);
    }
}
