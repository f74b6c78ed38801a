//! The protocol and its client, without a real switch.

mod membership;
mod messages;
