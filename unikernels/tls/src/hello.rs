//! A look at the ClientHello before rustls gets it, to choose the key exchange group and the order
//! of cipher suites.
//!
//! rustls 0.23 picks a group without regard to the key shares that the client has sent, and so may
//! cost it a HelloRetryRequest. A handshake's configuration therefore has only the one group that is
//! chosen here. rustls still parses and checks the whole message, and refuses a malformed one.

use alloc::{borrow::Cow, string::String};
use core::task::Poll;

use rustls::{CipherSuite, ProtocolVersion};

use crate::{
    buffers::MAX_PLAINTEXT,
    provider::{GROUPS, SUITES},
    record::HANDSHAKE,
};

const CLIENT_HELLO: u8 = 1;

/// The protocol that a certificate authority asks for when it checks a challenge (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const PROTOCOLS: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;
const KEY_SHARE: u16 = 51;

/// The positions in [`GROUPS`] of the hybrid group, which needs TLS 1.3, and of X25519.
const HYBRID: usize = 0;
const X25519: usize = 1;

/// What the server chooses for a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// A position in [`GROUPS`]: the best group for which the client has sent a key share, or else
    /// the best that it supports.
    pub group: usize,
    /// Whether the client's first suite has ChaCha20, which suggests that it lacks AES instructions.
    pub prefers_chacha: bool,
}

/// The choice for a client that rustls will refuse.
const FOR_REFUSAL: Choice = Choice { group: X25519, prefers_chacha: false };

/// Chooses from the first bytes of a connection. It is pending until the ClientHello is complete.
pub fn choose(input: &[u8]) -> Poll<Choice> {
    first_message(input)
        .map(|message| message.and_then(|message| read_hello(&message[4..])).unwrap_or(FOR_REFUSAL))
}

/// The ClientHello with its header, from however many records hold it. `None` if `input` starts
/// with something else.
fn first_message(input: &[u8]) -> Poll<Option<Cow<'_, [u8]>>> {
    let (mut rest, mut header, mut received) = (input, [0; 4], 0);
    loop {
        let Some((&[content_type, major, _, high, low], after)) = rest.split_first_chunk() else {
            return Poll::Pending;
        };
        let len = usize::from(u16::from_be_bytes([high, low]));
        if (content_type, major) != (HANDSHAKE, 3) || !(1..=MAX_PLAINTEXT).contains(&len) {
            return Poll::Ready(None);
        }
        let Some((fragment, after)) = after.split_at_checked(len) else { return Poll::Pending };
        header.iter_mut().skip(received).zip(fragment).for_each(|(to, &from)| *to = from);
        (rest, received) = (after, received + len);
        let [CLIENT_HELLO, 0, high, low] = header else { return Poll::Ready(None) };
        if received >= header.len() + usize::from(u16::from_be_bytes([high, low])) {
            let records = &input[..input.len() - rest.len()];
            return Poll::Ready(Some(if received == len {
                fragment.into()
            } else {
                join(records)
            }));
        }
    }
}

/// The contents of whole records, joined.
fn join(records: &[u8]) -> Cow<'static, [u8]> {
    let mut reader = Reader(records);
    let fragments = core::iter::from_fn(|| reader.take(3).and_then(|_| reader.vector::<2>()));
    fragments.flat_map(|fragment| fragment.0).copied().collect()
}

/// The server's name in a whole ClientHello that asks only for [`ACME_PROTOCOL`].
pub fn challenged_name(input: &[u8]) -> Option<String> {
    let Poll::Ready(Some(message)) = first_message(input) else { return None };
    let ((_, mut extensions), mut name, mut is_challenge) =
        (split_hello(&message[4..])?, None, false);
    while let Some(extension) = extensions.number() {
        let mut data = extensions.vector::<2>()?;
        match extension {
            SERVER_NAME => name = data.vector::<2>()?.0.get(3..),
            PROTOCOLS => is_challenge = data.vector::<2>()?.0.get(1..) == Some(ACME_PROTOCOL),
            _ => {}
        }
    }
    str::from_utf8(name.filter(|_| is_challenge)?).ok().map(Into::into)
}

/// The cipher suites and the extensions of a ClientHello's body (RFC 8446, 4.1.2).
fn split_hello(body: &[u8]) -> Option<(Reader<'_>, Reader<'_>)> {
    let mut hello = Reader(body);
    let _version_and_random = hello.take(2 + 32)?;
    let _session_id = hello.vector::<1>()?;
    let suites = hello.vector::<2>()?;
    let _compression_methods = hello.vector::<1>()?;
    Some((suites, hello.vector::<2>()?))
}

/// Chooses from a ClientHello's body. `None` if it is malformed, or has no group in common with the server.
fn read_hello(body: &[u8]) -> Option<Choice> {
    let (suites, mut extensions) = split_hello(body)?;
    let (mut supported, mut shared) = ([false; GROUPS.len()], [false; GROUPS.len()]);
    let mark = |flags: &mut [bool], name: u16| {
        flags.iter_mut().zip(GROUPS).for_each(|(flag, group)| *flag |= u16::from(group) == name);
    };
    let mut is_tls_13 = false;
    while let Some(extension) = extensions.number() {
        let mut data = extensions.vector::<2>()?;
        match extension {
            SUPPORTED_GROUPS => {
                data.vector::<2>()?.numbers().for_each(|it| mark(&mut supported, it))
            }
            SUPPORTED_VERSIONS => {
                let mut versions = data.vector::<1>()?.numbers();
                is_tls_13 = versions.any(|it| it == u16::from(ProtocolVersion::TLSv1_3));
            }
            KEY_SHARE => {
                let mut shares = data.vector::<2>()?;
                while let Some(name) = shares.number() {
                    shares.vector::<2>()?;
                    mark(&mut shared, name);
                }
            }
            _ => {}
        }
    }
    supported[HYBRID] &= is_tls_13;
    let mut candidates = (0..GROUPS.len()).filter(|&group| supported[group]);
    let group = candidates.clone().find(|&group| is_tls_13 && shared[group]);

    let is_known = |name: &CipherSuite| SUITES.iter().any(|suite| suite.suite() == *name);
    let prefers_chacha = matches!(
        suites.numbers().map(CipherSuite::from).find(is_known)?,
        CipherSuite::TLS13_CHACHA20_POLY1305_SHA256
            | CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            | CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256
    );
    Some(Choice { group: group.or_else(|| candidates.next())?, prefers_chacha })
}

/// The unread part of a message.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn numbers(mut self) -> impl Iterator<Item = u16> {
        core::iter::from_fn(move || self.number())
    }

    /// Takes a vector whose length is in its first `N` bytes.
    fn vector<const N: usize>(&mut self) -> Option<Self> {
        let len = self.take(N)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        self.take(len).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use rustls::NamedGroup::{self, X448, X25519, X25519MLKEM768, secp256r1, secp384r1};

    use super::*;

    const GREASE: u16 = 0x0a0a;
    const ALL: &[NamedGroup] = &[secp384r1, X448, secp256r1, X25519, X25519MLKEM768];

    fn vector(prefix_len: usize, bytes: &[u8]) -> Vec<u8> {
        [&bytes.len().to_be_bytes()[8 - prefix_len..], bytes].concat()
    }

    fn list(prefix_len: usize, numbers: impl IntoIterator<Item = u16>) -> Vec<u8> {
        let numbers = [GREASE].into_iter().chain(numbers);
        vector(prefix_len, &Vec::from_iter(numbers.flat_map(u16::to_be_bytes)))
    }

    fn hello(
        version: u16,
        suites: &[u16],
        groups: &[NamedGroup],
        shares: &[NamedGroup],
    ) -> Vec<u8> {
        let entry = |name: u16, data: &[u8]| [&name.to_be_bytes()[..], &vector(2, data)].concat();
        let shares = Vec::from_iter(shares.iter().flat_map(|&name| entry(name.into(), &[9; 40])));
        let extensions = [
            entry(GREASE, &[0]),
            entry(KEY_SHARE, &vector(2, &shares)),
            entry(SUPPORTED_VERSIONS, &list(1, [version])),
            entry(SUPPORTED_GROUPS, &list(2, groups.iter().map(|&name| name.into()))),
        ];
        let body = [
            [3; 34].into(),
            vector(1, &[1; 32]),
            list(2, suites.iter().copied()),
            vector(1, &[0]),
            vector(2, &extensions.concat()),
        ];
        [&[CLIENT_HELLO][..], &vector(3, &body.concat())].concat()
    }

    fn records(message: &[u8], fragment_len: usize) -> Vec<u8> {
        let record = |fragment| [&[HANDSHAKE, 3, 1][..], &vector(2, fragment)].concat();
        message.chunks(fragment_len).flat_map(record).collect()
    }

    #[test]
    fn the_group_is_the_best_with_a_share_or_else_the_best_in_common() {
        for (version, groups, shares, expected) in [
            (0x304, ALL, &[X25519, X25519MLKEM768][..], X25519MLKEM768),
            (0x304, ALL, &[secp256r1, X25519], X25519),
            (0x304, ALL, &[X448, secp384r1, secp256r1], secp256r1),
            (0x304, ALL, &[secp384r1], secp384r1),
            (0x304, ALL, &[], X25519MLKEM768),
            (0x304, &ALL[..4], &[X448], X25519),
            (0x304, &[secp384r1], &[X25519], secp384r1),
            (0x303, ALL, &[], X25519),
            (0x303, ALL, &[X25519MLKEM768, secp384r1], X25519),
            (0x303, &ALL[..3], &[], secp256r1),
        ] {
            let choice =
                choose(&records(&hello(version, &[0x1301], groups, shares), MAX_PLAINTEXT));
            assert_eq!(choice.map(|it| GROUPS[it.group]), Poll::Ready(expected), "{shares:?}");
        }
    }

    #[test]
    fn a_client_prefers_chacha_if_the_first_suite_in_common_has_it() {
        for (suites, expected) in
            [([0x1303, 0x1301], true), ([0x1302, 0x1303], false), ([0x1304, 0xcca9], true)]
        {
            let choice = choose(&records(&hello(0x304, &suites, ALL, &[]), MAX_PLAINTEXT));
            assert_eq!(choice.map(|it| it.prefers_chacha), Poll::Ready(expected));
        }
    }

    #[test]
    fn the_choice_waits_for_the_whole_hello_in_records_of_any_size() {
        let message = hello(0x304, &[0x1301], ALL, &[secp384r1]);
        for fragment_len in 1..=message.len() {
            let mut input = records(&message, fragment_len);
            assert!((0..input.len()).all(|len| choose(&input[..len]).is_pending()));
            input.extend([20, 3, 3, 0, 1, 1]);
            assert_eq!(choose(&input).map(|it| GROUPS[it.group]), Poll::Ready(secp384r1));
        }
    }

    #[test]
    fn anything_malformed_goes_to_rustls_without_waiting() {
        for input in [
            &[21, 3, 3, 0, 2][..],
            &[22, 9, 9, 0, 9],
            &[22, 3, 3, 0, 0],
            &[22, 3, 3, 0x40, 1],
            &[22, 3, 3, 0, 1, 2],
            &[22, 3, 3, 0, 2, 1, 1],
            &[22, 3, 3, 0, 1, 1, 23, 3, 3, 0, 9],
        ] {
            assert_eq!(choose(input), Poll::Ready(FOR_REFUSAL));
        }
        let body = &hello(0x304, &[0x1301], ALL, &[secp384r1])[4..];
        assert!((0..body.len()).all(|len| read_hello(&body[..len]).is_none()));
    }
}
