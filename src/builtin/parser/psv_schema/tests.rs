//! Schemas, and the records that they make.

use std::task::Waker;

use serde_json::{Value as Json, json};

use super::*;
use crate::event::{Guarantee, Outcome, Receipt, decode};
use crate::plugin::{Filter, Filtered};
use crate::testing::web::WebServer;
use crate::testing::{NOW, Rig, TAG, entries, records, to_json};

const TWO_FIELDS: &str = r#"{"s": {"fields": ["a", "b"], "logstore": "x"}}"#;

fn local(rig: &Rig, schemas: impl AsRef<[u8]>, params: &str) -> Result<Box<dyn Parser>, config::Error> {
    std::fs::write(rig.folder.path().join("s.json"), schemas).unwrap();
    rig.build(&format!("@type psv_schema\nschema_path {{DIR}}/s.json\nutc true\n{params}"))
}

/// The tag without the source's, the time and the record.
fn event(parser: &mut Box<dyn Parser>, line: &str) -> (String, i64, Json) {
    let (mut out, mut events) = (Parsed::new(TAG.into(), NOW), Vec::new());
    assert!(parser.is_ready());
    parser.parse(line.into(), &mut out).unwrap();
    out.drain(|tag, event| events.push((tag.unwrap().replace(TAG, ""), event.time.seconds(), to_json(event.record))));
    <[_; 1]>::try_from(events).unwrap()[0].clone()
}

/// The record, or the reason why there is none.
fn outcomes<const N: usize>(schemas: &str, params: &str, lines: [&str; N]) -> Json {
    let rig = Rig::new();
    let mut parser = local(&rig, schemas, params).unwrap();
    rig.services.lock().clear();
    Json::from_iter(lines.map(|line| match event(&mut parser, line) {
        (tag, _, record) if tag == ".unmatched" => {
            assert_eq!(record["unmatched_line"], line);
            record["reason"].clone()
        }
        (_, _, record) => record,
    }))
}

#[test]
fn surplus_lines_are_not_cut_off_as_surplus_values() {
    let outcomes = outcomes(TWO_FIELDS, "strict_field_count false", ["s|1|2\ns|3|4\n", "s|1|2|3\n"]);
    assert_eq!(outcomes, json!(["field_count", {"a": "1", "b": "2"}]));
}

#[test]
fn a_quote_never_shifts_values() {
    assert_eq!(
        outcomes(
            TWO_FIELDS,
            "",
            [r#"s|"cut|off"#, r#"s|"GET /" 200|"open"#, r#""s"|""|é"#, "s|1|2\r\n", "|", "s|||||"]
        ),
        json!(["bad_value", {"a": "\"GET /\" 200", "b": "\"open"}, {"a": "", "b": "é"}, {"a": "1", "b": "2"},
               "unknown_schema", "field_count"])
    );
    assert_eq!(outcomes(TWO_FIELDS, "quoted_values false", [r#"s|"a|b""#]), json!([{"a": "\"a", "b": "b\""}]));
}

#[test]
fn a_declared_type_takes_only_its_own_values() {
    let typed = |kind: &str| json!({"s": {"fields": ["a"], "logstore": "x", "types": {"a": kind}}}).to_string();
    let bad = "bad_value";
    assert_eq!(
        outcomes(&typed("Integer"), "", ["s|007", "s|18446744073709551615", "s|18446744073709551616", "s|1.0", "s|1x"]),
        json!([{"a": 7}, {"a": u64::MAX}, bad, bad, bad])
    );
    assert_eq!(outcomes(&typed("float"), "", ["s|2", "s|NaN", "s|1e999"]), json!([{"a": 2.0}, bad, bad]));
    assert_eq!(outcomes(&typed("bool"), "", ["s|NO", "s|1", "s|on"]), json!([{"a": false}, {"a": true}, bad]));
    assert_eq!(outcomes(&typed("array"), "", ["s|a,b"]), json!([{"a": ["a", "b"]}]));
    assert_eq!(outcomes(&typed("time:%F"), "", ["s|soon"]), json!([bad]));
}

#[test]
fn an_inferred_number_prints_back_as_its_text() {
    let schema = r#"{"s": {"fields": ["a"], "logstore": "x"}}"#;
    for text in
        ["0", "-0", "+1", " 1", "1.", ".5", "-0.0", "1.0", "0.1", "0.10", "1e5", "inf", "", "-", "1_0", "10.0.0.1"]
    {
        let value = outcomes(schema, "infer_types true", [&format!("s|{text}")])[0]["a"].clone();
        assert_eq!(value.is_number(), ["0", "-0.0", "1.0", "0.1"].contains(&text), "{text}");
        assert_eq!(value.as_str().map_or(value.to_string(), String::from), text);
    }
}

#[test]
fn the_time_comes_from_its_column_or_the_line_does_not_fit() {
    let schemas = json!({
        "any": {"fields": ["t"], "logstore": "x", "time_key": "t"},
        "unix": {"fields": ["t"], "logstore": "x", "time_key": "t", "time_format": "unixtime", "keep_time_key": true},
    });
    let rig = Rig::new();
    let mut parser = local(&rig, schemas.to_string(), "tag_template ${schema_id}-${logstore}").unwrap();
    assert_eq!(event(&mut parser, "any|1970-01-02 00:00:00"), ("any-x".into(), 86_400, json!({})));
    assert_eq!(event(&mut parser, "any|1701011200").1, 1_701_011_200);
    assert_eq!(event(&mut parser, "any|").1, NOW.seconds());
    assert_eq!(event(&mut parser, "unix|5"), ("unix-x".into(), 5, json!({"t": "5"})));
    assert_eq!(event(&mut parser, "unix|soon").2["reason"], "bad_value");
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let text =
        "\u{feff}\r\n{\t\"s\": {\r\n\"Fields\": [\"a\", \"b,]\",], // why\r\n \"LOGSTORE\": \"x\", \"owner\": 1,},}";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        let mut parser = local(&Rig::new(), bytes, "").unwrap();
        assert_eq!(event(&mut parser, "s|1|2").2, json!({"a": "1", "b,]": "2"}));
    }
}

#[test]
fn a_flawed_file_is_refused_with_the_schema_and_the_line() {
    for (schema, cause) in [
        (r#"{"fields": ["a"]}"#, "`logstore` is missing"),
        (r#"{"fields": ["a"], "logstore": "a b"}"#, "no white space"),
        (r#"{"fields": "a", "logstore": "x"}"#, "list of names"),
        (r#"{"fields": ["a", "a"], "logstore": "x"}"#, "`a` occurs twice"),
        (r#"{"fields": ["to"], "logstore": "x"}"#, "`logstore_key`"),
        (r#"{"fields": ["a"], "logstore": "x", "types": {"b": "bool"}}"#, "`b` in `types` is not a field"),
        (r#"{"fields": ["a"], "logstore": "x", "types": {"a": "money"}}"#, "`money` is not a type"),
        (r#"{"fields": ["a"], "logstore": "x", "time_key": "t"}"#, "`t` in `time_key`"),
        (r#"{"fields": ["a" "b"]}"#, "expected `,`"),
        (r#"{"fields": ["a"], "logstore": "x"}, "bad": {"fields": ["a"], "logstore": "x"}"#, "used twice"),
        (&format!("{{\"fields\": {}", "[".repeat(100_000)), "recursion limit"),
    ] {
        let file = format!("{{\"s\": {{\"fields\": [null], \"logstore\": \"x\"}},\n\"bad\": {schema}\n\n}}");
        let refusal = local(&Rig::new(), file, "logstore_key to").err().unwrap().to_string();
        assert!([cause, "s.json", "schema `bad`"].iter().all(|part| refusal.contains(part)), "{refusal}");
        assert!(refusal.contains("line 2"), "{refusal}");
    }
    for (file, cause) in [(vec![], "line 1"), (vec![0xe9], "UTF-8"), (vec![b' '; (16 << 20) + 1], "16 MiB")] {
        assert!(local(&Rig::new(), file, "").err().unwrap().to_string().contains(cause));
    }
}

#[test]
fn any_line_but_a_blank_one_gives_exactly_one_sound_event() {
    let schemas = r#"{"a": {"fields": ["x", null, "t"], "logstore": "a", "time_key": "t", "types": {"x": "array"}},
                      "1": {"fields": ["x", "y"], "logstore": "b", "types": {"x": "integer"}}}"#;
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(5));
    for params in ["", "strict_field_count false\ninfer_types true\nschema_id_key id"] {
        let (mut parser, mut out) = (local(&rig, schemas, params).unwrap(), Parsed::new(TAG.into(), NOW));
        rig.services.lock().clear();
        assert!(parser.is_ready());
        let mut blank = 0;
        for _ in 0..20_000 {
            let line =
                Vec::from_iter((0..random.usize(..12)).map(|_| b"aa11||||\"\".-\r\n\xc3\xa9"[random.usize(..16)]));
            let is_refused = parser.parse(Text::new(&line), &mut out).is_err();
            assert_eq!(is_refused, line.trim_ascii().is_empty());
            blank += usize::from(is_refused);
        }
        let counts = Vec::from_iter(out.into_parts().map(|(_, entries)| decode::valid_prefix(entries.bytes()).count));
        assert_eq!((counts.len(), counts.iter().sum::<usize>()), (3, 20_000 - blank));
    }
}

fn answer(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

async fn started(rig: &Rig, params: &str) -> Box<dyn Parser> {
    let parser = rig.build(&format!("@type psv_schema\nschema_refresh_interval 1h\n{params}")).unwrap();
    let service = rig.services.lock().pop().unwrap();
    service.start().await;
    parser
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_is_asked_conditionally_and_its_last_good_copy_outlives_a_restart() {
    let (rig, newer) = (Rig::new(), r#"{"t": {"fields": ["c"], "logstore": "y"}}"#);
    let answers = [
        answer("302 Found", "Location: /moved\r\n", ""),
        answer("200 OK", "ETag: \"1\"\r\n", TWO_FIELDS),
        answer("200 OK", "ETag: \"2\"\r\n", newer),
        answer("200 OK", "", "{\"broken"),
        answer("503 Busy", "", ""),
    ];
    let server = WebServer::start(&answers.each_ref().map(String::as_str)).await;
    let params = format!("schema_path http://me:p%40ss@127.0.0.1:{}/s.json?v=1", server.port);
    let mut parser = started(&rig, &params).await;
    assert_eq!(event(&mut parser, "s|1|2").0, ".x");
    assert_eq!(event(&mut parser, "t|1").0, ".y");
    let requests = server.requests();
    assert!(requests[0].has("GET /s.json?v=1 HTTP/1.1") && requests[1].has("Authorization: Basic bWU6cEBzcw=="));
    assert!(requests[2].has("If-None-Match: \"1\""));
    for _ in ["broken", "busy"] {
        assert_eq!(event(&mut started(&rig, &params).await, "t|1").0, ".y");
    }
    assert!(!started(&rig, &params.replace("v=1", "v=2")).await.is_ready());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_is_asked_for_with_a_signature_and_its_etag() {
    let headers = "ETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n";
    let server = WebServer::start(&[&answer("200 OK", headers, TWO_FIELDS), &answer("304 Same", "", "")]).await;
    let (rig, keys) = (Rig::new(), "access_key_id id\nsecret_access_key secret\nregion oss-r");
    let params = format!("schema_path oss://b/a dir/s.json\nendpoint http://127.0.0.1:{}\n{keys}", server.port);
    let mut parser = started(&rig, &params).await;
    assert_eq!([event(&mut parser, "t|1").0, event(&mut parser, "s|1|2").0], [".unmatched", ".x"]);
    let [first, second] = &server.requests()[..] else { panic!() };
    assert!(first.has("GET /b/a%20dir/s.json HTTP/1.1") && second.has("If-None-Match: \"1\""));
    assert!(first.head.iter().any(|line| line.starts_with("Authorization: AWS4-HMAC-SHA256 Credential=id/")));
    assert!(first.head.iter().any(|line| line.contains("/r/s3/aws4_request")));
}

#[tokio::test(flavor = "multi_thread")]
async fn all_forks_get_the_schemas_that_one_of_them_has_asked_for() {
    let rig = Rig::new();
    let path = rig.folder.path().join("s.json");
    std::fs::write(&path, TWO_FIELDS).unwrap();
    let original = started(&rig, "schema_path {DIR}/s.json").await;
    std::fs::write(&path, r#"{"t": {"fields": ["c"], "logstore": "later"}}"#).unwrap();
    let forks = Vec::from_iter((0..8).map(|_| original.fork().unwrap()));
    drop(original);
    let threads =
        Vec::from_iter(forks.into_iter().map(|mut fork| std::thread::spawn(move || event(&mut fork, "t|1").0)));
    threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), ".later"));
}

fn waiting_filter(rig: &Rig) -> Box<dyn Filter> {
    let parse = "@type psv_schema\nschema_path {DIR}/s.json";
    rig.build(&format!("@type parser\nkey_name m\n<parse>\n{parse}\n</parse>")).unwrap()
}

fn offer(filter: &mut Box<dyn Filter>, guarantee: Guarantee) -> (crate::event::Claim, crate::plugin::Pressure) {
    let (receipt, claim) = Receipt::issue(guarantee);
    let mut out = Filtered::new(receipt, 0);
    filter.filter(&TAG.into(), &entries(&[json!({"m": "s|1|2"}), json!({"m": "s|1"})]), &mut out);
    assert!(out.entries.is_empty());
    out.receipt.settle();
    (claim, out.pressure)
}

#[tokio::test]
async fn a_filter_without_schemas_holds_its_batch_and_pauses_the_source() {
    let rig = Rig::new();
    let mut filter = waiting_filter(&rig);
    let (claim, mut pressure) = offer(&mut filter, Guarantee::Durable);
    std::fs::write(rig.folder.path().join("s.json"), TWO_FIELDS).unwrap();
    let service = rig.services.lock().pop().unwrap();
    service.start().await;
    let mut out = Filtered::new(Receipt::issue(Guarantee::Buffered).0, 0);
    filter.tick(&mut out);
    let released = Vec::from_iter(out.released.iter().map(|(to, batch)| (to.is_some(), records(&batch.entries))));
    assert_eq!(released, [(true, vec![json!({"m": "s|1"})]), (false, vec![json!({"a": "1", "b": "2"})])]);
    assert_eq!((claim.outcome(), pressure.poll(Waker::noop()).is_pending()), (None, true));
    out.released.drain(..).for_each(|(_, batch)| batch.receipt.settle());
    filter.tick(&mut out);
    assert_eq!((claim.outcome(), pressure.poll(Waker::noop()).is_pending()), (Some(Outcome::Settled), false));
}

#[test]
fn at_a_stop_what_a_filter_holds_is_read_again_or_rejected() {
    let rig = Rig::new();
    let mut filter = waiting_filter(&rig);
    let [tailed, sent] = [Guarantee::Durable, Guarantee::Buffered].map(|guarantee| offer(&mut filter, guarantee).0);
    let mut out = Filtered::new(Receipt::issue(Guarantee::Buffered).0, 0);
    filter.finish(&mut out);
    out.released.into_iter().for_each(|(to, batch)| drop(to.unwrap().emit(batch)));
    assert_eq!([tailed.outcome(), sent.outcome()], [Some(Outcome::Failed), Some(Outcome::Settled)]);
    assert_eq!(rig.rejects.records().len(), 2);
}
