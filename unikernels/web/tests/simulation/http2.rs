//! HTTP/2 towards clients: how it begins, its responses, flow control, timeouts and the drain.

use pinnace_abi::ToGuest;
use pinnace_runtime::time;

use crate::harness::{
    Connection, End, MARGIN, OK, Project, Server, TlsClient, Upstream, http2::*, pattern, seconds,
    sleep_almost,
};

pub const PROJECT: &str = "
    http = { h2c = true, access_log = 'combined', health = '/healthz', max_body = 100_000_000 }
    https = { redirect = false }
    route = [
        { path = '/api', proxy = 'http://10.0.0.1:3000' },
        { path = '/grpc', proxy = 'h2c://10.0.0.1:3000' },
        { path = '/moved', redirect = '/new', headers = { X-Route = ' a ', Keep-Alive = 'x' } },
    ]";
pub const LARGE: usize = 1 << 20;

pub fn simulate(test: impl AsyncFnOnce(Server) + 'static) {
    Project::new(PROJECT).file("large", pattern(LARGE)).simulate(test);
}

/// How many bytes of DATA `frames` have for a stream.
pub fn data_len(frames: &[Frame], stream: u32) -> usize {
    let len = |frame: &Frame| match frame {
        Frame::Data(id, bytes, _) if *id == stream => bytes.len(),
        _ => 0,
    };
    frames.iter().map(len).sum()
}

#[test]
fn https_offers_it_unless_that_is_turned_off() {
    for (settings, expected) in [("[https]", "h2"), ("https.http2 = false", "http/1.1")] {
        crate::harness::simulate(settings, async move |_| {
            let connection = Connection::https(&TlsClient::offering(&["http/1.1", "h2"])).await;
            assert_eq!(connection.protocol(), Some(expected.as_bytes()));
        });
    }
}

#[test]
fn the_plain_port_takes_it_only_if_that_is_turned_on_and_only_at_the_start() {
    crate::harness::simulate("", async |_| {
        assert_eq!(Connection::with_request(PREFACE).await.read_response().await.status, 505);
    });
    simulate(async |_| {
        let mut client = Peer::new(Connection::http().await);
        for byte in PREFACE.bytes() {
            client.connection.send([byte]).await;
            time::sleep(MARGIN).await;
        }
        client.exchange_settings().await;
        client.assert_serves().await;
        for mut late in [Connection::http().await, Connection::open(true).await] {
            assert_eq!(late.get("/").await.status, 200);
            late.send(PREFACE).await;
            assert_eq!(late.read_response().await.status, 505);
        }
    });
}

#[test]
fn files_routes_the_log_and_the_metrics_work_as_over_http_1() {
    for is_secure in [false, true] {
        simulate(async move |server| {
            let mut client = Peer::open(is_secure).await;
            client.assert_serves().await;
            let stream = client.begin(&request("GET", "/", &[("range", "bytes=1-2")]), true).await;
            assert_eq!(client.read_response(stream).await, (206, "om".into()));
            let stream = client.begin(&request("HEAD", "/moved/a?b", &[]), true).await;
            let head = [
                ":status: 301",
                "x-route: a",
                "location: /new/a?b",
                "content-type: text/plain",
                "content-length: 22",
            ];
            assert_eq!(client.next().await, Frame::headers(stream, &head, true));
            assert!(
                server.access_log()[0].contains("\"GET / HTTP/2.0\" 200 5 "),
                "{:?}",
                server.access_log()
            );
            assert_eq!(server.metric("http_responses_total{class=\"2xx\"}"), 2);
            assert_eq!(server.metric("http2_connections_total"), 1);
        });
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time_with_padding_and_unknown_frames() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(false).await);
        let block = client.encode(&request("POST", "/api", &[("content-length", "3")]));
        let frames = [
            frame(HEADERS, 0x28, 1, &[&[2, 0, 0, 0, 0, 9], &block[..4], &[0, 0]].concat()),
            frame(CONTINUATION, END_HEADERS, 1, &block[4..]),
            frame(0xee, 0xff, 1, b"unknown"),
            frame(DATA, 8, 1, b"\x02ab\0\0"),
            frame(DATA, 8 | END_STREAM, 1, b"\x01c\0"),
        ];
        for byte in frames.concat() {
            client.connection.send([byte]).await;
            time::sleep(MARGIN).await;
        }
        let mut upstream = listener.accept().await;
        assert!(upstream.read_lines().await.contains(&"Content-Length: 3".into()));
        upstream.expect("abc").await;
        client.send(PING, 0, 0, &[0; 8]).await;
        assert_eq!(client.next().await, Frame::PingAck);
    });
}

#[test]
fn a_stream_whose_window_is_closed_holds_up_no_other_and_goes_on_when_it_opens() {
    simulate(async |_| {
        let mut client = Peer::with_window(1000).await;
        let stalled = client.send_get("/large").await;
        assert_eq!(data_len(&client.next_few().await, stalled), 1000);
        client.assert_serves().await;
        // A smaller setting makes the window negative.
        client.set_initial_window(400).await;
        client.open_window(stalled, 601).await;
        assert_eq!(data_len(&client.next_few().await, stalled), 1);
        client.open_window(stalled, LARGE).await;
        assert!(client.read_body(stalled).await == pattern(LARGE)[1001..]);
    });
}

#[test]
fn downloads_share_the_socket_and_the_connection_s_window_evenly() {
    for is_window_limited in [false, true] {
        simulate(async move |_| {
            let mut client = Peer::open(true).await;
            client.set_initial_window(1 << 30).await;
            client.open_window(0, if is_window_limited { 1 } else { 1 << 30 }).await;
            for _ in 0..4 {
                client.send_get("/large").await;
            }
            let mut frames = Vec::new();
            while !matches!(frames.last(), Some(Frame::Data(_, _, true))) {
                if let Frame::Data(_, bytes, _) = frames.push_mut(client.next().await) {
                    client.open_window(0, bytes.len()).await;
                }
            }
            let lens = [1, 3, 5, 7].map(|stream| data_len(&frames, stream));
            assert!(lens.iter().all(|&len| len > LARGE / 2), "{lens:?}");
        });
    }
}

#[test]
fn an_upload_s_window_opens_only_as_it_is_read_and_it_holds_up_no_other_stream() {
    simulate(async |_| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let body = pattern(40 << 20);
        let len = body.len().to_string();
        let stream =
            client.begin(&request("PUT", "/api", &[("content-length", &len)]), false).await;
        let mut upstream = listener.accept().await;
        upstream.read_lines().await;
        let (mut sent, mut read, mut window) = (0, 0, DEFAULT_WINDOW);
        let mut largest = 0;
        for _ in 0..3 {
            while window > 0 {
                largest = largest.max(window);
                client.send_data(stream, &body[sent..sent + window]).await;
                sent += std::mem::take(&mut window);
                for frame in client.next_few().await {
                    let Frame::WindowUpdate(1, increment) = frame else { panic!("{frame:?}") };
                    window += increment as usize;
                }
            }
            assert!(sent - read < 8 << 20, "{sent} bytes were taken, and {read} read");
            client.assert_serves().await;
            assert!(upstream.read_exact(sent - read).await == body[read..sent]);
            read = sent;
            window = client
                .next_few()
                .await
                .iter()
                .map(|it| if let Frame::WindowUpdate(1, more) = it { *more as usize } else { 0 })
                .sum();
            assert!(window > 0);
        }
        assert!(largest > 4 * DEFAULT_WINDOW, "the window grew only to {largest}");
    });
}

#[test]
fn a_client_that_expects_100_gets_it_only_if_its_body_is_wanted() {
    simulate(async |_| {
        let (_listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        for (path, status) in [("/api", 100), ("/", 405)] {
            let stream =
                client.begin(&request("PUT", path, &[("expect", "100-continue")]), false).await;
            assert_eq!(client.read_status(stream).await, status);
        }
    });
}

#[test]
fn after_an_early_response_the_client_is_told_to_stop_if_its_request_goes_on() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        for body_len in [None, Some(0), Some(900_000)] {
            let stream = client.begin(&request("PUT", "/", &[]), false).await;
            assert_eq!(client.read_response(stream).await.0, 405);
            assert_eq!(client.next().await, Frame::WindowUpdate(stream, 16 << 20));
            if let Some(len) = body_len {
                client.send_data(stream, &pattern(len)).await;
                client.send(DATA, END_STREAM, stream, b"abc").await;
            } else {
                assert_eq!(client.next_in(1).await, Frame::Reset(stream, NO_ERROR));
            }
            assert!(client.is_silent_for(seconds(2)).await);
        }
        client.assert_serves().await;
    });
}

#[test]
fn a_reset_or_a_lost_connection_cancels_the_request_and_is_logged() {
    simulate(async |server| {
        let mut listener = Upstream::listen();
        for resets_stream in [true, false] {
            let mut client = Peer::open(true).await;
            let stream = client.send_get("/api").await;
            let mut upstream = listener.accept().await;
            upstream.read_lines().await;
            if resets_stream {
                client.reset(stream, CANCEL).await
            } else {
                client.connection.shutdown()
            }
            assert_eq!(upstream.end().await, End::Closed);
            assert!(server.access_log().last().unwrap().contains("HTTP/2.0\" 499 0"));
            assert_eq!(server.metric("http_requests_active"), 0);
        }
    });
}

#[test]
fn an_idle_connection_gets_goaway_after_a_minute_however_often_it_pings() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        sleep_almost(60).await;
        client.assert_serves().await;
        time::sleep(seconds(40)).await;
        client.send(PING, 0, 0, &[0; 8]).await;
        assert_eq!(client.next().await, Frame::PingAck);
        assert_eq!(client.next_in(20).await, Frame::GoAway(1, NO_ERROR));
        assert_eq!(client.connection.end().await, End::Closed);
    });
}

#[test]
fn a_preface_or_a_header_block_has_ten_seconds() {
    simulate(async |server| {
        let mut silent = Connection::https(&TlsClient::offering(&["h2"])).await;
        silent.assert_next_event_in(10).await;
        let mut client = Peer::new(Connection::with_request(PREFACE).await);
        client.next_few().await;
        time::sleep(seconds(9)).await;
        assert!(client.is_silent_for(seconds(1) - 3 * MARGIN).await);
        client.assert_closed_with(NO_ERROR).await;

        let mut client = Peer::open(true).await;
        client.send(HEADERS, 0, 1, &[0x82]).await;
        time::sleep(seconds(6)).await;
        client.send(CONTINUATION, 0, 1, &[0x84]).await;
        assert_eq!(client.next_in(4).await, Frame::GoAway(0, CANCEL));
        assert_eq!(server.metric("http2_connection_errors_total{cause=\"timeout\"}"), 1);
    });
}

#[test]
fn a_stream_that_stalls_in_either_direction_times_out_alone() {
    simulate(async |_| {
        let (_listener, mut client) = (Upstream::listen(), Peer::with_window(100).await);
        let download = client.send_get("/large").await;
        client.next_few().await;
        time::sleep(seconds(29)).await;
        client.open_window(download, 1).await;
        client.next().await;
        assert_eq!(client.next_in(30).await, Frame::Reset(download, CANCEL));

        let upload = client.begin(&request("PUT", "/api", &[]), false).await;
        sleep_almost(30).await;
        client.send(DATA, 0, upload, b"a").await;
        time::sleep(seconds(10)).await;
        // An empty frame is no progress.
        client.send(DATA, 0, upload, b"").await;
        client.connection.assert_next_event_in(20).await;
        assert_eq!(client.read_response(upload).await.0, 408);
        assert!(matches!(client.next().await, Frame::WindowUpdate(..)));
        client.assert_serves().await;
    });
}

#[test]
fn a_connection_whose_own_window_stays_closed_times_out() {
    simulate(async |_| {
        let mut client = Peer::open(true).await;
        client.set_initial_window(1 << 30).await;
        let stream = client.send_get("/large").await;
        assert_eq!(data_len(&client.next_few().await, stream), DEFAULT_WINDOW);
        assert!(client.is_silent_for(seconds(29)).await);
        time::sleep(seconds(1)).await;
        client.assert_closed_with(CANCEL).await;
    });
}

/// Reads the first GOAWAY of a drain, and returns the payload of the ping after it.
async fn read_announcement(client: &mut Peer) -> Vec<u8> {
    assert_eq!(client.next().await, Frame::GoAway(u32::MAX >> 1, NO_ERROR));
    let Frame::Ping(payload) = client.next().await else { panic!("no ping followed") };
    payload
}

#[test]
fn a_drain_answers_every_request_that_was_sent_before_the_client_knew_of_it() {
    simulate(async |server| {
        let (mut listener, mut client) = (Upstream::listen(), Peer::open(true).await);
        let slow = client.send_get("/api").await;
        let mut upstream = listener.accept().await;
        server.guest.drain();
        let ping = read_announcement(&mut client).await;
        client.assert_serves().await;
        client.send(PING, ACK, 0, &ping).await;
        assert_eq!(client.next().await, Frame::GoAway(3, NO_ERROR));
        let late = client.send_get("/").await;
        assert_eq!(client.next().await, Frame::Reset(late, REFUSED_STREAM));
        time::sleep(seconds(20)).await;
        upstream.send(OK).await;
        assert_eq!(client.read_status(slow).await, 200);
        assert_eq!(client.connection.end().await, End::Closed);
        assert_eq!(server.guest.exited().await, 0);
    });
}

#[test]
fn an_idle_client_that_does_not_answer_holds_up_a_drain_for_two_seconds() {
    simulate(async |server| {
        let mut client = Peer::open(false).await;
        client.assert_serves().await;
        server.guest.drain();
        read_announcement(&mut client).await;
        assert_eq!(client.next_in(2).await, Frame::GoAway(1, NO_ERROR));
        assert_eq!(server.guest.exited().await, 0);
    });
}

#[test]
fn a_guest_that_is_leaving_sends_goaway_with_its_next_response() {
    simulate(async |server| {
        let mut client = Peer::open(true).await;
        server.guest.send(ToGuest::Leave);
        let stream = client.send_get("/healthz").await;
        read_announcement(&mut client).await;
        assert_eq!(client.read_response(stream).await.0, 503);
    });
}
