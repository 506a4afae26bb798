//! The output against a scripted server, and the keys that it makes.

use std::time::{Duration, UNIX_EPOCH};

use super::key::{KeyFormat, Options};
use crate::plugin::{Chunk, ChunkId, ChunkKey, Chunking, Destination, Output, Slicing, WriteError};
use crate::testing::web::{HANG_UP, WebServer};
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
    let server = WebServer::start(answers).await;
    let output = Rig::new().writer(&format!(
        "{LOGIN}\ns3_endpoint http://127.0.0.1:{}\nstore_as text\npath a/\n{more}\n<buffer []>\n</buffer>",
        server.port
    ));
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
async fn a_large_chunk_goes_in_parts_and_a_failed_upload_is_given_up() {
    let begun =
        with_body("200 OK", "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>");
    let ended = with_body("200 OK", "<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>");
    let answers = [ABSENT, &begun, FORBIDDEN, STORED, ABSENT, &begun, STORED, STORED, &ended];
    let (server, output) =
        serve("acl private\nuse_server_side_encryption AES256\nstorage_class GLACIER_IR", &answers).await;
    let chunk = chunk(&vec![b'x'; 6 << 20], 1);
    assert!(output.write(&chunk).await.is_err());
    output.write(&chunk).await.unwrap();
    assert_eq!(targets(&server)[3], "DELETE _0.txt?uploadId=u");
    assert_eq!([6, 7].map(|request| server.requests()[request].body.len()), [5 << 20, 1 << 20]);
    let of_start = ["x-amz-acl", "x-amz-server-side-encryption", "x-amz-storage-class"]
        .map(|name| header(&server, 5, name).unwrap());
    assert_eq!(of_start, ["private", "AES256", "GLACIER_IR"]);
    assert_eq!((header(&server, 6, "x-amz-acl"), header(&server, 8, "if-none-match")), (None, Some("*".into())));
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
        KeyFormat::new(source, &options, &chunking)?.key(&key, id, number).map(|key| key.to_string())
    };
    assert_eq!(
        key("%Y/${tag}/%{time_slice}_%{index}_%{hex_random}", "%{index} ?#", 26).unwrap(),
        "1970/%{index} ?#/1970010102_01A_4321"
    );
    assert_eq!(key("%{hms_slice}_%{hex_random}", "", 1).unwrap(), "000102_5321");
    assert!(key("%{uuid_flush}", "", 0).is_ok_and(|uuid| uuid.len() == 36 && uuid.as_bytes()[14] == b'4'));
    assert!(["../b", "", "a/"].iter().all(|tag| key("a/${tag}/c", tag, 0).is_err()));
}

#[test]
fn what_would_store_data_otherwise_is_refused_by_name() {
    for (more, cause) in [
        ("store_as lzo", "`store_as`"),
        ("path /logs/", "no slash at either end"),
        ("s3_object_key_format %{uuid}", "no placeholder `%{uuid}`"),
        ("index_format %4d", "`index_format`"),
        ("<assume_role_credentials>\n</assume_role_credentials>", "<assume_role_credentials> is not supported"),
        ("checksum_algorithm CRC32", "`checksum_algorithm` is not supported"),
        ("ssekms_key_id k", "needs `use_server_side_encryption"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("{LOGIN}\n{more}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}
