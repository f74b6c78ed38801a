//! The loop of an HTTP/2 connection: read frames, run the streams' handlers, and write.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{
    cell::RefCell,
    future::poll_fn,
    mem,
    task::{Context, Poll, Waker},
    time::Duration,
};

use pinnace_dma::{FreeList, Lease};

use super::{
    connection::{Connection, MAX_BATCH},
    frame::{ErrorCode, Frame, HeaderBlock, MAX_PAYLOAD},
    head::{Head, Refusal, RequestBody},
    inbound::Inbound,
    session::Session,
    socket::{Need, Socket, Wait},
    stream::Http2Stream,
    stream_state::Timer,
    tasks::Tasks,
};
use crate::{
    dispatch::{self, Adapter, ResponseState},
    error::Error,
    handler::Handler,
    limits::Limits,
    server_headers::ServerHeaders,
    status::Status,
};

/// What a connection may hold of a head, or of unread bodies, while memory is short.
const SMALL_LEN: usize = 2 << 10;
/// The most reads before a connection lets the others have their turn.
const MAX_READS: usize = 16;
/// How soon a connection that has stopped reading for lack of memory looks again.
const STARVED_RETRY: Duration = Duration::from_millis(100);

/// An HTTP/2 server. It holds what all connections share: the limits and the spare buffers.
pub struct Server {
    limits: Limits,
    server_headers: ServerHeaders,
    buffers: FreeList<Box<Buffers>>,
    /// A connection has these two only while it is being polled.
    inputs: FreeList<Vec<u8>>,
    outputs: FreeList<Vec<u8>>,
    /// Working memory for decoding a header.
    scratch: RefCell<Vec<u8>>,
}

/// Why [`Server::serve`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// No stream is open. Serve the connection again when it is readable, when the session's
    /// [deadline](Session::deadline) comes, or when a drain begins.
    Idle,
    /// The connection is to be closed. The client has closed it, or has been sent this code.
    Closed(ErrorCode),
}

/// The memory of one request.
#[derive(Default)]
struct Buffers {
    head: Head,
    block: Vec<u8>,
    response: ResponseState,
}

/// A request whose stream has been opened.
struct NewRequest<'a> {
    id: u32,
    buffers: Lease<'a, Box<Buffers>>,
    /// What the request says about its body, or the status to refuse it with.
    verdict: Result<RequestBody, Status>,
    is_head_request: bool,
}

/// What a frame means for the tasks of the streams. None of those runs until a whole read has been handled.
enum Arrival<'a, 's> {
    Request(NewRequest<'a>),
    /// A request that is only logged.
    Malformed,
    /// A stream of this session has been reset, perhaps before its task has begun.
    Reset(&'s Session),
}

type OnArrival<'a, 'f> = &'f mut dyn FnMut(Arrival<'a, '_>);

/// The result of trying to read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Some,
    None,
    /// The input is left in the socket for lack of memory.
    Starved,
    Ended(ErrorCode),
}

impl Server {
    /// A server that keeps the buffers of at most `max_spare` finished requests for reuse.
    pub fn new(limits: Limits, max_spare: usize) -> Self {
        Self {
            limits,
            server_headers: ServerHeaders::new(),
            buffers: FreeList::new(max_spare),
            inputs: FreeList::new(1),
            outputs: FreeList::new(1),
            scratch: RefCell::default(),
        }
    }

    /// Answers requests until none is left, each with a handler from `new_handler`. After an error,
    /// reset the connection. The future must stay with the task that first polls it.
    pub async fn serve<'a, H: Handler>(
        &'a self,
        session: &mut Session,
        socket: &mut impl Socket,
        new_handler: impl Fn() -> H,
    ) -> Result<Outcome, Error> {
        let connection = &RefCell::new(Connection::new(session, socket, &self.limits));
        let on_arrival =
            |arrival: Arrival<'a, '_>, tasks: &mut Tasks<_>, waker: &Waker| match arrival {
                Arrival::Request(new) => {
                    tasks.add(new.id, Box::pin(self.answer(connection, new_handler(), new)), waker)
                }
                Arrival::Malformed => new_handler().answered(None, Some(Status::BAD_REQUEST), 0),
                Arrival::Reset(session) => tasks.retain_unstarted(|id| session.find(id).is_some()),
            };
        let mut tasks = Tasks::new();
        poll_fn(|context| {
            self.lend_output(&mut connection.borrow_mut().session.endpoint.output);
            let poll = self.poll(context, connection, &mut tasks, &on_arrival);
            self.take_back_output(&mut connection.borrow_mut().session.endpoint.output);
            poll
        })
        .await
    }

    fn lend_output(&self, output: &mut Vec<u8>) {
        let mut spare = self.outputs.pop().unwrap_or_else(|| Vec::with_capacity(2 * MAX_BATCH));
        spare.clear();
        spare.extend_from_slice(output);
        *output = spare;
    }

    fn take_back_output(&self, output: &mut Vec<u8>) {
        let unsent = output.to_vec();
        self.outputs.push(mem::replace(output, unsent));
    }

    fn poll<'a, F: Future<Output = ()>>(
        &'a self,
        context: &mut Context<'_>,
        shared: &RefCell<Connection<'_, impl Socket>>,
        tasks: &mut Tasks<F>,
        on_arrival: &impl Fn(Arrival<'a, '_>, &mut Tasks<F>, &Waker),
    ) -> Poll<Result<Outcome, Error>> {
        shared.borrow_mut().room = 0;
        let mut input = Input::Some;
        for _ in 0..MAX_READS {
            let waker = context.waker();
            input = self.receive(context, &mut shared.borrow_mut(), &mut |it| {
                on_arrival(it, tasks, waker)
            })?;
            if let Input::Ended(_) = input {
                break;
            }
            run_tasks(context, shared, tasks)?;
            if input != Input::Some {
                break;
            }
        }
        let connection = &mut *shared.borrow_mut();
        let is_flushed = connection.poll_write(context)?.is_ready()
            && connection.socket.poll_flush(context)?.is_ready();
        match input {
            // A client that does not read is not waited for, to be told what it did wrong.
            Input::Ended(_) if !is_flushed => return Poll::Ready(Err(Error::Disconnected)),
            Input::Ended(code) => return Poll::Ready(Ok(Outcome::Closed(code))),
            Input::Some => context.waker().wake_by_ref(),
            Input::None | Input::Starved => {}
        }
        self.wait(context, connection, input, is_flushed)
    }

    /// Decides whether the connection is finished or idle, and otherwise sets its timer.
    fn wait(
        &self,
        context: &mut Context<'_>,
        connection: &mut Connection<'_, impl Socket>,
        input: Input,
        is_flushed: bool,
    ) -> Poll<Result<Outcome, Error>> {
        let Connection { session, socket, .. } = connection;
        let (now, has_partial_input) = (socket.now(), socket.has_partial_input());
        session.start_timers(has_partial_input, now, &self.limits);
        if is_flushed && session.is_finished() {
            return Poll::Ready(Ok(Outcome::Closed(ErrorCode::NO_ERROR)));
        } else if is_flushed && session.streams.is_empty() && session.head_timer == Timer::Stopped {
            (session.streams, session.writers) = Default::default();
            return Poll::Ready(Ok(Outcome::Idle));
        }
        let mut wait = Wait {
            until: session.deadline(),
            is_idle: session.streams.is_empty(),
            is_for_client: session.waits_for_client(),
            moved: mem::take(&mut session.moved),
        };
        if input == Input::Starved {
            if socket.poll_connection_reset(context).is_ready() {
                return Poll::Ready(Err(Error::Disconnected));
            }
            (wait.until, wait.is_for_client) = (wait.until.min(now + STARVED_RETRY), false);
        }
        socket.poll_wait(context, wait).map(Err)
    }

    /// Reads once, and handles the frames and then the timers.
    fn receive<'a>(
        &'a self,
        context: &mut Context<'_>,
        connection: &mut Connection<'_, impl Socket>,
        on_arrival: OnArrival<'a, '_>,
    ) -> Result<Input, Error> {
        let mut buffer = self.inputs.lease(|| vec![0; MAX_PAYLOAD]);
        let early = mem::take(&mut connection.session.early_input);
        let (input, bytes) = match early.is_empty() {
            true => read(context, connection, &mut buffer)?,
            false => (Input::Some, &early[..]),
        };
        let Connection { session, socket, .. } = connection;
        let now = socket.now();
        session.is_delivering &= socket.is_sending() || !session.endpoint.output.is_empty();
        let mut handled = self.handle_input(session, *socket, bytes, on_arrival);
        if handled.is_ok() && session.deadline() <= now {
            handled = session.expire(now, &self.limits);
        }
        if let Err(code) = handled {
            session.go_away(code);
            return Ok(Input::Ended(code));
        } else if socket.is_draining() {
            session.announce_go_away(now);
        }
        Ok(input)
    }

    fn handle_input<'a>(
        &'a self,
        session: &mut Session,
        socket: &mut impl Socket,
        mut bytes: &[u8],
        on_arrival: OnArrival<'a, '_>,
    ) -> Result<(), ErrorCode> {
        let len = bytes.len().min(session.preface.len());
        if bytes.split_off(..len) != session.preface.split_off(..len) {
            return Err(ErrorCode::PROTOCOL_ERROR);
        }
        let (mut reader, now) = (mem::take(&mut session.reader), socket.now());
        let had_settings = reader.has_settings();
        while !bytes.is_empty() {
            reader.read(&mut bytes, &mut |frame| {
                session.head_timer = Timer::Stopped;
                match frame {
                    Frame::Headers(head) if session.is_new(head.stream) => {
                        self.begin_request(session, socket, &head, on_arrival)?;
                    }
                    other => {
                        let open_streams = session.streams.len();
                        session.handle(other, now)?;
                        if session.streams.len() < open_streams {
                            on_arrival(Arrival::Reset(session));
                        }
                    }
                }
                Ok(())
            })?;
        }
        if reader.has_settings() != had_settings {
            session.end_preface();
        }
        if reader.buffered_len() > SMALL_LEN && !socket.may_grow_buffer(0) {
            return Err(ErrorCode::REFUSED_STREAM);
        }
        session.reader = reader;
        Ok(())
    }

    /// Decodes the head of a new stream, and opens that unless it is refused.
    fn begin_request<'a>(
        &'a self,
        session: &mut Session,
        socket: &mut impl Socket,
        frame: &HeaderBlock<'_>,
        on_arrival: OnArrival<'a, '_>,
    ) -> Result<(), ErrorCode> {
        let (id, mut buffers) = (frame.stream, self.buffers.lease(Box::default));
        let head = &mut buffers.head;
        head.decode(frame.block, &mut session.endpoint.decoder, &mut self.scratch.borrow_mut())?;
        let verdict = match head.check_request(frame) {
            Ok(_) if head.len() > SMALL_LEN && !socket.may_grow_buffer(head.len()) => {
                Err(Status::SERVICE_UNAVAILABLE)
            }
            Ok(body) => Ok(body),
            Err(Refusal::Status(status)) => Err(status),
            Err(Refusal::Malformed) => {
                on_arrival(Arrival::Malformed);
                return session.reject(id, socket.now());
            }
        };
        let is_head_request = verdict.is_err() && mem::take(head).is_head_request();
        let declared_len = verdict.ok().and_then(|body| body.len);
        let inbound = Inbound::new(declared_len, self.limits.max_body, frame.ends_stream);
        let has_memory = session.streams.is_empty() || socket.has_memory_for(Need::FurtherStream);
        if session.open(id, has_memory.then_some(inbound), socket.now())? {
            on_arrival(Arrival::Request(NewRequest { id, buffers, verdict, is_head_request }));
        }
        Ok(())
    }

    /// The task of one stream.
    async fn answer(
        &self,
        connection: &RefCell<Connection<'_, impl Socket>>,
        handler: impl Handler,
        mut new: NewRequest<'_>,
    ) {
        let Buffers { head, block, response } = &mut **new.buffers;
        let expects_continue = new.verdict.is_ok_and(|body| body.expects_continue);
        let stream =
            Http2Stream::new(connection, &self.server_headers, new.id, block, expects_continue);
        let stream = &mut Adapter(stream);
        let outcome = match new.verdict {
            Ok(body) => {
                dispatch::dispatch(
                    &handler,
                    &head.request(body),
                    self.limits.max_body,
                    stream,
                    response,
                )
                .await
            }
            Err(status) => {
                dispatch::refuse(&handler, status, new.is_head_request, stream, response).await
            }
        };
        let code = match outcome {
            Err(Error::TimedOut | Error::Refused(Status::REQUEST_TIMEOUT)) => ErrorCode::CANCEL,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        let Connection { session, socket, .. } = &mut *connection.borrow_mut();
        session.finish(new.id, code, socket.now());
    }
}

/// Reads into `buffer`, unless the client is behind with our output or the handlers with its input.
fn read<'b>(
    context: &mut Context<'_>,
    connection: &mut Connection<'_, impl Socket>,
    buffer: &'b mut [u8],
) -> Result<(Input, &'b [u8]), Error> {
    if connection.poll_backlog(context)?.is_pending() {
        return Ok((Input::None, &[]));
    }
    let Connection { session, socket, .. } = connection;
    let buffered: usize = session.streams.iter().map(|it| it.inbound.buffered_len()).sum();
    // A buffer doubles when it grows.
    let len = match socket.has_memory_for(Need::BodyBuffers(2 * (buffered + buffer.len()))) {
        true => buffer.len(),
        false => SMALL_LEN.saturating_sub(buffered),
    };
    if len == 0 {
        return Ok((Input::Starved, &[]));
    }
    Ok(match socket.poll_read(context, &mut buffer[..len])? {
        Poll::Pending => (Input::None, &[]),
        Poll::Ready(0) => (Input::Ended(ErrorCode::NO_ERROR), &[]),
        Poll::Ready(len) => (Input::Some, &buffer[..len]),
    })
}

/// Runs the streams that have been woken, and then those that are queued while they can write.
fn run_tasks(
    context: &mut Context<'_>,
    shared: &RefCell<Connection<'_, impl Socket>>,
    tasks: &mut Tasks<impl Future<Output = ()>>,
) -> Result<(), Error> {
    loop {
        if mem::take(&mut shared.borrow_mut().session.has_reset_stream) {
            tasks.retain(|id| shared.borrow().session.find(id).is_some());
        }
        tasks.poll_woken();
        if !shared.borrow_mut().next_turn(context)? {
            return Ok(());
        }
    }
}
