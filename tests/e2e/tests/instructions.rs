//! Holds the instructions for a request and for a frame to the figures in `docs/performance.md`.

#![cfg(test)]

use pinnace_e2e::workloads::measure;

/// The figure in the manual's row for this work.
fn documented(name: &str) -> usize {
    let manual = include_str!("../../../docs/performance.md");
    let row = manual.lines().find(|it| it.starts_with(&format!("| `{name}` |"))).unwrap();
    row.trim_end_matches([' ', '|']).rsplit(' ').next().unwrap().replace(',', "").parse().unwrap()
}

/// On a busy machine Linux may send extra segments, which only add to a count, and that of `many-flows`
/// varies from run to run. So one in five must fit.
#[track_caller]
fn assert_at_most(name: &str, most: usize) {
    let mut over = Vec::new();
    while over.len() < 5 {
        match measure(name) {
            (count, _) if count <= most => return,
            other => over.push(other),
        }
    }
    panic!("{name} should take at most {most} instructions: {over:#?}");
}

#[test]
fn requests_take_at_most_a_twentieth_more_than_the_manual_says() {
    ["request", "browser", "connection"]
        .into_iter()
        .for_each(|it| assert_at_most(it, documented(it) * 21 / 20));
}

#[test]
fn frames_take_at_most_a_twentieth_more_than_the_manual_says() {
    ["frame", "many-flows"].into_iter().for_each(|it| assert_at_most(it, documented(it) * 21 / 20));
}

#[test]
fn with_four_workers_a_frame_takes_at_most_a_tenth_more() {
    assert_at_most("frame-of-four", documented("frame") * 11 / 10);
}

#[test]
fn four_thousand_routes_add_at_most_a_thousand() {
    let most = measure("request").0 + 1000;
    ["routes-by-path", "routes-by-host"].into_iter().for_each(|it| assert_at_most(it, most));
}
