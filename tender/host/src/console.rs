//! The supervisor's end of the guest's console, and of its control channel if it has one.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_abi::{MAX_MESSAGE, MAX_SECRETS, ToGuest, ToHost, decode, encode};
use pinnace_linux::Bell;
use pinnace_ring::{Channel, Tag};
use pinnace_sandbox::Policy;

use crate::{
    endpoints::Endpoints,
    error::Error,
    event::Event,
    helper::ToHelper,
    policy,
    readiness::Readiness,
    rings::CONSOLE_RING,
    text::{LineBuffer, printable},
};

/// The most records that one poll takes from a ring, so that a guest cannot delay signals. The
/// console ring holds no more than this, so one poll empties that of a guest that has exited.
const MAX_RECORDS_PER_POLL: usize = CONSOLE_RING.bytes() as usize / 16;
/// The most bytes that one poll reads from a console pipe.
pub const MAX_PIPE_READ: usize = 64 << 10;
/// How long a guest's lines gather in the ring while it keeps printing, so that it need not ring
/// the doorbell for each, and the supervisor can write many at once.
const BATCH_TIME: Duration = Duration::from_millis(1);
/// A guest that has printed this many bytes since the last poll might fill the ring in that time.
const LARGE_BATCH: usize = CONSOLE_RING.bytes() as usize / 4;
/// The most that is shown of a line for the error log.
const MAX_ERROR_LINE: usize = 2048;
/// The name of the guest's counter of dropped lines.
pub const DROPPED_LINES: &str = "console_lines_dropped";

/// When the console ring is polled next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// When the guest rings the doorbell.
    Idle,
    /// After [`BATCH_TIME`].
    Batching,
    /// When standard output has room.
    Paused,
}

/// The way in which a guest's output reaches the supervisor.
#[expect(clippy::large_enum_variant, reason = "there is only one")]
pub enum GuestConsole {
    /// A Pinnace guest has a console channel and a control channel.
    Rings {
        control: Channel<Bell>,
        console: Channel<Bell>,
        /// The doorbell that the guest rings.
        bell: Bell,
        /// The doorbell that wakes the guest.
        guest_bell: Bell,
        endpoints: Endpoints,
        /// Control messages that wait for room in the ring.
        unsent: VecDeque<Vec<u8>>,
        /// The count in the last [`ToGuest::LinesLost`]. `None` for a guest of ABI version 1, which
        /// does not know that message.
        reported_losses: Option<u64>,
        pace: Pace,
        /// The start of a line for the error log.
        error_line: Vec<u8>,
    },
    /// A Solo5 guest writes to this pipe, and has no control channel. `has_more` is set if the last
    /// read filled its buffer.
    Pipe { text: OwnedFd, has_more: bool },
    /// A Solo5 guest writes straight to standard output.
    Direct,
}

impl GuestConsole {
    /// The descriptor that becomes readable when the guest has output.
    pub fn wake_source(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Rings { bell, .. } => Some(bell.as_fd()),
            Self::Pipe { text, .. } => Some(text.as_fd()),
            Self::Direct => None,
        }
    }

    /// The system calls that the supervisor needs for this console.
    pub fn policy(&self) -> Policy<'_> {
        match self {
            Self::Rings { guest_bell, .. } => policy::doorbell(guest_bell.as_fd()),
            Self::Pipe { text, .. } => policy::console_pipe(text.as_fd()),
            Self::Direct => Policy::new(),
        }
    }

    /// Whether the guest can be sent control messages, and so can be asked to drain.
    pub fn has_control_channel(&self) -> bool {
        matches!(self, Self::Rings { .. })
    }

    /// Whether so many messages wait for the guest that no more should be produced.
    pub fn is_backed_up(&self) -> bool {
        matches!(self, Self::Rings { unsent, .. } if unsent.len() > MAX_SECRETS / MAX_MESSAGE)
    }

    /// Sends a control message, or queues it if the ring is full. Without a control channel it is
    /// dropped.
    pub fn send_control(&mut self, message: ToGuest<'_>) -> Result<(), Error> {
        if let Self::Rings { unsent, .. } = self {
            unsent.extend(encode(&message, &mut [0; MAX_MESSAGE]).map(Vec::from));
        }
        self.flush()
    }

    /// Tells the guest if the host has lost more of its lines, so that its own metrics count them.
    pub fn report_lost_lines(&mut self) -> Result<(), Error> {
        let lost = pinnace_output::lost_lines();
        match self {
            Self::Rings { reported_losses: Some(reported), unsent, .. }
                if *reported != lost && unsent.is_empty() =>
            {
                *reported = lost;
                self.send_control(ToGuest::LinesLost(lost))
            }
            _ => Ok(()),
        }
    }

    /// The lines that the host has lost and the guest cannot be told of.
    pub fn uncounted_lines(&self) -> u64 {
        match self {
            Self::Rings { reported_losses: Some(_), .. } => 0,
            _ => pinnace_output::lost_lines(),
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        let Self::Rings { control, unsent, .. } = self else { return Ok(()) };
        while let Some(record) = unsent.front()
            && control.send(Tag::default(), record).map_err(|why| Error::Corrupt("control", why))?
        {
            unsent.pop_front();
        }
        Ok(())
    }

    /// Handles a bounded batch of the guest's output and control messages. Those that concern a
    /// helper go to `to_helpers`.
    pub fn poll(
        &mut self,
        has_exited: bool,
        lines: &mut LineBuffer,
        readiness: &mut Readiness,
        observer: &mut dyn FnMut(Event<'_>),
        to_helpers: impl Fn(&ToHelper<'_>),
    ) -> Result<(), Error> {
        self.flush()?;
        let uncounted_lines = self.uncounted_lines();
        // A guest that cannot be told of losses counts them only if they happen at its own end.
        let may_pause = !has_exited && matches!(self, Self::Rings { reported_losses: None, .. });
        let (control, console, endpoints, pace, error_line) = match self {
            Self::Rings { control, console, endpoints, pace, error_line, .. } => {
                (control, console, endpoints, pace, error_line)
            }
            Self::Pipe { text, has_more } => {
                let mut bytes = Vec::with_capacity(MAX_PIPE_READ);
                *has_more = rustix::io::read(text, rustix::buffer::spare_capacity(&mut bytes))
                    .is_ok_and(|len| len == MAX_PIPE_READ);
                lines.add(&bytes, |line| observer(Event::Console(line)));
                return Ok(());
            }
            Self::Direct => return Ok(()),
        };
        let (mut buffer, mut batch, mut is_paused) = ([0; 8 << 10], 0, false);
        console.awake();
        for _ in 0..MAX_RECORDS_PER_POLL {
            is_paused = may_pause && pinnace_output::is_full();
            if is_paused {
                break;
            }
            let record =
                console.receive(&mut buffer).map_err(|why| Error::Corrupt("console", why))?;
            let Some(text) = record else { break };
            batch += text.len();
            lines.add(text, |line| observer(Event::Console(line)));
        }
        console.flush();
        *pace = match batch {
            _ if is_paused => Pace::Paused,
            1..LARGE_BATCH => Pace::Batching,
            _ => Pace::Idle,
        };
        for _ in 0..MAX_RECORDS_PER_POLL {
            let record = control
                .receive(&mut buffer[..MAX_MESSAGE])
                .map_err(|why| Error::Corrupt("control", why))?;
            let Some(record) = record else { break };
            match decode(record) {
                Some(ToHost::WantsProxyHeaders(port)) => {
                    to_helpers(&ToHelper::WantsProxyHeaders(port))
                }
                Some(ToHost::Listening(port)) => {
                    to_helpers(&ToHelper::Listening(port));
                    readiness.listening(port);
                    endpoints.listening(port, observer)
                }
                Some(ToHost::AddressAdded(address)) => {
                    to_helpers(&ToHelper::Address(address));
                    readiness.address_added(address);
                    endpoints.address_added(address, observer)
                }
                Some(ToHost::AddressRemoved(address)) => {
                    endpoints.address_removed(address, observer)
                }
                Some(ToHost::Counter(name, value)) => {
                    let added = if name == DROPPED_LINES { uncounted_lines } else { 0 };
                    observer(Event::Counter(
                        &printable(name.as_bytes()),
                        value.saturating_add(added),
                    ))
                }
                Some(ToHost::SecretsTaken) => observer(Event::Reloaded),
                Some(ToHost::Metrics(part)) => to_helpers(&ToHelper::Metrics(part)),
                Some(ToHost::State(part)) => to_helpers(&ToHelper::State(part)),
                Some(ToHost::ErrorLog(part)) => {
                    error_line.extend(part.bytes.iter().take(MAX_ERROR_LINE - error_line.len()));
                    if part.is_last {
                        observer(Event::ErrorLog(&printable(&std::mem::take(error_line))));
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    /// How long the supervisor may sleep before the next poll, or `None` for until it is woken.
    pub fn sleep_limit(&mut self) -> Option<Duration> {
        let Self::Rings { control, console, pace, .. } = self else {
            return matches!(self, Self::Pipe { has_more: true, .. }).then_some(Duration::ZERO);
        };
        match *pace {
            _ if !control.may_sleep() => Some(Duration::ZERO),
            Pace::Batching => Some(BATCH_TIME),
            Pace::Paused if pinnace_output::is_full() => None,
            Pace::Idle | Pace::Paused => (!console.may_sleep()).then_some(Duration::ZERO),
        }
    }
}
