//! The `splunk_hec` output against a scripted server.

use serde_json::{Deserializer, Value as Json, json};

use crate::event::{Entries, Text, encode};
use crate::plugin::Destination;
use crate::testing::web::WebServer;
use crate::testing::{NOW, Rig, chunk};

const TIME: &str = "1750000000.1234567";
const TEXT_ONLY: &str = "<format>\n@type single_value\nmessage_key m\n</format>";

fn section(server: &WebServer, rest: &str) -> String {
    format!(
        "@type splunk_hec\nprotocol http\nhec_host 127.0.0.1\nhec_port {}\nhec_token the-token\n{rest}",
        server.port
    )
}

fn answer(status: u16, body: Json) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len())
}

fn invalid(code: u32, number: usize) -> String {
    answer(400, json!({"text": "no", "code": code, "invalid-event-number": number}))
}

/// The objects of each request.
fn posted(server: &WebServer) -> Vec<Vec<Json>> {
    let objects = |body: &[u8]| Deserializer::from_slice(body).into_iter().map(Result::unwrap).collect();
    server.requests().iter().map(|request| objects(&request.body)).collect()
}

/// The objects that are sent, and the records that are rejected.
async fn outcome(rest: &str, records: &[Json]) -> (Vec<Json>, Vec<Json>) {
    let server = WebServer::start(&[]).await;
    let rig = Rig::new();
    assert_eq!(rig.write(&section(&server, rest), records).await, Ok(()));
    (posted(&server).concat(), rig.rejects.records())
}

/// For records that are each a letter, in the index of that letter in lower case: the letters of each request, and the
/// rejected letters.
async fn exchange(letters: &str, first_answer: &str) -> (String, String) {
    let server = WebServer::start(&[first_answer]).await;
    let rig = Rig::new();
    let records = Vec::from_iter(letters.chars().map(|letter| json!({"m": letter, "i": letter.to_ascii_lowercase()})));
    assert_eq!(rig.write(&section(&server, &format!("index_key i\n{TEXT_ONLY}")), &records).await, Ok(()));
    let join = |objects: &[Json], key| String::from_iter(objects.iter().map(|object| object[key].as_str().unwrap()));
    (
        Vec::from_iter(posted(&server).iter().map(|objects| join(objects, "event"))).join(" "),
        join(&rig.rejects.records(), "m"),
    )
}

#[tokio::test]
async fn a_request_is_what_the_gem_sends() {
    let server = WebServer::start(&[]).await;
    let rest = "host web\nindex main\nsource f:${tag}\ncustom_headers {\"a\":\"b\"}";
    assert_eq!(Rig::new().write(&section(&server, rest), &[json!({"a": "x\n"})]).await, Ok(()));
    let request = &server.requests()[0];
    let lines = [
        "POST /services/collector HTTP/1.1",
        "Authorization: Splunk the-token",
        "Content-Type: application/json",
        "A: b",
    ];
    assert!(lines.iter().all(|line| request.has(line)), "{:?}", request.head);
    let expected =
        json!({"time": TIME, "host": "web", "index": "main", "source": "f:test.tag", "event": r#"{"a":"x\n"}"#});
    assert_eq!(posted(&server), [[expected]]);
}

#[tokio::test]
async fn fields_move_into_the_envelope() {
    let rest =
        "host_key k.host\nindex_key i\ntime_key t\nsourcetype_key none\n<fields>\nlevel\npod p\nabsent\n</fields>";
    let records = [json!({"k": {"host": "h", "x": 1}, "i": null, "t": 5.5, "level": "info", "p": "a", "m": 1})];
    let mut expected =
        json!({"time": 5.5, "host": "h", "fields": {"level": "info", "pod": "a"}, "event": r#"{"k":{"x":1},"m":1}"#});
    assert_eq!(outcome(rest, &records).await.0, [expected.clone()]);
    expected["event"] = r#"{"k":{"host":"h","x":1},"i":null,"t":5.5,"m":1}"#.into();
    assert_eq!(outcome(&format!("keep_keys true\n{rest}"), &records).await.0, [expected]);
}

#[tokio::test]
async fn the_first_format_for_the_tag_applies_and_a_blank_event_is_rejected() {
    let other = "<format other.**>\n@type ltsv\n</format>";
    let own = "<format a test.*>\n@type single_value\nmessage_key m\n</format>";
    let records = [json!({"m": "text"}), json!({})];
    for (formats, expected) in [(format!("{other}\n{own}"), json!("text")), (other.into(), json!({"m": "text"}))] {
        let (sent, rejected) = outcome(&formats, &records).await;
        assert_eq!((sent.len(), &sent[0]["event"], rejected), (1, &expected, vec![json!({})]));
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_replaced_or_rejected() {
    let mut entries = Entries::default();
    entries.push(NOW, |record| {
        encode::map_header(record, 1);
        encode::str(record, "m");
        encode::text(record, Text::new(b"a\xffb"));
    });
    let server = WebServer::start(&[]).await;
    let rig = Rig::new();
    for rest in ["non_utf8_replacement_string ?", "coerce_to_utf8 false"] {
        let output = rig.writer(&section(&server, &format!("{rest}\n{TEXT_ONLY}")));
        assert_eq!(rig.attempt(&*output, &chunk(entries.bytes(), 1)).await, Ok(()));
    }
    assert_eq!(Vec::from_iter(posted(&server).concat().iter().map(|object| &object["event"])), ["a?b"]);
    assert_eq!(rig.rejects.records(), [json!({"m": {"hex": "61ff62"}})]);
}

#[tokio::test]
async fn metrics_come_from_each_field_or_from_two_keys() {
    let metric = |fields| json!({"time": TIME, "host": "h", "event": "metric", "fields": fields});
    let (sent, rejected) =
        outcome("host h\ndata_type metric", &[json!({"cpu": 0.5, "mem": "7"}), json!({"a": "b"})]).await;
    let expected = [json!({"metric_name": "cpu", "_value": 0.5}), json!({"metric_name": "mem", "_value": "7"})];
    assert_eq!((sent, rejected), (expected.map(metric).into(), vec![json!({"a": "b"})]));

    let named = "host h\ndata_type metric\nmetric_name_key n\nmetric_value_key v";
    let records = [json!({"n": "cpu", "v": 1, "core": 2, "zone": "a", "none": null}), json!({"v": 1})];
    for (rest, fields) in [
        ("", json!({"metric_name": "cpu", "_value": 1, "core": 2, "zone": "a"})),
        ("<fields>\nz zone\n</fields>", json!({"metric_name": "cpu", "_value": 1, "z": "a"})),
    ] {
        assert_eq!(outcome(&format!("{named}\n{rest}"), &records).await, (vec![metric(fields)], vec![json!({"v": 1})]));
    }
}

#[tokio::test]
async fn events_before_an_invalid_one_are_stored_and_those_after_it_are_sent_again() {
    assert_eq!(exchange("abcde", &invalid(6, 2)).await, ("abcde d e".into(), "c".into()));
    assert_eq!(exchange("ab", &invalid(13, 0)).await, ("ab b".into(), "a".into()));
    assert_eq!(exchange("ab", &invalid(15, 9)).await, ("ab a b".into(), "".into()));
}

#[tokio::test]
async fn an_incorrect_index_rejects_its_events_whether_they_are_counted_from_0_or_1() {
    for number in [2, 3] {
        assert_eq!(exchange("abABc", &invalid(7, number)).await, ("aAbBc c".into(), "bB".into()), "{number}");
    }
    assert_eq!(exchange("a", &invalid(7, 1)).await, ("a".into(), "a".into()));
}

#[tokio::test]
async fn the_number_of_an_invalid_metric_leads_to_its_record() {
    let server = WebServer::start(&[&invalid(6, 2)]).await;
    let rig = Rig::new();
    let records = [json!({"a": 1, "b": 2}), json!({"c": 3}), json!({"d": 4})];
    assert_eq!(rig.write(&section(&server, "data_type metric"), &records).await, Ok(()));
    assert_eq!(rig.rejects.records(), [json!({"c": 3})]);
    assert_eq!(posted(&server)[1][0]["fields"], json!({"metric_name": "d", "_value": 4}));
}

#[tokio::test]
async fn a_refusal_that_is_not_about_an_event_costs_no_event() {
    for (status, code, requests) in [
        (403, 4, 2),
        (401, 3, 2),
        (400, 7, 2),
        (400, 10, 2),
        (400, 22, 2),
        (404, 404, 2),
        (429, 26, 2),
        (503, 9, 2),
        (200, 17, 2),
        (200, 24, 1),
    ] {
        let server = WebServer::start(&[&answer(status, json!({"code": code, "invalid-event-number": 1}))]).await;
        let rig = Rig::new();
        let records = [json!({"a": 1}), json!({"a": 2})];
        assert_eq!(rig.write_with_retries(&section(&server, "index main"), &records, 1).await, Ok(()));
        assert_eq!((posted(&server).concat().len(), rig.rejects.records().len()), (2 * requests, 0), "{code}");
    }
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    for (rest, named) in [
        ("hec_token t", "`hec_host` or `full_url`"),
        ("hec_host h", "`hec_token`"),
        ("hec_host h\nhec_token \"\"", "`hec_token`"),
        ("hec_host https://h\nhec_token t", "`full_url`"),
        ("full_url h\nhec_token t", "URL"),
        ("index a\nindex_key b", "exclude each other"),
        ("data_type metric\nmetric_name_key n", "metric_value_key"),
        ("source ${tag}\n<buffer a>\n</buffer>", "must be a chunk key"),
        ("<format a.*>\n</format>\n<buffer a>\n</buffer>", "must be a chunk key"),
        ("ca_path /certs", "ca_path"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type splunk_hec\n{rest}"));
        assert!(refusal.contains(named), "{refusal}");
    }
}
