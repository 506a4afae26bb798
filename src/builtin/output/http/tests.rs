//! The `http` output against a scripted server.

use serde_json::json;

use crate::plugin::{Destination, WriteError};
use crate::testing::web::{HANG_UP, OK, WebServer};
use crate::testing::{Rig, TAG, chunk, entries};

fn section(server: &WebServer, rest: &str) -> String {
    format!("@type http\nproxy \"\"\nendpoint http://127.0.0.1:{}/in\n{rest}", server.port)
}

#[tokio::test]
async fn a_request_has_the_configured_method_headers_and_body() {
    let server = WebServer::start(&[]).await;
    let rest = "http_method put\njson_array true\ncompress gzip\nheaders {\"x-n\":1,\"Content-Type\":\"a/b\"}
                <auth>\nmethod basic\nusername me\npassword p@ss\n</auth>";
    let Ok(Destination::Buffered(profile, output)) = Rig::new().build(&section(&server, rest)) else { panic!() };
    let (mut formatter, mut stored) = (profile.formatter.unwrap(), Vec::new());
    for event in entries(&[json!({"a": 1}), json!({"a": 2})]).iter() {
        formatter.format(TAG, event, &mut stored).unwrap();
    }
    assert_eq!(output.write(&chunk(&stored, 2)).await, Ok(()));

    let request = &server.requests()[0];
    for line in [
        "PUT /in HTTP/1.1",
        "X-N: 1",
        "Content-Type: application/json",
        "Content-Encoding: gzip",
        "Authorization: Basic bWU6cEBzcw==",
    ] {
        assert!(request.has(line), "{line} is not in {:?}", request.head);
    }
    let body = std::io::read_to_string(flate2::read::GzDecoder::new(&request.body[..])).unwrap();
    assert_eq!(body, "[{\"a\":1}\n,{\"a\":2}\n]");
}

#[tokio::test]
async fn an_array_loses_only_its_last_comma_wherever_a_read_ends() {
    let server = WebServer::start(&[]).await;
    let output = Rig::new().writer(&section(&server, "json_array true"));
    for (index, count) in [1, 32 << 10, (64 << 10) + 1].into_iter().enumerate() {
        assert_eq!(output.write(&chunk(&b"1,".repeat(count), count)).await, Ok(()));
        assert!(server.requests()[index].body == format!("[{}]", vec!["1"; count].join(",")).as_bytes(), "{count}");
    }
}

#[tokio::test]
async fn the_status_decides_what_becomes_of_a_chunk() {
    for (code, rest, expected) in [
        (201, "", "Ok"),
        (503, "", "Err(Unreachable"),
        (408, "", "Err(Failed"),
        (429, "", "Err(Unreachable"),
        (502, "", "Err(Unreachable"),
        (504, "", "Err(Unreachable"),
        (413, "", "Err(Rejected"),
        (413, "retryable_response_codes 413", "Err(Failed"),
        (429, "retryable_response_codes 503", "Err(Rejected"),
        (500, "", "Err(Rejected"),
        (301, "", "Err(Rejected"),
        (500, "retryable_response_codes 500,503", "Err(Failed"),
        (400, "error_response_as_unrecoverable false", "Ok"),
        (503, "error_response_as_unrecoverable false", "Err(Unreachable"),
    ] {
        let server = WebServer::start(&[&status(code)]).await;
        let result = Rig::new().writer(&section(&server, rest)).write(&chunk(b"{}\n", 1)).await;
        assert!(format!("{result:?}").starts_with(expected), "{code} {rest}: {result:?}");
    }
    let server = WebServer::start(&[HANG_UP]).await;
    let result = Rig::new().writer(&section(&server, "")).write(&chunk(b"{}\n", 1)).await;
    assert!(matches!(result, Err(WriteError::Failed(reason)) if !reason.contains("/in")));
}

fn status(code: u16) -> String {
    format!("HTTP/1.1 {code} X\r\nContent-Length: 0\r\n\r\n")
}

fn bodies(server: &WebServer) -> Vec<String> {
    server.requests().into_iter().map(|request| String::from_utf8(request.body).unwrap()).collect()
}

#[tokio::test]
async fn a_chunk_that_is_too_large_is_halved_and_a_retry_sends_only_the_rest() {
    let server = WebServer::start(&[&status(413), OK, &status(503)]).await;
    let output = Rig::new().writer(&section(&server, "json_array true"));
    let chunk = chunk(b"1\n,2\n,3\n,", 3);
    assert!(matches!(output.write(&chunk).await, Err(WriteError::Unreachable(_))));
    assert_eq!(output.write(&chunk).await, Ok(()));
    assert_eq!(bodies(&server), ["[1\n,2\n,3\n]", "[1\n]", "[2\n,3\n]", "[2\n,3\n]"]);
}

#[tokio::test]
async fn an_event_that_is_too_large_rejects_its_chunk_after_the_others_are_sent() {
    let server = WebServer::start(&[&status(413), &status(413)]).await;
    let result = Rig::new().writer(&section(&server, "")).write(&chunk(b"1\n2\n", 2)).await;
    assert!(matches!(result, Err(WriteError::Rejected(_))));
    assert_eq!(bodies(&server), ["1\n2\n", "1\n", "2\n"]);
}

#[tokio::test]
async fn a_chunk_is_not_halved_if_one_half_could_replace_the_other() {
    for rest in ["http_method put", r#"headers_from_placeholders {"Idempotency-Key":"${chunk_id}"}"#] {
        let server = WebServer::start(&[&status(413)]).await;
        let result = Rig::new().writer(&section(&server, rest)).write(&chunk(b"1\n2\n", 2)).await;
        assert!(matches!(result, Err(WriteError::Rejected(_))) && server.requests().len() == 1, "{rest}");
    }
}

#[tokio::test]
async fn text_is_not_cut_where_a_line_end_may_be_inside_an_event() {
    for (format, text) in [("single_value", &b"a\nb\nc\n"[..]), ("msgpack", b"\n\n")] {
        let server = WebServer::start(&[&status(413)]).await;
        let output = Rig::new().writer(&section(&server, &format!("<format>\n@type {format}\n</format>")));
        assert!(matches!(output.write(&chunk(text, 2)).await, Err(WriteError::Rejected(_))));
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_load() {
    let server = WebServer::start(&[]).await;
    for (rest, named) in [
        ("<auth>\nmethod aws_sigv4\naws_service es\n</auth>", "aws_sigv4"),
        ("json_array true\n<format>\n@type ltsv\n</format>", "json_array"),
        ("headers {\"a b\":\"c\"}", "\"a b\""),
        ("headers {\"a\":\"c\\r\\nd: e\"}", "control character"),
        ("headers_from_placeholders {\"a\":\"${tag}\"}", "not a chunk key"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&section(&server, rest));
        assert!(refusal.contains(named), "{refusal}");
    }
}
