//! Parses every example in the manual. The end-to-end suites also run those of several pages.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use clap::{Parser, error::ErrorKind};

use super::{assert_none, pages};
use crate::{arguments::Arguments, settings::Settings};

/// What `check` says against the examples in a language, of which there must be some.
fn problems(language: &str, check: impl Fn(&str) -> Result<(), String>) -> Vec<String> {
    let code = pages().into_iter().flat_map(|page| page.code).filter(|it| it.0 == language);
    let outcomes =
        Vec::from_iter(code.map(|(_, text)| check(&text).map_err(|it| format!("{text}: {it}"))));
    assert!(!outcomes.is_empty(), "there is no example in {language}");
    outcomes.into_iter().filter_map(Result::err).collect()
}

/// Has a program check the syntax of a text.
fn pipe(command: &mut Command, text: &str) -> Result<(), String> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

/// Parses each `pinnace` command of a script, and each `FLAGS=` of a unit. A span of code in a
/// sentence may leave out what a command requires, and may have placeholders in capitals.
fn check_commands(script: &str, is_span: bool) -> Result<(), String> {
    let script = script.replace("\\\n", " ").replace("$(id -gn)", "root");
    let lines = script.lines().flat_map(|it| it.split("&&")).filter_map(shlex::split);
    for words in lines {
        let words = match words.iter().find_map(|it| it.strip_prefix("FLAGS=")) {
            Some(flags) if flags.contains("--uplink") => {
                shlex::split(&format!("pinnace switch {flags}"))
            }
            Some(flags) => shlex::split(&format!("pinnace run {flags}")),
            None => Some(words),
        };
        let words =
            words.iter().flatten().skip_while(|it| *it == "sudo").take_while(|it| *it != "&");
        let words = Vec::from_iter(words);
        if words.first().is_none_or(|it| *it != "pinnace") {
            continue;
        }
        match Arguments::try_parse_from(words).map_err(|it| (it.kind(), it)) {
            Ok(_) | Err((ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _)) => {}
            Err((kind, _))
                if is_span
                    && !matches!(
                        kind,
                        ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand
                    ) => {}
            Err((_, error)) => return Err(error.to_string()),
        }
    }
    Ok(())
}

#[test]
fn every_pinnace_command_is_accepted() {
    assert_none(problems("sh", |script| check_commands(script, false)));
    assert_none(problems("span", |span| check_commands(span, true)));
}

#[test]
fn every_settings_file_is_accepted() {
    let folder = tempfile::tempdir().unwrap();
    assert_none(problems("toml", |text| {
        if text.starts_with("[dependencies]") {
            return text.parse::<toml::Table>().map(drop).map_err(|it| it.to_string());
        }
        fs::write(folder.path().join("pinnace.toml"), text).unwrap();
        Settings::load(folder.path()).map(drop).map_err(|it| it.to_string())
    }));
}

#[test]
fn the_other_examples_have_valid_syntax() {
    assert_none(problems("sh", |script| pipe(Command::new("sh").arg("-n"), script)));
    assert_none(problems("json", |text| {
        serde_json::from_str::<serde_json::Value>(text).map(drop).map_err(|it| it.to_string())
    }));
    assert_none(problems("rust", |code| {
        pipe(Command::new("rustfmt").arg("--edition=2024"), &format!("async fn f() {{\n{code}}}"))
    }));
}

#[test]
fn the_commands_of_the_welcome_page_are_accepted() {
    let page = include_str!("../../../welcome/index.html");
    let scripts = Vec::from_iter(page.split("<pre>").filter_map(|it| it.split_once("</pre>")));
    assert_eq!(scripts.len(), 3);
    assert_none(scripts.into_iter().filter_map(|(script, _)| check_commands(script, false).err()));
}
