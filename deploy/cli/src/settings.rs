//! Reads `pinnace.toml`, and names the line of a mistake in it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use pinnace_launch::{MAX_MEMORY_MIB, certificates::read_roots};
use pinnace_settings::{Config, Https, Metrics, Mistake, Route, Size};
use serde::{Deserialize, Deserializer, de::Error as _};
use toml::de::{DeTable, DeValue};

use crate::{Error, passwords, suggestions};

/// The least memory with which the stock unikernel starts.
const MIN_MEMORY_MIB: u32 = 8;
/// This leaves 512 bytes for each of the most routes that there may be.
const MAX_LEN: u64 = 2 << 20;

/// Examples of the right syntax for some keys, which are added to the parser's type errors.
const EXAMPLES: [(&str, &str); 8] = [
    ("[route]", "[[route]]"),
    ("[https.certificate]", "[[https.certificate]]"),
    ("access_log", "access_log = \"combined\", or \"json\""),
    ("allow", "allow = [\"10.0.0.0/8\"]"),
    ("domains", "domains = [\"example.com\"]"),
    ("hosts", "hosts = [\"example.com\"]"),
    ("index", "index = [\"index.html\"]"),
    ("memory", "memory = 256, in MiB"),
];

/// Replacements for the parser's words, such as a range that it names by its Rust type. The only plain
/// `u16` is a status, and a plain `u32` is the memory or a burst.
const WORDS: [(&str, &str); 5] = [
    ("unknown field", "unknown key"),
    ("expected a nonzero u16", "expected a number from 1 to 65535"),
    ("expected a nonzero u32", "expected a number from 1 to 4294967295"),
    ("expected u16", "expected a number from 200 to 599"),
    ("expected u32", "expected a number from 8 to 1048576"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    name: Option<String>,
    site: Option<PathBuf>,
    #[serde(rename = "crate")]
    package: Option<PathBuf>,
    #[serde(deserialize_with = "mebibytes")]
    memory: Option<u32>,
    http: pinnace_settings::Settings,
    https: Option<Https>,
    metrics: Option<Metrics>,
    route: Vec<Route>,
}

/// Reads a number of MiB, or a size with a unit.
fn mebibytes<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let mib = match toml::Value::deserialize(input)? {
        toml::Value::String(text) if let Ok(mib) = text.parse() => Ok(mib),
        text @ toml::Value::String(_) => {
            text.try_into().map(|Size(bytes)| (bytes >> 20).try_into().unwrap_or(u32::MAX))
        }
        number => number.try_into(),
    };
    mib.map(Some).map_err(|error| D::Error::custom(error.message()))
}

#[derive(Default)]
pub struct Settings {
    pub name: Option<String>,
    pub site: Option<PathBuf>,
    /// The folder of the user's own unikernel.
    pub package: Option<PathBuf>,
    pub memory: Option<u32>,
    pub service: Config,
    pub path: PathBuf,
    text: String,
}

impl Settings {
    /// Reads the folder's `pinnace.toml`. Returns the defaults if there is none.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("pinnace.toml");
        let text = match path.symlink_metadata() {
            Err(_) => String::new(),
            Ok(_) => read(&path).map_err(|error| Error::SettingsUnreadable(path.clone(), error))?,
        };
        let Tables { name, site, package, memory, http, https, metrics, route } =
            toml::from_str(&text).map_err(|error| {
                error_at_offset(
                    &path,
                    &text,
                    error.span().map(|span| span.start),
                    error.message().trim(),
                )
            })?;
        let service = Config { http, https, metrics, routes: route, ..Config::default() };
        let settings = Self { name, site, package, memory, service, path, text };
        if memory.is_some_and(|memory| !(MIN_MEMORY_MIB..=MAX_MEMORY_MIB).contains(&memory)) {
            return Err(settings.error_at_key(
                "memory",
                format!("give it in MiB, from {MIN_MEMORY_MIB} to {MAX_MEMORY_MIB}"),
            ));
        }
        settings
            .service
            .check()
            .map_err(|Mistake { key, remedy }| settings.error_at_key(&key, remedy))?;
        Ok(settings)
    }

    /// Reads the files of roots and passwords that the settings name, from their `folder`.
    pub fn read_named_files(&mut self, folder: &Path) -> Result<(), Error> {
        if let Some(Https { acme, .. }) = &mut self.service.https {
            let roots = acme.ca.as_ref().map(|it| read_roots(&folder.join(it))).transpose()?;
            acme.roots = roots.unwrap_or_default();
        }
        let (mut users, mut roots) = (BTreeMap::new(), BTreeMap::new());
        for (number, Route { auth, upstream_ca, .. }) in self.service.routes.iter().enumerate() {
            if let Some(name) = auth.as_ref().filter(|it| !users.contains_key(*it)) {
                let file = passwords::read(&folder.join(name));
                users.insert(
                    name.clone(),
                    file.map_err(|it| {
                        self.error_at_key(&format!("route.{number}.auth"), it.to_string())
                    })?,
                );
            }
            if let Some(name) = upstream_ca.as_ref().filter(|it| !roots.contains_key(*it)) {
                roots.insert(name.clone(), read_roots(&folder.join(name))?);
            }
        }
        (self.service.users, self.service.roots) = (Vec::from_iter(users), Vec::from_iter(roots));
        Ok(())
    }

    /// An error at the line of `key`, or of the nearest table above it that is written.
    pub fn error_at_key(&self, key: &str, why: impl AsRef<str>) -> Error {
        let root = DeTable::parse(&self.text).ok().map(|it| DeValue::Table(it.into_inner()));
        let (mut value, mut offset) = (root.as_ref(), None);
        for name in key.split('.') {
            let inner = value.and_then(|it| {
                name.parse::<usize>().map_or_else(|_| it.get(name), |index| it.get(index))
            });
            (value, offset) =
                (inner.map(|it| it.get_ref()), inner.map(|it| it.span().start).or(offset));
        }
        error_at_offset(&self.path, &self.text, offset, why.as_ref())
    }
}

fn read(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_LEN {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    io::read_to_string(File::open(path)?.take(MAX_LEN))
}

/// A one-line error that gives the line number of `offset`, quotes that line, and says what was
/// expected.
fn error_at_offset(path: &Path, text: &str, offset: Option<usize>, why: &str) -> Error {
    let number =
        offset.and_then(|offset| text.get(..offset)).unwrap_or_default().matches('\n').count();
    let line = text.lines().nth(number).unwrap_or_default().trim_start_matches('\u{feff}');
    let line: String = line.trim().chars().take(80).collect();
    let key = line.split(['=', '#']).next().unwrap_or_default().trim();
    let is_of_type = ["invalid type", "wanted"].iter().any(|start| why.starts_with(start));
    let example = EXAMPLES.iter().find(|(name, _)| is_of_type && key.ends_with(name));
    let example = example.map(|(_, example)| format!("; write {example}")).unwrap_or_default();
    let why = match suggestions::for_unknown_key(why) {
        Some(advice) => advice,
        // A line of another server's file has no `=`.
        None if let Some(advice) =
            key.split_once(' ').and_then(|it| suggestions::for_other_server(it.0)) =>
        {
            format!("this file is TOML, with lines such as key = \"value\"; {advice}")
        }
        None if key == "burst" => {
            why.replace("expected u32", "expected a number from 0 to 1000000")
        }
        None => WORDS.iter().fold(why.to_owned(), |why, (theirs, ours)| why.replace(theirs, ours)),
    };
    let message = format!("line {} (`{line}`): {why}{example}", number + 1);
    Error::Settings(path.into(), pinnace_tender::printable(message.as_bytes()))
}
