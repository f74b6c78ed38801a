//! What a service stands on inside an image: a heap, clocks, entropy, a console,
//! sockets, and an executor for ordinary `async` Rust. There is one thread.
//!
//! A guest names its first task with [`main!`]. It exits when every task has finished
//! and all that they wrote has been delivered. `images/examples` has whole guests.
//!
//! Outside a guest this crate compiles, for tests and documentation, and its functions panic.

#![no_std]
#![deny(unsafe_code)]
#![cfg_attr(not(feature = "guest"), allow(dead_code, unused_imports))]

extern crate alloc;

mod arguments;
pub mod cards;
mod console;
mod control;
mod executor;
mod firmware;
#[doc(hidden)]
pub mod metrics;
pub mod net;
#[allow(unsafe_code)]
mod platform;
#[doc(hidden)]
pub mod secrets;
mod system;
pub mod time;
mod wire;

use rand_chacha::rand_core::Rng;

use crate::platform::system;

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

/// Fills `bytes` from a cryptographic generator.
pub fn random(bytes: &mut [u8]) {
    system().random.borrow_mut().fill_bytes(bytes);
}

/// The image's archive of files and settings.
pub fn archive() -> &'static [u8] {
    system().platform.site
}

/// The value of each `name=VALUE` among the guest's arguments.
#[doc(hidden)]
pub fn arguments(name: &str) -> impl Iterator<Item = &'static str> {
    let words = system().arguments.split_ascii_whitespace();
    words.filter_map(move |word| word.strip_prefix(name)?.strip_prefix('='))
}

/// Ends the guest at once, with data that is still on its way undelivered.
pub fn exit(status: u8) -> ! {
    platform::exit(status)
}

/// Names the guest's first task: an `async fn() -> Result<(), impl Display>`.
/// An error is printed, and ends the guest with status 1.
///
/// With `main!(cards: task)` the task takes the [`Cards`](cards::Cards) as its argument
/// and drives them itself, and sockets lead nowhere.
#[macro_export]
macro_rules! main {
    (cards: $task:path) => {
        $crate::main!(@ true, $task($crate::cards::take()));
    };
    ($task:path) => {
        $crate::main!(@ false, $task());
    };
    (@ $drives_cards:literal, $future:expr) => {
        #[unsafe(no_mangle)]
        fn pinnace_drives_cards() -> bool {
            $drives_cards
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
pub fn print_line(text: core::fmt::Arguments<'_>) {
    system().console.print_line(text, || false);
}

/// Queues a line of printable ASCII, with its end. It is sent whole or dropped, and never waits.
#[doc(hidden)]
#[inline]
pub fn log(line: &[u8]) {
    system().console.log(line);
}

/// For guests that test the tender.
#[doc(hidden)]
pub fn boot_info() -> &'static pinnace_abi::BootInfo {
    system().platform.boot.expect("there is a tender")
}

/// For guests that test the tender.
#[doc(hidden)]
pub fn ring_doorbell(channel: pinnace_abi::ChannelInfo) {
    pinnace_ring::Doorbell::ring(&platform::Bell::of(boot_info(), channel));
}
