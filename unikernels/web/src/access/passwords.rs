//! Checks the credentials of Basic authentication (RFC 7617) against password files.
//!
//! One password is hashed at a time, and clients take turns, so one that guesses delays another by one
//! hash. Every refusal takes as long as the file's slowest hash, whether or not the user exists. A right
//! password is remembered by a keyed hash, so only its first use is slow.

use alloc::{string::String, vec::Vec};
use core::{
    cell::{Cell, RefCell},
    future::poll_fn,
    net::IpAddr,
    task::{Poll, Waker},
};

use base64ct::{Base64, Encoding};
use pinnace_http::{Request, Status};
use pinnace_runtime::memory::{self, Level};
use pinnace_settings::User;
use siphasher::sip128::SipHasher24;
use subtle::ConstantTimeEq;

use super::bcrypt;

/// The most checks that may wait, for one client and for all.
const MAX_WAITING_EACH: usize = 128;
const MAX_WAITING: usize = 1024;
const MAX_CREDENTIALS_LEN: usize = 1024;

/// A user's name, a colon and a password.
#[derive(Clone, Default)]
pub struct Credentials(Vec<u8>);

impl Credentials {
    /// Takes those of `request`, if it has any.
    pub fn read(&mut self, request: &Request<'_>) -> Option<()> {
        let (scheme, encoded) = request.header("authorization")?.split_at_checked(6)?;
        let is_basic =
            scheme.eq_ignore_ascii_case(b"basic ") && encoded.len() <= MAX_CREDENTIALS_LEN;
        self.0.clear();
        self.0.extend_from_slice(is_basic.then_some(encoded)?.trim_ascii());
        let len = Base64::decode_in_place(&mut self.0).ok()?.len();
        self.0.truncate(len);
        (self.0.contains(&b':') && !self.0.contains(&0)).then_some(())
    }

    fn split(&self) -> [&[u8]; 2] {
        let mut parts = self.0.splitn(2, |&byte| byte == b':');
        [(); 2].map(|()| parts.next().unwrap_or_default())
    }
}

struct PasswordFile {
    /// Sorted by name, each with the keyed hash of the credentials that were last right.
    users: Vec<(&'static User, Cell<Option<u128>>)>,
    max_cost: u8,
}

impl PasswordFile {
    fn find(&self, name: &[u8]) -> Option<&(&'static User, Cell<Option<u128>>)> {
        self.users
            .binary_search_by_key(&name, |it| it.0.name.as_bytes())
            .ok()
            .map(|it| &self.users[it])
    }
}

pub struct Passwords {
    files: Vec<PasswordFile>,
    hasher: SipHasher24,
    queue: RefCell<Queue>,
}

impl Passwords {
    /// The users of each file are sorted by name.
    pub fn new(files: &'static [(String, Vec<User>)]) -> Self {
        let file = |(_, users): &'static (_, Vec<User>)| PasswordFile {
            users: users.iter().map(|it| (it, Cell::new(None))).collect(),
            max_cost: users.iter().map(|it| it.cost).max().unwrap_or(0),
        };
        let mut key = [0; 16];
        pinnace_runtime::random(&mut key);
        Self {
            files: files.iter().map(file).collect(),
            hasher: SipHasher24::new_with_key(&key),
            queue: RefCell::default(),
        }
    }

    /// Whether these credentials have been found right before.
    pub fn is_known(&self, file: usize, credentials: &Credentials) -> bool {
        let digest = self.hasher.hash(&credentials.0).as_u128();
        let user = self.files.get(file).and_then(|it| it.find(credentials.split()[0]));
        user.is_some_and(|(_, known)| known.get() == Some(digest))
    }

    /// The name of the user whose credentials these are, if they have been found right in any file.
    pub fn known_user(&self, credentials: &Credentials) -> Option<&'static str> {
        let file = (0..self.files.len()).find(|&file| self.is_known(file, credentials))?;
        self.files[file].find(credentials.split()[0]).map(|it| it.0.name.as_str())
    }

    /// Waits for the client's turn, and hashes the password.
    pub async fn verify(
        &self,
        number: usize,
        credentials: &Credentials,
        client: IpAddr,
    ) -> Result<(), Status> {
        let file = self.files.get(number).ok_or(Status::UNAUTHORIZED)?;
        let turn = Turn::join(&self.queue, client).ok_or(Status::TOO_MANY_REQUESTS)?;
        turn.wait().await;
        // A browser sends several requests at once.
        if self.is_known(number, credentials) {
            return Ok(());
        }
        let [name, password] = credentials.split();
        let entry = file.find(name);
        let (salt, cost) =
            entry.map_or(([0; 16], file.max_cost), |(user, _)| (user.salt, user.cost));
        let rounds = |cost: u8| 1u64 << cost.min(31);
        let hash = bcrypt::hash(password, &salt, rounds(cost)).await;
        if let Some((_, known)) = entry.filter(|(user, _)| user.hash[..].ct_eq(&hash).into()) {
            known.set(Some(self.hasher.hash(&credentials.0).as_u128()));
            return Ok(());
        }
        core::hint::black_box(
            bcrypt::hash(password, &salt, rounds(file.max_cost) - rounds(cost)).await,
        );
        Err(Status::UNAUTHORIZED)
    }
}

struct Waiter {
    ticket: u64,
    client: IpAddr,
    /// Each of a client's checks is in a later round than the one before.
    round: u64,
    waker: Waker,
}

/// The checks in the order of their turns. The first is under way.
#[derive(Default)]
struct Queue {
    waiters: Vec<Waiter>,
    next_ticket: u64,
}

/// A place in the queue. Dropping it passes the turn on.
struct Turn<'a>(&'a RefCell<Queue>, u64);

impl<'a> Turn<'a> {
    fn join(shared: &'a RefCell<Queue>, client: IpAddr) -> Option<Self> {
        let Queue { waiters, next_ticket } = &mut *shared.borrow_mut();
        let own = || waiters.iter().filter(|it| it.client == client);
        let has_room = match own().count() {
            0 => waiters.len() < MAX_WAITING && memory::has_room(0, Level::Essential),
            count => {
                count < MAX_WAITING_EACH
                    && waiters.len() < MAX_WAITING / 2
                    && memory::has_room(0, Level::Requests)
            }
        };
        let current = waiters.first().map_or(0, |it| it.round);
        let round = has_room.then(|| own().next_back().map_or(current, |it| it.round + 1))?;
        *next_ticket += 1;
        let waiter = Waiter { ticket: *next_ticket, client, round, waker: Waker::noop().clone() };
        waiters.insert(waiters.partition_point(|it| it.round <= round), waiter);
        Some(Self(shared, *next_ticket))
    }

    async fn wait(&self) {
        poll_fn(|context| {
            match self
                .0
                .borrow_mut()
                .waiters
                .iter_mut()
                .enumerate()
                .find(|it| it.1.ticket == self.1)
            {
                Some((1.., waiter)) => {
                    waiter.waker.clone_from(context.waker());
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            }
        })
        .await
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let waiters = &mut self.0.borrow_mut().waiters;
        waiters.retain(|it| it.ticket != self.1);
        waiters.first().inspect(|it| it.waker.wake_by_ref());
    }
}
