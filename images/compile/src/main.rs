//! Compiles guest packages of the workspace in the current folder, and prints where
//! their programs are.

#![forbid(unsafe_code)]

use std::{env, path::Path, process::ExitCode};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let packages: Option<Vec<_>> =
        arguments.iter().map(|name| name.to_str().filter(|name| !name.starts_with('-'))).collect();
    let Some(packages) = packages.filter(|packages| !packages.is_empty()) else {
        eprintln!("usage: pinnace-compile PACKAGE...");
        return ExitCode::from(2);
    };
    match pinnace_compile::guests(Path::new("."), &packages, Path::new("target/guests")) {
        Ok(folder) => println!("{}", folder.display()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
