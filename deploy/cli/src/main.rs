//! The `pinnace` command. It reads flags and settings, calls the libraries, and prints.

#![forbid(unsafe_code)]

mod arguments;
mod error;
mod inspect;
mod nic;
mod project;
mod run;
mod status;
mod switch;

use std::{fs::File, path::Path, process::ExitCode};

use clap::Parser;
use pinnace_build::Effort;
use pinnace_image::Image;

use crate::{
    arguments::{Arguments, Build, Command, Format, check_addresses},
    error::Error,
    project::Project,
};

/// Prints a line. Unlike `println!` it survives a closed pipe, as a server must.
#[macro_export]
macro_rules! say {
    ($stream:ident, $($argument:tt)*) => {{
        let line = format!("{}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::$stream(), line.as_bytes());
    }};
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Build(arguments) => build(&arguments).map(|()| 0),
        Command::Inspect { file, json } => inspect::inspect(&file, json).map(|()| 0),
        Command::Nic(command) => nic::run(&command).map(|()| 0).map_err(Error::from),
        Command::Switch(arguments) => switch::run(arguments).map(|()| 0),
        Command::Status { socket, json } => status::run(&socket, json).map(|()| 0),
        Command::Run(arguments) => run::run(&arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(Error::report))
}

fn build(Build { source, output, format, unikernel, ip, gateway }: &Build) -> Result<(), Error> {
    check_addresses(ip, gateway)?;
    let words = pinnace_tender::guest_arguments(ip, gateway);
    if *format != Format::Iso && !words.is_empty() {
        return Err(Error::Usage("--ip and --gateway are for --format iso; an image gets them from pinnace run or its boot loader".into()));
    }
    let project = Project::load(source, Some(output), unikernel.as_deref())?;
    project.build(Effort::Best, |build| match format {
        Format::Elf => build.to_path(output),
        Format::Iso => build.to_iso(output, &words),
    })?;
    let (files, len) =
        (project.tree.files(), output.metadata().map_or(0, |metadata| metadata.len()));
    let plural = if files == 1 { "" } else { "s" };
    say!(stdout, "Built {} with {files} file{plural}, {}", output.display(), inspect::Size(len));
    Ok(())
}

fn open(path: &Path) -> Result<File, Error> {
    // Opening a pipe would wait for a writer.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Image(
            path.into(),
            pinnace_image::Error::Foreign("it is not a regular file"),
        ));
    }
    File::open(path).map_err(|error| Error::Open(path.into(), error))
}

fn open_image(path: &Path) -> Result<Image, Error> {
    Image::open(open(path)?).map_err(|error| Error::Image(path.into(), error))
}
