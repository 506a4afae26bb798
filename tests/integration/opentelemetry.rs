//! The `opentelemetry` input in the real binary. `clients` has the tests that need the OpenTelemetry SDK.

mod clients;

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value as Json, json};

use crate::support::{Agent, Event, Sink, TIMEOUT, forward, free_port};

const JSON: &str = "Content-Type: application/json\r\n";
const PROTOBUF: &str = "Content-Type: application/x-protobuf\r\n";
const GZIP: &str = "Content-Type: application/json\r\nContent-Encoding: gzip\r\n";

fn source(port: u16, http: &str) -> String {
    format!(
        "<source>\n@type opentelemetry\ntag otel.${{type}}\n<http>\nbind 127.0.0.1\nport {port}\n{http}\n</http>\n</source>\n"
    )
}

/// A running agent that forwards the events of its input to a sink, and the input's port.
fn start(http: &str) -> (Agent, u16, Sink) {
    let port = free_port();
    let sink = Sink::start();
    let mut agent = Agent::new(&(source(port, http) + &forward("otel.*", sink.port, "")));
    agent.start();
    (agent, port, sink)
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

fn ask(port: u16, method_and_path: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
    let body = body.as_ref();
    let head =
        format!("{method_and_path} HTTP/1.1\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    client.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: format!("{head}\r\n"), body: body.into() }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn log_request(body: &str) -> String {
    json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": body}}]}]}]}).to_string()
}

fn message(event: &Event) -> &str {
    event.record["message"].as_str().unwrap()
}

#[test]
fn each_request_is_one_event_and_is_answered_in_its_own_encoding() {
    let (_agent, port, sink) = start("");
    let logs = log_request("hello");
    let with_charset = "Content-Type: Application/JSON; charset=utf-8\r\n";
    for (index, (signal, headers, body, expected)) in [
        ("logs", GZIP, gzip(&logs), logs.as_str()),
        ("metrics", PROTOBUF, b"\x0a\x03\x1a\x01u".into(), r#"{"resourceMetrics":[{"schemaUrl":"u"}]}"#),
        ("traces", with_charset, br#" {"resource_spans": [{}], "new": 1}"#.into(), r#"{"resourceSpans":[{}]}"#),
        ("logs", PROTOBUF, Vec::new(), "{}"),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = ask(port, &format!("POST /v1/{signal}"), headers, body);
        let (content_type, answer) = if headers == PROTOBUF { (PROTOBUF, "") } else { (JSON, "{}") };
        assert_eq!((reply.status, reply.body.as_str()), (200, answer));
        assert!(reply.head.contains(content_type), "{}", reply.head);
        let event = &sink.wait_for(index + 1)[index];
        assert_eq!(event.tag, format!("otel.{signal}"));
        assert_eq!(event.record["type"].as_str().unwrap(), format!("opentelemetry_{signal}"));
        assert_eq!((message(event), event.record.as_map().unwrap().len()), (expected, 2));
    }
}

#[test]
fn a_refused_request_gets_a_status_and_adds_no_event() {
    let (_agent, port, sink) = start("body_size_limit 1k\ndecompression_size_limit 2k");
    let brotli = format!("{JSON}Content-Encoding: br\r\n");
    for (request, headers, body, status, reason) in [
        ("POST /v1/profiles", JSON, b"{}".into(), 404, "/v1/logs"),
        ("GET /v1/logs", JSON, Vec::new(), 405, "POST"),
        ("POST /v1/logs", "Content-Type: text/plain\r\n", b"{}".into(), 415, "Content-Type"),
        ("POST /v1/logs", &brotli, b"{}".into(), 400, "Content-Encoding"),
        ("POST /v1/logs", GZIP, b"{}".into(), 400, "cannot be decompressed"),
        ("POST /v1/logs", JSON, br#"{"resourceLogs":1}"#.into(), 400, "resourceLogs"),
        ("POST /v1/logs", PROTOBUF, b"\x0a\x05".into(), 400, "not valid protobuf"),
        ("POST /v1/logs", JSON, log_request(&"a".repeat(1024)).into(), 413, "body_size_limit"),
        ("POST /v1/logs", GZIP, gzip(log_request(&"a".repeat(2048))), 413, "decompression_size_limit"),
    ] {
        let reply = ask(port, request, headers, body);
        assert_eq!((reply.status, reply.head.contains("Allow: POST")), (status, status == 405), "{reason}");
        let message = if headers.contains(JSON) {
            assert!(reply.head.contains(JSON));
            serde_json::from_str::<Json>(&reply.body).unwrap()["message"].as_str().unwrap().to_owned()
        } else {
            assert!(reply.head.contains(PROTOBUF));
            assert_eq!(reply.body.as_bytes()[..2], [0x12, reply.body.len() as u8 - 2]);
            reply.body
        };
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(ask(port, "POST /v1/logs", JSON, log_request("valid")).status, 200);
    assert_eq!(Vec::from_iter(sink.wait_for(1).iter().map(message)), [log_request("valid")]);
}

#[test]
fn a_large_request_is_taken_and_a_decompression_bomb_is_refused() {
    let (agent, port, sink) = start("");
    let bomb = gzip(" ".repeat(1 << 20)).repeat(2000);
    let before = agent.resident_kib();
    let reply = ask(port, "POST /v1/logs", GZIP, bomb);
    assert_eq!(reply.status, 413);
    assert!(reply.body.contains("size limit of one event") && agent.resident_kib() < before + (24 << 10));
    let large = log_request(&"a".repeat(5 << 20));
    assert_eq!(ask(port, "POST /v1/logs", GZIP, gzip(&large)).status, 200);
    assert!(Vec::from_iter(sink.wait_for(1).iter().map(message)) == [large]);
}

#[test]
fn a_full_buffer_answers_503_and_what_got_200_survives_a_kill() {
    let port = free_port();
    let sink_port = free_port();
    let buffer = "<buffer>\nflush_interval 0.05\nchunk_limit_size 8k\ntotal_limit_size 16k\n</buffer>";
    let output = format!(
        "<match otel.*>\n@type forward\n<server>\nhost 127.0.0.1\nport {sink_port}\n</server>\n{buffer}\n</match>"
    );
    let mut agent = Agent::new(&(source(port, "") + &output));
    agent.start();
    let request = |number: usize| log_request(&format!("{number:05000}"));
    let replies = (0..50).map(|number| ask(port, "POST /v1/logs", JSON, request(number)));
    let (accepted, refusal) = replies.enumerate().find(|(_, reply)| reply.status != 200).unwrap();
    assert!(accepted > 0 && refusal.status == 503 && refusal.head.contains("Retry-After: 1\r\n"), "{}", refusal.head);
    agent.kill();
    let sink = Sink::start_on(sink_port);
    agent.start();
    sink.wait_for(accepted);
    assert_eq!(agent.stop(), Some(0));
    assert!(sink.events().iter().map(message).eq((0..accepted).map(request)));
}

#[test]
fn grpc_and_a_missing_http_section_are_refused_by_name() {
    for (sections, expected) in
        [("<http>\n</http>\n<grpc>\n</grpc>", "<grpc> is not supported"), ("", "an <http> section")]
    {
        let agent = Agent::new(&format!("<source>\n@type opentelemetry\ntag otel\n{sections}\n</source>"));
        let (is_valid, output) = agent.command(&["check"]);
        assert!(!is_valid && output.contains(expected), "{output}");
    }
}
