//! Uses every documented item of release 0.1.0's five public crates, with its types spelled out.
//!
//! Nothing here runs. If this crate stops compiling, so do users' programs: restore the item,
//! and leave this crate as it is. Hidden items and `pinnace_runtime::cards` are not promised.

#![forbid(unsafe_code)]
#![expect(dead_code, reason = "the functions are only type-checked")]
#![allow(clippy::type_complexity, reason = "signatures are written out in full")]

/// Checks that each type implements the traits in the brackets.
macro_rules! implements {
    ($($kind:ty: [$($bounds:tt)+];)+) => {$(
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$kind>();
        };
    )+};
}

/// Checks that each function has the signature after it.
macro_rules! signatures {
    ($($function:expr => $signature:ty;)+) => {$(
        const _: $signature = $function;
    )+};
}

mod attach;
mod http;
mod runtime;
mod sockets;
mod sockets_tokio;
mod web;
