//! A site with its settings, and `pinnace.toml`, which holds those.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use pinnace_build::{Build, Effort, Reason, Tree};
use pinnace_image::{Description, Port, Program};
use serde::Deserialize;

use crate::{Error, arguments::MAX_MEMORY_MIB, say};

static UNIKERNEL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/web"));

const WELCOME: [(&str, &[u8]); 3] = [
    ("index.html", include_bytes!("../welcome/index.html")),
    ("sail.svg", include_bytes!("../welcome/sail.svg")),
    ("style.css", include_bytes!("../welcome/style.css")),
];

/// The stock unikernel starts with this much.
const MIN_MEMORY_MIB: u32 = 8;
const MAX_SETTINGS_LEN: u64 = 64 << 10;
/// Of what is left out of a site, this many things are named.
const MAX_NAMED: usize = 20;

/// `pinnace.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    name: Option<String>,
    site: Option<PathBuf>,
    memory: Option<u32>,
    http: pinnace_web::Settings,
}

pub struct Project {
    settings: Settings,
    pub tree: Tree,
    /// The user's own program, if the stock one is not wanted.
    unikernel: Option<PathBuf>,
}

impl Project {
    pub fn welcome() -> Self {
        Self {
            settings: Settings { name: Some("welcome".into()), ..Settings::default() },
            tree: Tree::of(&WELCOME),
            unikernel: None,
        }
    }

    /// Reads a folder, and says on standard error what it leaves out.
    pub fn load(
        folder: &Path,
        output: Option<&Path>,
        unikernel: Option<&Path>,
    ) -> Result<Self, Error> {
        if !folder.metadata().map_err(|error| Error::Open(folder.into(), error))?.is_dir() {
            return Err(Error::NotAFolder(folder.into()));
        }
        let path = folder.join("pinnace.toml");
        let wrong = |why: String| Error::Settings(path.clone(), why);
        let settings: Settings = match path.symlink_metadata() {
            Err(_) => Settings::default(),
            Ok(_) => {
                let text =
                    read(&path).map_err(|error| Error::SettingsUnreadable(path.clone(), error))?;
                toml::from_str(&text).map_err(|error| wrong(describe(&error, &text)))?
            }
        };
        let site = settings.site.as_ref().map_or(folder.into(), |site| folder.join(site));
        if !site.is_dir() {
            return Err(wrong(format!(
                "`site` leads to {site:?}, which is not a folder; name the one that holds the files"
            )));
        }
        let real =
            |path: &Path| path.canonicalize().map_err(|error| Error::Open(path.into(), error));
        let (real_site, real_folder) = (real(&site)?, real(folder)?);
        let Ok(inside) = real_site.strip_prefix(&real_folder) else {
            return Err(wrong(format!(
                "`site` leads to {real_site:?}, outside this folder; move pinnace.toml above the site"
            )));
        };
        if inside.iter().any(|name| name.as_encoded_bytes().starts_with(b".")) {
            say!(stderr, "note: packing the hidden folder {inside:?}, which `site` leads to");
        }
        if output.is_some_and(|output| {
            real(output).is_ok_and(|output| output == real_folder.join("pinnace.toml"))
        }) {
            return Err(Error::Usage(
                "-o names the project's settings; name the image, such as site.img".into(),
            ));
        }
        let excluded =
            [Some((&*path, Reason::Settings)), output.map(|output| (output, Reason::Output))];
        let tree = Tree::walk(&site, &Vec::from_iter(excluded.into_iter().flatten()))?;
        let project = Self { tree, settings, unikernel: unikernel.map(Into::into) };
        project.check().map_err(wrong)?;
        project.report_omissions(&site);
        Ok(project)
    }

    fn check(&self) -> Result<(), String> {
        let Settings { memory, http, .. } = &self.settings;
        if let Some(memory) =
            memory.filter(|memory| !(MIN_MEMORY_MIB..=MAX_MEMORY_MIB).contains(memory))
        {
            return Err(format!(
                "`memory` is {memory}; give it in MiB, from {MIN_MEMORY_MIB} to {MAX_MEMORY_MIB}"
            ));
        }
        if let Some(name) = http.index.iter().find(|name| name.is_empty() || name.contains('/')) {
            return Err(format!("`http.index` has {name:?}; give a file's name, without a folder"));
        }
        match &http.not_found {
            Some(page) if !self.tree.has_file(page.trim_start_matches('/')) => Err(format!(
                "`http.not_found` is {page:?}, which is not a file in the site; give its path from the site's top"
            )),
            _ => Ok(()),
        }
    }

    fn report_omissions(&self, site: &Path) {
        let skipped: Vec<_> =
            self.tree.skipped.iter().filter(|(_, why)| *why != Reason::Settings).collect();
        for (path, why) in skipped.iter().take(MAX_NAMED) {
            say!(stderr, "note: left out {path:?} ({why})");
        }
        if skipped.len() > MAX_NAMED {
            say!(stderr, "note: left out {} more", skipped.len() - MAX_NAMED);
        }
        if self.unikernel.is_none()
            && !self.settings.http.index.iter().any(|name| self.tree.has_file(name))
        {
            say!(stderr, "note: {site:?} has no index page, so / will answer 403");
        }
    }

    /// Gathers what goes into the image, for `write` to put somewhere.
    pub fn build<T>(
        &self,
        effort: Effort,
        write: impl FnOnce(Build<'_>) -> Result<T, pinnace_build::Error>,
    ) -> Result<T, Error> {
        let Settings { name, memory, http, .. } = &self.settings;
        let (program, unikernel, ports) = match &self.unikernel {
            None => {
                let port = Port { number: http.port.get(), scheme: "http".into() };
                (Program::parse(UNIKERNEL), concat!("web ", env!("CARGO_PKG_VERSION")), vec![port])
            }
            // Only its author knows which ports it opens.
            Some(path) => (Program::read(&crate::open(path)?), "custom", Vec::new()),
        };
        let program = program
            .map_err(|error| Error::Unikernel(self.unikernel.clone().unwrap_or_default(), error))?;
        let description = Description {
            // Not the folder's name, which would make two checkouts build different images.
            name: name.clone().unwrap_or_else(|| "site".into()),
            unikernel: unikernel.into(),
            memory_mib: *memory,
            ports,
            settings: serde_json::json!({ "http": http }),
        };
        Ok(write(Build {
            program: &program,
            description,
            settings: http.to_bytes(),
            tree: &self.tree,
            effort,
        })?)
    }
}

fn read(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_SETTINGS_LEN {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    io::read_to_string(File::open(path)?.take(MAX_SETTINGS_LEN))
}

/// One line that says where the mistake is, shows it, and says what was expected.
fn describe(error: &toml::de::Error, text: &str) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let number = before.matches('\n').count();
    let line: String =
        text.lines().nth(number).unwrap_or_default().trim().chars().take(80).collect();
    pinnace_tender::printable(
        format!("line {} (`{line}`): {}", number + 1, error.message().trim()).as_bytes(),
    )
}
