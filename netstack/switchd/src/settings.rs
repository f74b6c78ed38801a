//! usnetd's settings, from the environment or its dotenv file.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::{error::Error, options::Options};

const MAX_FILE_LEN: u64 = 64 << 10;

impl Options {
    /// Fills in what the flags have left out from usnetd's settings. The environment takes
    /// precedence over `file`.
    pub fn add_settings(&mut self, file: Option<&Path>) -> Result<(), Error> {
        let stored = file.map(read).transpose()?.unwrap_or_default();
        self.apply(|name| env::var(name).ok().or_else(|| stored.get(name).cloned()))
    }

    fn apply(&mut self, setting: impl Fn(&str) -> Option<String>) -> Result<(), Error> {
        let list = |name| -> Vec<String> {
            setting(name)
                .unwrap_or_default()
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(Into::into)
                .collect()
        };
        if self.uplinks.is_empty() {
            let uplinks = list("INTERFACES").into_iter().map(|name| format!("xdp:{name}").parse());
            self.uplinks = uplinks
                .collect::<Result<_, _>>()
                .map_err(|reason| Error::Setting("INTERFACES", reason))?;
        }
        if let (None, [group, ..]) = (self.group, &list("ALLOW_GID")[..]) {
            self.group = Some(group.parse().map_err(|_| {
                Error::Setting("ALLOW_GID", format!("{group:?} is not a group's number"))
            })?);
        }
        for port in list("DEBUG_PORTS") {
            let allowed = port
                .split_once(':')
                .and_then(|(uplink, rule)| Some((Some(uplink.into()), rule.parse().ok()?)));
            let invalid = || {
                Error::Setting(
                    "DEBUG_PORTS",
                    format!(
                        "write {port:?} as eth0:TCP:22, eth0:UDP:53 or eth0:ICMP, optionally followed by :REMOTE"
                    ),
                )
            };
            self.allowed.push(allowed.ok_or_else(invalid)?);
        }
        match &list("NO_HOST_RINGS").concat().to_ascii_lowercase()[..] {
            "true" => self.no_host = true,
            "false" | "" => {}
            other => {
                return Err(Error::Setting(
                    "NO_HOST_RINGS",
                    format!("{other:?} is neither true nor false"),
                ));
            }
        }
        self.pcap = self
            .pcap
            .take()
            .or_else(|| setting("PCAP_LOG").filter(|it| !it.is_empty()).map(Into::into));
        // ADD_MACS is ignored, since endpoints are found by their IP addresses.
        if list("STATIC_PIPES").is_empty() {
            Ok(())
        } else {
            Err(Error::Setting("STATIC_PIPES", "there is no netmap here; use --vm".into()))
        }
    }
}

fn read(path: &Path) -> Result<BTreeMap<String, String>, Error> {
    let unreadable = |error| Error::File("read the settings in", path.into(), error);
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(MAX_FILE_LEN + 1)))
        .map_err(unreadable)?;
    if text.len() as u64 > MAX_FILE_LEN {
        return Err(unreadable(io::Error::other("it is longer than 64 KiB")));
    }
    let pairs = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    pairs
        .collect::<Result<_, _>>()
        .map_err(|error| unreadable(io::Error::other(error.to_string().escape_debug().to_string())))
}
