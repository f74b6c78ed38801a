//! Futures that are dropped halfway.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::Read,
    mem,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_http::{Error, Exchange, Handler, Limits, Request, Sent, Server, Status, Transport};

const UPLOAD: &[u8] = b"POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n\
                        Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n5\r\nworld\r\n0\r\n\r\n";

/// A connection on which every operation waits once, and moves at most four bytes.
#[derive(Default)]
struct SlowClient {
    input: &'static [u8],
    output: Vec<u8>,
    /// Whether the server's input buffer bore the mark of an earlier client, at the first read.
    found_mark: Option<bool>,
}

async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|_| if mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending })
        .await
}

fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls `future` at most `polls` times, and drops it.
fn run_for<F: Future>(polls: usize, future: F) -> Poll<F::Output> {
    let mut future = pin!(future);
    (0..polls).map(|_| poll_once(future.as_mut())).find(Poll::is_ready).unwrap_or(Poll::Pending)
}

impl Transport for SlowClient {
    async fn readable(&mut self) -> Result<bool, Error> {
        yield_once().await;
        Ok(true)
    }

    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.found_mark.get_or_insert(mem::replace(buffer.last_mut().unwrap(), 0xaa) == 0xaa);
        yield_once().await;
        let len = buffer.len().min(4);
        Ok(self.input.read(&mut buffer[..len]).unwrap())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        yield_once().await;
        let len = bytes.len().min(4);
        self.output.extend(&bytes[..len]);
        Ok(len)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        yield_once().await;
        Ok(())
    }

    fn set_timeout(&mut self, _: Duration) {}

    fn set_idle(&mut self, _: bool) {}

    fn is_draining(&self) -> bool {
        false
    }

    fn unix_time(&self) -> Duration {
        Duration::ZERO
    }
}

/// Echoes the body, and keeps a gauge of requests in flight as a service might.
#[derive(Default)]
struct Echo {
    in_flight: Cell<isize>,
    reported: RefCell<Vec<(Option<Status>, u64)>>,
}

impl Handler for Echo {
    async fn handle(
        &self,
        _: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        self.in_flight.update(|count| count + 1);
        exchange.preset_header("X-Preset", "1");
        let (mut body, mut buffer) = (exchange.respond(Status::OK).stream(None).await?, [0; 8]);
        while let len @ 1.. = body.read(&mut buffer).await? {
            body.write(&buffer[..len]).await?;
        }
        body.finish().await
    }

    fn answered(&self, _: Option<&Request<'_>>, status: Option<Status>, bytes: u64) {
        self.in_flight.update(|count| count - 1);
        self.reported.borrow_mut().push((status, bytes));
    }
}

#[test]
fn a_request_cancelled_at_any_await_is_reported_once_and_leaves_the_server_as_it_was() {
    let (server, echo) = (Server::new(Limits::default()), Echo::default());
    let answer = |polls| {
        let mut client = SlowClient { input: UPLOAD, ..SlowClient::default() };
        (run_for(polls, server.answer(&mut client, &echo)), client)
    };
    let (outcome, first) = answer(usize::MAX);
    assert_eq!((outcome, first.found_mark), (Poll::Ready(Ok(true)), Some(false)));
    assert_eq!(echo.reported.take(), [(Some(Status::OK), 10)]);

    let mut reports = Vec::new();
    for polls in 1.. {
        if answer(polls).0.is_ready() {
            break;
        }
        assert_eq!(echo.in_flight.get(), 0, "after {polls} polls");
        reports.extend(echo.reported.take());
        let (_, next) = answer(usize::MAX);
        assert_eq!(next.found_mark, Some(true), "the buffers were lost after {polls} polls");
        assert_eq!(next.output, first.output);
        echo.reported.take();
    }
    for stage in [(None, 0), (Some(Status::OK), 0), (Some(Status::OK), 10)] {
        assert!(reports.contains(&stage), "no request was cancelled at {stage:?}");
    }
}

#[test]
fn a_body_cannot_be_continued_after_a_write_was_cancelled() {
    struct Impatient(Option<u64>);

    impl Handler for Impatient {
        async fn handle(
            &self,
            _: &Request<'_>,
            exchange: Exchange<'_, impl Transport>,
        ) -> Result<Sent, Error> {
            let mut body = exchange.respond(Status::OK).stream(self.0).await?;
            assert!(run_for(3, body.write(b"sixteen bytes...")).is_pending());
            assert_eq!(body.write(b"").await, Err(Error::WrongLength));
            body.finish().await
        }
    }

    for len in [None, Some(16)] {
        let input = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
        let mut client = SlowClient { input, ..SlowClient::default() };
        let server = Server::new(Limits::default());
        let outcome = run_for(usize::MAX, server.answer(&mut client, &Impatient(len)));
        assert_eq!(outcome, Poll::Ready(Err(Error::WrongLength)));
    }
}

#[test]
fn a_read_that_is_cancelled_inside_100_continue_leaves_whole_responses() {
    struct GivesUp;

    impl Handler for GivesUp {
        async fn handle(
            &self,
            _: &Request<'_>,
            mut exchange: Exchange<'_, impl Transport>,
        ) -> Result<Sent, Error> {
            assert!(run_for(3, exchange.read(&mut [0; 8])).is_pending());
            exchange.respond(Status::OK).send(b"").await
        }
    }

    let mut client = SlowClient { input: UPLOAD, ..SlowClient::default() };
    let outcome = run_for(usize::MAX, Server::new(Limits::default()).answer(&mut client, &GivesUp));
    assert_eq!(outcome, Poll::Ready(Ok(false)));
    assert!(client.output.starts_with(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n"));
}
