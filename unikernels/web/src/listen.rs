//! Joins the HTTP server to the runtime's sockets: one task for each connection.

use alloc::rc::Rc;
use core::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use pinnace_http::{self as http, Handler, Server, Transport};
use pinnace_runtime::{
    net::{self, TcpListener, TcpStream},
    time::{self, Sleep},
};

use crate::{Error, Settings};

const BACKLOG: usize = 1024;

/// Serves `handler` until the guest is asked to drain. Requests under way then finish.
pub async fn serve(settings: &Settings, handler: impl Handler + 'static) -> Result<(), Error> {
    let shared = Rc::new((Server::new(settings.limits()), handler));
    let task = |stream| {
        let shared = Rc::clone(&shared);
        async move {
            let mut connection = Connection { stream, limit: time::sleep(Duration::ZERO) };
            if shared.0.serve(&mut connection, &shared.1).await.is_err() {
                connection.stream.abort();
            }
        }
    };
    let count = settings.max_connections.map(|count| count.get() as usize);
    net::limit_connections(count, Server::CONNECTION_FOOTPRINT + size_of_result(&task))?;
    let mut listener = TcpListener::bind(settings.port.get(), BACKLOG)?;
    while let Some(stream) = listener.accept().await {
        pinnace_runtime::spawn(task(stream));
    }
    Ok(())
}

fn size_of_result<T>(_: &impl Fn(TcpStream) -> T) -> usize {
    size_of::<T>()
}

struct Connection {
    stream: TcpStream,
    limit: Sleep,
}

impl Connection {
    /// The timer is only set when there is something to wait for.
    #[inline]
    fn limited<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<Result<T, net::Error>>,
    ) -> Poll<Result<T, http::Error>> {
        match poll {
            Poll::Ready(result) => Poll::Ready(result.map_err(|_| http::Error::Disconnected)),
            Poll::Pending => {
                Pin::new(&mut self.limit).poll(context).map(|()| Err(http::Error::TimedOut))
            }
        }
    }
}

impl Transport for Connection {
    #[inline]
    fn set_timeout(&mut self, timeout: Duration) {
        self.limit.reset(time::now() + timeout);
    }

    fn readable(&mut self) -> impl Future<Output = Result<bool, http::Error>> {
        poll_fn(|context| match self.stream.poll_read(context, &mut []) {
            Poll::Pending if pinnace_runtime::is_draining() => Poll::Ready(Ok(false)),
            poll => self.limited(context, poll.map_ok(|_| true)),
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> impl Future<Output = Result<usize, http::Error>> {
        poll_fn(|context| {
            let poll = self.stream.poll_read(context, buffer);
            self.limited(context, poll)
        })
    }

    fn write(&mut self, bytes: &[u8]) -> impl Future<Output = Result<usize, http::Error>> {
        poll_fn(|context| {
            let poll = self.stream.poll_write(context, bytes);
            self.limited(context, poll)
        })
    }

    #[inline]
    fn set_idle(&mut self, idle: bool) {
        self.stream.set_expendable(idle);
    }

    #[inline]
    fn is_draining(&self) -> bool {
        pinnace_runtime::is_leaving()
    }

    #[inline]
    fn unix_time(&self) -> Duration {
        time::unix_time()
    }
}
