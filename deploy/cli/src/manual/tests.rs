//! Holds the manual to the program: its links, its examples and its reference.

mod examples;
mod links;
mod reference;

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// What the tests need of one page.
#[derive(Default)]
struct Page {
    path: PathBuf,
    headings: Vec<String>,
    links: Vec<String>,
    /// Each block of code with its language, and each span of code with the language "span".
    code: Vec<(String, String)>,
    /// The rows of its tables, each with the heading that it is under. Code keeps its backticks.
    rows: Vec<(String, Vec<String>)>,
}

fn repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<Page> {
    let root = repository_root();
    let manual = fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path());
    let paths = manual.chain(["README.md", "SECURITY.md"].map(|it| root.join(it)));
    paths.filter(|it| it.extension().is_some_and(|it| it == "md")).map(Page::read).collect()
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let source = fs::read_to_string(&path).unwrap();
        let (mut page, mut text, mut cells) =
            (Self { path, ..Self::default() }, String::new(), Vec::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    page.code.push((language.to_string(), String::new()));
                    text.clear();
                }
                Event::Start(Tag::Heading { .. } | Tag::TableCell) => text.clear(),
                Event::Start(Tag::TableRow) => cells.clear(),
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &format!("`{code}`");
                    page.code.push(("span".into(), code.to_string()));
                }
                Event::End(TagEnd::CodeBlock) => page.code.last_mut().unwrap().1 = text.clone(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.replace('`', "")),
                Event::End(TagEnd::TableCell) => cells.push(text.clone()),
                Event::End(TagEnd::TableRow) => {
                    page.rows.push((page.headings.last().unwrap().clone(), cells.clone()))
                }
                _ => {}
            }
        }
        page
    }
}

/// Fails with every problem that has been found.
#[track_caller]
fn assert_none(problems: impl IntoIterator<Item = String>) {
    let problems = Vec::from_iter(problems);
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
