//! The directions in which crates may import each other, as `docs/architecture.md` draws them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// Each top-level folder, and the other folders that it may import.
const LAYERS: [(&str, &[&str]); 6] = [
    ("deploy", &["tender", "unikernels", "netstack", "drivers", "images"]),
    ("tender", &["netstack", "drivers", "images"]),
    ("unikernels", &["netstack", "drivers", "images"]),
    ("netstack", &["drivers", "images"]),
    ("drivers", &["images"]),
    ("images", &[]),
];

/// The product's crates by folder, each with the folders of those that it imports.
/// What only its tests import is left out.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let metadata = crate::metadata();
    let top = format!("{}/", metadata["workspace_root"].as_str().unwrap());
    let folder = |path: &Value| {
        Some(path.as_str()?.strip_prefix(&top)?.trim_end_matches("/Cargo.toml").to_owned())
    };
    let crates = metadata["packages"].as_array().unwrap().iter().map(|package| {
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let imported =
            dependencies.filter(|it| it["kind"] != "dev").flat_map(|it| folder(&it["path"]));
        (folder(&package["manifest_path"]).unwrap(), imported.collect())
    });
    crates.filter(|(folder, _)| !folder.starts_with("tests/")).collect()
}

/// The crates that `folder`'s crate links, directly or not.
fn linked_by(folder: &str) -> BTreeSet<String> {
    let (imports, mut linked, mut pending) = (imports(), BTreeSet::new(), vec![folder.to_owned()]);
    while let Some(next) = pending.pop() {
        pending.extend(imports[&next].iter().filter(|&it| linked.insert(it.clone())).cloned());
    }
    linked
}

fn layer(folder: &str) -> &str {
    folder.split('/').next().unwrap()
}

#[test]
fn imports_between_the_top_level_folders_point_one_way() {
    let mut checked = 0;
    // An example is a whole guest, kept beside the pipeline that builds it.
    for (from, imported) in imports().iter().filter(|it| !it.0.starts_with("images/examples/")) {
        let (_, allowed) = LAYERS.iter().find(|(name, _)| *name == layer(from)).unwrap();
        for to in imported.iter().filter(|to| layer(to) != layer(from)) {
            assert!(allowed.contains(&layer(to)), "{from} may not import {to}");
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} imports were found");
}

#[test]
fn the_command_links_no_guest_code() {
    let linked = linked_by("deploy/cli");
    assert!(linked.contains("tender/host"), "{linked:?}");
    assert!(linked.iter().all(|it| layer(it) != "unikernels"), "{linked:?}");
}

#[test]
fn only_the_list_of_drivers_names_a_nic_s_crate() {
    let imports = imports();
    let drivers = imports["drivers/list"].iter().filter(|&it| it != "drivers/dma");
    let drivers = Vec::from_iter(drivers.chain([&"drivers/ixgbe".to_owned()]).cloned());
    for driver in drivers {
        let users = imports.iter().filter(|(_, imported)| imported.contains(&driver));
        assert_eq!(Vec::from_iter(users.map(|(user, _)| user)), ["drivers/list"], "{driver}");
    }
}

#[test]
fn a_client_of_the_switch_does_not_link_the_switch() {
    let forbidden: [(&str, &[&str]); 3] = [
        ("netstack/attach", &["switch", "switchd", "stack", "tcp"]),
        ("netstack/sockets", &["switch", "switchd"]),
        ("deploy/launch", &["switch", "switchd"]),
    ];
    for (client, names) in forbidden {
        let linked = linked_by(client);
        assert!(linked.contains("netstack/wire"), "{client} links {linked:?}");
        for name in names {
            assert!(!linked.contains(&format!("netstack/{name}")), "{client} links {name}");
        }
    }
}

#[test]
fn the_drivers_and_the_protocol_logic_do_not_use_std() {
    for folder in [
        "drivers/dma",
        "drivers/gigabit",
        "drivers/intel",
        "drivers/ixgbe",
        "drivers/list",
        "drivers/ring",
        "drivers/virtio",
        "netstack/discovery",
        "netstack/stack",
        "netstack/switch",
        "netstack/tcp",
        "netstack/wire",
    ] {
        let text = crate::text(format!("{folder}/src/lib.rs").as_ref());
        let is_no_std = |line| ["#![no_std]", "#![cfg_attr(not(test), no_std)]"].contains(&line);
        assert!(text.lines().any(is_no_std), "{folder}");
    }
}
