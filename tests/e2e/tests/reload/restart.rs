//! Guests that die, and connections that are cut.

use std::io::ErrorKind;

use pinnace_e2e::{Client, Process, Testbed, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Setup, image_status, publish};

fn kill_all(server: &Process, name: &str) {
    for id in server.descendants(name) {
        kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::KILL).unwrap();
    }
}

#[track_caller]
fn assert_reset(mut client: Client) {
    assert_eq!(client.read_to_end().err().map(|it| it.kind()), Some(ErrorKind::ConnectionReset));
}

#[test]
fn connections_are_reset_when_the_grace_runs_out_and_at_a_second_signal() {
    for network in ["published", "tap", "switch"] {
        let setup = Setup::new(network);
        let (server, download) = (setup.serve("--grace 1"), setup.download());
        publish(&setup.pair.host, "two");
        server.signal(Signal::HUP);
        server.wait_for("warning: the replaced guest had not finished after 1 s");
        assert_reset(download);

        let download = setup.download();
        server.stop().assert(1, &["had not finished after 1 s"]);
        assert_reset(download);

        let (server, download) = (setup.serve(""), setup.download());
        server.signal(Signal::INT);
        server.wait_for("Finishing open connections");
        server.stop().assert(1, &["second signal"]);
        assert_reset(download);
    }
}

#[test]
fn a_guest_that_dies_resets_its_clients_and_is_started_again_from_the_image_that_served() {
    for network in ["published", "tap", "switch", "replicas"] {
        let setup = Setup::new(network);
        let (bed, server) = (&setup.pair.host, setup.serve("--restart"));
        let count = if network == "replicas" { 2 } else { 1 };
        bed.write("text.img", "text");
        publish(bed, "text");
        for (round, victim) in (1..).zip(["pinnace-guest", "pinnace-super"]) {
            eventually("each guest", || {
                (server.descendants("pinnace-guest").len() == count).then_some(())
            });
            let (download, mut idle) = (setup.download(), setup.connect());
            assert_eq!(idle.get("/").status, 200);
            if count > 1 {
                // A reset is exact only once the client's delayed ACK has been sent. Before that it
                // relies on the client's next segment, which is lost if it goes to a dead replica.
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            kill_all(&server, victim);
            [download, idle].into_iter().for_each(assert_reset);
            server.wait_for_count("Starting the guest again", round * count);
            eventually("the page", || {
                let line = format!("curl --silent --max-time 1 {}", setup.address);
                (setup.clients().run(&line).text == "one").then_some(())
            });
        }
        eventually("the restarts", || (image_status(bed)["restarts"] == 2 * count).then_some(()));
        server.stop().assert(0, &["the guest was killed by signal 9"]);
    }
}

#[test]
fn without_restart_a_death_resets_clients_and_ends_the_command() {
    let setup = Setup::new("tap");
    let (server, download) = (setup.serve(""), setup.download());
    kill_all(&server, "pinnace-guest");
    server.wait().assert(1, &["killed by signal 9"]);
    assert_reset(download);
}

#[test]
fn the_delay_doubles_and_a_reload_ends_it_and_a_mistake_in_the_flags_is_not_repeated() {
    let bed = Testbed::new();
    bed.build_misbehaving_guest("panic");
    publish(&bed, "panic");
    let server = bed.start("pinnace run site.img --restart");
    for delay in ["0.1", "0.2", "0.4", "0.8", "1.6"] {
        server.wait_for(&format!("Starting the guest again in {delay} s"));
    }
    bed.run_ok("pinnace build site -o site.img");
    bed.run_ok("pinnace reload");
    assert_eq!(bed.curl("127.0.0.1:8080").status, 200);
    bed.assert_fails("pinnace run site.img --restart", 1, &["cannot listen"]);
    bed.assert_fails("pinnace run site.img --restart --publish 0:80 --mem 1", 1, &["too little"]);
    server.stop().assert(0, &[]);
}
