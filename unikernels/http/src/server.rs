//! A connection's life: wait, read a head, call the handler, and go round again.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    ops::Range,
    time::Duration,
};

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};

use crate::{
    Error, Exchange, Handler, Request, Status, Transport,
    body::Decoder,
    exchange::Progress,
    head::{self, Field, Head, MAX_FIELDS, MAX_HEAD},
    response,
};

/// A head stays in place while its body passes through the rest.
const INPUT_LEN: usize = MAX_HEAD + (2 << 10);

/// What follows each status line. The date is filled in.
const COMMON: Common = *b"\r\nServer: pinnace\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
const DATE_AT: usize = 25;

type Common = [u8; 56];

/// How much a client may send, and how long it may take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The longest request body. Longer is 413. By default 1 MiB.
    pub max_body: u64,
    /// For a whole head, and for a new connection's first byte. By default 10 seconds.
    pub header_timeout: Duration,
    /// Between two pieces of a request body. By default 30 seconds.
    pub body_timeout: Duration,
    /// For the client to take any more of a response. By default 30 seconds.
    pub send_timeout: Duration,
    /// Between a response and the next request. By default 60 seconds.
    pub keep_alive_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body: 1 << 20,
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            send_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(60),
        }
    }
}

/// The memory of a connection that is in the middle of a request.
struct Workspace {
    input: Box<[u8]>,
    /// The bytes of `input` that have been read and not used.
    unread: Range<usize>,
    fields: Vec<Field>,
    output: Vec<u8>,
}

impl Workspace {
    /// Some clients end a body with a spare line end (RFC 9112, 2.2).
    fn skip_blank_lines(&mut self) {
        let bytes = self.input[self.unread.clone()].iter();
        self.unread.start += bytes.take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    }
}

/// What all connections share.
pub struct Server {
    pub(crate) limits: Limits,
    spare: RefCell<Vec<Workspace>>,
    /// The second for which they were last made.
    common: Cell<(u64, Common)>,
}

impl Server {
    /// The most memory that the server takes for each [`answer`](Self::answer) that is under way.
    pub const ANSWER_FOOTPRINT: usize =
        INPUT_LEN + response::MAX_HEAD + MAX_FIELDS * size_of::<Field>();

    /// A server with these limits.
    pub fn new(limits: Limits) -> Self {
        Self { limits, spare: RefCell::default(), common: Cell::new((0, COMMON)) }
    }

    /// Prepares a new connection. Call [`answer`](Self::answer) each time that it is
    /// [`readable`](Transport::readable).
    pub fn greet(&self, transport: &mut impl Transport) {
        transport.set_timeout(self.limits.header_timeout);
        transport.set_idle(true);
    }

    /// Answers the requests that have begun to arrive. After false the connection should be
    /// closed, and after an error reset, since a response may have been cut short.
    pub async fn answer(
        &self,
        transport: &mut impl Transport,
        handler: &impl Handler,
    ) -> Result<bool, Error> {
        let mut workspace = self.spare.borrow_mut().pop().unwrap_or_else(|| Workspace {
            input: vec![0; INPUT_LEN].into(),
            unread: 0..0,
            fields: Vec::with_capacity(MAX_FIELDS),
            output: Vec::with_capacity(1 << 10),
        });
        workspace.unread = 0..0;
        let mut outcome = Ok(true);
        while outcome == Ok(true) {
            outcome = self.exchange(transport, handler, &mut workspace).await;
            transport.set_idle(true);
            workspace.skip_blank_lines();
            if workspace.unread.is_empty() {
                break;
            }
        }
        self.spare.borrow_mut().push(workspace);
        transport.set_timeout(self.limits.keep_alive_timeout);
        outcome
    }

    /// Answers one request. False if it is the connection's last.
    async fn exchange(
        &self,
        transport: &mut impl Transport,
        handler: &impl Handler,
        workspace: &mut Workspace,
    ) -> Result<bool, Error> {
        let head = self.read_head(transport, workspace).await;
        transport.set_idle(false);
        let Workspace { input, unread, fields, output } = workspace;
        let split =
            unread.start + head.as_ref().map_or(0, |head| head.as_ref().map_or(0, |head| head.len));
        let (front, input) = input.split_at_mut(split);
        let mut progress = Progress {
            unread: 0..unread.end - split,
            body: Decoder::sized(0),
            continued: None,
            http_10: false,
            head_only: if head.is_ok() { &front[unread.start..] } else { &input[..unread.len()] }
                .starts_with(b"HEAD "),
            keep_alive: false,
            is_reading: false,
            status: None,
            bytes_sent: 0,
            preset: 0,
        };
        let request = match head {
            Ok(None) => return Ok(false),
            Ok(Some(head)) => {
                (progress.body, progress.continued) =
                    (head.body, head.expects_continue.then_some(0));
                (progress.http_10, progress.keep_alive) = (head.http_10, head.keep_alive);
                Ok(Request::new(&front[unread.start..], &head, fields))
            }
            Err(error) => Err(error),
        };
        let exchange = Exchange { server: self, transport, progress: &mut progress, input, output };
        let mut handled = match &request {
            Ok(request) => handler.handle(request, exchange).await,
            Err(error) => Err(*error),
        };
        let refusal = match (&handled, progress.status) {
            (Err(Error::Refused(status)), None) => Some(*status),
            (Err(Error::BadField), None) => Some(Status::INTERNAL_SERVER_ERROR),
            _ => None,
        };
        if let Some(status) = refusal {
            progress.keep_alive = false;
            let exchange =
                Exchange { server: self, transport, progress: &mut progress, input, output };
            handled = exchange.respond(status).send_reason().await;
        }
        if request.is_ok() || refusal.is_some() {
            handler.answered(request.as_ref().ok(), progress.status, progress.bytes_sent);
        }
        handled?;
        let mut exchange =
            Exchange { server: self, transport, progress: &mut progress, input, output };
        let reusable = exchange.progress.keep_alive && exchange.discard_body().await == Ok(true);
        *unread = split + progress.unread.start..split + progress.unread.end;
        Ok(reusable)
    }

    /// `None` if the client went away without starting a request.
    async fn read_head(
        &self,
        transport: &mut impl Transport,
        workspace: &mut Workspace,
    ) -> Result<Option<Head>, Error> {
        transport.set_timeout(self.limits.header_timeout);
        let mut worth_parsing = true;
        loop {
            workspace.skip_blank_lines();
            let Workspace { input, unread, fields, .. } = workspace;
            // Blank lines alone start no request, and so must not hold up a drain.
            if unread.start > 0 && Range::is_empty(unread) && transport.readable().await != Ok(true)
            {
                return Ok(None);
            }
            let head = if worth_parsing && !Range::is_empty(unread) {
                head::parse(&input[unread.clone()], fields, self.limits.max_body)?
            } else {
                None
            };
            if head.as_ref().is_none_or(|head| unread.start + head.len > MAX_HEAD)
                && unread.start > 0
            {
                input.copy_within(unread.clone(), 0);
                *unread = 0..unread.len();
            }
            if head.is_some() {
                return Ok(head);
            }
            let old = unread.end;
            unread.end += match transport.read(&mut input[old..]).await {
                Ok(0) | Err(Error::TimedOut) if old == 0 => return Ok(None),
                Ok(0) => return Err(Status::BAD_REQUEST.into()),
                Err(Error::TimedOut) => return Err(Status::REQUEST_TIMEOUT.into()),
                read => read?,
            };
            // A head that trickles in is parsed once for each line, not for each byte.
            worth_parsing = old == 0
                || input[old..unread.end].contains(&b'\n')
                || [head::MAX_LINE, MAX_HEAD]
                    .iter()
                    .any(|limit| (old + 1..=unread.end).contains(limit));
        }
    }

    #[inline]
    pub(crate) fn common_fields(&self, now: Duration) -> Common {
        if self.common.get().0 != now.as_secs() {
            self.set_date(now.as_secs());
        }
        self.common.get().1
    }

    #[cold]
    fn set_date(&self, second: u64) {
        let time =
            i64::try_from(second).ok().and_then(|second| Timestamp::from_second(second).ok());
        let mut text = DateText(COMMON, DATE_AT);
        // Only a year past 9999 fails, and that leaves 1970.
        let _ = DateTimePrinter::new()
            .print_timestamp_rfc9110(&time.unwrap_or_default(), jiff::fmt::StdFmtWrite(&mut text));
        self.common.set((second, text.0));
    }
}

/// The fields with the date, and how far they have been written.
struct DateText(Common, usize);

impl core::fmt::Write for DateText {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        let room = self.0.get_mut(self.1..self.1 + text.len()).ok_or(core::fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}
