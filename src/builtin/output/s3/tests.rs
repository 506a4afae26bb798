//! The output against a scripted server, and the keys that it makes.

use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

use super::key::{KeyFormat, Options};
use crate::plugin::{Chunk, ChunkId, ChunkKey, Chunking, Destination, Output, Slicing, WriteError};
use crate::testing::web::{HANG_UP, OK, WebServer};
use crate::testing::{Rig, chunk};
use crate::text::Zone;

const ABSENT: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";
const TAKEN: &str = "HTTP/1.1 412 Precondition Failed\r\nContent-Length: 0\r\n\r\n";
const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
const STORED: &str =
    "HTTP/1.1 200 OK\r\nETag: \"a\"\r\nLast-Modified: Sun, 15 Jun 2025 15:06:40 GMT\r\nContent-Length: 0\r\n\r\n";
const LOGIN: &str = "@type s3\ns3_bucket logs\naws_key_id id\naws_sec_key secret";

fn with_body(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

async fn serve(more: &str, answers: &[&str]) -> (WebServer, Box<dyn Output>) {
    serve_in(&Rig::new(), &format!("store_as text\npath a/\n{more}"), answers).await
}

/// `{URL}` in `more` stands for the server.
async fn serve_in(rig: &Rig, more: &str, answers: &[&str]) -> (WebServer, Box<dyn Output>) {
    let server = WebServer::start(answers).await;
    let section = format!("{LOGIN}\ns3_endpoint {{URL}}\n{more}\n<buffer []>\n</buffer>");
    let output = rig.writer(&section.replace("{URL}", &format!("http://127.0.0.1:{}", server.port)));
    (server, output)
}

fn targets(server: &WebServer) -> Vec<String> {
    server.requests().iter().map(|request| request.head[0].replace(" HTTP/1.1", "").replace("/logs/a/", "")).collect()
}

fn header(server: &WebServer, request: usize, name: &str) -> Option<String> {
    let head = &server.requests()[request].head;
    head.iter()
        .filter_map(|line| line.split_once(": "))
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.into())
}

fn new_chunk() -> Chunk {
    chunk(b"line\n", 1)
}

#[tokio::test]
async fn a_taken_key_is_passed_over_also_if_it_was_free_a_moment_ago() {
    let (server, output) = serve("", &[STORED, ABSENT, TAKEN, STORED, ABSENT, STORED, ABSENT, STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    output.write(&new_chunk()).await.unwrap();
    let expected = ["HEAD _0", "HEAD _1", "PUT _1", "HEAD _1", "HEAD _2", "PUT _2", "HEAD _3", "PUT _3"];
    assert_eq!(targets(&server), expected.map(|target| format!("{target}.txt")));
    assert_eq!(
        (header(&server, 5, "if-none-match").unwrap(), &*server.requests()[5].body),
        ("*".into(), &b"line\n"[..])
    );
}

#[tokio::test]
async fn an_upload_whose_answer_was_lost_is_not_repeated_even_by_another_run() {
    let (chunk, (first, output)) =
        (new_chunk(), serve("check_object false\ns3_object_key_format a/%{index}", &[HANG_UP]).await);
    assert!(matches!(output.write(&chunk).await, Err(WriteError::Unreachable(_))));
    let mark = header(&first, 0, "x-amz-meta-tailfwd-chunk").unwrap();
    assert_eq!(mark, format!("{}-a667f365a8678c5d", chunk.id), "later releases must know the mark");
    let ours = STORED.replacen("\r\n", &format!("\r\nx-amz-meta-tailfwd-chunk: {mark}\r\n"), 1);
    let (second, output) = serve("", &[STORED, &ours, &ours, ABSENT, STORED]).await;
    output.write(&chunk).await.unwrap();
    assert_eq!(targets(&second), ["HEAD _0.txt", "HEAD _1.txt"]);
    output.write(&Chunk { id: chunk.id, ..crate::testing::chunk(b"more\n", 1) }).await.unwrap();
    assert_eq!(targets(&second)[2..], ["HEAD _0.txt", "HEAD _1.txt", "PUT _1.txt"]);
}

#[tokio::test]
async fn a_key_without_others_is_replaced_only_on_request_and_a_unique_one_needs_no_right_to_read() {
    let (_server, output) = serve("s3_object_key_format a/b", &[STORED]).await;
    assert!(matches!(output.write(&new_chunk()).await, Err(WriteError::Failed(why)) if why.contains("is taken")));
    let (server, output) = serve("s3_object_key_format a/b\noverwrite true", &[STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    assert_eq!((targets(&server), header(&server, 0, "if-none-match")), (vec!["PUT b".into()], None));
    let (_server, output) = serve("s3_object_key_format ${chunk_id}", &[FORBIDDEN, TAKEN, FORBIDDEN]).await;
    output.write(&new_chunk()).await.unwrap();
}

#[tokio::test]
async fn nothing_counts_as_stored_without_evidence() {
    let conflict = with_body("409 Conflict", "<Code>ConditionalRequestConflict</Code>");
    for format in ["${chunk_id}", "%{index}"] {
        for answers in [&[FORBIDDEN, &conflict, FORBIDDEN][..], &[ABSENT, &conflict, ABSENT], &[ABSENT, OK]] {
            let answers = [answers, &[ABSENT, STORED]].concat();
            let (server, output) = serve(&format!("s3_object_key_format {format}"), &answers).await;
            let chunk = new_chunk();
            assert!(output.write(&chunk).await.is_err());
            output.write(&chunk).await.unwrap();
            assert_eq!(targets(&server).last(), targets(&server).get(1), "the retry uses the same key");
        }
    }
}

#[tokio::test]
async fn a_store_without_conditional_writes_gets_each_key_checked_instead() {
    for status in ["400 Bad Request", "501 Not Implemented"] {
        let refused = with_body(status, "<Error><Code>NotImplemented</Code></Error>");
        let answers = [&refused, STORED, &refused, ABSENT, STORED, ABSENT, STORED];
        let (server, output) = serve("check_object false\ns3_object_key_format a/%{index}", &answers).await;
        output.write(&new_chunk()).await.unwrap();
        output.write(&new_chunk()).await.unwrap();
        assert_eq!(targets(&server), ["PUT 0", "HEAD 0", "PUT 1", "HEAD 1", "PUT 1", "HEAD 2", "PUT 2"]);
        assert_eq!([2, 4, 6].map(|request| header(&server, request, "if-none-match").is_some()), [true, false, false]);

        let (server, output) = serve("", &[FORBIDDEN, &refused, FORBIDDEN]).await;
        assert!(
            matches!(output.write(&new_chunk()).await, Err(WriteError::Failed(why)) if why.contains("cannot check"))
        );
        assert_eq!(server.requests().len(), 3);

        // It was another header that the store does not know.
        let (server, output) = serve("", &[ABSENT, &refused, ABSENT, &refused, ABSENT, STORED]).await;
        assert!(output.write(&new_chunk()).await.is_err());
        output.write(&new_chunk()).await.unwrap();
        assert!(header(&server, 5, "if-none-match").is_some());
    }
}

#[tokio::test]
async fn an_upload_has_one_checksum_unless_that_is_turned_off() {
    let md5 = BASE64_STANDARD.encode(Md5::digest("line\n"));
    let sha256 = BASE64_STANDARD.encode(sha2::Sha256::digest("line\n"));
    for (more, expected) in [
        ("", [Some(md5), None]),
        ("checksum_algorithm SHA256", [None, Some(sha256)]),
        ("compute_checksums false", [None, None]),
    ] {
        let (server, output) = serve(more, &[ABSENT, STORED]).await;
        output.write(&new_chunk()).await.unwrap();
        assert_eq!(["content-md5", "x-amz-checksum-sha256"].map(|name| header(&server, 1, name)), expected);
    }
}

#[tokio::test]
async fn a_large_chunk_goes_in_one_request_with_or_without_a_spool() {
    let mut text = vec![0; 6 << 20];
    fastrand::Rng::with_seed(1).fill(&mut text);
    let options = "acl private\nuse_server_side_encryption aws:kms\nssekms_key_id k\nstorage_class GLACIER_IR";
    for (kind, can_spool) in [("text", true), ("zstd", true), ("zstd", false)] {
        let rig = Rig::new();
        let state = rig.folder.path().join("state");
        if !can_spool {
            std::fs::write(&state, "").unwrap();
        }
        // The request that finds its connection closed is sent again.
        let (server, output) = serve_in(&rig, &format!("store_as {kind}\n{options}"), &[ABSENT, HANG_UP, STORED]).await;
        output.write(&chunk(&text, 1)).await.unwrap();
        assert_eq!(state.is_dir(), kind == "zstd" && can_spool);
        let [_, first, second] = &server.requests()[..] else { panic!("{:?}", targets(&server)) };
        assert!(first.body == second.body && !second.head[0].contains('?'));
        let mut stored = second.body.clone();
        if kind == "zstd" {
            stored.clear();
            zstd::Decoder::new(&second.body[..]).unwrap().read_to_end(&mut stored).unwrap();
        }
        assert!(stored == text);
        assert_eq!(header(&server, 2, "content-md5").unwrap(), BASE64_STANDARD.encode(Md5::digest(&second.body)));
        let names = ["acl", "server-side-encryption", "server-side-encryption-aws-kms-key-id", "storage-class"];
        let values = names.map(|name| header(&server, 2, &format!("x-amz-{name}")).unwrap());
        assert_eq!(values, ["private", "aws:kms", "k", "GLACIER_IR"]);
        assert_eq!(header(&server, 2, "if-none-match").unwrap(), "*");
    }
}

#[tokio::test]
async fn the_region_that_the_store_names_is_used_from_then_on() {
    let in_header = "HTTP/1.1 301 Moved\r\nx-amz-bucket-region: eu-west-1\r\nContent-Length: 0\r\n\r\n";
    let in_body = with_body("400 Bad Request", "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>");
    for wrong in [in_header, &in_body] {
        let (server, output) = serve("s3_region us-east-1\ncheck_object false", &[wrong, STORED, STORED]).await;
        output.write(&new_chunk()).await.unwrap();
        output.write(&new_chunk()).await.unwrap();
        let is_right = |request| header(&server, request, "authorization").unwrap().contains("/eu-west-1/s3/");
        assert_eq!([0, 1, 2].map(is_right), [false, true, true]);
    }
    let to_head = "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n";
    let (server, output) = serve("s3_region us-east-1", &[to_head, &in_body, STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    assert!(header(&server, 2, "authorization").unwrap().contains("/eu-west-1/s3/"));
}

#[tokio::test]
async fn empty_parts_of_a_key_are_kept() {
    for (path, start) in [("", "PUT /logs//_"), ("path a/", "PUT /logs/a//_"), ("path /a b+", "PUT /logs//a%20b%2B/_")]
    {
        let (server, output) = serve_in(&Rig::new(), &format!("check_object false\n{path}"), &[STORED]).await;
        output.write(&new_chunk()).await.unwrap();
        assert!(server.requests()[0].head[0].starts_with(start), "{:?}", targets(&server));
    }
}

#[tokio::test]
async fn a_role_is_assumed_with_the_configured_keys() {
    let keys = "<AccessKeyId>lent</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>";
    let role = "<assume_role_credentials>\nrole_arn arn:r\nrole_session_name n\npolicy {}\nduration_seconds 900
        external_id x\nsts_region eu-north-1\nsts_endpoint_url {URL}\n</assume_role_credentials>";
    let (server, output) = serve(role, &[&with_body("200 OK", keys), ABSENT, STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    let form = "Action=AssumeRole&Version=2011-06-15&RoleArn=arn%3Ar&RoleSessionName=n";
    let form = format!("{form}&Policy=%7B%7D&DurationSeconds=900&ExternalId=x");
    assert_eq!(String::from_utf8_lossy(&server.requests()[0].body), form);
    let [own, lent] = [0, 2].map(|request| header(&server, request, "authorization").unwrap());
    assert!(own.contains("Credential=id/") && own.contains("/eu-north-1/sts/") && lent.contains("Credential=lent/"));
    assert_eq!(header(&server, 2, "x-amz-security-token").unwrap(), "t");
}

#[tokio::test]
async fn a_key_of_the_customer_goes_with_the_check_and_with_the_upload() {
    let key = "0123456789abcdef0123456789abcdef";
    let (server, output) = serve(&format!("sse_customer_key {key}\ntagging a=b c"), &[ABSENT, STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    for request in [0, 1] {
        let sent = |part| header(&server, request, &format!("x-amz-server-side-encryption-customer-{part}")).unwrap();
        let expected = ["AES256".into(), BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(Md5::digest(key))];
        assert_eq!(["algorithm", "key", "key-md5"].map(sent), expected);
    }
    assert_eq!([0, 1].map(|request| header(&server, request, "x-amz-tagging")), [None, Some("a=b+c".into())]);
}

#[tokio::test]
async fn metadata_need_not_be_ascii() {
    let (server, output) = serve(r#"s3_metadata {"City": "Zürich"}"#, &[ABSENT, STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    assert_eq!(header(&server, 1, "x-amz-meta-city").unwrap(), "Zürich");
}

#[tokio::test]
async fn a_missing_bucket_is_made_in_its_region() {
    let no_bucket = with_body("404 Not Found", "<Error><Code>NoSuchBucket</Code></Error>");
    let (server, output) = serve("s3_region eu-west-1", &[ABSENT, &no_bucket, &with_body("200 OK", ""), STORED]).await;
    output.write(&new_chunk()).await.unwrap();
    assert_eq!(targets(&server)[2..], ["PUT /logs/", "PUT _0.txt"]);
    assert!(String::from_utf8_lossy(&server.requests()[2].body).contains(">eu-west-1<"));
}

#[test]
fn placeholders_are_filled_and_a_tag_stays_text() {
    let chunking =
        Chunking { by_tag: true, by_time: Some(Slicing { seconds: 3600, zone: Zone::utc() }), by_fields: Vec::new() };
    let options = Options { time_slice_format: None, index_format: "%03X", hex_random_length: 4 };
    let mut id = ChunkId::new(UNIX_EPOCH + Duration::from_secs(61));
    id.0[14..].copy_from_slice(&[0x12, 0x34]);
    let key = |source, tag: &str, number| {
        let key = ChunkKey { tag: Some(tag.into()), timekey: Some(7200), ..ChunkKey::default() };
        KeyFormat::new(source, &options, &chunking)?.key(&key, id, number)
    };
    assert_eq!(
        key("%Y/${tag}/%{time_slice}_%{index}_%{hex_random}", "%{index} ?#", 26).unwrap(),
        "1970/%{index} ?#/1970010102_01A_4321"
    );
    assert_eq!(key("%{hms_slice}_%{hex_random}", "", 1).unwrap(), "000102_5321");
    assert!(key("%{uuid_flush}", "", 0).is_ok_and(|uuid| uuid.len() == 36 && uuid.as_bytes()[14] == b'4'));
    assert!(["../b", ".", "\n"].iter().all(|tag| key("a/${tag}/c", tag, 0).is_err()));
    assert_eq!(key("a/${tag}/c", "", 0).unwrap(), "a//c");
    assert!(key("/${tag}", "", 0).is_err());
}

#[test]
fn what_would_store_data_otherwise_is_refused_by_name() {
    for (more, cause) in [
        ("store_as lzo", "`store_as`"),
        ("path ../logs/", "no part that is `.` or `..`"),
        ("s3_object_key_format %{uuid}", "no placeholder `%{uuid}`"),
        ("index_format %4d", "`index_format`"),
        ("aws_credential_process login", "`aws_credential_process` is not supported"),
        ("checksum_algorithm CRC32", "`checksum_algorithm` is not supported"),
        ("ssekms_key_id k", "needs `use_server_side_encryption"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("{LOGIN}\n{more}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}
