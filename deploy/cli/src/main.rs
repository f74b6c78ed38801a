//! The `pinnace` command. It reads flags and settings, calls the libraries, and prints.

#![forbid(unsafe_code)]

mod arguments;
mod build;
mod check;
mod doctor;
mod error;
mod inspect;
mod manual;
mod new;
mod nic;
mod passwords;
mod progress;
mod project;
mod reload;
mod run;
mod settings;
mod size;
mod sources;
mod status;
mod suggestions;
mod switch;
mod watch;

use std::{env, process::ExitCode};

use clap::Parser;
use pinnace_launch::{output, say, solo5};

use crate::{
    arguments::{Arguments, Command},
    error::Error,
};

fn main() -> ExitCode {
    let mut arguments: Vec<_> = env::args_os().collect();
    if let Some(target) =
        arguments.first().and_then(|program| solo5::target_of_program(program.as_ref()))
    {
        return solo5::run_as_solo5_tender(target, arguments).into();
    }
    if arguments.get(1).is_some_and(|command| command == "run") {
        arguments = solo5::wrap_device_flags(arguments);
    }
    let outcome = match Arguments::parse_from(arguments).command {
        Command::Build(arguments) => build::run(&arguments).map(|()| 0),
        Command::Check { source, links } => check::run(&source, links.links()).map(|()| 0),
        Command::Completions { shell } => manual::completions(shell).map(|()| 0),
        Command::Doctor => Ok(doctor::run()),
        Command::Inspect { file, json } => {
            inspect::inspect(&file, json).map(|()| 0).map_err(Error::from)
        }
        Command::Manual { folder } => manual::pages(&folder).map(|()| 0),
        Command::New { folder, template } => new::run(&folder, template).map(|()| 0),
        Command::Nic(command) => nic::run(&command).map(|()| 0).map_err(Error::from),
        Command::Switch(arguments) => switch::run(arguments).map(|()| 0),
        Command::Status { socket, json, confirm } => {
            status::run(&socket, json, confirm).map(|()| 0)
        }
        Command::Reload(it) => reload::reload(it.image.as_deref()).map(|()| 0).map_err(Error::from),
        Command::Rollback(it) => {
            reload::rollback(it.image.as_deref()).map(|()| 0).map_err(Error::from)
        }
        Command::Run(arguments) => run::run(&arguments),
    };
    let status = outcome.unwrap_or_else(Error::report);
    output::finish();
    status.into()
}
