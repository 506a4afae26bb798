//! Signatures, and the sources of keys against scripted servers on loopback.

use hyper::header::HeaderValue;
use hyper::{HeaderMap, Method};
use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::*;
use crate::net::http::client::{Options, Request};
use crate::testing::web::{HANG_UP, WebServer};

const INSTANCE_KEYS: &str = r#"{"AccessKeyId": "lent", "SecretAccessKey": "s", "Token": "t"}"#;
const ROLES: &str = "GET /latest/meta-data/iam/security-credentials/";

fn answer(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn credentials(source: CredentialSource) -> Credentials {
    Credentials::new(source, "eu-west-1", &Options::default()).unwrap()
}

fn metadata(server: &WebServer, container_path: Option<String>) -> Credentials {
    let address = Some("127.0.0.1".into());
    let read_timeout = Some(std::time::Duration::from_secs(60));
    let service = MetadataService {
        container_path,
        address,
        port: Some(server.port),
        read_timeout,
        connect_timeout: read_timeout,
    };
    credentials(CredentialSource::Metadata(service))
}

/// The expected values are botocore's.
#[test]
fn signatures_are_those_of_amazons_sdk() {
    for (service, url, expected) in [
        (
            "s3",
            "https://b.example/a//b%20c/%C3%A9%2B",
            "0ee632b3344e2367451f449c05fc9b58c8f2e6d232c45d3fd1cfeb1c1b9130cf",
        ),
        ("s3", "http://127.0.0.1:9000/b//k", "28988b16c96b2c03a632c3317bbcc6dcd0f0209c0d052b687e475a837ccd1dfa"),
        ("sts", "https://sts.example", "50eb6ce0d2f4cbc8a108238246c7c4676a34ca7b8fca82a42dbb0f1f98d1677e"),
        (
            "aoss",
            "https://es.example:443/a%20b//c/../_bulk/?z=1&a-b=%2F&a=x%20y&e",
            "8bbc285c54f9daa4792ba6700142dfe91746d53212e166e3b9df4efdc69edcba",
        ),
    ] {
        let mut headers = HeaderMap::new();
        for (name, value) in [("content-type", "text/plain"), ("x-amz-meta-a", "one   é two"), ("accept", "*/*")] {
            headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        let mut request = Request::from_parts(Method::PUT, url.parse().unwrap(), headers, "body".into());
        let scope = Scope { service, region: "eu-west-1" };
        scope.sign(&mut request, &Keys::new("earlier", "keys", None).unwrap()).unwrap();
        let keys = Keys::new("id", "secret", Some("token")).unwrap();
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        scope.sign_digest(&mut request, &Sha256::digest("body"), &keys, now).unwrap();
        let names = "content-type;host;x-amz-content-sha256;x-amz-date;x-amz-meta-a;x-amz-security-token";
        let credential = format!("Credential=id/20260102/eu-west-1/{service}/aws4_request");
        let expected = format!("AWS4-HMAC-SHA256 {credential}, SignedHeaders={names}, Signature={expected}");
        assert_eq!(request.0.headers()["authorization"], expected, "{url}");
    }
}

#[tokio::test]
async fn an_instance_is_asked_with_a_token_or_else_without_one() {
    let refusals = [403, 404, 405, 500].map(|status| answer(status, "no"));
    let without = refusals.iter().map(|refusal| (&**refusal, false)).chain([(HANG_UP, false)]);
    for (first, has_token) in without.chain([(&*answer(200, "session"), true)]) {
        let server = WebServer::start(&[first, &answer(200, "role\n"), &answer(200, INSTANCE_KEYS)]).await;
        let keys = metadata(&server, None).keys().await.unwrap();
        assert_eq!((&*keys.id, keys.token.as_deref()), ("lent", Some("t")));
        let [token, roles, role] = &server.requests()[..] else { panic!("{first}") };
        assert!(token.has("PUT /latest/api/token HTTP/1.1") && roles.has(&format!("{ROLES} HTTP/1.1")));
        assert!(role.has(&format!("{ROLES}role HTTP/1.1")));
        let tokens =
            Vec::from_iter(role.head.iter().filter_map(|line| line.strip_prefix("X-Aws-Ec2-Metadata-Token: ")));
        assert_eq!(tokens, Vec::from_iter(has_token.then_some("session")));
    }
    let server = WebServer::start(&[&answer(400, "")]).await;
    assert!(metadata(&server, None).keys().await.unwrap_err().contains("400"));
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_container_is_asked_at_its_path() {
    let server = WebServer::start(&[&answer(200, INSTANCE_KEYS)]).await;
    assert_eq!(metadata(&server, Some("/v2/c".into())).keys().await.unwrap().id, "lent");
    assert!(server.requests()[0].has("GET /v2/c HTTP/1.1"));
}

#[tokio::test]
async fn keys_are_renewed_before_they_expire_and_kept_while_that_fails() {
    let lent = |id: &str, hour: u8| {
        let expiry = format!("<Expiration>1970-01-01T0{hour}:00:00Z</Expiration><SessionToken>t</SessionToken>");
        answer(200, &format!("<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>{expiry}"))
    };
    let denied = answer(403, "<Code>AccessDenied</Code>");
    let server = WebServer::start(&[&lent("first", 1), &denied, &lent("second", 2), &denied]).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let role = Role { sts_endpoint: Some(format!("http://127.0.0.1:{}", server.port)), ..Role::default() };
    let credentials = credentials(CredentialSource::WebIdentity(role, file.clone()));
    let at = |minutes| credentials.keys_at(Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes));
    for (minutes, id, requests) in
        [(0, "first", 1), (54, "first", 1), (56, "first", 2), (57, "first", 2), (59, "second", 3)]
    {
        std::fs::write(&file, format!("token{minutes}\n")).unwrap();
        assert_eq!((&*at(minutes).await.unwrap().id, server.requests().len()), (id, requests));
    }
    assert!(server.requests()[2].body.ends_with(b"&WebIdentityToken=token59"));
    assert!(at(121).await.unwrap_err().contains("AccessDenied"));
}
