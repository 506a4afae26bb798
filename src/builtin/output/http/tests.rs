//! The `http` output against a scripted server.

use serde_json::json;

use crate::plugin::{Destination, WriteError};
use crate::testing::web::{HANG_UP, WebServer};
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
    for (status, rest, expected) in [
        (201, "", "Ok"),
        (503, "", "Err(Unreachable"),
        (500, "", "Err(Rejected"),
        (301, "", "Err(Rejected"),
        (500, "retryable_response_codes 500,503", "Err(Failed"),
        (400, "error_response_as_unrecoverable false", "Ok"),
        (503, "error_response_as_unrecoverable false", "Err(Unreachable"),
    ] {
        let server = WebServer::start(&[&format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n")]).await;
        let result = Rig::new().writer(&section(&server, rest)).write(&chunk(b"{}\n", 1)).await;
        assert!(format!("{result:?}").starts_with(expected), "{status} {rest}: {result:?}");
    }
    let server = WebServer::start(&[HANG_UP]).await;
    let result = Rig::new().writer(&section(&server, "")).write(&chunk(b"{}\n", 1)).await;
    assert!(matches!(result, Err(WriteError::Failed(reason)) if !reason.contains("/in")));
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
