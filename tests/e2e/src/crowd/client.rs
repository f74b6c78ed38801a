//! The clients of one process, each of which is a task.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    net::{Ipv4Addr, SocketAddrV4},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use rustls::ClientConfig;
use tokio::{
    task,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Crowd, HEALTH, Outcome, Repeat, Report, Stages,
    connection::{Connection, MAX_READ, Socket},
    response::Response,
    tls,
    worker::{Command, Service, reply},
};

/// The most that a slow reader takes at once. A slower one reads once a second.
const SLOW_READ: u32 = 16 << 10;
/// How long a client that repeats waits after a failure, at least.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Clients {
    crowd: Crowd,
    server: SocketAddrV4,
    tls: Option<Arc<ClientConfig>>,
    /// The requests that have ended.
    report: RefCell<Report>,
    stages: RefCell<Stages>,
    /// For each client that is reading a body: its socket, and how much had arrived at the last mark.
    open: RefCell<HashMap<usize, (Rc<Socket>, u64)>>,
    is_finishing: Cell<bool>,
}

impl Clients {
    /// Starts every client whose number is `share` modulo `shares`, each when it is due.
    pub fn start(crowd: Crowd, server: SocketAddrV4, share: usize, shares: usize) -> Rc<Self> {
        let clients = Rc::new(Self {
            tls: crowd.tls.map(|offer| tls::config(offer, crowd.is_http2)),
            crowd,
            server,
            report: RefCell::default(),
            stages: RefCell::default(),
            open: RefCell::default(),
            is_finishing: Cell::new(false),
        });
        let this = Rc::clone(&clients);
        task::spawn_local(async move {
            let start = Instant::now();
            for number in (share..this.crowd.clients).step_by(shares) {
                if let Some(rate) = this.crowd.arrivals_per_second {
                    sleep_until(start + seconds(number, rate)).await;
                }
                task::spawn_local(Rc::clone(&this).run_client(number));
            }
        });
        clients
    }

    async fn run_client(self: Rc<Self>, number: usize) {
        self.stages.borrow_mut().arrived += 1;
        let mut connection = None;
        loop {
            let start = Instant::now();
            let result = self.request(number, connection.take()).await;
            let outcome = *result.as_ref().err().unwrap_or(&Outcome::Completed);
            self.report.borrow_mut().add(outcome);
            self.report.borrow_mut().add_latency(start.elapsed());
            match result {
                Ok((open, response)) if !response.closes => connection = Some(open),
                // The server closes first, so that the client's ports do not stay in TIME-WAIT.
                Ok((mut open, mut response)) => {
                    let end =
                        async { while open.receive(MAX_READ, &mut response).await.is_ok() {} };
                    let _ = timeout(self.crowd.timeout, end).await;
                }
                Err(_) => {}
            }
            if self.crowd.repeat == Repeat::Never {
                break;
            }
            if outcome != Outcome::Completed {
                sleep(self.crowd.pause.max(RETRY_PAUSE)).await;
            } else if !self.crowd.pause.is_zero() {
                sleep(self.crowd.pause).await;
            }
            if self.is_finishing.get() {
                break;
            }
            connection.take_if(|_| self.crowd.repeat == Repeat::Reconnect);
        }
        self.stages.borrow_mut().ended += 1;
    }

    async fn request(
        &self,
        number: usize,
        connection: Option<Connection>,
    ) -> Result<(Connection, Response), Outcome> {
        let path = &self.crowd.paths[number % self.crowd.paths.len()];
        let mut response = Response::new(path != HEALTH);
        self.stages.borrow_mut().waiting += 1;
        let head = self.read_head(number, path, connection, &mut response);
        let head = timeout(self.crowd.timeout, head).await;
        self.stages.borrow_mut().waiting -= 1;
        let mut connection = head.unwrap_or(Err(Outcome::TimedOut))?;
        self.report.borrow_mut().body_bytes += response.body_len;
        if !response.is_done() {
            self.open.borrow_mut().insert(number, (Rc::clone(&connection.socket), 0));
            let body = self.read_body(&mut connection, &mut response).await;
            self.open.borrow_mut().remove(&number);
            body.map_err(|outcome| match outcome {
                Outcome::Reset | Outcome::Closed => Outcome::Cut,
                other => other,
            })?;
        }
        Ok((connection, response))
    }

    /// Connects if need be, sends the request, and reads until the response's head has come.
    async fn read_head(
        &self,
        number: usize,
        path: &str,
        connection: Option<Connection>,
        response: &mut Response,
    ) -> Result<Connection, Outcome> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => self.connect(number).await?,
        };
        connection.send_get(path, self.crowd.repeat == Repeat::Reconnect).await?;
        while !response.has_head() {
            connection.receive(self.read_len(), response).await?;
        }
        Ok(connection)
    }

    async fn connect(&self, number: usize) -> Result<Connection, Outcome> {
        let offset = u32::try_from(number).unwrap();
        let source = self.crowd.first_source.map(|it| Ipv4Addr::from_bits(it.to_bits() + offset));
        let mut connection =
            Connection::open(source, self.server, self.crowd.receive_buffer).await?;
        if let Some(config) = &self.tls {
            let agreed = connection.handshake(config).await?;
            *self.report.borrow_mut().handshakes.entry(agreed).or_default() += 1;
        }
        Ok(connection)
    }

    async fn read_body(
        &self,
        connection: &mut Connection,
        response: &mut Response,
    ) -> Result<(), Outcome> {
        let mut due = Instant::now();
        while !response.is_done() {
            if self.crowd.leave_after.is_some_and(|len| response.body_len >= len) {
                return Err(Outcome::Left);
            }
            let before = response.body_len;
            let len = connection.receive(self.read_len(), response).await?;
            self.report.borrow_mut().body_bytes += response.body_len - before;
            if let Some(rate) = self.crowd.bytes_per_second {
                // A client that was kept waiting makes up for one second at most.
                due = due.max(Instant::now() - Duration::from_secs(1)) + seconds(len, rate);
                sleep_until(due).await;
            }
        }
        Ok(())
    }

    fn read_len(&self) -> usize {
        self.crowd.bytes_per_second.map_or(MAX_READ, |rate| rate.min(SLOW_READ) as usize)
    }

    fn mark(&self) {
        self.report.borrow_mut().clear_latencies();
        for (socket, marked) in self.open.borrow_mut().values_mut() {
            *marked = socket.bytes_arrived();
        }
    }

    fn report(&self) -> Report {
        let mut report = self.report.borrow().clone();
        (0..self.stages.borrow().waiting).for_each(|_| report.add(Outcome::Waiting));
        for (socket, marked) in self.open.borrow().values() {
            // A server closes behind a whole body only when the client has asked it to.
            report.add(if self.crowd.repeat != Repeat::Reconnect && socket.has_ended() {
                Outcome::Cut
            } else if socket.bytes_arrived() > *marked {
                Outcome::Progressing
            } else if socket.bytes_unread() > 0 {
                Outcome::Buffered
            } else {
                Outcome::Stalled
            });
        }
        report
    }
}

impl Service for Clients {
    fn handle(&self, command: Command) {
        match command {
            Command::Report => reply(&self.report()),
            Command::Stages => reply(&*self.stages.borrow()),
            Command::Mark => {
                self.mark();
                reply(&());
            }
            Command::Finish => {
                self.is_finishing.set(true);
                reply(&());
            }
        }
    }
}

/// How long `count` things take at `rate` a second.
fn seconds(count: usize, rate: u32) -> Duration {
    Duration::from_secs(count as u64) / rate
}
