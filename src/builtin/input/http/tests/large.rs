//! Bodies that do not fit in memory.

use super::*;

const MIB: usize = 1 << 20;

/// About 5 MiB, which is more than a request may hold.
fn records() -> Vec<Json> {
    Vec::from_iter((0..250).map(|n| json!({"n": n, "k": format!("é +%&{}", "x".repeat(21_000))})))
}

fn huge_record(length: usize) -> String {
    format!(r#"{{"k":"{}"}}"#, "x".repeat(length))
}

fn gzipped(headers: &str) -> String {
    format!("{headers}Content-Encoding: gzip\r\n")
}

/// Checks that the request gave `expected`, in several batches, and has left nothing in the budget.
async fn expect_pieces(running: &Running, headers: &str, body: &[u8], expected: &[Json]) {
    running.rig.events.hold_receipts();
    let mut client = running.send(post("/t", headers, body)).await;
    assert!(running.rig.events.wait_for(expected.len()).await == expected, "{headers}");
    let mut receipts = running.rig.events.take_receipts();
    assert!(receipts.len() >= 5, "{headers}");
    let first = receipts.remove(0);
    receipts.into_iter().for_each(Receipt::settle);
    client.expect_silence().await;
    first.settle();
    assert_eq!(client.reply().await.status, 200);
    assert!(running.rig.environment.resources.memory.used() < 64 << 10);
}

#[tokio::test]
async fn every_format_is_emitted_in_pieces_and_answered_after_all_of_them() {
    let records = records();
    let array = serde_json::to_vec(&records).unwrap();
    let lines = Vec::from_iter(records.iter().map(Json::to_string)).join("\r\n");
    let msgpack = rmp_serde::to_vec(&records).unwrap();
    let form = format!("a=b&json={}&time=7", form_urlencoded::byte_serialize(&array).collect::<String>());
    let part = |name: &str| format!("\r\n--cut\r\nContent-Disposition: form-data; name={name}\r\n\r\n").into_bytes();
    let parts = [part("a"), vec![b'\r'; 100], part("msgpack"), msgpack.clone(), part("time"), b"7\r\n--cut--".into()];
    let ways: [(&str, &str, Vec<u8>); _] = [
        ("default", JSON, array.clone()),
        ("default", &gzipped(NDJSON), gzip(&lines)),
        ("default", &format!("{MSGPACK}Content-Encoding: deflate\r\n"), deflate(&msgpack)),
        ("default", FORM, form.into()),
        ("default", MULTIPART, parts.concat()),
        ("json", "", array),
        ("msgpack", "", msgpack),
    ];
    for (parser, headers, body) in ways {
        let running = Running::start(&format!("<parse>\n@type {parser}\n</parse>")).await;
        expect_pieces(&running, headers, &body, &records).await;
        let has_time = running.times_and_records().iter().all(|(time, _)| time.seconds() == 7);
        assert_eq!(has_time, [FORM, MULTIPART].contains(&headers));
    }
}

#[tokio::test]
async fn without_a_spool_nothing_is_lost() {
    let array = serde_json::to_vec(&records()).unwrap();
    for (headers, body) in [(gzipped(JSON), gzip(&array)), (JSON.into(), array)] {
        let running = Running::start("").await;
        std::fs::write(&running.rig.environment.state_folder, "not a folder").unwrap();
        expect_pieces(&running, &headers, &body, &records()).await;
    }
}

#[tokio::test]
async fn a_flaw_at_the_end_refuses_all_that_came_before() {
    let running = Running::start("").await;
    let mut start = serde_json::to_vec(&records()).unwrap();
    start.pop();
    let mut corrupt = gzip([&start[..], b"]"].concat());
    *corrupt.last_mut().unwrap() ^= 1;
    assert_eq!(running.post("/t", &gzipped(JSON), corrupt).await.status, 400);
    for end in ["", "] 1", r#",{"time":"noon"}]"#] {
        assert_eq!(running.post("/t", JSON, [&start, end.as_bytes()].concat()).await.status, 400);
    }
    assert!(running.rig.events.records().is_empty());
}

#[tokio::test]
async fn a_huge_record_waits_for_the_permit_while_others_are_answered() {
    let running = Running::start("").await;
    let permit = running.rig.environment.resources.memory.oversize_permit().await;
    let mut huge = running.send(post("/t", JSON, format!("[{{}},{},{{}}]", huge_record(5 * MIB)))).await;
    assert_eq!(running.post("/t", JSON, serde_json::to_vec(&records()).unwrap()).await.status, 200);
    huge.expect_silence().await;
    drop(permit);
    assert_eq!(huge.reply().await.status, 200);
    assert!(running.rig.events.records()[250..] == [json!({}), json!({"k": "x".repeat(5 * MIB)}), json!({})]);
}

#[tokio::test]
async fn what_cannot_be_split_has_a_limit() {
    let member = gzip(vec![b'x'; MIB]);
    let body = [gzip(r#"{"k":""#), member.repeat(33), gzip(r#""}"#)].concat();
    for parser in ["default", "none"] {
        let running = Running::start(&format!("<parse>\n@type {parser}\n</parse>")).await;
        assert_eq!(running.post("/t", &gzipped(NDJSON), &body).await.status, 413);
        assert!(running.rig.events.records().is_empty());
    }
}

#[tokio::test]
async fn a_request_that_has_begun_to_be_emitted_outwaits_a_full_buffer() {
    let running = Running::start("keepalive_timeout 1").await;
    running.rig.events.set_full(true);
    let mut begun = running.send(post("/t", JSON, serde_json::to_vec(&records()).unwrap())).await;
    let first_piece = running.rig.events.wait_for(1).await.len();
    assert_eq!(running.post("/t", JSON, "{}").await.status, 503);
    assert!(first_piece < 250 && running.rig.events.records().len() == first_piece);
    running.rig.events.set_full(false);
    assert_eq!(begun.reply().await.status, 200);
    assert!(running.rig.events.records() == records());
}
