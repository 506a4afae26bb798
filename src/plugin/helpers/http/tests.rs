//! The sender against a scripted server.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Api, Items, Options, Reply, Request, Sender, Verdict, Verdicts};
use crate::config;
use crate::event::Event;
use crate::plugin::{Chunk, Destination, Output, Plugin, Profile, Setup, WriteError, async_trait};
use crate::testing::web::{OK, WebServer};
use crate::testing::{Rig, chunk_of};

#[derive(Deserialize, JsonSchema)]
struct Params {
    port: u16,
    size: usize,
}

/// Sends the field `m` of each record, grouped by the field `g`. A reply of 207 has a letter for each item's verdict.
struct Letters(Sender, Request);

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "letters";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let sender = Sender::new(setup, Options::default())?.with_request_size(self.size);
        let request = Request::new("POST", &format!("http://127.0.0.1:{}/", self.port), vec![]).unwrap();
        Ok(Destination::Buffered(Profile::default(), Box::new(Letters(sender, request))))
    }
}

#[async_trait]
impl Output for Letters {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        self.0.send_events(chunk, &mut &*self, encode).await
    }
}

fn encode(_: usize, event: Event<'_>, item: &mut Vec<u8>, group: &mut Vec<u8>) -> Result<(), String> {
    let text = |name| event.record.get(name).and_then(|value| value.as_text());
    group.extend(text(b"g").unwrap_or_default());
    item.extend(text(b"m").ok_or("no m")?);
    Ok(())
}

impl Api for &Letters {
    fn request(&self, items: Items<'_>) -> Request {
        self.1.with_body(items.groups().flat_map(|(group, items)| [group, &items.joined()].concat()).collect())
    }

    fn judge(&mut self, reply: &Reply, _: usize) -> Result<Verdicts, WriteError> {
        let verdict = |letter: &u8| match letter {
            b'd' => Verdict::Delivered,
            b'r' => Verdict::Retry("later".into()),
            b'x' => Verdict::Rejected("never".into()),
            _ => Verdict::Unread,
        };
        match reply.status() {
            200 => Ok(Verdicts::All(Verdict::Delivered)),
            207 => Ok(Verdicts::Each(reply.response.body.iter().map(verdict).collect())),
            400 => Ok(Verdicts::SomeInvalid(reply.summary())),
            _ => Err(reply.failure()),
        }
    }
}

fn answer(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

async fn serve(size: usize, answers: &[&str]) -> (Rig, WebServer, Box<dyn Output>) {
    let rig = Rig::with(|registry| registry.add::<Params>());
    let server = WebServer::start(answers).await;
    let output = rig.writer(&format!("@type letters\nport {}\nsize {size}", server.port));
    (rig, server, output)
}

fn records(letters: &str) -> Vec<Json> {
    letters.chars().map(|letter| json!({"m": letter})).collect()
}

fn bodies(server: &WebServer) -> Vec<String> {
    server.requests().into_iter().map(|request| String::from_utf8(request.body).unwrap()).collect()
}

#[tokio::test]
async fn a_request_is_within_its_size_unless_one_item_is_not() {
    let (rig, server, output) = serve(4, &[]).await;
    let records = ["ab", "cd", "e", "too long", "f"].map(|text| json!({"m": text}));
    rig.attempt(&*output, &chunk_of(&[&records[..2], &[json!({})], &records[2..]].concat())).await.unwrap();
    assert_eq!(bodies(&server), ["abcd", "e", "too long", "f"]);
    assert_eq!(rig.rejects.records(), [json!({})]);
}

#[tokio::test]
async fn verdicts_follow_the_order_of_the_groups_and_a_retry_sends_only_the_rest() {
    let (rig, server, output) = serve(99, &[&answer(207, "rxdr")]).await;
    let records = [("A", "a"), ("B", "b"), ("A", "c"), ("B", "d")].map(|(group, text)| json!({"g": group, "m": text}));
    let chunk = chunk_of(&records);
    assert_eq!(rig.attempt(&*output, &chunk).await, Err(WriteError::Failed("later".into())));
    rig.attempt(&*output, &chunk).await.unwrap();
    assert_eq!(bodies(&server), ["AacBbd", "AaBd"]);
    assert_eq!(rig.rejects.records(), records[2..3]);
}

#[tokio::test]
async fn unread_items_follow_at_once_but_not_for_ever() {
    let (rig, server, output) = serve(99, &[&answer(207, "dxuuu"), OK, &answer(207, "uu")]).await;
    assert!(rig.attempt(&*output, &chunk_of(&records("abcde"))).await.is_err());
    assert_eq!(bodies(&server), ["abcde", "c", "de"]);
    assert_eq!(rig.rejects.records(), records("b"));
}

#[tokio::test]
async fn an_invalid_item_is_found_by_halving() {
    let bad = answer(400, "");
    let (rig, server, output) = serve(99, &[&bad, OK, &bad, &bad]).await;
    rig.attempt(&*output, &chunk_of(&records("abcd"))).await.unwrap();
    assert_eq!(bodies(&server), ["abcd", "ab", "cd", "c", "d"]);
    assert_eq!(rig.rejects.records(), records("c"));
}

#[tokio::test]
async fn a_server_that_refuses_everything_gets_a_bounded_number_of_requests() {
    let (rig, server, output) = serve(9999, &[answer(400, "").as_str(); 999]).await;
    rig.attempt(&*output, &chunk_of(&records(&"a".repeat(2000)))).await.unwrap();
    assert_eq!((server.requests().len(), rig.rejects.records().len()), (257, 2000));
}

#[tokio::test]
async fn a_size_that_got_413_is_not_tried_again() {
    let (_rig, server, output) = serve(1 << 20, &[&answer(413, "")]).await;
    let records = vec![json!({"m": "a".repeat(50_000)}); 4];
    for _ in 0..2 {
        output.write(&chunk_of(&records)).await.unwrap();
    }
    assert_eq!(Vec::from_iter(bodies(&server).iter().map(|body| body.len() / 50_000)), [4, 2, 2, 2, 2]);
}

#[tokio::test]
async fn retry_after_is_read_in_both_forms_and_is_bounded() {
    for (headers, seconds) in [
        ("Retry-After: 7", Some(7)),
        ("Retry-After: 99999999999", Some(3600)),
        ("Date: Wed, 21 Oct 2015 07:28:00 GMT\r\nRetry-After: Wed, 21 Oct 2015 07:28:30 GMT", Some(30)),
        ("Retry-After: Wed, 21 Oct 2015 07:28:30 GMT", None),
        ("Retry-After: -1", None),
        ("Retry-After: NaN", None),
    ] {
        let (_rig, _server, output) =
            serve(9, &[&format!("HTTP/1.1 429 X\r\n{headers}\r\nContent-Length: 0\r\n\r\n")]).await;
        let chunk = chunk_of(&records("a"));
        assert!(matches!(output.write(&chunk).await, Err(WriteError::Unreachable(_))));
        assert_eq!(chunk.progress().take_retry_delay(), seconds.map(Duration::from_secs), "{headers}");
    }
}

#[tokio::test]
async fn a_web_page_is_no_delivery_to_any_service() {
    for section in
        ["loki\nurl URL", "splunk_hec\nhec_token t\nfull_url URL", "opentelemetry\n<http>\nendpoint URL\n</http>"]
    {
        let server = WebServer::start(&[&answer(200, "\n<!DOCTYPE html><p>Log in")]).await;
        let section = format!("@type {section}").replace("URL", &format!("http://127.0.0.1:{}", server.port));
        let result = Rig::new().write(&section, &records("a")).await;
        assert!(matches!(result, Err(WriteError::Unreachable(why)) if why.contains("a web page")), "{section}");
    }
}
