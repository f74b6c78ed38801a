//! What the server accepts, and what it refuses.

use pinnace_http::Error;

use crate::harness::{MAX_BODY, answer, run_script, statuses};

fn post(headers: &str, body: &str) -> String {
    format!("POST /echo HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n{body}")
}

fn chunked(body: &str) -> String {
    post("Transfer-Encoding: chunked", body)
}

#[test]
fn pipelined_requests_are_answered_in_order_however_many() {
    let input: String =
        (0..2000).map(|n| format!("GET /{n} HTTP/1.1\r\nHost: a\r\n\r\n")).collect();
    let output = answer(&input);
    let paths = output
        .split("Some(\"a\") /")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap().parse::<u32>().unwrap());
    assert!(paths.eq(0..2000));
}

#[test]
fn bodies_are_read_whether_sized_or_chunked() {
    let long = "0123456789".repeat(5000);
    for (request, body) in [
        (post("Content-Length: 5", "hello\r\n"), "hello"),
        (post("Content-Length: 50000", &long), &long),
        (chunked("2\r\nhe\r\n003 ; a=\"b\"\r\nllo\r\n0\r\nTrailer: x\r\n\r\n"), "hello"),
        (chunked(&format!("C350\r\n{long}\r\n0\r\n\r\n")), &long),
    ] {
        assert!(answer(&request).ends_with(&format!("\r\n\r\n{body}")));
        assert_eq!(statuses(&request), [200, 200]);
        assert_eq!(statuses(&request.replace("/echo", "/unread")), [200, 200]);
    }
}

#[test]
fn ambiguous_framing_is_refused_and_ends_the_connection() {
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 5",
        "Content-Length: 5, 5",
        "Content-Length: +5",
        "Content-Length:",
        "Content-Length : 5",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: identity",
        "Transfer-Encoding:",
        "X: folded\r\n Content-Length: 5",
        "Host: b",
    ] {
        let request = post(headers, "0\r\n\r\n");
        assert_eq!(statuses(&request), [400], "{headers}");
        assert!(answer(&request).contains("Connection: close\r\n"));
    }
    for body in [
        "\r\n",
        "g\r\n",
        "0x1\r\n",
        "1\na\r\n0\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "1 \r\na\r\n0\r\n\r\n",
        "1;\na\r\n0\r\n\r\n",
        "0\r\n\n",
    ] {
        assert_eq!(statuses(&chunked(body)), [400], "{body:?}");
        assert_eq!(statuses(&chunked(body).replace("/echo", "/unread")), [200], "{body:?}");
    }
}

#[test]
fn each_malformed_request_gets_its_own_status() {
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a:b:c[,\r\n\r\n", 400),
        ("GET index HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("GET * HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("GET http://user@a/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("\x16\x03\x01", 400),
        ("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        ("PRI * HTTP/2.0\r\n\r\n", 505),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n", 501),
        (&post("Transfer-Encoding: gzip, chunked", ""), 501),
        (&post("Expect: miracles", ""), 417),
    ] {
        assert_eq!(statuses(request), [status], "{request:?}");
    }
}

#[test]
fn every_limit_holds_from_both_sides() {
    let line = |len: usize| format!("GET /{} HTTP/1.1\r\nHost: a\r\n\r\n", "a".repeat(len - 16));
    let head =
        |len: usize| format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "a".repeat(len - 32));
    let headers =
        |count: usize| format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: y\r\n".repeat(count - 1));
    let sized = |len: usize| post(&format!("Content-Length: {len}"), &"a".repeat(len));
    let pieces = |len: usize| {
        chunked(&format!("1\r\na\r\n{:x}\r\n{}\r\n0\r\n\r\n", len - 1, "a".repeat(len - 1)))
    };
    let max_body = usize::try_from(MAX_BODY).unwrap();
    let limits: [(&dyn Fn(usize) -> String, _, _); 5] = [
        (&line, 8192, 414),
        (&head, 16_384, 431),
        (&headers, 100, 431),
        (&sized, max_body, 413),
        (&pieces, max_body, 413),
    ];
    for (request, limit, status) in limits {
        assert_eq!(statuses(&request(limit).repeat(2)), [200; 3], "at {limit}");
        assert_eq!(statuses(&request(limit + 1)), [status], "past {limit}");
    }
    assert_eq!(statuses(&post("Content-Length: 99999999999999999999999", "")), [413]);
    assert_eq!(statuses(&chunked("10000000000000000\r\n")), [413]);
    assert_eq!(statuses(&chunked(&format!("1;{}", "e".repeat(17_000)))), [413]);
}

#[test]
fn a_client_that_expects_continue_is_answered_at_once() {
    let waiting = post("Expect: 100-continue\r\nContent-Length: 2", "");
    let stalled = |request: &str| run_script(request.as_bytes(), Err(Error::TimedOut)).0;
    assert!(stalled(&waiting).starts_with("HTTP/1.1 100 Continue\r\n\r\n"));
    assert_eq!(statuses(&format!("{waiting}ok")), [100, 200, 200]);
    assert_eq!(statuses(&post("Expect: 100-continue", "")), [200, 200]);
    let unread = stalled(&waiting.replace("/echo", "/unread"));
    assert!(unread.starts_with("HTTP/1.1 200") && unread.contains("Connection: close"), "{unread}");
    assert!(stalled(&waiting.replace(": 2", ": 200000")).starts_with("HTTP/1.1 413"));
}

#[test]
fn a_half_sent_request_gets_408_and_an_idle_connection_just_closes() {
    let stalled = |request: &str| run_script(request.as_bytes(), Err(Error::TimedOut)).0;
    assert!(stalled("GET / HT").starts_with("HTTP/1.1 408"));
    assert!(stalled(&post("Content-Length: 5", "he")).starts_with("HTTP/1.1 408"));
    assert_eq!(stalled("") + &stalled("\r\n"), "");
    assert!(answer(&post("Content-Length: 5", "he")).starts_with("HTTP/1.1 400"));
}

#[test]
fn an_absolute_target_names_the_host() {
    assert!(
        answer("GET HTTP://b:81?q=/ HTTP/1.1\r\nHost: a\r\n\r\n")
            .ends_with("Some(\"b:81\") / Some(\"q=/\")")
    );
}

#[test]
fn any_one_wrong_byte_gives_the_same_answer_however_the_input_is_cut() {
    let good = chunked("3;x\r\nabc\r\n0\r\nT: v\r\n\r\n") + &post("Content-Length: 2", "hi");
    for (at, byte) in (0..good.len()).flat_map(|at| b"\0\n\r :f\xff".map(|byte| (at, byte))) {
        let mut input = good.clone().into_bytes();
        input[at] = byte;
        assert!(run_script(&input, Ok(0)).0.starts_with("HTTP/1.1 "));
    }
}
