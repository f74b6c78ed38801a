//! Reads a password file as `htpasswd -B` writes it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use base64ct::{Base64Bcrypt, Encoding};
use pinnace_settings::User;

const MAX_LEN: u64 = 1 << 20;
/// The costs that `htpasswd` allows.
const COSTS: std::ops::RangeInclusive<u8> = 4..=17;

/// Why a password file cannot be used. No message quotes the file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read it: {0}; give the path of a file of UTF-8 text, from this file's folder")]
    Read(#[from] io::Error),
    #[error("it must be a regular file of at most 1 MiB")]
    TooLarge,
    #[error("it has no user; add one with `htpasswd -B FILE NAME`")]
    Empty,
    #[error(
        "its line {0} is not a name, a colon and a bcrypt hash of cost 4 to 17; write it with `htpasswd -B FILE NAME`"
    )]
    NotBcrypt(usize),
    #[error("its line {0} names a user for the second time; remove one")]
    Repeated(usize),
}

/// The file's users, sorted by name.
pub fn read(path: &Path) -> Result<Vec<User>, Error> {
    Some(path.metadata()?)
        .filter(|it| it.is_file() && it.len() <= MAX_LEN)
        .ok_or(Error::TooLarge)?;
    let (text, mut users) = (io::read_to_string(File::open(path)?.take(MAX_LEN))?, BTreeMap::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            let user = parse(line).ok_or(Error::NotBcrypt(number))?;
            if users.insert(user.name.clone(), user).is_some() {
                return Err(Error::Repeated(number));
            }
        }
    }
    Some(Vec::from_iter(users.into_values())).filter(|it| !it.is_empty()).ok_or(Error::Empty)
}

/// A third field is a comment.
fn parse(line: &str) -> Option<User> {
    let mut fields = line.split(':');
    let (name, hash) = (fields.next().filter(|it| !it.is_empty())?, fields.next()?.trim());
    let ["", "2a" | "2b" | "2y", cost, rest] = Vec::from_iter(hash.split('$'))[..] else {
        return None;
    };
    let (salt, hash) = rest.split_at_checked(22)?;
    Some(User {
        name: name.into(),
        cost: cost.parse().ok().filter(|it| COSTS.contains(it))?,
        salt: Base64Bcrypt::decode_vec(salt).ok()?.try_into().ok()?,
        hash: Base64Bcrypt::decode_vec(hash).ok()?.try_into().ok()?,
    })
}
