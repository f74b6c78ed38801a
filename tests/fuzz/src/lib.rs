//! Fuzz targets. Each turns any bytes into what a remote peer, a guest or a device could do,
//! and panics if the product panics or breaks an invariant.

#![forbid(unsafe_code)]
#![expect(clippy::unwrap_used, reason = "a target fails by panicking")]

extern crate alloc;

mod client;
mod frames;
mod input;
mod targets {
    pub mod acme;
    pub mod discovery;
    pub mod dns;
    pub mod firmware;
    pub mod gigabit;
    pub mod http;
    pub mod http2;
    pub mod hypercalls;
    pub mod image;
    pub mod ixgbe;
    pub mod keys;
    pub mod ring;
    pub mod stack;
    pub mod switch;
    pub mod tcp;
    pub mod tls;
    pub mod usnetd;
    pub mod virtio;
}

// Private modules that stand alone are compiled here too, so their crates need not export them.
#[path = "../../../unikernels/runtime/src"]
mod runtime {
    pub mod arguments;
    pub mod firmware;
}

pub use input::Input;
use targets::{
    acme, discovery, dns, firmware, gigabit, http, http2, hypercalls, image, ixgbe, keys, ring,
    stack, switch, tcp, tls, usnetd, virtio,
};

/// A fuzz target, which covers one boundary at which the product takes untrusted input.
pub struct Target {
    /// The target's name on the command line of `tests/fuzz/run`.
    pub name: &'static str,
    /// Runs the target on one input.
    pub run: fn(&mut Input<'_>),
    /// Makes the seed corpus: valid inputs that reach deep into the code.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every fuzz target.
pub const TARGETS: &[Target] = &[
    Target { name: "stack", run: stack::run, seeds: frames::seeds },
    Target { name: "discovery", run: discovery::messages, seeds: discovery::message_seeds },
    Target { name: "dhcp", run: discovery::client, seeds: discovery::client_seeds },
    Target { name: "tcp", run: tcp::run, seeds: tcp::seeds },
    Target { name: "requests", run: http::requests, seeds: http::request_seeds },
    Target { name: "replies", run: http::replies, seeds: http::reply_seeds },
    Target { name: "streams", run: http2::streams, seeds: http2::stream_seeds },
    Target { name: "translation", run: http2::translation, seeds: http2::translation_seeds },
    Target { name: "h2c", run: http2::responses, seeds: http2::response_seeds },
    Target { name: "switch", run: switch::run, seeds: switch::seeds },
    Target { name: "worker", run: switch::run_worker, seeds: switch::seeds },
    Target { name: "image", run: image::run, seeds: image::seeds },
    Target { name: "ring", run: ring::run, seeds: ring::seeds },
    Target { name: "ixgbe", run: ixgbe::run, seeds: ixgbe::seeds },
    Target { name: "gigabit", run: gigabit::run, seeds: gigabit::seeds },
    Target { name: "hypercalls", run: hypercalls::run, seeds: hypercalls::seeds },
    Target { name: "usnetd", run: usnetd::run, seeds: usnetd::seeds },
    Target { name: "virtio", run: virtio::run, seeds: virtio::seeds },
    Target { name: "firmware", run: firmware::run, seeds: firmware::seeds },
    Target { name: "tls", run: tls::run, seeds: tls::seeds },
    Target { name: "keys", run: keys::run, seeds: keys::seeds },
    Target { name: "dns", run: dns::run, seeds: dns::seeds },
    Target { name: "acme", run: acme::run, seeds: acme::seeds },
];

#[cfg(test)]
mod tests {
    use std::{fs, panic, path::Path};

    use chacha20::{
        ChaCha8Rng,
        rand_core::{Rng, SeedableRng},
    };

    use super::*;

    #[test]
    fn every_input_that_once_failed_passes() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs");
        let files: Vec<_> = folder.read_dir().unwrap().map(Result::unwrap).collect();
        assert!(!files.is_empty());
        for file in files {
            let name = file.file_name().into_string().unwrap();
            let target = TARGETS.iter().find(|it| name.split('-').next() == Some(it.name)).unwrap();
            (target.run)(&mut Input::new(&fs::read(file.path()).unwrap()));
        }
    }

    #[test]
    fn mutated_seeds_break_no_target() {
        let rounds = std::env::var("PINNACE_SEEDS").map_or(300, |it| it.parse().unwrap());
        let targets = Vec::from_iter(TARGETS.iter().map(|it| (it, (it.seeds)())));
        for ((Target { name, run, .. }, seeds), seed) in
            targets.iter().flat_map(|it| (0..rounds).map(move |seed| (it, seed)))
        {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut below = |limit: usize| random.next_u32() as usize % limit;
            let mut bytes =
                Vec::from_iter((0..=below(3)).flat_map(|_| seeds[below(seeds.len())].clone()));
            for _ in 0..below(8) {
                let (index, any) = (below(bytes.len()), u8::try_from(below(256)).unwrap());
                bytes[index] = [any, any, 0, 0xff][below(4)];
            }
            assert!(
                panic::catch_unwind(|| run(&mut Input::new(&bytes))).is_ok(),
                "{name}, seed {seed}"
            );
        }
    }
}
