//! What a service stands on inside an image: `std`, clocks, random numbers, a console, sockets,
//! and an executor for ordinary `async` Rust. Services use it through `pinnace-service`.
//!
//! # The model
//!
//! A guest has one thread, which runs one event loop. Each iteration receives frames into the
//! TCP/IP stack, fires the timers that are due, handles the tender's control messages, polls each
//! task that was woken, and transmits. When there is nothing to do, the guest sleeps. A task that
//! computes or blocks therefore stops the network too.
//!
//! 1. The tender or the boot loader enters the program, and the runtime starts the heap and the link.
//! 2. The task that [`main!`] names runs, before the first frame is read. It may [`spawn`] others.
//! 3. When the operator asks the guest to stop, [`is_draining`] becomes true and listeners close.
//! 4. The guest exits when every task has finished and all that they wrote has been delivered.
//!
//! ```no_run
//! use pinnace_runtime::{net, spawn};
//!
//! pinnace_runtime::main!(run);
//!
//! async fn run() -> Result<(), net::Error> {
//!     let mut listener = net::TcpListener::bind(7, 128)?;
//!     while let Some(mut stream) = listener.accept().await {
//!         spawn(async move { drop(stream.write_all(b"Hello\n").await) });
//!     }
//!     Ok(())
//! }
//! # fn main() {}
//! ```
//!
//! # Features
//!
//! `guest` links the entry point, the allocator, and the few functions of a C library that `std`
//! calls. `sim` adds the module of that name, which runs guests inside a host test. Outside a
//! guest and a simulation, this crate's functions panic.

#![deny(unsafe_code)]
#![cfg_attr(not(feature = "guest"), allow(dead_code))]

mod arguments;
mod budget;
pub mod cards;
mod connector;
mod console;
mod control;
mod counters;
mod executor;
mod firmware;
#[doc(hidden)]
pub mod foreign_executor;
#[cfg(feature = "guest")]
#[allow(unsafe_code)]
mod guest;
mod interface;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod metrics;
pub mod net;
#[allow(unsafe_code)]
mod platform;
mod random;
#[doc(hidden)]
pub mod secrets;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod state;
mod system;
pub mod time;
mod timers;

use pinnace_abi::{MessagePart, ToHost};

use crate::system::system;

/// Starts a task. It first runs when the caller next waits.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    system().executor.spawn(task);
}

/// Whether the guest has been asked to finish its work and exit.
///
/// Every task is polled once when this becomes true.
#[inline]
pub fn is_draining() -> bool {
    system().draining.get()
}

/// Whether the guest [is draining](is_draining), or soon will be because others are taking
/// over its port. A service then asks each client to connect anew for its next request.
#[inline]
pub fn is_leaving() -> bool {
    system().leaving.get()
}

/// Whether the guest [is leaving](is_leaving) only because a reload has started another in its place.
#[doc(hidden)]
#[inline]
pub fn is_replaced() -> bool {
    system().replaced.get()
}

/// Fills `bytes` from a cryptographic generator.
pub fn random(bytes: &mut [u8]) {
    system().random.borrow_mut().fill(bytes);
}

/// The image's archive of files and settings.
pub fn archive() -> &'static [u8] {
    system().platform.site
}

/// The value of each `name=VALUE` among the guest's arguments.
#[doc(hidden)]
pub fn arguments(name: &str) -> impl Iterator<Item = &'static str> {
    system().arguments(name)
}

/// Ends the guest at once, and resets its connections. Data that is still on its way is lost.
pub fn exit(status: u8) -> ! {
    #[cfg(feature = "guest")]
    guest::exit(status);
    #[cfg(not(feature = "guest"))]
    platform::exit(status)
}

/// Names the guest's first task: an `async fn() -> Result<(), impl Display>`.
/// An error is printed, and ends the guest with status 1.
///
/// With `main!(cards: task)` the task takes the [`Cards`](cards::Cards) as its argument
/// and drives them itself, and sockets have no link.
#[macro_export]
macro_rules! main {
    (cards: $task:path) => {
        $crate::main!(@ true, $task($crate::cards::take()));
    };
    ($task:path) => {
        $crate::main!(@ false, $task());
    };
    (@ $drives_nics:literal, $future:expr) => {
        #[unsafe(no_mangle)]
        fn pinnace_drives_nics() -> bool {
            $drives_nics
        }

        #[unsafe(no_mangle)]
        fn pinnace_main() {
            $crate::spawn(async {
                if let Err(error) = $future.await {
                    $crate::println!("error: {error}");
                    $crate::exit(1);
                }
            });
        }
    };
}

/// Prints a line on the console. If nobody reads it, text is dropped and counted.
#[macro_export]
macro_rules! println {
    ($($argument:tt)*) => {
        $crate::print_line(format_args!($($argument)*))
    };
}

#[doc(hidden)]
pub fn print_line(text: std::fmt::Arguments<'_>) {
    system().console.print_line(text);
}

/// Queues a line of printable ASCII, with its newline. It is sent whole or dropped.
#[doc(hidden)]
#[inline]
pub fn log(line: &[u8]) {
    system().console.log(line);
}

/// Writes a line of printable text, without its newline, to the error log. That is standard error, or
/// with no tender the console.
#[doc(hidden)]
pub fn log_error(line: &str) {
    let mut control = system().control.borrow_mut();
    if control.channel.is_none() {
        return print_line(format_args!("{line}"));
    }
    MessagePart::split(line.as_bytes()).for_each(|part| control.send(ToHost::ErrorLog(part)));
}

/// The tender's boot information, for guests that test the tender.
#[doc(hidden)]
pub fn boot_info() -> &'static pinnace_abi::BootInfo {
    system().platform.boot.expect("there is a tender")
}

/// Rings a channel's doorbell, for guests that test the tender.
#[doc(hidden)]
pub fn ring_doorbell(channel: pinnace_abi::ChannelInfo) {
    pinnace_ring::Doorbell::ring(&platform::Doorbell::of(boot_info(), channel));
}
