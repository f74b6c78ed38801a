//! `pinnace status`, `pinnace rollback` and the metrics, across reloads.

use std::{collections::BTreeMap, fs, time::SystemTime};

use pinnace_e2e::{Process, Testbed, status_field, switch::SWITCH_FLAGS, target_path};
use serde_json::Value;

use crate::{Setup, build, image_status, publish, wait_until_drained};

fn hash_of(bed: &Testbed, name: &str) -> String {
    let report: Value =
        serde_json::from_str(&bed.run_ok(&format!("pinnace inspect {name}.img --json"))).unwrap();
    report["hash"].as_str().unwrap().into()
}

fn scrape(bed: &Testbed) -> BTreeMap<String, f64> {
    let response = bed.curl("127.0.0.1:9100/metrics");
    let (status, text) = response.status_and_text();
    assert_eq!(status, 200);
    let samples =
        text.lines().filter(|it| !it.starts_with('#')).filter_map(|it| it.rsplit_once(' '));
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

#[test]
fn counters_carry_over_exactly_and_never_go_back() {
    let setup = Setup::new("tap");
    let (bed, _server) = (&setup.pair.host, setup.serve("--metrics 9100"));
    let mut before = BTreeMap::<String, f64>::new();
    let mut check = || {
        let now = scrape(bed);
        for (series, value) in &before {
            let is_cumulative =
                ["_total", "_bucket", "_count"].iter().any(|it| series.contains(it));
            assert!(!is_cumulative || now[series] >= *value, "{series}");
        }
        before = now.clone();
        now
    };
    assert_eq!(setup.connect().get("/none").status, 404);
    for name in ["two", "one", "two"] {
        let mut old = setup.connect();
        assert_eq!(old.get("/").status, 200);
        check();
        publish(bed, name);
        bed.run_ok("pinnace reload");
        // No scrape sees this request before its guest has ended.
        old.send_get("/");
        let is_late = old.read_to_end().unwrap_or_default().is_empty();
        if is_late {
            setup.page();
        }
        drop(old);
        wait_until_drained(bed);
    }
    let metrics = check();
    let responses = metrics.iter().filter(|(it, _)| it.starts_with("pinnace_http_responses_total"));
    assert_eq!(responses.map(|(_, value)| value).sum::<f64>(), 7.0, "{metrics:?}");
    let info = format!("pinnace_image_info{{name=\"two\",hash=\"{}\"}}", hash_of(bed, "two"));
    assert_eq!((metrics[&info], metrics["pinnace_reloads_total{result=\"success\"}"]), (1.0, 3.0));
    assert_eq!(
        image_status(bed)["start_time"].as_f64(),
        Some(metrics["pinnace_image_start_time_seconds"])
    );
    bed.write("metrics", bed.curl("127.0.0.1:9100/metrics").body);
    let input = fs::File::open(bed.path("metrics")).unwrap().into();
    Process::with_input(&mut bed.command("promtool check metrics"), input).wait().assert(0, &[]);
}

#[test]
fn two_commands_of_one_group_share_a_metrics_port() {
    let setup = Setup::new("switch");
    let bed = &setup.pair.host;
    let [old, _new] = ["one", "two"]
        .map(|name| bed.serve(&format!("{name}.img {SWITCH_FLAGS} --group web --metrics 9100")));
    old.stop().assert(0, &[]);
    assert!(scrape(bed).keys().any(|it| it.starts_with("pinnace_image_info{name=\"two\"")));
    bed.assert_fails("pinnace run one.img --metrics 9100", 1, &["in use"]);
}

#[test]
fn the_status_names_each_image_and_a_rollback_restores_the_one_before() {
    let (bed, now) = (Testbed::new(), || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    bed.assert_fails("pinnace reload", 1, &["no `pinnace run`"]);
    bed.assert_fails("pinnace status", 1, &["no image is running, and no switch"]);
    ["one", "two"].into_iter().for_each(|name| build(&bed, name, ""));
    publish(&bed, "one");
    let (start, server) = (now(), bed.serve("site.img"));
    let status = image_status(&bed);
    assert!((start..=now()).contains(&status["start_time"].as_u64().unwrap()));
    assert_eq!((&status["name"], &status["pid"]), (&"one".into(), &server.id().into()));
    let _other = bed.serve("--publish 0:80");
    bed.run("pinnace status").assert(0, &["Image one", &hash_of(&bed, "one"), "Image welcome"]);
    bed.assert_fails("pinnace reload", 1, &["several", &format!("{} (one)", server.id())]);
    bed.assert_fails("pinnace rollback one", 1, &["no other image has served"]);
    bed.assert_fails("pinnace rollback welcome", 1, &["no image file"]);

    let assert_serves = |name: &str| {
        wait_until_drained(&bed);
        assert_eq!(bed.curl("127.0.0.1:8080").status_and_text(), (200, name));
        assert!(bed.read("site.img") == bed.read(&format!("{name}.img")));
    };
    publish(&bed, "two");
    bed.run_ok("pinnace reload one");
    for name in ["one", "two"] {
        bed.run("pinnace rollback site.img").assert(0, &[&format!("Now serving {name}")]);
        assert_serves(name);
    }
    bed.write("text.img", "text");
    publish(&bed, "text");
    bed.run("pinnace rollback site.img").assert(0, &["Restored", "Nothing has changed"]);
    assert_serves("two");
    bed.run_ok("cp one.img site.img");
    bed.run_ok("pinnace reload site.img");
    bed.run_ok("pinnace rollback site.img");
    assert_serves("two");
    let mut damaged = bed.read("two.img");
    *damaged.last_mut().unwrap() ^= 1;
    bed.write("site.img", damaged);
    bed.run("pinnace rollback site/../site.img").assert(0, &["Nothing has changed"]);
    assert_serves("two");
}

#[test]
fn another_user_sees_the_status_and_can_change_nothing() {
    let bed = Testbed::new();
    fs::copy(target_path("release/pinnace"), bed.path("pinnace")).unwrap();
    build(&bed, "site", "");
    let as_user = |id, line: &str| {
        format!("setpriv --reuid {id} --regid {id} --clear-groups ./pinnace {line}")
    };
    let server = bed.start(&as_user(1000, "run site.img"));
    server.wait_for("Serving on");
    bed.run(&as_user(1001, "status")).assert(0, &["Image site (user 1000"]);
    bed.run(&as_user(1001, &format!("reload {}", server.id()))).assert(1, &["not permitted"]);
    // Root does not write where another user's process tells it to.
    bed.assert_fails("pinnace rollback site", 1, &["no `pinnace run`"]);
    bed.assert_fails(&format!("pinnace rollback {}", server.id()), 1, &["another user"]);
    bed.run(&as_user(1000, "reload")).assert(0, &["Nothing has changed"]);
}

#[test]
fn a_manager_that_may_not_signal_its_children_still_reloads_and_leaves_none_behind() {
    let bed = Testbed::new();
    build(&bed, "site", "");
    let pinnace = target_path("release/pinnace");
    let flags = format!("{} --metrics 9100", pinnace_e2e::TAP_FLAGS);
    let server = bed
        .start(&format!("setpriv --bounding-set -kill {} run site.img {flags}", pinnace.display()));
    server.wait_for("Serving on");
    build(&bed, "site", "http.port = 8000");
    bed.run("pinnace reload").assert(0, &["Now serving"]);
    let ids = server.process_tree();
    drop(server);
    pinnace_e2e::eventually("every process to end", || {
        ids.iter()
            .all(|&id| status_field(id, "State").is_none_or(|it| it.starts_with('Z')))
            .then_some(())
    });
}
