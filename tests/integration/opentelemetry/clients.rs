//! The OpenTelemetry SDK for Python against the real binary. `.ci/run` installs the SDK and runs these tests.

use std::process::Command;

use serde_json::{Value as Json, json};

use super::{message, start};
use crate::clients::run;

const TRACE_ID: &str = "CvdlGRbNQ92ESOshHIAxnA==";
const SPAN_ID: &str = "t61rcWkgMzE=";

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
