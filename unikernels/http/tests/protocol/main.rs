//! The server against scripted clients, whole and one byte at a time.

#![cfg(test)]

mod bed;
mod requests;
mod responses;
