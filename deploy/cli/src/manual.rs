//! `pinnace manual` and `pinnace completions`, which write the man pages and shell completions.

use std::{fs, io::Write, path::Path};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Error, arguments::Arguments};

pub fn pages(folder: &Path) -> Result<(), Error> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .map_err(|error| Error::Write(folder.into(), error))
}

pub fn completions(shell: Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "pinnace", &mut script);
    std::io::stdout()
        .write_all(&script)
        .map_err(|error| Error::Write("standard output".into(), error))
}

#[cfg(test)]
mod tests;
