//! The `pinnace` command. It reads flags and settings, calls the libraries, and prints.

#![forbid(unsafe_code)]

mod arguments;
mod error;
mod inspect;
mod nic;
mod project;
mod run;
mod solo5;
mod status;
mod switch;

use std::{env, fs::File, path::Path, process::ExitCode};

use clap::Parser;
use pinnace_build::{Effort, mirage};
use pinnace_image::{Image, solo5::Target};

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
    let mut words: Vec<_> = env::args_os().collect();
    if let Some(target) = words.first().and_then(|program| solo5::impersonated(program.as_ref())) {
        return solo5::impersonate(target, words).into();
    }
    if words.get(1).is_some_and(|command| command == "run") {
        let flags = words.iter_mut().take_while(|word| *word != "--");
        flags.for_each(|word| *word = solo5::wrap_device_flag(std::mem::take(word)));
    }
    let outcome = match Arguments::parse_from(words).command {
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
    if mirage::is_project(source) {
        let named =
            |target: &Target| output.extension().is_some_and(|it| *it == *target.to_string());
        let target = [Target::Spt, Target::Hvt].into_iter().find(named);
        let Some(target) = target.filter(|_| *format == Format::Elf && unikernel.is_none()) else {
            return Err(Error::Usage("the folder has a config.ml, so it is a MirageOS project; give it only -o NAME.spt or -o NAME.hvt, or add a pinnace.toml to pack its files".into()));
        };
        mirage::build(source, target, output)?;
        open_image(output)?;
        say!(stdout, "Built {} for {target}, {}", output.display(), size(output));
        return Ok(());
    }
    let project = Project::load(source, Some(output), unikernel.as_deref())?;
    project.build(Effort::Best, |build| match format {
        Format::Elf => build.to_path(output),
        Format::Iso => build.to_iso(output, &words),
    })?;
    let files = project.tree.files();
    let plural = if files == 1 { "" } else { "s" };
    say!(stdout, "Built {} with {files} file{plural}, {}", output.display(), size(output));
    Ok(())
}

fn size(path: &Path) -> inspect::Size {
    inspect::Size(path.metadata().map_or(0, |metadata| metadata.len()))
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

enum Opened {
    Pinnace(Box<Image>),
    Solo5(pinnace_image::solo5::Image),
}

fn open_image(path: &Path) -> Result<Opened, Error> {
    let (file, failed) = (open(path)?, |error| Error::Image(path.into(), error));
    Ok(match pinnace_image::solo5::Image::open(&file).map_err(failed)? {
        Some(image) => Opened::Solo5(image),
        None => Opened::Pinnace(Image::open(file).map_err(failed)?.into()),
    })
}
