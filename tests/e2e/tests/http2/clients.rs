//! Command-line clients with their default settings.

use pinnace_e2e::{Process, Testbed, eventually, random_bytes};

use crate::{go_tool, serve};

#[test]
fn h2spec_passes_but_for_one_case_on_the_port_that_http_1_shares() {
    let bed = Testbed::new();
    let _server = serve(&bed, "");
    let h2spec =
        |flags| bed.run(&format!("{} --strict -o 10 -h 10.0.0.2 {flags}", go_tool("h2spec")));
    h2spec("--tls --insecure -p 443").assert(0, &["146 tests, 146 passed"]);
    // What does not start as HTTP/2 does is a bad HTTP/1 request, and gets 400 before the close.
    h2spec("-p 80").assert(1, &["146 tests, 145 passed", "× 2: Sends invalid connection preface"]);
}

#[test]
fn curl_and_nghttp_download_with_and_without_tls() {
    let (bed, data) = (Testbed::new(), random_bytes(8 << 20));
    bed.write("site/large.bin", &data);
    let server = serve(&bed, "");
    for target in ["--cacert root.pem https://10.0.0.2", "--http2-prior-knowledge http://10.0.0.2"]
    {
        assert!(bed.curl(&format!("{target}/large.bin")).body == data);
    }
    // nghttp gets small windows, no header table, padding, and many streams.
    for flags in ["", "-w 10 -W 12 -c 0 -b 100", "-m 20 -n"] {
        let nghttp = format!("nghttp {flags} https://10.0.0.2/large.bin 2>nghttp.log >large.bin");
        Process::start(bed.command("sh -c").arg(nghttp)).wait().assert(0, &[]);
        assert!(flags.ends_with("-n") || bed.read("large.bin") == data);
    }
    server.wait_for_count("\"GET /large.bin HTTP/2.0\" 200 8388608", 24);
}

#[test]
fn curl_gets_an_early_answer_to_an_upload() {
    let bed = Testbed::new();
    bed.write("upload", random_bytes(900_000));
    let _server = serve(&bed, "");
    for _ in 0..20 {
        assert_eq!(bed.curl("--http2-prior-knowledge --data-binary @upload 10.0.0.2").status, 405);
    }
}

#[test]
fn go_uses_it() {
    let bed = Testbed::new();
    bed.write("site/example.test/m/@v/v1.0.0.info", r#"{"Version":"v1.0.0"}"#);
    bed.write("site/example.test/m/@v/v1.0.0.mod", "module example.test/m\n");
    let server = serve(&bed, "");
    let mut go = bed.command("go list -m example.test/m@v1.0.0");
    go.envs([("GOPROXY", "https://10.0.0.2"), ("GOSUMDB", "off"), ("GOENV", "off")]);
    go.env("GOMODCACHE", bed.path("modules")).env("SSL_CERT_FILE", bed.path("root.pem"));
    Process::start(&mut go).wait().assert(0, &["example.test/m v1.0.0"]);
    assert!(server.wait_for("v1.0.0.info HTTP/2.0\" 200").contains("Go-http-client/2.0"));
}

#[test]
fn large_bodies_pass_the_proxy_between_any_two_versions() {
    let (bed, data) = (Testbed::new(), random_bytes(20 << 20));
    bed.write("large.bin", &data);
    let _nginx = bed.start(&bed.nginx(
        "client_max_body_size 0; dav_methods PUT; root .;
         server { listen 3001; } server { listen 3002 http2; }",
    ));
    let routes = "route = [{ path = '/1', proxy = 'http://10.0.0.1:3001/' }, { path = '/2', proxy = 'h2c://10.0.0.1:3002/' }]";
    let _server = serve(&bed, routes);
    eventually("nginx", || std::net::TcpStream::connect("10.0.0.1:3002").ok());
    for (client, upstream) in [("1.1", 2), ("2", 1), ("2", 2)] {
        for (name, length) in [("known", ""), ("unknown", "-H Transfer-Encoding:chunked")] {
            let target = format!(
                "--cacert root.pem --http{client} https://10.0.0.2/{upstream}/{client}-{upstream}-{name}"
            );
            assert_eq!(bed.curl(&format!("-T large.bin {length} {target}")).status, 201);
            assert!(bed.curl(&target).body == data, "{target}");
        }
    }
}

#[test]
fn a_drain_under_load_answers_every_request_that_was_sent() {
    let bed = Testbed::new();
    let server = serve(&bed, "");
    let nghttp = bed.start("nghttp -vn -M 16 -m 100000 https://10.0.0.2/");
    server.wait_for("HTTP/2.0\" 200");
    server.stop().assert(0, &[]);
    let frames = nghttp.wait().text;
    let count = |words| frames.matches(words).count();
    assert!(count("recv GOAWAY") > 0 && count(":status: 200") > 0);
    assert_eq!(count("send HEADERS frame"), count(":status: 200"));
}
