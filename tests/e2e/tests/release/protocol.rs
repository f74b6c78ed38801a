//! The switch's protocol as the release's clients speak it. The messages are written out as JSON,
//! so a change to the types of `pinnace-attach` cannot change both sides at once.

use std::{
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixDatagram,
    },
};

use pinnace_attach::{Line, send_to};
use pinnace_e2e::{TIMEOUT, switch::HostPair};
use rustix::{
    event::{EventfdFlags, eventfd},
    fs::{self, MemfdFlags, SealFlags},
    net::{SendFlags, SocketAddrUnix},
};
use serde_json::{Value, json};

use crate::snapshots::{assert_superset, json_keys};

/// Sends a client's first message, and returns the socket on which the switch replies.
fn request(pair: &HostPair, message: &Value, descriptors: &[BorrowedFd<'_>]) -> Line {
    let (ours, theirs) = Line::pair().unwrap();
    let address = SocketAddrUnix::new(pair.host.path("switch.socket")).unwrap();
    let descriptors = [&[theirs.as_fd()], descriptors].concat();
    let (socket, bytes) = (UnixDatagram::unbound().unwrap(), message.to_string());
    send_to(socket, Some(&address), bytes.as_bytes(), &descriptors, SendFlags::empty()).unwrap();
    ours
}

fn reply(control: &Line) -> (Value, Vec<OwnedFd>) {
    control.wait(TIMEOUT).unwrap()
}

/// Asks to join. Returns the control socket, the ring and the doorbell that wakes the switch.
fn attach(pair: &HostPair, fields: Value) -> (Line, File, OwnedFd) {
    let ring = File::from(fs::memfd_create("ring", MemfdFlags::ALLOW_SEALING).unwrap());
    ring.set_len(3 * 4096).unwrap();
    fs::fcntl_add_seals(&ring, SealFlags::SHRINK).unwrap();
    let doorbell = eventfd(0, EventfdFlags::NONBLOCK).unwrap();
    let control = request(pair, &json!({ "Attach": fields }), &[ring.as_fd(), doorbell.as_fd()]);
    (control, ring, doorbell)
}

/// Asks for the status, which comes in a file.
fn status(pair: &HostPair) -> Value {
    let (message, mut descriptors) = reply(&request(pair, &json!("Status"), &[]));
    assert_eq!(message, "Status");
    serde_json::from_reader(File::from(descriptors.pop().unwrap())).unwrap()
}

#[test]
fn every_request_and_order_is_understood_and_answered_in_the_same_words() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let narrow = json!({
        "protocol": 17, "port": 53, "address": "192.0.2.50", "remote": "192.0.2.0/24", "remote_port": 5353
    });
    let (web, grant) =
        (json!({ "protocol": 6, "port": 80 }), json!({ "protocol": 6, "port": 3000 }));
    let (control, _ring, _doorbell) = attach(
        &pair,
        json!({
            "version": 1, "name": "client", "uplink": "eth0", "addresses": ["192.0.2.50"],
            "rules": [web], "group": "web", "grants": [grant], "no_offloads": true
        }),
    );
    let (welcome, descriptors) = reply(&control);
    assert_eq!(descriptors.len(), 1, "{welcome}");
    let network = &welcome["Welcome"];
    assert_eq!((&network["mtu"], &network["alias"]), (&json!(1500), &json!("169.254.77.1")));
    assert_eq!(network["addresses"][0], "192.0.2.2/24");

    let order = |message: Value| {
        control.send(&message, &[]).unwrap();
        reply(&control).0
    };
    for message in [json!({ "Claim": narrow }), json!({ "Release": web }), json!("Leave")] {
        assert_eq!(order(message), "Done");
    }
    let refused = order(json!({ "Claim": { "protocol": 6, "port": 0 } }));
    assert!(refused["Refused"].is_string(), "{refused}");

    let status = status(&pair);
    let endpoint = &status["uplinks"][0]["endpoints"][1];
    for (key, expected) in [
        ("name", json!("client")),
        ("kind", json!("ring")),
        ("addresses", json!(["192.0.2.50"])),
        ("group", json!("web")),
        ("rules", json!([narrow])),
        ("grants", json!([grant])),
        ("leaving", json!(true)),
    ] {
        assert_eq!(endpoint[key], expected, "{key}");
    }
    let printed = pair.host.run_ok("pinnace status --socket switch.socket --json");
    let printed = serde_json::from_str(&printed).unwrap();
    let replies =
        [("reply", welcome), ("reply", refused), ("status", status), ("status --json", printed)];
    assert_superset("switch-json", replies.iter().flat_map(|(name, value)| json_keys(name, value)));
}

#[test]
fn a_client_may_send_only_its_version_and_is_told_when_it_is_evicted() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let (control, ring, doorbell) = attach(&pair, json!({ "version": 1 }));
    assert!(reply(&control).0["Welcome"].is_object());

    // This word is the client's write position, which must be a multiple of 16.
    rustix::io::pwrite(&ring, &1u32.to_le_bytes(), 4 * 64).unwrap();
    rustix::io::write(&doorbell, &1u64.to_ne_bytes()).unwrap();
    assert!(reply(&control).0["Evicted"].is_string());
}
