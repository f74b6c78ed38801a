//! gRPC through the proxy, with the client and the server of grpc-go's interoperability tests.

use std::net::TcpStream;

use pinnace_e2e::{Process, Testbed, eventually};

use crate::{go_tool, serve};

const CASES: [&str; 14] = [
    "empty_unary",
    "large_unary",
    "client_streaming",
    "server_streaming",
    "ping_pong",
    "empty_stream",
    "timeout_on_sleeping_server",
    "cancel_after_begin",
    "cancel_after_first_response",
    "status_code_and_message",
    "special_status_message",
    "custom_metadata",
    "unimplemented_method",
    "unimplemented_service",
];

#[test]
fn unary_and_streaming_calls_pass_with_their_errors_and_metadata() {
    let bed = Testbed::new();
    let _upstream = bed.start(&format!("{} --port 3000", go_tool("server")));
    let server = serve(&bed, "route = [{ proxy = 'h2c://10.0.0.1:3000' }]");
    eventually("the upstream", || TcpStream::connect("10.0.0.1:3000").ok());
    for transport in ["--server_port 80", "--server_port 443 --use_tls"] {
        for case in CASES {
            let mut client = bed.command(&format!(
                "{} --server_host 10.0.0.2 {transport} --test_case {case}",
                go_tool("client")
            ));
            let output = Process::start(client.env("SSL_CERT_FILE", bed.path("root.pem"))).wait();
            assert_eq!(output.status, Some(0), "{case}, {transport}:\n{}", output.text);
        }
    }
    server.wait_for("\"POST /grpc.testing.TestService/FullDuplexCall HTTP/2.0\" 200");
}
