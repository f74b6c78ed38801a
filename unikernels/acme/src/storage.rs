//! Keeps values in the guest's store.
//!
//! A blob is the line `pinnace-acme 1 SHA256`, and then the JSON that this is the hash of.

use pinnace_runtime::state::{self, Store};
use serde::{Serialize, de::DeserializeOwned};

use crate::key::sha256_hex;

const HEADER: &str = "pinnace-acme 1";

/// A blob's name: a word that a person can recognise, and a hash that keeps authorities apart. By its
/// extension and its first line, a build knows to leave it out of a site.
pub fn blob_name(word: &str, directory: &str) -> String {
    let hash = sha256_hex(format!("{word} {directory}"));
    format!("{}-{}.key", &word[..word.len().min(64)], &hash[..16])
}

pub enum Loaded<T> {
    Found(T),
    Missing,
    Damaged,
}

pub async fn load<T: DeserializeOwned>(
    store: &Store,
    name: &str,
) -> Result<Loaded<T>, state::Error> {
    Ok(store
        .read(name)
        .await?
        .map_or(Loaded::Missing, |it| decode(&it).map_or(Loaded::Damaged, Loaded::Found)))
}

pub fn decode<T: DeserializeOwned>(blob: &[u8]) -> Option<T> {
    let (header, json) = str::from_utf8(blob).ok()?.split_once('\n')?;
    serde_json::from_str(json).ok().filter(|_| header == format!("{HEADER} {}", sha256_hex(json)))
}

pub async fn save(store: &Store, name: &str, value: &impl Serialize) -> Result<(), state::Error> {
    let json = serde_json::to_string(value).expect("plain data encodes as JSON") + "\n";
    store.write(name, format!("{HEADER} {}\n{json}", sha256_hex(&json)).as_bytes()).await
}
