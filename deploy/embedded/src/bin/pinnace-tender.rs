//! The tender of an OCI archive: `pinnace run` for a finished image, linked statically.

#![forbid(unsafe_code)]

use std::{env, process::ExitCode};

use clap::{Arg, Parser};
use pinnace_launch::{Error, Launch, Run, open_image, output, solo5};

/// Runs a Pinnace image in a sandbox
#[derive(Parser)]
#[command(name = "pinnace-tender", version)]
#[command(mut_args(require_image))]
struct Tender {
    #[command(flatten)]
    run: Run,
}

/// Unlike `pinnace run`, this program cannot pack a folder, so it needs an image. Clap's
/// `mut_arg` would do this too, but it moves the image behind the other positional argument.
fn require_image(argument: Arg) -> Arg {
    match argument.get_id().as_str() {
        "source" => argument.value_name("FILE").help("The image").required(true),
        _ => argument,
    }
}

fn main() -> ExitCode {
    let Tender { run } = Tender::parse_from(solo5::wrap_device_flags(env::args_os()));
    let path = run.source.clone().unwrap_or_default();
    let outcome = Launch::new(&run).and_then(|launch| launch.run(open_image(&path)?, None));
    let status = outcome.unwrap_or_else(Error::report);
    output::finish();
    status.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_is_required_and_comes_before_the_arguments() {
        let Tender { run } = Tender::parse_from(["pinnace-tender", "app.spt", "--", "one", "two"]);
        assert_eq!(run.source, Some("app.spt".into()));
        assert_eq!(run.arguments, ["one", "two"]);
        assert!(Tender::try_parse_from(["pinnace-tender"]).is_err());
    }
}
