//! Takes all the sockets that it can, and then all the memory.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{vec, vec::Vec};

use pinnace_runtime::{
    net::{Error, TcpListener, UdpSocket},
    println,
};

pinnace_runtime::main!(run);

async fn run() -> Result<(), &'static str> {
    take_all("listeners", |port| TcpListener::bind(port, 1));
    take_all("UDP sockets", UdpSocket::bind);
    for mib in 1..=64 {
        core::hint::black_box(vec![1u8; 1 << 20].leak());
        println!("took {mib} MiB");
    }
    Err("it was allowed")
}

fn take_all<T>(what: &str, bind: impl Fn(u16) -> Result<T, Error>) {
    let mut held = Vec::new();
    if let Err(error) = (1..1000).try_for_each(|port| bind(port).map(|it| held.push(it))) {
        println!("after {} {what}: {error}", held.len());
    }
}
