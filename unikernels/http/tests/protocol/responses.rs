//! How responses are framed.

use pinnace_http::Error;

use crate::harness::{answer, run_script, statuses};

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

#[test]
fn a_stream_is_chunked_sized_or_ended_by_closing() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\nd\r\n and then two\r\n0\r\n\r\n";
    assert_eq!(answer(&get("/stream")), chunked);
    assert_eq!(
        answer(&get("/stream?16")),
        "HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\none and then two"
    );
    let old = answer("GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    assert_eq!(old, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\none and then two");
}

#[test]
fn head_and_204_have_no_body() {
    let head = |path| answer(&get(path).replace("GET", "HEAD"));
    assert_eq!(head("/stream?16"), "HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n");
    assert_eq!(head("/stream"), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    assert!(head("bad").ends_with("Connection: close\r\n\r\n"));
    assert_eq!(answer(&get("/empty")), "HTTP/1.1 204 No Content\r\n\r\n");
}

#[test]
fn connections_persist_as_each_version_says() {
    assert_eq!(statuses("GET / HTTP/1.0\r\n\r\n"), [200]);
    assert_eq!(statuses("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"), [200, 200]);
    assert_eq!(statuses("GET / HTTP/1.1\r\nHost: a\r\nConnection: te, Close\r\n\r\n"), [200]);
}

#[test]
fn a_handler_cannot_split_a_response_or_misstate_its_length() {
    for path in ["/split", "/framing"] {
        assert_eq!(statuses(&get(path)), [500]);
        assert!(!answer(&get(path)).contains("Cookie"));
    }
    for path in ["/stream?15", "/stream?17"] {
        assert_eq!(run_script(get(path).as_bytes(), Ok(0)).1, Err(Error::WrongLength));
    }
}

#[test]
fn a_control_byte_is_found_at_every_position_in_a_value() {
    for (len, byte) in (1..20).flat_map(|len| (0..=255u8).map(move |byte| (len, byte))) {
        for (position, filler) in (0..len).flat_map(|at| [b' ', b'~', 0xff].map(|it| (at, it))) {
            let mut value = vec![filler; len];
            value[position] = byte;
            let is_allowed = byte == b'\t' || !byte.is_ascii_control();
            assert_eq!(pinnace_http::headers::is_settable("Name", &value), is_allowed, "{value:?}");
        }
    }
}
