//! The `loki` output against a scripted server.

use serde_json::{Value as Json, json};

use crate::event::encode::encoded_str;
use crate::event::{Entries, EventTime};
use crate::plugin::{Destination, WriteError};
use crate::testing::web::{OK, WebServer};
use crate::testing::{Rig, chunk, chunk_of};

const TIME: &str = "1750000000123456789";

fn section(server: &WebServer, rest: &str) -> String {
    format!("@type loki\nurl http://127.0.0.1:{}/\n{rest}", server.port)
}

fn answer(status: u16) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n")
}

/// The streams of each request.
fn pushed(server: &WebServer) -> Vec<Json> {
    server
        .requests()
        .iter()
        .map(|request| serde_json::from_slice::<Json>(&request.body).unwrap()["streams"].take())
        .collect()
}

async fn streams(rest: &str, records: &[Json]) -> Json {
    let server = WebServer::start(&[]).await;
    assert_eq!(Rig::new().write(&section(&server, rest), records).await, Ok(()));
    pushed(&server).remove(0)
}

#[tokio::test]
async fn a_request_has_the_path_the_credentials_and_the_tenant() {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("token"), "a-long-token\n").unwrap();
    for (rest, header) in [
        ("username me\npassword p@ss", "Authorization: Basic bWU6cEBzcw=="),
        ("bearer_token_file {DIR}/token", "Authorization: Bearer a-long-token"),
        ("tenant t-${tag}\n<buffer tag>\n</buffer>", "X-Scope-Orgid: t-test.tag"),
        ("custom_headers {\"a\":\"b\"}", "A: b"),
        ("compress gzip", "Content-Encoding: gzip"),
    ] {
        let server = WebServer::start(&[]).await;
        assert_eq!(rig.write(&section(&server, rest), &[json!({"a": 1})]).await, Ok(()));
        let request = &server.requests()[0];
        let lines = ["POST /loki/api/v1/push HTTP/1.1", "Content-Type: application/json", header];
        assert!(lines.iter().all(|line| request.has(line)), "{:?}", request.head);
    }
}

#[tokio::test]
async fn fields_move_into_labels_with_valid_names() {
    let rest = "extra_labels {\"env\":\"prod\"}\nextract_kubernetes_labels true\nremove_keys kubernetes, $.a.b
                line_format json\n<label>\napp\nhttp.status $.a.status\nenv\n</label>";
    let pod = json!({"labels": {"k8s.io/part-of": "sh\"op", "1 é": "x"}});
    let records = [
        json!({"app": "web", "a": {"status": 200, "b": 1}, "env": "own", "m": 1}),
        json!({"app": null, "kubernetes": pod, "m": 2}),
        json!({"m": 3, "a": {"status": "200"}, "app": "web", "kubernetes": "none"}),
    ];
    let expected = json!([
        {"stream": {"app": "web", "env": "prod", "http_status": "200"},
         "values": [[TIME, r#"{"a":{},"m":1}"#], [TIME, r#"{"m":3,"a":{}}"#]]},
        {"stream": {"_1___": "x", "env": "prod", "k8s_io_part_of": "sh\"op"}, "values": [[TIME, r#"{"m":2}"#]]},
    ]);
    assert_eq!(streams(rest, &records).await, expected);
}

#[tokio::test]
async fn lines_are_written_as_by_the_gem() {
    for (rest, record, line) in [
        (
            "",
            json!({"a": "x y", "b": "k=v", "c": "q\"\\", "d": null, "e": [1, "z"]}),
            r#"a="x y" b="k=v" c=q\"\\ d= e="[1, \"z\"]""#,
        ),
        ("drop_single_key true", json!({"log": "a \"b\"\n"}), "a \"b\"\n"),
        ("drop_single_key true", json!({"log": {"a": 1}}), r#"{"a":1}"#),
        ("drop_single_key true", json!({"a": 1, "b": 2}), "a=1 b=2"),
    ] {
        assert_eq!(streams(rest, &[record]).await[0]["values"], json!([[TIME, line]]));
    }
}

#[tokio::test]
async fn lines_are_sorted_and_equal_ones_get_distinct_times_that_a_retry_keeps() {
    let mut entries = Entries::default();
    for (id, (seconds, text)) in
        [(10, "a"), (9, "b"), (10, "a"), (10, "c"), (-1, "d"), (10, "a")].into_iter().enumerate()
    {
        entries.add(EventTime::new(seconds, 0), &json!({"m": text, "id": id})).unwrap();
    }
    let server = WebServer::start(&[&answer(503)]).await;
    let rig = Rig::new();
    let output = rig.writer(&section(&server, "drop_single_key true\nremove_keys id"));
    let chunk = chunk(entries.bytes(), entries.count());
    assert!(rig.attempt(&*output, &chunk).await.is_err());
    assert_eq!(rig.attempt(&*output, &chunk).await, Ok(()));
    let values =
        [["9000000000", "b"], ["10000000000", "a"], ["10000000000", "c"], ["10000000001", "a"], ["10000000002", "a"]];
    assert_eq!(pushed(&server), vec![json!([{"stream": {}, "values": values}]); 2]);
    assert_eq!(rig.rejects.records(), [json!({"m": "d", "id": 4})]);
}

#[tokio::test]
async fn only_the_line_that_loki_refuses_is_rejected() {
    let refusal = answer(400);
    let server = WebServer::start(&[&refusal, OK, &refusal, &refusal, OK]).await;
    let rig = Rig::new();
    let records = Vec::from_iter((0..4).map(|number| json!({"n": number})));
    assert_eq!(rig.write(&section(&server, ""), &records).await, Ok(()));
    assert_eq!(rig.rejects.records(), [json!({"n": 2})]);
    assert_eq!(pushed(&server)[4][0]["values"], json!([[TIME, "n=3"]]));
}

#[tokio::test]
async fn any_other_refusal_is_retried() {
    for status in [260, 301, 401, 403, 404, 429, 500, 503] {
        let server = WebServer::start(&[&answer(status)]).await;
        let rig = Rig::new();
        assert_eq!(rig.write_with_retries(&section(&server, ""), &[json!({"a": 1})], 1).await, Ok(()));
        assert_eq!((server.requests().len(), rig.rejects.records().len()), (2, 0), "{status}");
    }
}

#[tokio::test]
async fn a_field_names_one_tenant_whose_limit_delays_no_other() {
    let server = WebServer::start(&[&answer(429)]).await;
    let output = Rig::new().writer(&section(&server, "tenant ${t}\n<buffer t>\n</buffer>"));
    for tenant in ["", "a|b", "a\r\nb: c", "a"] {
        let mut chunk = chunk_of(&[json!({"a": 1})]);
        chunk.key.variables = vec![("t".into(), encoded_str(tenant))];
        match output.write(&chunk).await {
            Err(WriteError::Blocked(_)) => assert_eq!(tenant, "a"),
            other => assert!(tenant != "a" && matches!(other, Err(WriteError::Rejected(_))), "{other:?}"),
        }
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    for (rest, named) in [
        ("", "`url` is required"),
        ("url loki:3100", "URL"),
        ("url http://h\ntenant ${tag}", "not a chunk key"),
        ("url http://h\nbearer_token_file {DIR}/none", "cannot read the token"),
        ("url http://h\n<label>\na $[\n</label>", "record accessor"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type loki\n{rest}"));
        assert!(refusal.contains(named), "{refusal}");
    }
}
