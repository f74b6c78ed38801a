//! The file that carries flows from one switch to the next.
//!
//! It is a series of JSON values: the format's version, and then for each flow its endpoint's
//! identity and the flow. A file of another version is not read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, BufWriter, Seek, Write},
};

use pinnace_switch::{SavedFlow, Worker};
use serde::Deserialize;

const VERSION: u32 = 1;

/// Flows whose endpoints have yet to rejoin, by the endpoints' identities.
pub type WaitingFlows = BTreeMap<u64, Vec<SavedFlow>>;

/// Appends one worker's flows. The first worker begins the file.
pub fn write(
    file: File,
    worker: Worker,
    flows: impl Iterator<Item = (u64, SavedFlow)>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    if worker.is_first() {
        writeln!(writer, "{VERSION}")?;
    }
    for entry in flows {
        serde_json::to_writer(&mut writer, &entry)?;
        writeln!(writer)?;
    }
    writer.flush()
}

pub fn read(mut file: File) -> io::Result<WaitingFlows> {
    // The workers share the file's position.
    file.rewind()?;
    let mut reader = serde_json::Deserializer::from_reader(BufReader::new(file));
    let version = u32::deserialize(&mut reader)?;
    if version != VERSION {
        return Err(io::Error::other(format!(
            "their file has version {version}, and not {VERSION}"
        )));
    }
    let mut flows = WaitingFlows::new();
    for entry in reader.into_iter() {
        let (identity, flow) = entry?;
        flows.entry(identity).or_default().push(flow);
    }
    Ok(flows)
}
