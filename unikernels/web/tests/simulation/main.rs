//! The stock web service on the runtime's simulated platform: routes, the proxy, timeouts and
//! limits, each at the value that the manual states.
//!
//! A test gives the text of a `pinnace.toml`, and then plays the clients and the upstreams from
//! 10.0.0.1. The service is at 10.0.0.2. Time is virtual, so a test may wait for hours.

#![cfg(test)]

mod access;
mod acme;
mod balancing;
mod client;
mod crowds;
mod error_log;
mod files;
mod harness;
mod http2;
mod http2_crowds;
mod http2_limits;
mod http2_proxy;
mod https;
mod limits;
mod monitoring;
mod origin;
mod overload;
mod proxy;
mod proxy_limits;
mod proxy_settings;
mod routes;
mod timeouts;
mod websocket;
