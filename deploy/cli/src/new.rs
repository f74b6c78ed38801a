//! `pinnace new`, and the sources of Pinnace that such a project is compiled with.

use std::{fs, io, path::Path};

use crate::{Error, arguments::Template, say};

/// The folder of a project that holds Pinnace's sources.
const SOURCES_FOLDER: &str = ".pinnace";

static SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The files of every new project. `NAME` in them stands for the project's name.
const TEMPLATE: [(&str, &str); 4] = [
    (".gitignore", include_str!("../../../images/template/gitignore")),
    ("Cargo.toml", include_str!("../../../images/template/Cargo.toml.in")),
    ("pinnace.toml", include_str!("../../../images/template/pinnace.toml")),
    ("site/index.html", include_str!("../../../images/template/site/index.html")),
];

/// The dependencies and the program of a project.
fn variable_parts(template: Template) -> (&'static str, &'static str) {
    match template {
        Template::Axum => (
            include_str!("../../../images/template/axum/dependencies.toml"),
            include_str!("../../../images/template/axum/main.rs"),
        ),
        Template::Handler => (
            include_str!("../../../images/template/handler/dependencies.toml"),
            include_str!("../../../images/template/handler/main.rs"),
        ),
    }
}

/// The project names that Cargo reserves for its own folders and crates.
const RESERVED: [&str; 8] =
    ["alloc", "build", "core", "deps", "examples", "incremental", "std", "test"];

pub fn run(folder: &Path, template: Template) -> Result<(), Error> {
    let name = folder.file_name().and_then(|name| name.to_str()).filter(|name| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    });
    let Some(name) = name else {
        return Err(Error::usage(
            "a project's name is letters, digits, - and _, and starts with a letter",
        ));
    };
    if RESERVED.contains(&name) || name.starts_with("pinnace-") {
        return Err(Error::usage(format!(
            "the name {name} is taken by Cargo or Pinnace; choose another"
        )));
    } else if folder.symlink_metadata().is_ok()
        && !folder.read_dir().is_ok_and(|mut inside| inside.next().is_none())
    {
        return Err(Error::Exists(folder.into()));
    }
    let (dependencies, program) = variable_parts(template);
    TEMPLATE.iter().chain(&[("src/main.rs", program)]).try_for_each(|(path, text)| {
        write(
            &folder.join(path),
            text.replace("DEPENDENCIES", dependencies).replace("NAME", name).as_bytes(),
        )
    })?;
    install_sources(folder)?;
    say!(
        stdout,
        "Made {folder:?}; its handlers are in src/main.rs, and `pinnace run {folder:?}` serves it"
    );
    Ok(())
}

/// Writes this version's sources into a project. A project with no lock file also gets Pinnace's.
pub fn install_sources(folder: &Path) -> Result<(), Error> {
    let sources = folder.join(SOURCES_FOLDER);
    // A symbolic link may point to a checkout of Pinnace, from which nothing may be removed.
    if sources.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        remove_stale(&sources, Path::new("")).map_err(|error| Error::Write(sources, error))?;
    }
    SOURCES.iter().try_for_each(|&(path, bytes)| match path {
        "Cargo.lock" if folder.join(path).exists() => Ok(()),
        "Cargo.lock" => write(&folder.join(path), bytes),
        _ => write(&folder.join(SOURCES_FOLDER).join(path), bytes),
    })
}

/// Removes what another version left under `relative`, which could clash with this version's files.
fn remove_stale(sources: &Path, relative: &Path) -> io::Result<()> {
    for entry in sources.join(relative).read_dir()? {
        let entry = entry?;
        let path = relative.join(entry.file_name());
        let is_current = SOURCES.iter().any(|(source, _)| Path::new(source).starts_with(&path));
        match (entry.file_type()?.is_dir(), is_current) {
            (true, true) => remove_stale(sources, &path)?,
            (true, false) => fs::remove_dir_all(entry.path())?,
            (false, true) => {}
            (false, false) => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// Writes a file. An unchanged file keeps its modification time, so that cargo does not recompile
/// it.
fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let attempt = || -> io::Result<()> {
        if !fs::read(path).is_ok_and(|old| old == bytes) {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, bytes)?;
        }
        Ok(())
    };
    attempt().map_err(|error| Error::Write(path.into(), error))
}
