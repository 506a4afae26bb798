//! The output against a scripted server. `tests/integration/opentelemetry.rs` has its requests read by the official SDK.

use serde_json::{Value as Json, json};

use crate::event::Raw;
use crate::net::otlp::{self, Signal};
use crate::plugin::{Destination, Output, WriteError};
use crate::testing::web::{Received, WebServer};
use crate::testing::{Rig, TAG, chunk_of};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SPAN: &str = "b7ad6b7169203331";

fn answer(status: u16, body: Json) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

async fn serve(rig: &Rig, more: &str, http: &str, answers: &[&str]) -> (WebServer, Box<dyn Output>) {
    let server = WebServer::start(answers).await;
    let section =
        format!("@type opentelemetry\n{more}\n<http>\nendpoint http://127.0.0.1:{}\n{http}\n</http>", server.port);
    (server, rig.writer(&section))
}

fn decoded(signal: Signal, request: &Received) -> Json {
    let mut json = Vec::new();
    otlp::to_json(signal, &request.body, usize::MAX, &mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

async fn resource_logs(more: &str, records: &[Json]) -> Json {
    let (server, output) = serve(&Rig::new(), more, "", &[]).await;
    output.write(&chunk_of(records)).await.unwrap();
    decoded(Signal::Logs, &server.requests()[0])["resourceLogs"].take()
}

/// Without its two times.
async fn log_record(more: &str, record: Json) -> Json {
    let mut found = resource_logs(more, &[record]).await[0]["scopeLogs"][0]["logRecords"][0].take();
    assert_eq!(found.as_object_mut().unwrap().remove("timeUnixNano").unwrap(), "1750000000123456789");
    found.as_object_mut().unwrap().remove("observedTimeUnixNano");
    found
}

fn text(key: &str, value: &str) -> Json {
    json!({"key": key, "value": {"stringValue": value}})
}

#[tokio::test]
async fn known_fields_become_the_parts_of_a_log_record_and_the_others_attributes() {
    let record =
        json!({"log": "l", "message": "m", "level": "Warning", "trace_id": TRACE, "spanId": SPAN, "trace_flags": "01"});
    let expected = json!({"severityNumber": 13, "severityText": "Warning", "body": {"stringValue": "m"},
        "attributes": [text("log", "l")], "flags": 1, "traceId": TRACE, "spanId": SPAN});
    assert_eq!(log_record("", record).await, expected);
    let expected = json!({"severityNumber": 3, "severityText": "odd", "body": {"stringValue": "m"}});
    assert_eq!(
        log_record("body_keys a\nseverity_keys b", json!({"a": "m", "b": "odd", "severity_number": 3})).await,
        expected
    );
}

#[tokio::test]
async fn a_value_that_does_not_fit_its_part_stays_an_attribute() {
    for (key, value) in [
        ("level", json!(30)),
        ("severity_number", json!(25)),
        ("trace_id", json!("1-5759e988-bd862e3fe1be46a994272")),
        ("trace_id", json!("0".repeat(32))),
        ("span_id", json!(TRACE)),
        ("trace_flags", json!(256)),
    ] {
        let found = log_record("", json!({"message": "m", key: value})).await;
        assert_eq!((found.as_object().unwrap().len(), &found["attributes"][0]["key"]), (2, &json!(key)), "{found}");
    }
}

#[tokio::test]
async fn a_record_without_a_message_is_the_body_with_the_types_of_its_values() {
    let long = "é".repeat(200);
    let record =
        json!({"level": "error", "i": -1, "big": u64::MAX, "f": 0.5, "a": [false, null, long], "m": {"b": ""}});
    let values = json!([
        text("level", "error"),
        {"key": "i", "value": {"intValue": "-1"}},
        text("big", "18446744073709551615"),
        {"key": "f", "value": {"doubleValue": 0.5}},
        {"key": "a", "value": {"arrayValue": {"values": [{"boolValue": false}, {}, {"stringValue": long}]}}},
        {"key": "m", "value": {"kvlistValue": {"values": [text("b", "")]}}},
    ]);
    let expected = json!({"severityNumber": 17, "severityText": "error", "body": {"kvlistValue": {"values": values}}});
    assert_eq!(log_record("", record).await, expected);
}

#[tokio::test]
async fn what_nests_too_deep_for_protobuf_goes_as_json_text() {
    let (server, output) = serve(&Rig::new(), "", "content_type json", &[]).await;
    let deep = (0..32).fold(json!(1), |inner, _| json!({"a": inner}));
    output.write(&chunk_of(&[json!({"message": "m", "deep": deep})])).await.unwrap();
    let request = &server.requests()[0];
    assert!(request.has("Content-Type: application/json"));
    assert!(str::from_utf8(&request.body).unwrap().contains(r#"{"stringValue":"{\"a\":{\"a\":1}}"}"#));
}

#[test]
fn a_value_that_is_not_utf8_goes_as_bytes_and_a_key_is_repaired() {
    let mut pair = Vec::new();
    super::value::write_pair(6, Raw::new(b"\xa1\xff"), Raw::new(b"\xa1\xff"), 0, &mut pair);
    assert_eq!(pair, b"\x32\x0a\x0a\x03\xef\xbf\xbd\x12\x03\x3a\x01\xff");
}

#[test]
fn the_fast_path_for_a_pair_writes_what_the_plain_one_does() {
    let mut random = fastrand::Rng::with_seed(25);
    let mut text = |longest| {
        let mut bytes =
            Vec::from_iter((0..random.usize(..longest)).map(|_| random.u8(..if longest < 50 { 128 } else { 129 })));
        bytes.extend("é".bytes().take(random.usize(..3)));
        let mut raw = Vec::new();
        rmp::encode::write_str_len(&mut raw, bytes.len() as u32).unwrap();
        [raw, bytes].concat()
    };
    let mut taken = 0;
    for _ in 0..5000 {
        let (key, value) = (text(40), text(140));
        let (mut fast, mut plain) = (Vec::new(), Vec::new());
        super::value::write_any_pair(6, Raw::new(&key), Raw::new(&value), 0, &mut plain);
        match super::value::write_short_pair(6, Raw::new(&key), Raw::new(&value), &mut fast) {
            Some(()) => assert_eq!(fast, plain),
            None => assert!(fast.is_empty()),
        }
        taken += usize::from(!fast.is_empty());
    }
    assert!(taken > 500, "{taken}");
}

#[test]
fn levels_have_their_numbers() {
    let numbers =
        ["TRACE", "debug3", "Info", "notice", "FATAL4", "crit", "", "2", "warning2", "a name that is too long"]
            .map(|name| super::severity::number_of(name.as_bytes()).unwrap_or(0));
    assert_eq!(numbers, [1, 7, 9, 10, 24, 18, 0, 0, 0, 0]);
}

#[tokio::test]
async fn records_are_grouped_by_their_resource() {
    let more = r#"resource_attributes {"host.name": "", "env": "prod"}
                  resource_fields {"service.name": "$.k.app"}"#;
    let found = resource_logs(more, &[json!({"k": {"app": "shop"}}), json!({}), json!({"k": {"app": "shop"}})]).await;
    for (group, service, count) in [(&found[0], "shop", 2), (&found[1], TAG, 1)] {
        assert_eq!(group["resource"]["attributes"], json!([text("service.name", service), text("env", "prod")]));
        assert_eq!(group["scopeLogs"][0]["scope"]["name"], TAG);
        assert_eq!(group["scopeLogs"][0]["logRecords"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn received_requests_are_merged_and_each_signal_is_sent_once() {
    let rig = Rig::new();
    let (server, output) = serve(&rig, "", "", &[&answer(200, json!({})), &answer(503, json!({}))]).await;
    let spans = json!({"scopeSpans": [{"spans": [{"traceId": TRACE, "name": "a"}]}]});
    let traces = json!({"type": "opentelemetry_traces", "message": json!({"resourceSpans": [spans]}).to_string()});
    let invalid = json!({"type": "opentelemetry_traces", "message": "{"});
    let chunk = chunk_of(&[traces.clone(), json!({"type": "other"}), invalid.clone(), traces]);
    assert!(matches!(rig.attempt(&*output, &chunk).await, Err(WriteError::Unreachable(_))));
    rig.attempt(&*output, &chunk).await.unwrap();
    let requests = server.requests();
    let paths = Vec::from_iter(requests.iter().map(|request| request.head[0].split(' ').nth(1).unwrap()));
    assert_eq!(paths, ["/v1/logs", "/v1/traces", "/v1/traces"]);
    assert_eq!(decoded(Signal::Traces, &requests[2]), json!({"resourceSpans": [spans, spans]}));
    assert_eq!(rig.rejects.records(), [invalid]);
}

#[tokio::test]
async fn a_signal_that_the_server_refuses_costs_no_other() {
    let rig = Rig::new();
    let (server, output) = serve(&rig, "", "", &[&answer(404, json!({}))]).await;
    let traces = json!({"type": "opentelemetry_traces", "message": r#"{"resourceSpans":[{}]}"#});
    rig.attempt(&*output, &chunk_of(&[json!({"n": 1}), traces])).await.unwrap();
    assert!(server.requests()[1].has("POST /v1/traces HTTP/1.1"));
    assert_eq!(rig.rejects.records(), [json!({"n": 1})]);
}

#[tokio::test]
async fn a_partial_success_is_not_retried_and_its_events_are_kept_unless_the_user_drops_them() {
    for (rejected, http, kept, dropped) in
        [(0, "", 0, 0), (1, "", 3, 0), (2, "error_response_as_unrecoverable false", 0, 2)]
    {
        let rig = Rig::new();
        let reply =
            answer(200, json!({"partialSuccess": {"rejectedLogRecords": rejected.to_string(), "errorMessage": "old"}}));
        let (server, output) = serve(&rig, "", http, &[&reply]).await;
        let chunk = chunk_of(&[json!({}), json!({}), json!({})]);
        rig.attempt(&*output, &chunk).await.unwrap();
        assert_eq!(
            (server.requests().len(), rig.rejects.records().len(), chunk.progress().take_dropped()),
            (1, kept, dropped)
        );
    }
}

#[tokio::test]
async fn the_status_decides_what_becomes_of_a_chunk() {
    for (status, http, expected) in [
        (429, "", "Err(Unreachable"),
        (500, "", "Err(Rejected"),
        (500, "retryable_response_codes 500", "Err(Failed"),
        (404, "error_response_as_unrecoverable false", "Ok"),
        (400, "error_response_as_unrecoverable false", "Err(Rejected"),
    ] {
        let (_server, output) = serve(&Rig::new(), "", http, &[&answer(status, json!({"message": "the cause"}))]).await;
        let result = format!("{:?}", output.write(&chunk_of(&[json!({})])).await);
        assert!(
            result.starts_with(expected) && (expected == "Ok" || result.contains("the cause")),
            "{status}: {result}"
        );
    }
}

#[tokio::test]
async fn the_endpoint_may_have_a_login_a_prefix_and_the_path_of_a_signal() {
    for end in ["", "/", "/v1/logs"] {
        let server = WebServer::start(&[]).await;
        let http = format!(
            "endpoint http://me:p%40ss@127.0.0.1:{}/otlp{end}\nheaders {{\"x-a\":1}}\ncompress gzip",
            server.port
        );
        Rig::new()
            .writer(&format!("@type opentelemetry\n<http>\n{http}\n</http>"))
            .write(&chunk_of(&[json!({})]))
            .await
            .unwrap();
        for line in
            ["POST /otlp/v1/logs HTTP/1.1", "Authorization: Basic bWU6cEBzcw==", "X-A: 1", "Content-Encoding: gzip"]
        {
            assert!(server.requests()[0].has(line), "{end}: {line}");
        }
    }
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    for (rest, named) in [
        ("", "<http>"),
        ("<grpc>\n</grpc>", "<grpc> is not supported"),
        ("<http>\nendpoint a:4318\n</http>", "http://"),
        ("<http>\n</http>\n<transport tls>\n</transport>", "nothing would be encrypted"),
        ("resource_attributes {\"a\":\"${b}\"}\n<http>\n</http>", "chunk key"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type opentelemetry\n{rest}"));
        assert!(refusal.contains(named), "{refusal}");
    }
}
