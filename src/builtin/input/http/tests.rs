//! The input against clients on loopback.

mod large;

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;
use crate::event::{EventTime, Receipt};
use crate::testing::remote::{REMOTE_PARSE, messages};
use crate::testing::{Rig, fuzz, reserve_port};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long to watch for something that must not happen.
const GLANCE: Duration = Duration::from_millis(100);
const JSON: &str = "Content-Type: application/json\r\n";
const NDJSON: &str = "Content-Type: application/x-ndjson\r\n";
const MSGPACK: &str = "Content-Type: application/msgpack\r\n";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=\"cut\"\r\n";

struct Running {
    rig: Rig,
    input: Box<dyn Input>,
    port: u16,
}

impl Running {
    async fn start(parameters: &str) -> Self {
        let (_placeholder, port) = reserve_port();
        let rig = Rig::with_remote();
        let mut input: Box<dyn Input> =
            rig.build(&format!("@type http\nbind 127.0.0.1\nport {port}\n{parameters}")).unwrap();
        input.start().await.unwrap();
        Self { rig, input, port }
    }

    async fn send(&self, bytes: impl AsRef<[u8]>) -> Client {
        let mut client = Client(BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await.unwrap()));
        client.send(bytes).await;
        client
    }

    async fn post(&self, target: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        self.send(post(target, headers, body)).await.reply().await
    }

    fn times_and_records(&self) -> Vec<(EventTime, Json)> {
        self.rig.events.events().into_iter().map(|(_, time, record)| (time, record)).collect()
    }
}

fn post(target: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("POST {target} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

struct Client(BufReader<TcpStream>);

struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

impl Client {
    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    async fn reply(&mut self) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(timeout(TIMEOUT, self.0.read_line(&mut head)).await.unwrap().unwrap(), 0, "no reply");
        }
        let mut reply = Reply { status: head[9..12].parse().unwrap(), head, body: Vec::new() };
        reply.body.resize(reply.header("Content-Length").map_or(0, |length| length.parse().unwrap()), 0);
        self.0.read_exact(&mut reply.body).await.unwrap();
        reply
    }

    async fn expect_silence(&mut self) {
        assert!(timeout(GLANCE, self.0.read(&mut [0])).await.is_err());
    }

    async fn expect_close(&mut self) {
        assert_eq!(timeout(TIMEOUT, self.0.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn deflate(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_answer_waits_for_the_receipt_and_tells_of_its_failure() {
    let running = Running::start("").await;
    running.rig.events.hold_receipts();
    let mut client = running.send(post("/t", JSON, "{}")).await;
    client.0.shutdown().await.unwrap();
    running.rig.events.wait_for(1).await;
    client.expect_silence().await;
    running.rig.events.take_receipts().into_iter().for_each(Receipt::settle);
    assert_eq!(client.reply().await.status, 200);

    let mut client = running.send(post("/t", JSON, "{}")).await;
    running.rig.events.wait_for(2).await;
    drop(running.rig.events.take_receipts());
    assert_eq!(client.reply().await.status, 500);
}

#[tokio::test]
async fn a_full_buffer_holds_back_its_tag_until_there_is_room_or_a_shutdown() {
    let mut running = Running::start("").await;
    running.rig.events.set_full(true);
    assert_eq!(running.post("/full", JSON, "{}").await.status, 200);
    let mut waiting = running.send(post("/full", JSON, "{}")).await;
    assert_eq!(running.post("/other", JSON, "{}").await.status, 200);
    waiting.expect_silence().await;
    assert_eq!(running.rig.events.records().len(), 2);
    running.rig.events.set_full(false);
    assert_eq!(waiting.reply().await.status, 200);

    running.rig.events.set_full(true);
    waiting.send([post("/full", JSON, "{}"), post("/full", JSON, "{}")].concat()).await;
    waiting.expect_silence().await;
    running.input.stop().await;
    assert_eq!(waiting.reply().await.status, 200);
    assert_eq!((waiting.reply().await.status, running.rig.events.records().len()), (200, 5));
}

#[tokio::test]
async fn a_request_that_finds_no_room_in_time_is_refused_and_not_stored() {
    let running = Running::start("keepalive_timeout 1").await;
    running.rig.events.set_full(true);
    assert_eq!(running.post("/full", JSON, "{}").await.status, 200);
    assert_eq!(running.post("/full", JSON, "{}").await.status, 503);
    assert_eq!(running.rig.events.records().len(), 1);
}

#[tokio::test]
async fn requests_may_be_pipelined_chunked_or_cut_anywhere() {
    let running = Running::start("").await;
    let chunked =
        format!("POST /t HTTP/1.1\r\n{JSON}Transfer-Encoding: chunked\r\n\r\n3\r\n{{\"n\r\n4\r\n\":2}}\r\n0\r\n\r\n");
    let both = [post("/t", JSON, r#"{"n":1}"#), chunked.into()].concat();
    let mut client = running.send(&both).await;
    client.0.get_ref().set_nodelay(true).unwrap();
    for byte in both {
        client.send([byte]).await;
        tokio::task::yield_now().await;
    }
    for _ in 0..4 {
        assert_eq!(client.reply().await.status, 200);
    }
    assert_eq!(running.rig.events.records(), [1, 2, 1, 2].map(|n| json!({"n": n})));
}

#[tokio::test]
async fn a_client_that_does_not_wait_for_its_answers_loses_nothing() {
    let running = Running::start("").await;
    drop(running.send(post("/t", JSON, "{}").repeat(50)).await);
    assert_eq!(running.rig.events.wait_for(50).await.len(), 50);
}

#[tokio::test]
async fn every_way_to_send_a_record_gives_the_same_event() {
    let running = Running::start("add_tag_prefix web").await;
    let text = r#"{"time":1700000000.5,"k":"é +"}"#;
    let msgpack = rmp_serde::to_vec(&serde_json::from_str::<Json>(text).unwrap()).unwrap();
    let escaped = |bytes: &[u8]| form_urlencoded::byte_serialize(bytes).collect::<String>();
    let part = b"--cut\r\nContent-Disposition: form-data; name=\"msgpack\"; filename=\"a\"\r\n\r\n";
    let ways: [(&str, Vec<u8>); _] = [
        ("content-type: Application/JSON;charset=UTF-8\r\nContent-Encoding: utf-8\r\n", text.into()),
        ("Content-Type: application/csp-report\r\n", format!("\u{feff}[{text}]\r\n").into()),
        (NDJSON, format!("\u{feff}\r\n{text}\r\n \n").into()),
        (MSGPACK, msgpack.clone()),
        (FORM, format!("a&ndjson={}", escaped(text.as_bytes())).into()),
        (FORM, format!("json=1&msgpack={}", escaped(&msgpack)).into()),
        (MULTIPART, [part, &msgpack[..], b"\r\n--cut--\r\n"].concat()),
        (&format!("{JSON}Content-Encoding: GZIP\r\n"), [gzip(&text[..9]), gzip(&text[9..])].concat()),
        (&format!("{JSON}Content-Encoding: deflate\r\n"), deflate(text.to_owned() + &" ".repeat(2 << 20))),
    ];
    for (headers, body) in &ways {
        assert_eq!(running.post("/a/b/", headers, body).await.status, 200, "{headers}");
    }
    assert_eq!(running.post(&format!("/a.b?json={}", escaped(text.as_bytes())), "", "").await.status, 200);
    let event = ("web.a.b".to_owned(), EventTime::new(1_700_000_000, 500_000_000), json!({"k": "é +"}));
    assert_eq!(running.rig.events.events(), vec![event; ways.len() + 1]);
}

#[tokio::test]
async fn a_repeated_key_in_msgpack_keeps_its_last_value() {
    let running = Running::start("").await;
    // The first `time` would be refused.
    let body = b"\x83\xa4time\xa1x\xa1k\x01\xa4time\x07";
    assert_eq!(running.post("/t", MSGPACK, body).await.status, 200);
    assert_eq!(running.rig.events.events(), [("t".to_owned(), EventTime::new(7, 0), json!({"k": 1}))]);
}

#[tokio::test]
async fn a_stray_among_records_is_kept_apart() {
    let running = Running::start("").await;
    assert_eq!(running.post("/t", NDJSON, "{\"n\":1}\n{\"n\":\r\n[{\"n\":2},7]").await.status, 200);
    assert_eq!(running.post("/t", JSON, "[]").await.status, 200);
    assert_eq!(running.rig.events.records(), [json!({"n": 1}), json!({"n": 2})]);
    assert_eq!(running.rig.rejects.records(), [json!({"unmatched_line": "{\"n\":"}), json!({"unmatched_line": "7"})]);
}

#[tokio::test]
async fn a_bad_body_is_refused_whole_with_its_cause() {
    let running = Running::start("decompression_size_limit 2m\nadd_http_headers true").await;
    let (gzipped, deflated) =
        (format!("{JSON}Content-Encoding: gzip\r\n"), format!("{JSON}Content-Encoding: deflate\r\n"));
    let long_header = format!("{JSON}Cookie: {}\r\n", "x".repeat(60_000));
    let bodies: [(&str, Vec<u8>, _, _); _] = [
        (JSON, "".into(), 400, "ends inside a value"),
        (JSON, "[1]".into(), 400, "must be an object"),
        (JSON, "[".repeat(100_000).into(), 400, "nest deeper"),
        (JSON, r#"[{},{"time":"noon"}]"#.into(), 400, "invalid time \"noon\""),
        (JSON, r#"{"time":1e300}"#.into(), 400, "invalid time"),
        (FORM, "json={}&time=1e300".into(), 400, "invalid time"),
        (MSGPACK, b"\x80\xdb\xff\xff\xff\xff".into(), 400, "ends inside a value"),
        (MSGPACK, [b"\x81\xa1k".repeat(100_000), vec![0]].concat(), 400, "nest deeper"),
        (MULTIPART, "--cut\r\nContent-Disposition: form-data; name=json\r\n\r\n{}".into(), 400, "multipart"),
        (
            MULTIPART,
            "--cut\r\nContent-Disposition: form-data; name=json\r\n\r\n{}\r\n--cut!\r\n--cut\r\n".into(),
            400,
            "multipart",
        ),
        (
            MULTIPART,
            "--cut\r\nContent-Disposition: form-data; name=json\r\n\r\n{}\r\n--cut\r\nContent-".into(),
            400,
            "multipart",
        ),
        (&gzipped, gzip(vec![b' '; (2 << 20) + 1]), 400, "decompression_size_limit"),
        (&deflated, deflate(vec![b' '; (2 << 20) + 1]), 400, "decompression_size_limit"),
        (&deflated, deflate("{}").split_last().unwrap().1.into(), 400, "cannot be decompressed"),
        (&long_header, format!("[{}{{}}]", "{},".repeat(10_000)).into(), 413, "the events of one request"),
    ];
    for (headers, body, status, cause) in bodies {
        let reply = running.post("/t", headers, body).await;
        let text = String::from_utf8(reply.body).unwrap();
        assert!(reply.status == status && text.contains(cause), "{text} for {cause}");
    }
    assert_eq!((running.rig.events.records(), running.rig.rejects.records()), (vec![], vec![]));
}

#[tokio::test]
async fn a_large_body_is_refused_however_it_is_announced() {
    let running = Running::start("body_size_limit 4").await;
    assert_eq!(running.post("/t", JSON, "{}  ").await.status, 200);
    let requests = [
        post("/t", JSON, "{}   "),
        // The client gets to finish, and to read the answer.
        post("/t", JSON, vec![b' '; 20 << 20]),
        "POST /t HTTP/1.1\r\nContent-Length: 9999999999999999\r\n\r\n".into(),
        "POST /t HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n".into(),
        "POST /t HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{} \r\n3\r\n   \r\n".into(),
    ];
    for request in requests {
        let mut client = running.send(request).await;
        assert_eq!(client.reply().await.status, 413);
        client.expect_close().await;
    }
    assert_eq!(running.rig.events.records().len(), 1);
}

#[tokio::test]
async fn a_client_that_asks_first_is_told_to_go_on() {
    let running = Running::start("").await;
    let mut client =
        running.send(format!("POST /t HTTP/1.1\r\n{JSON}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")).await;
    assert_eq!(client.reply().await.status, 100);
    client.send("{}").await;
    assert_eq!(client.reply().await.status, 200);
    assert_eq!(running.post("/t", "Expect: wonders\r\n", "").await.status, 417);
}

#[tokio::test]
async fn garbage_closes_only_its_connection() {
    let running = Running::start("").await;
    let mut good = running.send("").await;
    for (request, status) in [
        (b"\x93\xa1t\x01\x80".to_vec(), 400),
        (post("/t", &format!("Cookie: {}\r\n", "x".repeat(100_000)), ""), 431),
        (b"POST /t HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n".to_vec(), 400),
    ] {
        let mut client = running.send(request).await;
        assert_eq!(client.reply().await.status, status);
        client.expect_close().await;
    }
    good.send(post("/t", JSON, "{}")).await;
    assert_eq!(good.reply().await.status, 200);
}

#[tokio::test]
async fn silence_ends_a_connection_at_every_stage() {
    let running = Running::start("keepalive_timeout 1").await;
    let whole = post("/t", JSON, "{}  ");
    let mut clients = Vec::new();
    for length in [0, 10, whole.len() - 1, whole.len()] {
        clients.push(running.send(&whole[..length]).await);
    }
    assert_eq!(clients[3].reply().await.status, 200);
    for client in &mut clients {
        client.expect_close().await;
    }
    assert_eq!(running.rig.events.records().len(), 1);
}

#[tokio::test]
async fn mutated_bodies_are_all_answered() {
    let running = Running::start("").await;
    let (mut random, mut client) = (fastrand::Rng::with_seed(1), running.send("").await);
    let multipart = "--cut\r\nContent-Disposition: form-data; name=\"json\"\r\n\r\n{\"time\":4}\r\n--cut--\r\n";
    let samples = [(MULTIPART, multipart), (FORM, "json=%7B%7D&time=1.5"), (NDJSON, "{}\n[{\"time\":-1.5},2]")];
    for (headers, sample) in samples.repeat(200) {
        client.send(post("/t", headers, fuzz::mutated(sample, &mut random))).await;
        assert!(matches!(client.reply().await.status, 200 | 400));
    }
}

#[tokio::test]
async fn the_time_field_follows_a_parse_section_without_a_type() {
    let running = Running::start("<parse>\ntime_key at\ntime_format %F %z\nkeep_time_key true\n</parse>").await;
    running.post("/t", JSON, r#"{"at":"1970-01-02 +0000","time":5}"#).await;
    let record = json!({"at": "1970-01-02 +0000", "time": 5});
    assert_eq!(running.times_and_records(), [(EventTime::new(86_400, 0), record)]);
}

#[tokio::test]
async fn a_parser_gets_the_whole_body_and_the_query_gives_the_time() {
    let running = Running::start("add_query_params true\n<parse>\n@type none\n</parse>").await;
    running.post("/t?time=1700000000.123", FORM, "json={}\nmore").await;
    let record = json!({"message": "json={}\nmore", "QUERY_TIME": "1700000000.123"});
    assert_eq!(running.times_and_records(), [(EventTime::new(1_700_000_000, 123_000_000), record)]);
}

#[tokio::test]
async fn added_fields_replace_the_records_own_and_belong_to_one_request() {
    let running = Running::start("add_http_headers true\nadd_query_params true\nadd_remote_addr true").await;
    let headers = "Via: a\r\nVia: b\r\nX-Forwarded-For: 192.0.2.1, 192.0.2.2\r\n";
    let first = post("/t?json=%7B%22REMOTE_ADDR%22:1%7D&a-b=1&A_B=%ff", headers, "");
    running.send([first, post("/t", JSON, "{}")].concat()).await.reply().await;
    let records = running.rig.events.wait_for(2).await;
    let expected = json!({
        "REMOTE_ADDR": "192.0.2.1", "HTTP_VIA": ["a", "b"], "HTTP_X_FORWARDED_FOR": "192.0.2.1, 192.0.2.2",
        "HTTP_CONTENT_LENGTH": "0", "QUERY_JSON": "{\"REMOTE_ADDR\":1}", "QUERY_A_B": {"hex": "ff"},
    });
    assert_eq!(records[0].to_string(), expected.to_string());
    assert_eq!(records[1]["REMOTE_ADDR"], "127.0.0.1");
}

#[tokio::test]
async fn the_empty_image_wins_over_204() {
    let reply = Running::start("respond_with_empty_img true\nuse_204_response true").await.post("/t", JSON, "{}").await;
    assert_eq!((reply.status, reply.header("Content-Type")), (200, Some("image/gif; charset=utf-8")));
    assert!(reply.body.starts_with(b"GIF89a\x01\0\x01\0") && reply.body.len() == 35);
}

#[tokio::test]
async fn only_listed_origins_may_post_and_read_the_answer() {
    let origins = r#"cors_allow_origins ["", "https://a.test", "https://*.b.test"]"#;
    let running = Running::start(&format!("{origins}\ncors_allow_credentials true")).await;
    let asks = "Access-Control-Request-Method: POST\r\nAccess-Control-Request-Headers: x-id\r\n";
    let verdicts = [
        ("https://a.test", true),
        ("https://x.b.test", true),
        ("https://a.test.c.test", false),
        ("https://b.test", false),
    ];
    for (origin, is_allowed) in verdicts {
        let preflight =
            running.send(format!("OPTIONS /t HTTP/1.1\r\nOrigin: {origin}\r\n{asks}\r\n")).await.reply().await;
        assert_eq!(preflight.header("Access-Control-Allow-Headers"), is_allowed.then_some("x-id"));
        for reply in [preflight, running.post("/t", &format!("{JSON}Origin: {origin}\r\n"), "{}").await] {
            assert_eq!(reply.status, if is_allowed { 200 } else { 403 });
            assert_eq!(reply.header("Access-Control-Allow-Origin"), is_allowed.then_some(origin));
            assert_eq!(reply.header("Access-Control-Allow-Credentials"), is_allowed.then_some("true"));
        }
    }
    assert_eq!((running.post("/t", JSON, "{}").await.status, running.rig.events.records().len()), (200, 3));
    let open = Running::start("cors_allow_origins *").await.post("/t", JSON, "{}").await;
    assert_eq!(open.header("Access-Control-Allow-Origin"), Some("*"));
}

#[test]
fn contradictions_are_refused_at_load() {
    for parameters in
        ["cors_allow_credentials true", "cors_allow_credentials true\ncors_allow_origins *", "add_tag_prefix ''"]
    {
        let refusal = Rig::new().refusal::<Box<dyn Input>>(&format!("@type http\n{parameters}"));
        assert!(refusal.contains(parameters.split(' ').next().unwrap()), "{refusal}");
    }
}

#[tokio::test]
async fn a_request_waits_for_a_parser_that_restarts() {
    let running = Running::start(REMOTE_PARSE).await;
    for body in ["Restart", "next"] {
        assert_eq!(running.post("/t", "", body).await.status, 200);
    }
    assert_eq!(messages(&running.rig.events.records()), ["1 Restart", "2 next"]);
}
