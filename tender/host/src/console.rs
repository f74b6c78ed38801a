//! What a guest and its supervisor say to each other.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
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
    rings::CONSOLE_RING,
    text::{LineBuffer, printable},
};

/// Records taken from a ring in one turn, so that a guest cannot keep signals waiting.
/// It is as many as the console's ring holds, so one turn empties an exited guest's.
const TURN: usize = CONSOLE_RING.bytes() as usize / 16;
/// The same for a pipe, in bytes.
pub const PIPE_LEN: usize = 64 << 10;

#[expect(clippy::large_enum_variant, reason = "there is only one")]
pub enum GuestConsole {
    /// One of our own guests rings `bell`, and is woken by `guest`. Messages are `unsent` while
    /// its control ring is full.
    Rings {
        control: Channel<Bell>,
        console: Channel<Bell>,
        bell: Bell,
        guest: Bell,
        reach: Endpoints,
        unsent: VecDeque<Vec<u8>>,
    },
    /// A Solo5 guest hears nothing. Its text comes through this pipe, which may hold more.
    Pipe { text: OwnedFd, has_more: bool },
    /// Or its text goes straight to standard output.
    Direct,
}

impl GuestConsole {
    /// What has news when the guest has spoken.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Rings { bell, .. } => Some(bell.as_fd()),
            Self::Pipe { text, .. } => Some(text.as_fd()),
            Self::Direct => None,
        }
    }

    pub fn policy(&self) -> Policy<'_> {
        match self {
            Self::Rings { guest, .. } => policy::doorbell(guest.as_fd()),
            Self::Pipe { text, .. } => policy::console_pipe(text.as_fd()),
            Self::Direct => Policy::new(),
        }
    }

    pub fn listens(&self) -> bool {
        matches!(self, Self::Rings { .. })
    }

    /// Whether so much waits for the guest that no more should be asked for.
    pub fn is_backed_up(&self) -> bool {
        matches!(self, Self::Rings { unsent, .. } if unsent.len() > MAX_SECRETS / MAX_MESSAGE)
    }

    pub fn tell(&mut self, message: ToGuest<'_>) -> Result<(), Error> {
        if let Self::Rings { unsent, .. } = self {
            unsent.extend(encode(&message, &mut [0; MAX_MESSAGE]).map(Vec::from));
        }
        self.send()
    }

    fn send(&mut self) -> Result<(), Error> {
        let Self::Rings { control, unsent, .. } = self else { return Ok(()) };
        while let Some(record) = unsent.front()
            && control.send(Tag::default(), record).map_err(|why| Error::Corrupt("control", why))?
        {
            unsent.pop_front();
        }
        Ok(())
    }

    /// Takes one turn's worth, and passes on to `order` what the helpers need to know.
    pub fn hear(
        &mut self,
        lines: &mut LineBuffer,
        observer: &mut dyn FnMut(Event<'_>),
        order: impl Fn(&ToHelper<'_>),
    ) -> Result<(), Error> {
        self.send()?;
        let (control, console, reach) = match self {
            Self::Rings { control, console, reach, .. } => (control, console, reach),
            Self::Pipe { text, has_more } => {
                let mut bytes = Vec::with_capacity(PIPE_LEN);
                *has_more = rustix::io::read(text, rustix::buffer::spare_capacity(&mut bytes))
                    .is_ok_and(|len| len == PIPE_LEN);
                lines.add(&bytes, |line| observer(Event::Console(line)));
                return Ok(());
            }
            Self::Direct => return Ok(()),
        };
        let mut buffer = [0; 8 << 10];
        for _ in 0..TURN {
            let record =
                console.receive(&mut buffer).map_err(|why| Error::Corrupt("console", why))?;
            let Some(text) = record else { break };
            lines.add(text, |line| observer(Event::Console(line)));
        }
        for _ in 0..TURN {
            let record = control
                .receive(&mut buffer[..MAX_MESSAGE])
                .map_err(|why| Error::Corrupt("control", why))?;
            let Some(record) = record else { break };
            match decode(record) {
                Some(ToHost::Listening(port)) => reach.listening(port, observer),
                Some(ToHost::AddressAdded(address)) => {
                    order(&ToHelper::Address(address));
                    reach.address_added(address, observer)
                }
                Some(ToHost::AddressRemoved(address)) => reach.address_removed(address, observer),
                Some(ToHost::Counter(name, value)) => {
                    observer(Event::Counter(&printable(name.as_bytes()), value))
                }
                Some(ToHost::SecretsTaken) => observer(Event::Reloaded),
                Some(ToHost::Metrics(piece)) => order(&ToHelper::Metrics(piece)),
                None => {}
            }
        }
        Ok(())
    }

    pub fn may_sleep(&mut self) -> bool {
        match self {
            Self::Rings { control, console, .. } => control.may_sleep() & console.may_sleep(),
            Self::Pipe { has_more, .. } => !*has_more,
            Self::Direct => true,
        }
    }
}
