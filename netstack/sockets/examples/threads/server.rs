//! HTTP/1.0 with a thread for each connection. `/zeroes` never ends, and all else is a greeting.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    thread,
};

use crate::{TcpListener, TcpStream};

pub fn run() -> io::Result<()> {
    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("0.0.0.0:8080"))?;
    println!("Listening on {}", listener.local_addr()?);
    for stream in listener.incoming() {
        let stream = stream?;
        thread::spawn(move || answer(&stream));
    }
    Ok(())
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(stream.take(16 << 10)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    while lines.next().transpose()?.is_some_and(|line| !line.is_empty()) {}
    if !request.starts_with("GET /zeroes ") {
        return stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nhello\n");
    }
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
    let zeroes = vec![0; 256 << 10];
    loop {
        stream.write_all(&zeroes)?;
    }
}
