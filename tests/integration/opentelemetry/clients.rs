//! The OpenTelemetry SDK for Python against the real binary. `.ci/run` installs the SDK and runs these tests.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value as Json, json};

use super::{message, source, start};
use crate::clients::run;
use crate::support::{Agent, free_port, tail};

const TRACE_ID: &str = "CvdlGRbNQ92ESOshHIAxnA==";
const SPAN_ID: &str = "t61rcWkgMzE=";
/// Parameters of the output, and the content type that they lead to.
const ENCODINGS: [(&str, &str); 2] =
    [("", "application/x-protobuf"), ("content_type json\ncompress gzip", "application/json")];

/// The environment is empty, so that no proxy and no `OTEL_` variable applies.
fn python(script: &str) -> Command {
    let root = env!("CARGO_MANIFEST_DIR");
    let mut python = Command::new(format!("{root}/target/venv/bin/python"));
    python.env_clear().arg(format!("{root}/tests/clients/{script}"));
    python
}

/// Returns the lines of JSON that the script has printed.
fn send(script: &str, port: u16) -> Vec<Json> {
    run(python(script).arg(format!("http://127.0.0.1:{port}"))).lines().map(parse).collect()
}

fn parse(text: &str) -> Json {
    serde_json::from_str(text).unwrap()
}

/// A server that reads with the SDK's protobuf classes. Dropping it kills it.
struct Receiver {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    port: u16,
}

impl Receiver {
    fn start() -> Self {
        let mut process = python("receive_otlp.py").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let port = lines.next().unwrap().unwrap().parse().unwrap();
        Self { process, lines, port }
    }

    /// A match that sends everything here.
    fn output(&self, http: &str) -> String {
        let http = format!("<http>\nendpoint http://127.0.0.1:{}\n{http}\n</http>", self.port);
        format!("<match **>\n@type opentelemetry\n{http}\n<buffer>\nflush_interval 0.05\n</buffer>\n</match>")
    }

    /// Waits for at least `count` resources, since the output may join requests.
    fn resources(&mut self, content_type: &str, count: usize) -> Vec<Json> {
        let mut resources = Vec::new();
        while resources.len() < count {
            let line = parse(&self.lines.next().expect("the receiver has ended").unwrap());
            assert_eq!(line[0], content_type);
            resources.extend(resources_of(&line[1]).cloned());
        }
        resources
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn resources_of(request: &Json) -> impl Iterator<Item = &Json> {
    request.as_object().unwrap().values().flat_map(|resources| resources.as_array().unwrap())
}

#[test]
#[ignore = "needs the OpenTelemetry SDK in target/venv"]
fn the_sdk_sends_logs_metrics_and_traces() {
    let (_agent, port, sink) = start("");
    send("send_with_opentelemetry.py", port);
    let events = sink.wait_for(3);
    let [logs, metrics, spans] =
        [("logs", "Logs"), ("metrics", "Metrics"), ("traces", "Spans")].map(|(signal, name)| {
            let event = events.iter().find(|event| event.tag == format!("otel.{signal}")).unwrap();
            let request = &parse(message(event))[format!("resource{name}")][0];
            assert_eq!(
                request["resource"]["attributes"],
                json!([{"key": "service.name", "value": {"stringValue": "shop"}}])
            );
            request[format!("scope{name}")][0].clone()
        });

    let log = &logs["logRecords"][0];
    assert_eq!(log["timeUnixNano"], "1700000000250000000");
    assert_eq!(log["severityNumber"], "SEVERITY_NUMBER_WARN");
    assert_eq!(log["body"], json!({"stringValue": "zoë's cart is empty"}));
    assert_eq!(log["attributes"], json!([{"key": "items", "value": {"intValue": "0"}}]));
    assert_eq!([&log["traceId"], &log["spanId"]], [TRACE_ID, SPAN_ID]);

    let span = &spans["spans"][0];
    assert_eq!(
        ["name", "kind", "traceId", "spanId"].map(|key| &span[key]),
        ["checkout", "SPAN_KIND_SERVER", TRACE_ID, SPAN_ID]
    );

    assert_eq!(metrics["metrics"][0]["sum"]["dataPoints"][0]["asInt"], "3");
    let latency = &metrics["metrics"][1]["histogram"]["dataPoints"][0];
    assert_eq!([&latency["sum"], &latency["bucketCounts"][2]], [&json!(7.5), &json!("1")]);
}

#[test]
#[ignore = "needs the OpenTelemetry SDK in target/venv"]
fn every_field_arrives_as_the_protobuf_classes_print_it() {
    let (_agent, port, sink) = start("");
    let sent = send("send_every_otlp_field.py", port);
    let received = Vec::from_iter(sink.wait_for(sent.len()).iter().map(|event| parse(message(event))));
    assert_eq!((sent.len(), received.len()), (30, 30));
    sent.iter().for_each(|request| assert!(received.contains(request), "{request}"));
}

#[test]
#[ignore = "needs the OpenTelemetry SDK in target/venv"]
fn a_relay_passes_every_field_on_to_the_protobuf_classes() {
    for (http, content_type) in ENCODINGS {
        let mut receiver = Receiver::start();
        let port = free_port();
        let mut agent = Agent::new(&(source(port, "") + &receiver.output(http)));
        agent.start();
        let sent = send("send_every_otlp_field.py", port);
        let received = receiver.resources(content_type, 30);
        assert_eq!((sent.len(), received.len()), (30, 30));
        sent.iter().flat_map(resources_of).for_each(|resource| assert!(received.contains(resource), "{resource}"));
    }
}

#[test]
#[ignore = "needs the OpenTelemetry SDK in target/venv"]
fn the_protobuf_classes_read_an_ordinary_record_as_a_log_record() {
    let record = json!({
        "time": 1_700_000_000.25,
        "level": "warn",
        "message": "zoë's cart is empty",
        "trace_id": "0af7651916cd43dd8448eb211c80319c",
        "span_id": "b7ad6b7169203331",
        "items": -1,
        "cart": {"prices": [2.5, true]},
    });
    for (http, content_type) in ENCODINGS {
        let mut receiver = Receiver::start();
        let mut agent = Agent::new(&(tail("<parse>\n@type json\n</parse>") + &receiver.output(http)));
        agent.write("in.log", format!("{record}\n"));
        agent.start();
        let received = &receiver.resources(content_type, 1)[0];
        let resource = &received["resource"]["attributes"];
        assert_eq!(resource[0], json!({"key": "service.name", "value": {"stringValue": "app"}}));
        assert_eq!(resource[1]["key"], "host.name");

        let mut log = received["scopeLogs"][0]["logRecords"][0].clone();
        assert!(log.as_object_mut().unwrap().remove("observedTimeUnixNano").is_some());
        let prices = json!({"arrayValue": {"values": [{"doubleValue": 2.5}, {"boolValue": true}]}});
        let expected = json!({
            "timeUnixNano": "1700000000250000000",
            "severityNumber": "SEVERITY_NUMBER_WARN",
            "severityText": "warn",
            "body": {"stringValue": "zoë's cart is empty"},
            "attributes": [
                {"key": "items", "value": {"intValue": "-1"}},
                {"key": "cart", "value": {"kvlistValue": {"values": [{"key": "prices", "value": prices}]}}},
            ],
            "traceId": TRACE_ID,
            "spanId": SPAN_ID,
        });
        assert_eq!(log, expected);
    }
}
