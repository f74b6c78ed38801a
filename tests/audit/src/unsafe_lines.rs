//! Checks the table of each crate's unsafe and assembly lines against the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use proc_macro2::{Delimiter, TokenTree};

/// Counts a file's unsafe lines and its assembly lines.
fn count(path: &Path, text: &str) -> [usize; 2] {
    let is_code = |line: &&str| {
        !line.trim().is_empty() && !["//", "# "].iter().any(|it| line.trim().starts_with(it))
    };
    if path.extension().is_some_and(|it| it == "s") {
        return [0, text.lines().filter(is_code).count()];
    }
    let mut numbers = [BTreeSet::new(), BTreeSet::new()];
    crate::visit(text.parse().unwrap(), &mut |tokens| {
        let (kind, end) = match tokens {
            [TokenTree::Ident(word), TokenTree::Group(block), ..]
                if word == "unsafe" && block.delimiter() == Delimiter::Brace =>
            {
                (0, block.span())
            }
            [TokenTree::Ident(word), ..] if word == "unsafe" => (0, word.span()),
            [TokenTree::Ident(word), _, TokenTree::Group(lines), ..] if word == "global_asm" => {
                (1, lines.span())
            }
            _ => return,
        };
        numbers[kind].extend(tokens[0].span().start().line..=end.end().line);
    });
    numbers.map(|numbers| {
        text.lines()
            .zip(1..)
            .filter(|(line, number)| numbers.contains(number) && is_code(line))
            .count()
    })
}

#[test]
fn lines_are_counted_by_token_and_not_by_word() {
    let text = "// unsafe\nconst A: &str = \"unsafe {\";\nunsafe fn f() {\n    g();\n    unsafe {\n        // why\n        h()\n    }\n}\n";
    assert_eq!(count(Path::new("a.rs"), text), [4, 0]);
}

#[test]
fn the_security_page_has_the_count_of_every_crate_with_unsafe_code() {
    let mut crates = BTreeMap::<String, [usize; 2]>::new();
    for path in crate::sources() {
        let folder = path
            .ancestors()
            .find(|it| crate::repository_root().join(it).join("Cargo.toml").exists())
            .unwrap();
        let (sums, counts) = (
            crates.entry(format!("`{}`", folder.display())).or_default(),
            count(&path, &crate::text(&path)),
        );
        *sums = [sums[0] + counts[0], sums[1] + counts[1]];
    }
    crates.retain(|_, counts| *counts != [0, 0]);
    let found = Vec::from_iter(
        crates.iter().map(|(name, [lines, assembly])| format!("| {name} | {lines} | {assembly} |")),
    );
    let stated = Vec::from_iter(
        crate::table("## Trusted code").iter().map(|row| format!("| {} |", row[..3].join(" | "))),
    );
    assert!(found == stated, "the rows should start:\n{}", found.join("\n"));
}
