//! The manual's links within the repository.

use super::{Page, assert_none, pages, repository_root};

/// The anchor that a heading gets on the common code hosts.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn is_broken(page: &Page, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    !target.exists()
        || !wanted.is_empty() && !Page::read(target).headings.iter().any(|it| anchor(it) == wanted)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_none(pages().iter().flat_map(|page| {
        let broken = page.links.iter().filter(|it| !it.contains("://") && is_broken(page, it));
        broken.map(|link| format!("{}: {link}", page.path.display()))
    }));
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read(repository_root().join("README.md"));
    let names = pages().into_iter().map(|it| it.path.file_name().unwrap().display().to_string());
    let is_listed = |name: &String| readme.links.iter().any(|it| it.ends_with(name));
    assert_none(names.filter(|it| it != "README.md" && !is_listed(it)));
}
