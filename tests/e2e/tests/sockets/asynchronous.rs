//! The sockets for tokio.

use std::{io::ErrorKind, net as kernel};

use pinnace_e2e::random_bytes;
use pinnace_sockets::tokio::{TcpListener, TcpStream, UdpSocket, lookup_host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Topology, error_kind};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_tasks_share_a_stream_whether_it_is_remote_or_local() {
    let topology = Topology::new(true);
    let (remote, local) = (
        topology.on_remote(|| kernel::TcpListener::bind("192.0.2.1:7")),
        TcpListener::bind("0.0.0.0:7").await.unwrap(),
    );
    std::thread::spawn(move || {
        remote.accept().and_then(|(stream, _)| std::io::copy(&mut &stream, &mut &stream))
    });
    tokio::spawn(async move {
        let (mut reader, mut writer) = local.accept().await?.0.into_split();
        tokio::io::copy(&mut reader, &mut writer).await
    });
    for host in ["192.0.2.1", "192.0.2.2"] {
        let addresses = lookup_host(host, 7).await.unwrap();
        let (mut reader, mut writer) =
            TcpStream::connect(&addresses[..]).await.unwrap().into_split();
        tokio::spawn(async move { writer.write_all(&random_bytes(4 << 20)).await });
        let mut echoed = Vec::new();
        reader.read_to_end(&mut echoed).await.unwrap();
        assert!(echoed == random_bytes(4 << 20));
    }
    assert_eq!(error_kind(TcpStream::connect("192.0.2.1:8").await), ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn datagrams_go_both_ways() {
    let topology = Topology::new(true);
    let (remote, socket) = (
        topology.on_remote(|| kernel::UdpSocket::bind("192.0.2.1:7")),
        UdpSocket::bind("0.0.0.0:0").await.unwrap(),
    );
    std::thread::spawn(move || {
        remote.recv_from(&mut [0; 9]).and_then(|(_, from)| remote.send_to(b"pong!", from))
    });
    socket.connect("192.0.2.1:7").await.and(socket.send(b"ping").await).unwrap();
    assert_eq!(socket.recv(&mut [0; 9]).await.unwrap(), 5);
}
