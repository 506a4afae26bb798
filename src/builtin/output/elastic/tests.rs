//! The output against a scripted server.

use std::io::Read;

use serde_json::{Value as Json, json};

use crate::plugin::{Destination, Output, WriteError};
use crate::testing::web::{HANG_UP, Received, WebServer};
use crate::testing::{Rig, TAG, chunk_of};

fn answer(status: u16, body: Json) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn items(statuses: &[u16]) -> String {
    let item = |status| json!({"index": {"status": status, "error": {"type": "some_exception", "reason": "why"}}});
    answer(200, json!({"errors": true, "items": Vec::from_iter(statuses.iter().map(item))}))
}

fn fine() -> String {
    answer(200, json!({"errors": false}))
}

async fn serve(rig: &Rig, kind: &str, more: &str, answers: &[String]) -> (WebServer, Box<dyn Output>) {
    let server = WebServer::start(&Vec::from_iter(answers.iter().map(String::as_str))).await;
    let output = rig.writer(&format!("@type {kind}\nhost 127.0.0.1\nport {}\n{more}", server.port));
    (server, output)
}

fn lines(request: &Received) -> Vec<Json> {
    request.body.split_inclusive(|&byte| byte == b'\n').map(|line| serde_json::from_slice(line).unwrap()).collect()
}

fn documents(request: &Received) -> Vec<Json> {
    lines(request).into_iter().skip(1).step_by(2).collect()
}

fn numbered(count: usize) -> Vec<Json> {
    (0..count).map(|n| json!({"n": n})).collect()
}

/// The lines that one record becomes, with `@timestamp` in UTC.
async fn sent(more: &str, record: Json) -> Json {
    let (server, output) = serve(&Rig::new(), "opensearch", &format!("generate_id false\n{more}"), &[fine()]).await;
    output.write(&chunk_of(&[record])).await.unwrap();
    let mut lines = lines(&server.requests()[0]);
    if let Some(stamp) = lines[1].get_mut("@timestamp") {
        *stamp = stamp.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().to_string().into();
    }
    lines.into()
}

#[tokio::test]
async fn the_index_and_the_timestamp_follow_the_event_or_its_record() {
    let index = |name| json!({"index": {"_index": name}});
    assert_eq!(sent("", json!({})).await, json!([index("fluentd"), {}]));
    assert_eq!(
        sent("logstash_format true\nlogstash_prefix App\ninclude_tag_key true", json!({"tag": 1, "a": "é"})).await,
        json!([index("app-2025.06.15"), {"a": "é", "@timestamp": "2025-06-15T15:06:40.123456789Z", "tag": TAG}])
    );
    assert_eq!(
        sent("logstash_format true", json!({"@timestamp": "2001-02-03T01:00:00+09:00"})).await,
        json!([index("logstash-2001.02.02"), {"@timestamp": "2001-02-02T16:00:00Z"}])
    );
    assert_eq!(
        sent("logstash_format true\ntime_key at\ntime_precision 1\nremove_keys at, b", json!({"at": 86400.25, "b": 1}))
            .await,
        json!([index("logstash-1970.01.02"), {"@timestamp": "1970-01-02T00:00:00.2Z"}])
    );
    assert_eq!(
        sent(
            "target_index_key k.index\npipeline p\nid_key k.id\nrouting_key r",
            json!({"k": {"index": "A\"\n", "id": 7}, "r": "x"})
        )
        .await,
        json!([{"index": {"_index": "a\"\n", "pipeline": "p", "_id": "7", "routing": "x"}}, {"k": {"id": 7}, "r": "x"}])
    );
    let nested = json!({"a_b": 0, "a": {"b": 1, "c": {"d": [{"e": 2}]}}});
    assert_eq!(sent("flatten_hashes true", nested).await[1], json!({"a_b": 1, "a_c_d": [{"e": 2}]}));
}

#[tokio::test]
async fn an_update_wraps_its_record() {
    let (record, action) = (json!({"id": "x", "first": 1}), json!({"update": {"_index": "fluentd", "_id": "x"}}));
    for (more, body) in [
        ("update", json!({"doc": record})),
        ("upsert", json!({"doc": record, "doc_as_upsert": true})),
        ("upsert\nremove_keys_on_update first", json!({"doc": {"id": "x"}, "upsert": record})),
        ("update\nsuppress_doc_wrap true", record.clone()),
    ] {
        assert_eq!(sent(&format!("id_key id\nwrite_operation {more}"), record.clone()).await, json!([action, body]));
    }
}

#[tokio::test]
async fn a_type_goes_only_to_a_version_that_takes_it() {
    for (status, version, kind) in [
        (200, json!({"number": "6.8.23"}), json!("access")),
        (200, json!({"number": "7.17.0"}), Json::Null),
        (200, json!({"number": "2.19.0", "distribution": "opensearch"}), Json::Null),
        (403, Json::Null, Json::Null),
    ] {
        let answers = [answer(status, json!({"version": version})), fine(), fine()];
        let (server, output) = serve(&Rig::new(), "elasticsearch", "type_name access", &answers).await;
        for _ in 0..2 {
            output.write(&chunk_of(&numbered(1))).await.unwrap();
        }
        assert_eq!(lines(&server.requests()[2])[0]["index"]["_type"], kind);
    }
}

#[tokio::test]
async fn a_server_that_hides_its_version_gets_types_once_it_asks_for_them() {
    let refusal = answer(400, json!({"error": {"reason": "Validation Failed: 1: type is missing;"}}));
    let answers = [answer(403, Json::Null), refusal, fine(), fine()];
    let (server, output) = serve(&Rig::new(), "elasticsearch", "verify_es_version_at_startup false", &answers).await;
    for _ in 0..2 {
        output.write(&chunk_of(&numbered(1))).await.unwrap();
    }
    let kinds =
        Vec::from_iter(server.requests()[1..].iter().map(|request| lines(request)[0]["index"]["_type"].clone()));
    assert_eq!(kinds, [Json::Null, json!("fluentd"), json!("fluentd")]);
}

#[tokio::test]
async fn an_index_that_refuses_generated_ids_gets_none() {
    let time_series = "_id must be unset or set to [a] but was [b] because [c] is in time_series mode";
    for error in [
        json!({"type": "mapper_parsing_exception", "reason": "failed to parse", "caused_by": {"reason": time_series}}),
        json!({"reason": "Validation Failed: 1: Operation [INDEX] is not allowed with a custom document id b as setting"}),
        json!({"reason": "Document ID is not supported in create/index operation request"}),
    ] {
        let (rig, records) = (Rig::new(), [json!({"n": 0}), json!({"id": "own"})]);
        let refused = json!({"index": {"status": 400, "error": error}});
        let both = answer(200, json!({"items": [refused, refused]}));
        let own = answer(200, json!({"items": [{"index": {"status": 201}}, refused]}));
        let (server, output) = serve(&rig, "opensearch", "id_key id", &[both, own, fine()]).await;
        rig.attempt(&*output, &chunk_of(&records)).await.unwrap();
        rig.attempt(&*output, &chunk_of(&records[..1])).await.unwrap();
        let have_ids = server.requests().into_iter().map(|request| lines(&request)[0]["index"]["_id"].is_string());
        assert_eq!(Vec::from_iter(have_ids), [true, false, false]);
        assert_eq!(rig.rejects.records(), records[1..]);
    }
}

#[tokio::test]
async fn a_reply_that_quotes_half_a_character_is_still_read() {
    for half in [r"\ud83d...", r"\ud83d", r"\ude00", r"\ud83d\n", r"\ud83d\u0041"] {
        let body = format!(
            r#"{{"items":[{{"index":{{"status":400,"error":{{"reason":"{half}"}}}}}},{{"index":{{"status":201}}}}]}}"#
        );
        let rig = Rig::new();
        let reply = format!("HTTP/1.1 200 X\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let (_server, output) = serve(&rig, "opensearch", "", &[reply]).await;
        assert_eq!(rig.attempt(&*output, &chunk_of(&numbered(2))).await, Ok(()), "{half}");
        assert_eq!(rig.rejects.records(), numbered(1));
    }
}

#[tokio::test]
async fn retry_tag_takes_the_documents_to_retry_but_not_a_failed_request() {
    let (rig, records) = (Rig::new(), numbered(3));
    let answers = [answer(503, Json::Null), items(&[201, 429, 400])];
    let (_server, output) = serve(&rig, "opensearch", "retry_tag again", &answers).await;
    let chunk = chunk_of(&records);
    assert!(rig.attempt(&*output, &chunk).await.is_err() && rig.events.records().is_empty());
    rig.attempt(&*output, &chunk).await.unwrap();
    assert_eq!((rig.events.records(), rig.rejects.records()), (records[1..2].into(), records[2..].into()));
    assert_eq!(rig.events.events()[0].0, "again");

    let (_server, output) = serve(&rig, "opensearch", &format!("retry_tag {TAG}"), &[items(&[429])]).await;
    assert!(rig.attempt(&*output, &chunk_of(&records[..1])).await.is_err() && rig.events.records().len() == 1);
}

#[test]
fn retry_tag_needs_the_tag_as_a_chunk_key() {
    for kind in ["elasticsearch", "opensearch_data_stream\ndata_stream_name logs"] {
        let section = |keys: &str| format!("@type {kind}\nretry_tag again\n<buffer {keys}>\n</buffer>");
        let refusal = Rig::new().refusal::<Destination>(&section("level"));
        assert!(refusal.contains("`retry_tag` needs `tag` among the chunk keys"), "{refusal}");
        assert!(Rig::new().build::<Destination>(&section("tag,level")).is_ok());
    }
}

#[tokio::test]
async fn each_item_has_its_own_fate_and_keeps_its_id() {
    let (rig, records) = (Rig::new(), numbered(4));
    let (server, output) = serve(&rig, "opensearch", "", &[items(&[201, 429, 400, 503]), items(&[201, 200])]).await;
    let chunk = chunk_of(&records);
    assert!(
        matches!(rig.attempt(&*output, &chunk).await, Err(WriteError::Failed(why)) if why.contains("some_exception: why"))
    );
    rig.attempt(&*output, &chunk).await.unwrap();
    let [first, second] = <[_; 2]>::try_from(Vec::from_iter(server.requests().iter().map(lines))).unwrap();
    assert_eq!(second, [&first[2..4], &first[6..]].concat());
    assert_ne!(first[0]["index"]["_id"], first[2]["index"]["_id"]);
    assert_eq!(rig.rejects.records(), [records[2].clone()]);
}

#[tokio::test]
async fn another_event_in_the_same_place_of_a_chunk_has_another_id() {
    let (server, output) = serve(&Rig::new(), "opensearch", "", &[fine(), fine()]).await;
    let (before, mut after) = (chunk_of(&numbered(2)), chunk_of(&[json!({"n": 0}), json!({"n": 7})]));
    after.id = before.id;
    output.write(&before).await.and(output.write(&after).await).unwrap();
    let [before, after] = [0, 1].map(|request| lines(&server.requests()[request]));
    assert!(before[0] == after[0] && before[2] != after[2]);
}

#[tokio::test]
async fn a_request_that_is_too_large_is_split_until_one_document_is() {
    let (rig, records, refusal) = (Rig::new(), numbered(4), || answer(413, Json::Null));
    let (server, output) = serve(&rig, "opensearch", "", &[refusal(), fine(), refusal(), refusal(), fine()]).await;
    rig.attempt(&*output, &chunk_of(&records)).await.unwrap();
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(documents)),
        [0..4, 0..2, 2..4, 2..3, 3..4].map(|part| &records[part])
    );
    assert_eq!(rig.rejects.records(), &records[2..3]);
}

#[tokio::test]
async fn what_would_spoil_a_whole_request_is_rejected_beforehand() {
    let (rig, bad) =
        (Rig::new(), [json!({"id": ""}), json!({"id": "x".repeat(513)}), json!({"id": 1, "index": ""}), json!({})]);
    let more = "id_key id\ntarget_index_key index\nwrite_operation upsert\nbulk_message_request_threshold 1";
    let (server, output) = serve(&rig, "opensearch", more, &[fine(), fine()]).await;
    rig.attempt(&*output, &chunk_of(&[&[json!({"id": 1})], &bad[..], &[json!({"id": 2})]].concat())).await.unwrap();
    assert_eq!((server.requests().len(), rig.rejects.records()), (2, bad.into()));
}

#[tokio::test]
async fn an_answer_that_does_not_account_for_each_document_is_no_delivery() {
    for reply in
        [answer(200, json!("ok")), answer(200, json!({})), items(&[201]), answer(401, Json::Null), HANG_UP.into()]
    {
        let (_server, output) = serve(&Rig::new(), "opensearch", "", &[reply]).await;
        assert!(matches!(
            output.write(&chunk_of(&numbered(2))).await,
            Err(WriteError::Failed(_) | WriteError::Unreachable(_))
        ));
    }
}

#[tokio::test]
async fn a_host_that_is_down_is_passed_over_and_each_has_its_login() {
    let (down, up) = (WebServer::start(&[HANG_UP]).await, WebServer::start(&[&fine(), &fine(), &fine()]).await);
    let hosts = format!("127.0.0.1:{}, http://%{{a@b}}:%{{c}}@127.0.0.1:{}/es/", down.port, up.port);
    let output =
        Rig::new().writer(&format!("@type opensearch\nhosts {hosts}\napi_key id:key\ncompression_level best_speed"));
    for _ in 0..3 {
        output.write(&chunk_of(&numbered(1))).await.unwrap();
    }
    assert_eq!(down.requests().len(), 1);
    assert!(down.requests()[0].has("Authorization: ApiKey aWQ6a2V5"));
    let (request, mut body) = (&up.requests()[0], String::new());
    assert!(
        ["POST /es/_bulk HTTP/1.1", "Authorization: Basic YUBiOmM=", "Content-Encoding: gzip"]
            .iter()
            .all(|line| request.has(line))
    );
    flate2::read::GzDecoder::new(&request.body[..]).read_to_string(&mut body).unwrap();
    assert!(body.ends_with("}}\n{\"n\":0}\n"), "{body}");
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn each_request_to_an_endpoint_is_signed_with_its_compressed_body() {
    use sha2::{Digest, Sha256};
    let server = WebServer::start(&[&answer(200, json!({"data_streams": []})), &fine()]).await;
    let login = "region eu-west-1\naccess_key_id ID\nsecret_access_key secret\naws_service_name aoss";
    let endpoint = format!("<endpoint>\nurl http://127.0.0.1:{}/\n{login}\n</endpoint>", server.port);
    let section = format!("@type opensearch_data_stream\ndata_stream_name a\ncompression_level best_speed\n{endpoint}");
    Rig::new().writer(&section).write(&chunk_of(&numbered(1))).await.unwrap();
    assert_eq!(targets(&server), ["GET /_data_stream/a", "POST /_bulk"]);
    for request in server.requests() {
        let digest = String::from_iter(Sha256::digest(&request.body).iter().map(|byte| format!("{byte:02x}")));
        assert!(request.has(&format!("X-Amz-Content-Sha256: {digest}")), "{:?}", request.head);
        assert!(request.head.iter().any(|line| line.contains("Credential=ID/") && line.contains("/eu-west-1/aoss/")));
    }
}

fn targets(server: &WebServer) -> Vec<String> {
    server.requests().iter().map(|request| request.head[0].replace(" HTTP/1.1", "")).collect()
}

#[tokio::test]
async fn a_template_is_installed_once_and_before_any_document() {
    let (rig, absent, ok) = (Rig::new(), || answer(404, json!({})), || answer(200, json!({"acknowledged": true})));
    std::fs::write(rig.folder.path().join("t.json"), "\u{feff}{\r\n\"index_patterns\": [\"NAME-*\"]}").unwrap();
    let more = "template_name a/b\ntemplate_file {DIR}/t.json\ncustomize_template {\"NAME\": \"App\"}";
    let (server, output) =
        serve(&rig, "opensearch", more, &[absent(), answer(500, Json::Null), absent(), ok(), fine(), fine()]).await;
    for is_delivered in [false, true, true] {
        assert_eq!(output.write(&chunk_of(&numbered(1))).await.is_ok(), is_delivered);
    }
    assert_eq!(targets(&server)[2..], ["GET /_template/a%2Fb", "PUT /_template/a%2Fb", "POST /_bulk", "POST /_bulk"]);
    assert_eq!(
        serde_json::from_slice::<Json>(&server.requests()[3].body).unwrap(),
        json!({"index_patterns": ["app-*"]})
    );
}

#[tokio::test]
async fn a_data_stream_gets_its_policy_and_template_and_takes_a_repeat_as_stored() {
    let (absent, ok) = (|| answer(404, json!({})), || answer(200, json!({"version": {"number": "8.1.0"}})));
    let repeat = answer(200, json!({"errors": true, "items": [{"create": {"status": 409}}]}));
    let answers = [ok(), absent(), absent(), absent(), ok(), ok(), ok(), repeat];
    let (server, output) = serve(&Rig::new(), "elasticsearch_data_stream", "data_stream_name Logs", &answers).await;
    output.write(&chunk_of(&numbered(1))).await.unwrap();
    assert_eq!(
        targets(&server)[4..],
        ["PUT /_ilm/policy/logs_policy", "PUT /_index_template/logs_template", "PUT /_data_stream/logs", "POST /_bulk"]
    );
    let lines = lines(&server.requests()[7]);
    assert!(lines[0]["create"]["_index"] == "logs" && lines[1]["@timestamp"].is_string());
}

#[tokio::test]
async fn a_data_stream_never_overwrites_a_timestamp_that_it_cannot_read() {
    let rig = Rig::new();
    let answers = [answer(200, json!({"data_streams": []})), fine()];
    let (server, output) = serve(&rig, "opensearch_data_stream", "data_stream_name logs", &answers).await;
    let records = [json!({"@timestamp": "yesterday"}), json!({"n": 1})];
    rig.attempt(&*output, &chunk_of(&records)).await.unwrap();
    assert_eq!(documents(server.requests().last().unwrap()).len(), 1);
    assert_eq!(rig.rejects.records(), records[..1]);
}

#[test]
fn what_would_store_data_otherwise_is_refused_by_name() {
    for (more, cause) in [
        ("enable_ilm true", "`enable_ilm` is not supported"),
        ("host ${tag}", "placeholders in a host"),
        ("hosts ftp://a:hush@b", "http://"),
        ("write_operation update", "needs an `id_key`"),
        ("template_name a\ntemplate_file {DIR}/none", "cannot read"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type elasticsearch\n{more}"));
        assert!(refusal.contains(cause) && !refusal.contains("hush"), "{refusal}");
    }
    assert!(Rig::new().build::<Destination>("@type elasticsearch\nenable_ilm false").is_ok());
}
