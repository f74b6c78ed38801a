//! A project's settings and files, packed as an archive and served by a simulated guest.

use std::{collections::BTreeMap, path::Path};

use pinnace_abi::archive::{Entry, Header, MAGIC, Span};
use pinnace_runtime::sim::{self, Guest, Simulation};
use pinnace_settings::{Config, Https, Metrics, Route, Settings};
use serde::Deserialize;
use zerocopy::IntoBytes;

use super::tls;

/// The part of a guest's memory that its program and stack take.
const PROGRAM_MIB: usize = 2;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SettingsFile {
    memory: Option<usize>,
    http: Settings,
    https: Option<Https>,
    metrics: Option<Metrics>,
    route: Vec<Route>,
}

/// The service's settings in the text of a `pinnace.toml`, not yet checked, and its MiB of memory.
pub fn parse_settings(text: &str) -> (Config, usize) {
    let SettingsFile { memory, http, https, metrics, route } = toml::from_str(text).unwrap();
    (Config { http, https, metrics, routes: route, ..Config::default() }, memory.unwrap_or(256))
}

/// Runs `test` against a site of one page with these settings.
pub fn simulate(settings: &str, test: impl AsyncFnOnce(Server) + 'static) {
    Project::new(settings).simulate(test);
}

/// What `pinnace run` is given.
pub struct Project {
    pub config: Config,
    memory_mib: usize,
    /// The contents of each file, and `None` for each folder.
    files: BTreeMap<String, Option<Vec<u8>>>,
    options: sim::Options,
}

impl Project {
    /// A project with this `pinnace.toml`, whose `index.html` is the line `home`.
    pub fn new(settings: &str) -> Self {
        let (config, memory_mib) = parse_settings(settings);
        config.check().unwrap();
        Self { config, memory_mib, files: BTreeMap::new(), options: sim::Options::default() }
            .file("index.html", "home\n")
    }

    /// Adds a file, and the folders above it.
    pub fn file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        let folders = Path::new(path).ancestors().skip(1);
        self.files.extend(folders.map(|folder| (folder.to_str().unwrap().into(), None)));
        self.files.insert(path.into(), Some(contents.into()));
        self
    }

    /// Adds to the arguments that the tender gives the guest.
    pub fn argument(mut self, argument: &str) -> Self {
        self.options.arguments += &format!(" {argument}");
        self
    }

    /// Starts the service, with a certificate if it has `[https]`, and runs `test`.
    pub fn simulate(self, test: impl AsyncFnOnce(Server) + 'static) {
        let has_https = self.config.https.is_some();
        let project = if has_https { self.argument("secrets=yes") } else { self };
        let options = project.into_options();
        sim::run(async move |simulation| {
            let guest =
                simulation.start(options, async || pinnace_web::serve_project(|site| site).await);
            if has_https {
                guest.send_secrets(&tls::certificates());
            }
            test(Server { guest, simulation }).await;
        });
    }

    /// What a guest of this project is started with.
    pub fn into_options(self) -> sim::Options {
        let (archive, heap_len) = (self.archive().leak(), (self.memory_mib - PROGRAM_MIB) << 20);
        sim::Options { archive, heap_len, ..self.options }
    }

    /// Packs the files uncompressed, and all as `text/html`.
    fn archive(&self) -> Vec<u8> {
        let index_len = size_of::<Header>() + self.files.len() * size_of::<Entry>();
        let mut data = Vec::new();
        let mut append = |bytes: &[u8]| {
            let offset = (index_len + data.len()) as u64;
            data.extend_from_slice(bytes);
            Span { offset: offset.into(), len: (bytes.len() as u64).into() }
        };
        let mut entries = Vec::new();
        for (path, contents) in &self.files {
            let mut entry = Entry { path: append(path.as_bytes()), ..Entry::default() };
            if let Some(contents) = contents {
                entry.media_type = append(b"text/html");
                entry.contents[0] = append(contents);
                entry.digest.copy_from_slice(format!("{:032x}", entries.len()).as_bytes());
            }
            entries.push(entry);
        }
        let settings = append(&self.config.to_bytes());
        let header = Header {
            magic: MAGIC,
            len: ((index_len + data.len()) as u64).into(),
            entries: (entries.len() as u64).into(),
            settings,
        };
        [header.as_bytes(), entries.as_bytes(), &data].concat()
    }
}

/// The running service.
pub struct Server {
    pub guest: Guest,
    pub simulation: Simulation,
}

impl Server {
    /// The value of a series, by its name after `pinnace_` and its labels.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let (text, prefix) = (self.guest.metrics(), format!("pinnace_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("{series} is not in:\n{text}")).parse().unwrap()
    }

    /// The KiB of the heap that are in use.
    pub fn used_kib(&self) -> u64 {
        self.metric("memory_used_bytes") >> 10
    }

    /// How much of this kind of work has been refused.
    #[track_caller]
    pub fn refused(&self, work: &str) -> u64 {
        self.metric(&format!("overload_refusals_total{{work=\"{work}\"}}"))
    }

    /// How many clients have been cut for this reason.
    #[track_caller]
    pub fn cut(&self, reason: &str) -> u64 {
        self.metric(&format!("overload_cuts_total{{reason=\"{reason}\"}}"))
    }

    /// How many frames or connections the stack has dropped for this reason.
    #[track_caller]
    pub fn dropped(&self, reason: &str) -> u64 {
        self.metric(&format!("dropped_total{{reason=\"{reason}\"}}"))
    }

    /// The lines of the access log.
    pub fn access_log(&self) -> Vec<String> {
        self.guest.console().lines().filter(|it| it.contains("10.0.0.1")).map(Into::into).collect()
    }
}
