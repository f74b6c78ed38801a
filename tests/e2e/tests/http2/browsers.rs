//! A page with many parts and a WebSocket, in browsers. Firefox runs in the `clients` suite.

use std::net::TcpListener;

use pinnace_e2e::{Process, Testbed, eventually, random_bytes};
use tungstenite::Message;

use crate::serve;

/// It fetches 200 files at once, and reports over a WebSocket how many bytes came. It then sends the
/// upstream's answer back.
const PAGE: &str = r#"<!doctype html><script type="module">
    const get = async number => (await (await fetch(`/part.bin?${number}`)).arrayBuffer()).byteLength;
    const lens = await Promise.all([...Array(200).keys()].map(get));
    const socket = new WebSocket(`wss://${location.host}/socket`);
    socket.onopen = () => socket.send(lens.reduce((sum, len) => sum + len));
    socket.onmessage = event => socket.send(event.data);
</script>"#;

/// Has `browser` load the page, with the test's root in the NSS database in `profile`.
fn check(profile: &str, browser: &str) {
    let bed = Testbed::new();
    bed.write("site/index.html", PAGE);
    bed.write("site/part.bin", random_bytes(100_000));
    let listener = TcpListener::bind("10.0.0.1:3000").unwrap();
    let server = serve(&bed, "route = [{ path = '/socket', proxy = 'http://10.0.0.1:3000' }]");
    bed.trust_root_in(profile);
    // An address that appears later is a change of network, at which a browser gives up.
    eventually("the link-local address", || {
        bed.run_ok("ip -6 address show dev tap0 scope link -tentative")
            .contains("fe80")
            .then_some(())
    });
    let _browser = Process::start(
        bed.command(&format!("{browser} https://10.0.0.2/")).env("HOME", bed.path("")),
    );
    server.wait_for_count("HTTP/2.0\" 200 100000", 200);
    let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("20000000"));
    socket.send(Message::text("again")).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("again"));
    server.wait_for("\"GET /socket HTTP/1.1\" 101");
}

#[test]
fn chromium_loads_over_http_2_and_still_gets_a_websocket() {
    check(
        ".pki/nssdb",
        "chromium --headless --no-sandbox --disable-gpu --no-first-run --no-proxy-server \
         --disable-background-networking --disable-component-update --user-data-dir=profile \
         --remote-debugging-port=0",
    );
}

mod extra {
    #[test]
    fn firefox_loads_over_http_2_and_still_gets_a_websocket() {
        super::check("profile", "firefox-esr --headless --profile profile");
    }
}
