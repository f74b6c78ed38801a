//! The calls of a [`TcpStream`](super::TcpStream) whose connection the host has made.

use std::{
    cell::RefMut,
    task::{Poll, Waker},
};

use super::Error;
use crate::{budget::Level, connector::Connector, system::system};

/// The connector of a guest that has a grant.
pub fn try_connector() -> Option<RefMut<'static, Connector>> {
    system().connector.as_ref().map(|it| it.borrow_mut())
}

pub fn connector() -> RefMut<'static, Connector> {
    try_connector().expect("a stream by way of the host has come from the connector")
}

pub fn peek(id: usize, waker: &Waker, buffer: &mut [u8]) -> Poll<Result<usize, Error>> {
    let mut connector = connector();
    let stream = connector.stream(id);
    stream.poll_unread(waker).map_ok(|_| stream.peek(buffer))
}

pub fn read(id: usize, waker: &Waker, buffer: &mut [u8]) -> Poll<Result<usize, Error>> {
    peek(id, waker, buffer).map_ok(|len| {
        skip(id, len);
        len
    })
}

/// Discards `len` received bytes.
pub fn skip(id: usize, len: usize) {
    let (mut connector, budget) = (connector(), &system().memory);
    connector.consume(id, len, |more| {
        // Windows leave half of the memory free.
        let free = budget.free(&super::stack().tcp());
        budget.limit.get() == 0 || free >= 2 * budget.level(Level::Plenty) + more
    });
    budget.promised_to_host.set(connector.promised());
}
