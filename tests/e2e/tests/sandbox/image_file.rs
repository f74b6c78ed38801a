//! What happens to a running guest when its image file is replaced or overwritten.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
};

use pinnace_e2e::{
    Client, GUEST, Process, TAP_FLAGS, Testbed, eventually, random_bytes, status_field,
    switch::{HostPair, SWITCH_FLAGS},
};

/// A site of this size is always copied.
const SMALL: usize = 1 << 20;
/// A site of this size is leased, or else copied.
const MEDIUM: usize = 4 << 20;
/// A site of this size is leased, or else watched.
const LARGE: usize = 33 << 20;

const STOPPED: &str = "the guest was stopped, because its image file was opened for writing";

/// Builds `new.img`, and `site.img` with a file of `len` bytes, which is returned.
fn build_images(bed: &Testbed, len: usize) -> Vec<u8> {
    let contents = random_bytes(len);
    bed.write("site/file", &contents);
    bed.write("new/index.html", "new\n");
    bed.run_ok("pinnace build site -o site.img");
    bed.run_ok("pinnace build new -o new.img");
    contents
}

fn serve(bed: &Testbed) -> Process {
    bed.serve(&format!("site.img {TAP_FLAGS}"))
}

#[track_caller]
fn assert_serves(contents: &[u8]) {
    let mut client = Client::connect((GUEST, 80));
    assert_eq!(client.get("/").status_and_text(), (200, "home\n"));
    assert!(client.get("/file").body == contents);
}

fn maps_the_image_file(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("site.img")
}

fn has_exited(pid: u32) -> bool {
    status_field(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

/// The kernel refuses a lease while this is open, as it does for another user's file.
fn prevent_lease(bed: &Testbed) -> File {
    File::options().write(true).open(bed.path("site.img")).unwrap()
}

#[test]
fn a_small_site_is_served_unchanged_after_its_file_is_overwritten() {
    let bed = Testbed::new();
    let contents = build_images(&bed, SMALL);
    let server = serve(&bed);
    bed.run_ok("cp new.img site.img");
    assert_serves(&contents);
    bed.run_ok("truncate -s 0 site.img");
    assert_serves(&contents);
    server.stop().assert(0, &[]);
}

#[test]
fn a_large_site_is_mapped_and_its_file_can_be_read_and_replaced_by_renaming() {
    let bed = Testbed::new();
    let contents = build_images(&bed, MEDIUM);
    let server = serve(&bed);
    assert!(maps_the_image_file(server.child("pinnace-guest")));
    for line in ["cp site.img backup.img", "chmod 600 site.img", "pinnace build new -o site.img"] {
        bed.run_ok(line);
        assert_serves(&contents);
    }
    // This is another file under the same name.
    bed.run_ok("cp backup.img site.img");
    assert_serves(&contents);
    server.stop().assert(0, &[]);
}

#[test]
fn writing_to_a_large_image_stops_the_guest_and_then_succeeds() {
    let bed = Testbed::new();
    build_images(&bed, MEDIUM);
    bed.run_ok("cp site.img backup.img");
    for line in ["dd if=new.img of=site.img conv=notrunc", "cp new.img site.img"] {
        bed.run_ok("cp backup.img site.img");
        let server = serve(&bed);
        let children = [server.child("pinnace-guest")];
        bed.run_ok(line);
        assert!(children.into_iter().all(has_exited));
        server.wait().assert(1, &[STOPPED, "by renaming"]);
        assert!(bed.read("site.img").starts_with(&bed.read("new.img")));
    }
}

#[test]
fn the_guest_is_stopped_before_the_write_even_while_the_supervisor_cannot_run() {
    let bed = Testbed::new();
    build_images(&bed, MEDIUM);
    let (server, before) = (serve(&bed), bed.read("site.img"));
    let (guest, mut reader) =
        (server.child("pinnace-guest"), File::open(bed.path("site.img")).unwrap());
    let supervisor = server.child("pinnace-super");
    bed.run_ok(&format!("kill -STOP {supervisor}"));
    let is_stopped = || status_field(supervisor, "State").unwrap().starts_with('T');
    eventually("the supervisor to stop", || is_stopped().then_some(()));

    let writer = bed.start("cp new.img site.img");
    eventually("the guest to end", || has_exited(guest).then_some(()));
    let mut after = Vec::new();
    reader.read_to_end(&mut after).unwrap();
    assert!(after == before && writer.is_alive());

    bed.run_ok(&format!("kill -CONT {supervisor}"));
    server.wait().assert(1, &[STOPPED]);
    writer.wait().assert(0, &[]);
}

#[test]
fn writing_to_a_large_image_stops_every_replica() {
    let pair = HostPair::new();
    build_images(&pair.host, MEDIUM);
    pair.host.run_ok("ip address flush tap0");
    let _switch = pair.start_switch("--uplink tap:tap0,ip=10.0.0.2/24");
    let server = pair.host.serve(&format!("site.img {SWITCH_FLAGS} --replicas 3"));
    // The host itself is the first endpoint.
    let endpoints = || pair.status()["endpoints"].as_array().unwrap().len();
    eventually("every replica", || (endpoints() == 4).then_some(()));
    pair.host.run_ok("cp new.img site.img");
    let output = server.wait();
    output.assert(1, &[]);
    assert_eq!(output.text.matches(STOPPED).count(), 3, "{}", output.text);
}

#[test]
fn without_a_lease_a_medium_site_is_copied() {
    let bed = Testbed::new();
    let contents = build_images(&bed, MEDIUM);
    let (writer, server) = (prevent_lease(&bed), serve(&bed));
    writer.set_len(0).unwrap();
    assert_serves(&contents);
    assert!(!server.text().contains("warning"), "{}", server.text());
}

#[test]
fn without_a_lease_a_large_site_is_warned_of_and_the_first_change_stops_the_guest() {
    let bed = Testbed::new();
    let contents = build_images(&bed, LARGE);
    let writer = prevent_lease(&bed);
    let changes: [fn(&File) -> std::io::Result<()>; 2] =
        [|file| file.write_all_at(b"\x7f", 0), |file| file.set_len(0)];
    for change in changes {
        let server = serve(&bed);
        assert!(maps_the_image_file(server.child("pinnace-guest")));
        assert_serves(&contents);
        change(&writer).unwrap();
        server.wait().assert(1, &["warning: cannot take a lease on the image file", STOPPED]);
    }
}
