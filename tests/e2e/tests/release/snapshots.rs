//! Flags, metrics and JSON keys include all of those that the release had.

use std::{collections::BTreeSet, env, fs};

use pinnace_e2e::{
    GUEST, Process, TAP_FLAGS, Testbed,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
};
use serde_json::Value;

use crate::{fixture, prepare_settings, unpack};

/// Checks that `found` has every line of the snapshot. `PINNACE_RECORD` writes the snapshot first.
#[track_caller]
pub fn assert_superset(snapshot: &str, found: impl IntoIterator<Item = String>) {
    let (path, found) = (fixture(&format!("snapshots/{snapshot}.txt")), BTreeSet::from_iter(found));
    if env::var_os("PINNACE_RECORD").is_some() {
        fs::write(&path, String::from_iter(found.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    let released = fs::read_to_string(&path).unwrap();
    let missing = Vec::from_iter(released.lines().filter(|&line| !found.contains(line)));
    assert!(!released.is_empty() && missing.is_empty(), "gone from {snapshot}: {missing:#?}");
}

/// The path of each key in `value`, and the type of each value that is not null.
pub fn json_keys(path: &str, value: &Value) -> Vec<String> {
    let inner = match value {
        Value::Null => Vec::new(),
        Value::Bool(_) => vec![format!("{path}: boolean")],
        Value::Number(_) => vec![format!("{path}: number")],
        Value::String(_) => vec![format!("{path}: string")],
        Value::Array(items) => {
            items.iter().flat_map(|item| json_keys(&format!("{path}[]"), item)).collect()
        }
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, item)| json_keys(&format!("{path}.{key}"), item))
            .collect(),
    };
    [vec![path.to_owned()], inner].concat()
}

/// From the help of `command` and its subcommands: each flag, whether it takes a value, and the
/// values that are listed for it. The names of placeholders and the prose are free to change.
fn flags(bed: &Testbed, command: &str) -> Vec<String> {
    let help = bed.run_ok(&format!("{command} --help"));
    let (mut found, mut section, mut flag) = (vec![command.to_owned()], "", String::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        // Two spaces part a name from its description.
        let name = text.split("  ").next().unwrap();
        if indent == 0 {
            (section, flag) = (text, String::new());
        } else if section == "Commands:" && indent == 2 && name != "help" {
            found.extend(flags(bed, &format!("{command} {name}")));
        } else if indent <= 6 && text.starts_with('-') {
            let value = if name.contains(['<', '=']) { " VALUE" } else { "" };
            for spelling in name.split(", ").filter(|it| it.starts_with('-')) {
                flag = format!(" {}", spelling.split([' ', '=']).next().unwrap());
                found.push(format!("{command}{flag}{value}"));
            }
        } else if let Some((value, _)) = text.strip_prefix("- ").and_then(|it| it.split_once(':')) {
            found.push(format!("{command}{flag} {value}"));
        }
        if let Some((_, values)) = text.split_once("[possible values: ") {
            let values = values.split(']').next().unwrap().split(", ");
            found.extend(values.map(|value| format!("{command}{flag} {value}")));
        }
    }
    found
}

/// Each family's type, and each series with its labels but not its value, after `source`.
fn metrics(bed: &Testbed, source: &str, address: &str) -> Vec<String> {
    let response = bed.curl(&format!("{address}/metrics"));
    let (status, text) = response.status_and_text();
    assert_eq!(status, 200);
    let without_pid = |series: &str| match series.split_once("pid=\"") {
        Some((before, after)) => format!("{before}pid{}", after.split_once('"').unwrap().1),
        None => series.to_owned(),
    };
    let entries = text.lines().filter_map(|line| match line.strip_prefix("# ") {
        Some(comment) => comment.strip_prefix("TYPE ").map(str::to_owned),
        None => Some(without_pid(line.rsplit_once(' ')?.0)),
    });
    entries.map(|entry| format!("{source}: {entry}")).collect()
}

/// The names of the counters that SIGUSR1 prints.
fn counters(server: &Process) -> impl Iterator<Item = String> + use<> {
    server.counters().into_keys()
}

#[test]
fn every_subcommand_keeps_its_flags() {
    assert_superset("flags", flags(&Testbed::new(), "pinnace"));
}

#[test]
fn inspect_keeps_its_keys_for_old_and_new_images() {
    let bed = Testbed::new();
    prepare_settings(&bed);
    unpack(&bed, "tls.img");
    // The optional keys need baked keys, a proxy to the host and a file worth compressing.
    let settings = String::from_utf8(bed.read("settings/pinnace.toml")).unwrap();
    bed.write("settings/pinnace.toml", settings.replace("10.0.0.1:3000", "127.0.0.1:3000"));
    bed.write("settings/site/long.txt", "words ".repeat(1000));
    bed.run_ok("pinnace build settings -o new.img --bake-keys");
    let keys = |image: &str| {
        let report = bed.run_ok(&format!("pinnace inspect {image}.img --json"));
        json_keys(image, &serde_json::from_str(&report).unwrap())
    };
    assert_superset("inspect-json", [keys("tls"), keys("new")].concat());
}

#[test]
fn a_guest_keeps_its_metrics_counters_and_log_keys() {
    let bed = Testbed::new();
    prepare_settings(&bed);
    let server = bed.serve(&format!("settings {TAP_FLAGS} --metrics 9300"));
    server.wait_for("Serving on https://");
    bed.curl(&format!("--cacert root.pem --referer here https://{GUEST}:4443/api"));
    let entry = serde_json::from_str(&format!("{{{}", server.wait_for("\n{"))).unwrap();
    assert_superset("access-log-json", json_keys("entry", &entry));
    let in_guest = metrics(&bed, "guest", &format!("{GUEST}:9101"));
    assert_superset("guest-metrics", [in_guest, metrics(&bed, "host", "127.0.0.1:9300")].concat());

    let published = bed.serve("site");
    assert_superset("counters", counters(&server).chain(counters(&published)));
}

#[test]
fn the_switch_keeps_its_metrics() {
    let pair = HostPair::new();
    pair.host.run_ok("ip address flush tap0");
    let uplinks = "--uplink xdp:eth0 --uplink tap:tap0,ip=10.0.0.2/24";
    let _switch = pair.start_switch(&format!("{uplinks} --metrics 9200"));
    let _server = pair.host.serve(&format!("site {SWITCH_FLAGS}"));
    assert_eq!(pair.get_page(SHARED), "home\n");
    assert_superset("switch-metrics", metrics(&pair.host, "switch", "127.0.0.1:9200"));
}
