//! `tests/run` picks test programs by name, so a new one could go unrun.

#[test]
fn every_test_program_on_the_host_is_in_the_unit_suite() {
    let script = crate::text("tests/run".as_ref());
    let list = script.lines().find_map(|line| line.strip_prefix("host_test_programs=(")).unwrap();
    let listed = Vec::from_iter(list.trim_end_matches(')').split(' '));
    let metadata = crate::metadata();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let targets = packages
        .filter(|package| package["name"] != "pinnace-e2e")
        .flat_map(|package| package["targets"].as_array().unwrap());
    let programs = targets.filter(|it| it["kind"][0] == "test").flat_map(|it| it["name"].as_str());
    assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(programs)), listed);
}
