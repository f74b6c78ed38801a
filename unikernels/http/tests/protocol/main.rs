//! The server against scripted clients, whole and one byte at a time.

#![cfg(test)]

mod cancellation;
mod harness;
mod requests;
mod responses;
