//! `docs/reference.md` has every flag and every key, with its default.

use std::{collections::BTreeMap, fs};

use clap::{Command, CommandFactory};

use super::{Page, assert_none, repository_root};
use crate::{Error, arguments::Arguments, settings::Settings};

/// The heading of each table of `pinnace.toml`, and what must come before a key of it.
const TABLES: [(&str, &str); 7] = [
    ("The top of the file", ""),
    ("[http]", "[http]\n"),
    ("[https]", "[https]\n"),
    ("[https.acme]", "[https]\ndomains = ['example.com']\n[https.acme]\n"),
    ("[[https.certificate]]", "[[https.certificate]]\nchain = 'a'\n"),
    ("[metrics]", "[metrics]\n"),
    ("[[route]]", "[[route]]\nproxy = 'http://localhost'\n"),
];

fn reference() -> Page {
    Page::read(repository_root().join("docs/reference.md"))
}

/// The first word of each row under a heading, and the row's default.
fn documented(heading: &str) -> BTreeMap<String, String> {
    let rows = reference().rows.into_iter().filter(|(it, _)| it == heading);
    let name = |cell: &str| cell.split(['`', ' ']).nth(1).unwrap().to_owned();
    rows.map(|(_, cells)| (name(&cells[0]), cells[1].clone())).collect()
}

fn check_flags(path: &str, command: &Command) {
    let shown = command.get_arguments().filter(|it| !it.is_hide_set());
    let flags =
        BTreeMap::from_iter(shown.filter_map(|it| Some((format!("--{}", it.get_long()?), it))));
    let rows = documented(path);
    assert_eq!(Vec::from_iter(rows.keys()), Vec::from_iter(flags.keys()), "{path}");
    for (name, flag) in flags {
        if let [default] = flag.get_default_values() {
            assert_eq!(rows[&name], format!("`{}`", default.display()), "{path} {name}");
        }
    }
    for inner in command.get_subcommands() {
        let path = format!("{path} {}", inner.get_name());
        let page = reference();
        assert!(page.code.iter().any(|(_, it)| it.starts_with(&path)), "{path} is missing");
        check_flags(&path, inner);
    }
}

#[test]
fn it_has_every_command_and_flag_with_its_default() {
    check_flags("pinnace", &Arguments::command());
}

fn load(text: &str) -> Result<Settings, Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pinnace.toml"), text).unwrap();
    Settings::load(folder.path())
}

#[test]
fn it_has_every_key() {
    for (heading, start) in TABLES {
        // The refusal of an unknown key lists the known ones.
        let refusal = load(&format!("{start}zzzzzzzz = 1")).err().unwrap().to_string();
        let is_table =
            |it: &&str| start.is_empty() && ["http", "https", "metrics", "route"].contains(it);
        let known = refusal
            .split('`')
            .skip(1)
            .step_by(2)
            .filter(|it| !it.starts_with("zzzz") && !is_table(it));
        let mut known = Vec::from_iter(known);
        known.sort_unstable();
        assert_eq!(Vec::from_iter(documented(heading).keys()), known, "{refusal}");
    }
}

#[test]
fn a_default_that_it_gives_as_code_changes_nothing() {
    let mut checked = 0;
    for (heading, start) in TABLES {
        let defaults = documented(heading).into_iter().filter(|(_, it)| it.starts_with('`'));
        assert_none(defaults.filter_map(|(key, default)| {
            checked += 1;
            let line = format!("{key} = {}", default.trim_matches('`'));
            let [with, without] =
                [&line, ""].map(|it| load(&format!("{start}{it}")).unwrap().service);
            (with != without).then_some(line)
        }));
    }
    assert!(checked > 20);
}
