//! Checks the table of each process's system calls against the seccomp policies.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::TokenTree;

/// Each row of the table in `docs/security.md`, with the functions that build that process's
/// filter. Every process but a guest and a monitor has the calls of the first row too.
const PROCESSES: [(&str, &[&str]); 15] = [
    ("every host process below", &["base_policy"]),
    (
        "supervisor",
        &[
            "supervisor",
            "output_policy",
            "child_control",
            "doorbell",
            "helper_socket",
            "tap_watch",
            "nic_reset",
            "console_pipe",
            "site_guard",
            "signals",
            "tap_offloads",
        ],
    ),
    ("pump", &["helper_socket", "shared_helper", "pump"]),
    ("relay", &["helper_socket", "doorbell", "relay", "frame_socket"]),
    ("agent", &["helper_socket", "unix_client_policy", "frame_socket", "doorbell"]),
    ("connector", &["helper_socket", "doorbell", "connector"]),
    ("resolver", &["helper_socket", "resolver"]),
    ("state helper", &["helper_socket", "state"]),
    ("key reader", &["helper_socket", "key_reader"]),
    ("metrics exporter", &["helper_socket", "shared_helper", "policy"]),
    ("the switch's packet process", &["packet_policy"]),
    ("the switch's exporter", &["policy", "unix_client_policy", "export"]),
    ("guest", &["guest"]),
    ("Solo5 guest", &["spt", "solo5_device"]),
    ("KVM monitor", &["monitor", "native_monitor", "hvt_monitor", "solo5_device"]),
];

/// The calls that each function of the product allows.
fn allow_lists() -> BTreeMap<String, BTreeSet<String>> {
    let (mut lists, mut function) = (BTreeMap::<_, BTreeSet<_>>::new(), String::new());
    for path in crate::sources().iter().filter(|path| path.extension().is_some_and(|it| it == "rs"))
    {
        crate::visit(crate::text(path).parse().unwrap(), &mut |tokens| match tokens {
            [TokenTree::Ident(word), TokenTree::Ident(name), ..] if word == "fn" => {
                function = name.to_string()
            }
            [TokenTree::Ident(word), TokenTree::Punct(_), TokenTree::Group(lines), ..]
                if word == "allow" =>
            {
                let calls = lines
                    .stream()
                    .into_iter()
                    .filter_map(|it| Some(it.to_string().strip_prefix("SYS_")?.into()));
                lists.entry(function.clone()).or_default().extend(calls);
            }
            _ => {}
        });
    }
    lists
}

#[test]
fn the_security_page_has_every_call_that_a_filter_allows() {
    let lists = allow_lists();
    let used: BTreeSet<_> =
        PROCESSES.iter().flat_map(|(_, functions)| functions.iter().copied()).collect();
    assert_eq!(BTreeSet::from_iter(lists.keys().map(String::as_str)), used);
    let found = PROCESSES.map(|(process, functions)| {
        let calls: BTreeSet<_> =
            functions.iter().flat_map(|&it| &lists[it]).map(|call| format!("`{call}`")).collect();
        format!("| {process} | {} |", Vec::from_iter(calls).join(" "))
    });
    let stated = Vec::from_iter(
        crate::table("## System calls").iter().map(|row| format!("| {} |", row.join(" | "))),
    );
    assert!(found[..] == stated, "the rows should be:\n{}", found.join("\n"));
}
