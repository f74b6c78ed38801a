//! The tender of an OCI archive: `pinnace run` for a finished image, linked statically.

#![forbid(unsafe_code)]

use std::{env, process::ExitCode};

use clap::Parser;
use pinnace_launch::{Error, Launch, Run, open_image, solo5};

/// Runs a Pinnace image in a sandbox
#[derive(Parser)]
#[command(name = "pinnace-tender", version)]
#[command(mut_arg("source", |it| it.value_name("FILE").help("The image").required(true)))]
struct Tender {
    #[command(flatten)]
    run: Run,
}

fn main() -> ExitCode {
    let Tender { run } = Tender::parse_from(solo5::wrap_device_flags(env::args_os()));
    let path = run.source.clone().unwrap_or_default();
    let outcome = Launch::new(&run).and_then(|launch| launch.run(open_image(&path)?, Vec::new()));
    outcome.unwrap_or_else(Error::report).into()
}
