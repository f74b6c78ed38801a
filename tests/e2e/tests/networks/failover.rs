//! Routers that fail: a pair under keepalived, and a pair that radvd advertises.

use pinnace_e2e::{Process, Testbed, eventually};

use crate::{FAR, assert_routed, bridge, guest, ipv6::radvd, join, router, wait_until};

fn keepalived(bed: &Testbed, priority: u8) -> Process {
    let instance = |name, id, address| {
        format!(
            "vrrp_instance {name} {{\ninterface eth0\nvirtual_router_id {id}\npriority {priority}\nadvert_int 0.2\nvirtual_ipaddress {{\n{address}\n}}\n}}\n"
        )
    };
    bed.write(
        "keepalived.conf",
        [
            "global_defs {\nvrrp_version 3\n}\n".into(),
            instance("four", 4, "10.0.0.254/24"),
            instance("six", 6, "fe80::254/64"),
        ]
        .concat(),
    );
    let [config, first, second] =
        ["keepalived.conf", "pid", "vrrp.pid"].map(|name| bed.path(name).display().to_string());
    bed.start(&format!("keepalived --dont-fork --dont-respawn --log-console --no-syslog --vrrp -f {config} -p {first} -r {second}"))
}

#[test]
fn keepaliveds_backup_gets_the_very_next_packet() {
    let bed = router();
    bridge(&bed, "");
    let routers =
        [("one", ["10.0.0.11/24", "fd00::11/64"]), ("two", ["10.0.0.12/24", "fd00::12/64"])]
            .map(|(port, addresses)| join(&bed, port, &addresses));
    let guest =
        guest(&bed, "--ip 10.0.0.2/32 --gateway 10.0.0.254 --ip fd00::2/64 --gateway fe80::254");
    guest.wait_for("Serving on");
    let mut previous: Option<Process> = None;
    for (router, priority) in routers.iter().zip([200, 100]) {
        let daemon = keepalived(router, priority);
        previous.replace(daemon).map(Process::stop);
        ["10.0.0.254", "fe80::254"].into_iter().for_each(|it| wait_until(router, "ip address", it));
        previous.as_ref().unwrap().wait_for_count("Entering MASTER", 2);
        // Only this router has the client, so a reply that goes to the other is lost.
        for (client, host) in FAR.into_iter().zip(["10.0.0.2", "fd00::2"]) {
            router.run_ok(&format!("ping -c 1 -w 4 -I {client} {host}"));
        }
    }
    previous.map(Process::stop);
}

#[test]
fn the_second_of_two_advertising_routers_is_used_when_the_first_dies() {
    let bed = router();
    bridge(&bed, "");
    let [first, second] = [("one", "2001:db8::a/64"), ("two", "2001:db8::b/64")]
        .map(|(port, address)| join(&bed, port, &[address]));
    let _daemons = [(&first, "high"), (&second, "medium")].map(|(router, preference)| {
        radvd(router, "eth0", &format!("AdvDefaultPreference {preference};"))
    });
    let (guest, host) = (guest(&bed, ""), "[2001:db8::ff:fe00:2]");
    guest.wait_for(&format!("Serving on http://{host}"));
    assert_routed(&first, host);
    bed.run_ok("ip link set one nomaster");
    eventually("the second router", || {
        second
            .run(&format!("curl -qsg --max-time 10 --interface {} {host}", FAR[1]))
            .status
            .filter(|&it| it == 0)
    });
}
