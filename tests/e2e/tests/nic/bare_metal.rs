//! Images that find the NIC by themselves.

use pinnace_e2e::{GUEST, Testbed};

use crate::{assert_only_violations, download, flap_link, pack_site};

#[test]
fn an_image_serves_through_the_nic_and_survives_a_link_flap() {
    let bed = Testbed::new();
    pack_site(&bed);
    let model = bed.start_nic_model("sfp");
    let machine = bed.boot_with_nic("site.img", "ip=10.0.0.2/24 ip=fd00::2/64");
    assert_eq!(machine.wait_for("Intel 82599 ").trim(), "00:1b:21:12:34:56 at 01:00.0");
    machine.wait_for("The link is up at 10000 Mbit/s");
    download(&bed, GUEST);
    flap_link(&bed, |words| drop(machine.wait_for(words)));
    download(&bed, "[fd00::2]");
    drop(machine);
    let output = model.wait();
    assert_only_violations(&output.text, &[]);
    assert!(!output.text.contains(" 0 interrupts"), "{}", output.text);
}

#[test]
fn the_generator_sends_frames_that_tshark_accepts_and_shows_its_rate() {
    let bed = Testbed::new();
    bed.build_guest("generate");
    let model = bed.start_nic_model("backplane");
    let mut tshark =
        bed.command("tshark -i tap0 -c 100 -o ip.check_checksum:TRUE -T fields -f udp");
    let tshark = pinnace_e2e::Process::start(tshark.args([
        "-e",
        "ip.checksum.status",
        "-e",
        "frame.len",
        "-e",
        "ip.dst",
    ]));
    tshark.wait_for("Capturing on");
    let machine = bed.boot_with_nic("generate.img", "");
    assert_eq!(tshark.wait().text.matches("1\t60\t198.19.0.1\n").count(), 100);
    // The first report may be of a second in which the link was still down.
    pinnace_e2e::eventually("a report of frames that were sent", || {
        let is_sending = |rate: &str| rate.contains(" frames/s (") && !rate.starts_with('0');
        machine.text().split(", out ").skip(1).any(is_sending).then_some(())
    });
    drop(machine);
    assert_only_violations(&model.wait().text, &[]);
}
