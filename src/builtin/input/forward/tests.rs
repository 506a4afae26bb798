//! The input against clients on loopback.

use std::io::ErrorKind;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::*;
use crate::event::{Batch, Compression, Effort, Receipt};
use crate::net::forward::handshake::{self, Credentials, HandshakeStep};
use crate::plugin::{Pressure, Sink};
use crate::testing::Rig;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long to watch for something that must not happen.
const GLANCE: Duration = Duration::from_millis(100);

struct Running {
    rig: Rig,
    input: Box<dyn Input>,
    port: u16,
}

impl Running {
    async fn start(parameters: &str) -> Self {
        Self::start_with(|rig, port| {
            rig.build(&format!("@type forward\nbind 127.0.0.1\nport {port}\n{parameters}")).unwrap()
        })
        .await
    }

    async fn start_with(build: impl FnOnce(&Rig, u16) -> Box<dyn Input>) -> Self {
        // Bound but not listening, it keeps the port from others and still lets the input have it.
        let placeholder = TcpSocket::new_v4().unwrap();
        placeholder.set_reuseaddr(true).unwrap();
        placeholder.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (rig, port) = (Rig::new(), placeholder.local_addr().unwrap().port());
        let mut input = build(&rig, port);
        input.start().await.unwrap();
        Self { rig, input, port }
    }

    async fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        client.write_all(bytes).await.unwrap();
        client
    }
}

fn to_msgpack(values: &[Json]) -> Vec<u8> {
    values.iter().flat_map(|value| rmp_serde::to_vec(value).unwrap()).collect()
}

fn asking(id: &str) -> Vec<u8> {
    to_msgpack(&[json!(["t", 1, {"id": id}, {"chunk": id}])])
}

async fn expect_ack(client: &mut TcpStream, id: &str) {
    let expected = to_msgpack(&[json!({"ack": id})]);
    let mut reply = vec![0; expected.len()];
    timeout(TIMEOUT, client.read_exact(&mut reply)).await.unwrap().unwrap();
    assert_eq!(reply, expected);
}

async fn expect_silence(client: &mut TcpStream) {
    assert!(timeout(GLANCE, client.read(&mut [0])).await.is_err());
}

async fn expect_close(client: &mut TcpStream) {
    let read = timeout(TIMEOUT, client.read(&mut [0])).await.unwrap().map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
}

#[tokio::test]
async fn the_ack_waits_for_the_receipt_even_if_the_sender_has_finished() {
    let running = Running::start("").await;
    running.rig.events.hold_receipts();
    let mut client = running.send(&asking("a")).await;
    client.shutdown().await.unwrap();
    running.rig.events.wait_for(1).await;
    expect_silence(&mut client).await;
    running.rig.events.take_receipts().into_iter().for_each(Receipt::settle);
    expect_ack(&mut client, "a").await;
}

#[tokio::test]
async fn a_failed_receipt_closes_the_connection_without_an_ack() {
    let running = Running::start("").await;
    running.rig.events.hold_receipts();
    let mut client = running.send(&asking("a")).await;
    running.rig.events.wait_for(1).await;
    drop(running.rig.events.take_receipts());
    expect_close(&mut client).await;
}

#[tokio::test]
async fn the_messages_of_one_read_make_one_batch_for_each_tag() {
    let running = Running::start("add_tag_prefix edge").await;
    running.rig.events.hold_receipts();
    running.send(&to_msgpack(&[json!(["a", 1, {"n": 1}]), json!(["b", 1, {"n": 2}]), json!(["a", 1, {"n": 3}])])).await;
    assert_eq!(running.rig.events.wait_for(3).await, [json!({"n": 1}), json!({"n": 3}), json!({"n": 2})]);
    assert_eq!(running.rig.events.take_receipts().len(), 2);
    assert_eq!(running.rig.events.events()[2].0, "edge.b");
}

#[tokio::test]
async fn events_that_get_one_tag_keep_their_order_and_name_their_sender() {
    let running = Running::start("tag one\nsource_address_key from\nsource_hostname_key host").await;
    running.send(&to_msgpack(&[json!(["a", 1, {"n": 1}]), json!(["b", 1, {"n": 2}]), json!(["a", 1, {"n": 3}])])).await;
    running.rig.events.wait_for(3).await;
    let host = crate::net::ReverseLookup::default().host_name_of([127, 0, 0, 1].into()).await;
    for (n, (tag, _, record)) in (1..).zip(running.rig.events.events()) {
        assert_eq!((&*tag, record), ("one", json!({"n": n, "from": "127.0.0.1", "host": host})));
    }
}

#[tokio::test]
async fn a_full_buffer_holds_back_old_and_new_connections_of_its_tag_only() {
    let running = Running::start("").await;
    running.rig.events.set_full(true);
    let mut old = running.send(&asking("a")).await;
    expect_ack(&mut old, "a").await;
    old.write_all(&asking("b")).await.unwrap();
    let mut new = running.send(&asking("c")).await;
    expect_ack(&mut running.send(&to_msgpack(&[json!(["other", 1, {}, {"chunk": "d"}])])).await, "d").await;
    expect_silence(&mut old).await;
    assert_eq!(running.rig.events.records().len(), 2);
    running.rig.events.set_full(false);
    expect_ack(&mut old, "b").await;
    expect_ack(&mut new, "c").await;
}

#[tokio::test]
async fn a_read_that_decompresses_to_much_is_emitted_in_parts() {
    struct Sizes(tokio::sync::mpsc::UnboundedSender<usize>);
    impl Sink for Sizes {
        fn take(&self, batch: Batch, _: &mut Pressure) {
            self.0.send(batch.entries.count()).unwrap();
        }
    }
    let (sender, mut sizes) = tokio::sync::mpsc::unbounded_channel();
    let running = Running::start_with(|rig, port| {
        let section = &config::parse("", "test.conf").unwrap();
        let setup = &Setup::new(section.untracked(), rig);
        let listen = socket::listen(setup, "127.0.0.1", port, socket::max_connections(), TIMEOUT);
        let receiver =
            ForwardReceiver::new(Params::default(), None, None, Arc::new(Sizes(sender)), listen.budget.clone(), setup);
        Forward { receiver, listen }.into_input()
    });
    let mut compressed = Vec::new();
    Compression::Gzip.compress_into(
        Effort::Usual,
        &to_msgpack(&[json!([1, {"k": "x".repeat(3 << 20)}])]),
        &mut compressed,
    );
    let message = ("t", serde_bytes::ByteBuf::from(compressed), json!({"compressed": "gzip"}));
    let running = running.await;
    let _client = running.send(&rmp_serde::to_vec(&message).unwrap().repeat(6)).await;
    let mut arrived = 0;
    while arrived < 6 {
        let count = sizes.recv().await.unwrap();
        assert!(count <= 2, "{count} events of 3 MiB came in one batch");
        arrived += count;
    }
}

#[tokio::test]
async fn a_message_that_the_senders_address_blows_up_is_emitted_in_pieces() {
    let running = Running::start(&format!("source_address_key {}", "k".repeat(200 << 10))).await;
    running.rig.events.hold_receipts();
    running.send(&to_msgpack(&[json!(["t", vec![json!([1, {}]); 20]])])).await;
    running.rig.events.wait_for(20).await;
    assert_eq!(running.rig.events.take_receipts().len(), 10);
}

#[tokio::test]
async fn garbage_closes_the_connection_but_not_what_came_before() {
    let running = Running::start("").await;
    let mut client = running.send(&[asking("a"), b"GET / HTTP/1.1".to_vec()].concat()).await;
    expect_ack(&mut client, "a").await;
    expect_close(&mut client).await;
    expect_ack(&mut running.send(&asking("b")).await, "b").await;
}

#[tokio::test]
async fn a_stalled_message_closes_its_connection_and_idleness_does_not() {
    let running = Running::start("stall_timeout 0.05").await;
    let mut idle = running.send(b"").await;
    expect_close(&mut running.send(b"\x93\xa1t").await).await;
    idle.write_all(&asking("a")).await.unwrap();
    expect_ack(&mut idle, "a").await;
}

#[tokio::test]
async fn a_client_beyond_the_cap_waits_for_its_turn() {
    let running = Running::start("max_connections 1").await;
    let first = running.send(b"").await;
    let mut second = running.send(&asking("a")).await;
    expect_silence(&mut second).await;
    drop(first);
    expect_ack(&mut second, "a").await;
}

#[tokio::test]
async fn deny_keepalive_closes_after_the_ack() {
    let running = Running::start("deny_keepalive true").await;
    let mut client = running.send(&asking("a")).await;
    expect_ack(&mut client, "a").await;
    expect_close(&mut client).await;
}

#[tokio::test]
async fn a_udp_heartbeat_is_answered() {
    let running = Running::start("").await;
    let (client, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [1; 2]);
    client.send_to(b"\0", ("127.0.0.1", running.port)).await.unwrap();
    assert_eq!((timeout(TIMEOUT, client.recv(&mut answer)).await.unwrap().unwrap(), answer[0]), (1, 0));
}

#[tokio::test]
async fn a_shutdown_takes_what_the_kernel_holds_although_the_buffer_is_full() {
    let mut running = Running::start("").await;
    running.rig.events.set_full(true);
    let mut client = running.send(&asking("a")).await;
    expect_ack(&mut client, "a").await;
    client.write_all(&asking("b")).await.unwrap();
    // A blocking client gives the input no chance to accept it before the stop.
    let mut unaccepted = std::net::TcpStream::connect(("127.0.0.1", running.port)).unwrap();
    std::io::Write::write_all(&mut unaccepted, &asking("c")).unwrap();
    running.input.stop().await;
    assert_eq!(running.rig.events.records().len(), 3);
    expect_ack(&mut client, "b").await;
    expect_close(&mut client).await;
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let Running { rig, port, input: _first } = Running::start("").await;
    let mut second: Box<dyn Input> = rig.build(&format!("@type forward\nbind 127.0.0.1\nport {port}")).unwrap();
    assert!(second.start().await.unwrap_err().0.starts_with(&format!("cannot listen on 127.0.0.1:{port}: ")));
}

#[tokio::test]
async fn a_resend_is_acknowledged_once_its_original_is_safe_and_is_not_stored() {
    let running = Running::start("").await;
    running.rig.events.hold_receipts();
    drop(running.send(&asking("a")).await);
    running.rig.events.wait_for(1).await;
    let mut second = running.send(&asking("a")).await;
    expect_silence(&mut second).await;
    running.rig.events.take_receipts().into_iter().for_each(Receipt::settle);
    expect_ack(&mut second, "a").await;
    expect_ack(&mut running.send(&asking("a")).await, "a").await;
    assert_eq!(running.rig.events.records().len(), 1);
}

#[tokio::test]
async fn a_message_that_failed_is_stored_when_it_comes_again() {
    let running = Running::start("").await;
    running.rig.events.hold_receipts();
    let mut first = running.send(&asking("a")).await;
    running.rig.events.wait_for(1).await;
    drop(running.rig.events.take_receipts());
    expect_close(&mut first).await;
    running.send(&asking("a")).await;
    assert_eq!(running.rig.events.wait_for(2).await.len(), 2);
}

#[tokio::test]
async fn an_id_alone_makes_no_resend() {
    let running = Running::start("").await;
    for (tag, time, n) in [("t", 1, 1), ("t", 1, 2), ("u", 1, 1), ("t", 0, 1), ("t", 0, 1)] {
        expect_ack(&mut running.send(&to_msgpack(&[json!([tag, time, {"n": n}, {"chunk": "a"}])])).await, "a").await;
    }
    assert_eq!(running.rig.events.records().len(), 5);
}

fn from_fluent_bit(options: Json) -> Vec<u8> {
    to_msgpack(&[json!(["t", [[[1, {}], {"log": "same"}]], options])])
}

#[tokio::test]
async fn equal_flushes_of_fluent_bit_are_all_stored() {
    let old_id = "0123456789abcdef".repeat(2);
    for (id, options) in [("a", json!({"chunk": "a", "fluent_signal": 0})), (&old_id, json!({"chunk": old_id}))] {
        let running = Running::start("").await;
        let message = from_fluent_bit(options);
        running.rig.events.hold_receipts();
        let mut workers = [running.send(&message).await, running.send(&message).await];
        workers[0].shutdown().await.unwrap();
        running.rig.events.wait_for(2).await;
        running.rig.events.take_receipts().into_iter().for_each(Receipt::settle);
        for worker in &mut workers {
            expect_ack(worker, id).await;
        }
        let _third = running.send(&message).await;
        assert_eq!(running.rig.events.wait_for(3).await.len(), 3);
    }
}

#[tokio::test]
async fn a_message_of_group_markers_alone_is_acknowledged() {
    let running = Running::start("").await;
    let marker = b"\x92\x92\xd7\0\xff\xff\xff\xff\0\0\0\0\x80\x80";
    let message = [b"\x93\xa1t\x91", &marker[..], &to_msgpack(&[json!({"chunk": "a"})])].concat();
    expect_ack(&mut running.send(&message).await, "a").await;
    assert!(running.rig.events.records().is_empty() && running.rig.rejects.records().is_empty());
}

fn security(more: &str) -> String {
    format!("<security>\nself_hostname server\nshared_key common\n{more}\n</security>")
}

impl Running {
    /// Sends an event right behind the PING, from the loopback address that ends in `host`. Returns the refusal.
    async fn log_in(&self, host: u8, key: &str, username: &str) -> Option<String> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, host], 0).into()).unwrap();
        let mut stream = socket.connect(([127, 0, 0, 1], self.port).into()).await.unwrap();
        let mut client = handshake::Client::new("client", key, Credentials { username, password: "secret" }).unwrap();
        let (mut received, id) = (Vec::new(), format!("{host} {key} {username}"));
        let refusal = loop {
            match client.advance(&mut received) {
                Ok(HandshakeStep::Read) => received.push(timeout(TIMEOUT, stream.read_u8()).await.unwrap().unwrap()),
                Ok(HandshakeStep::Send(ping)) => stream.write_all(&[ping, asking(&id)].concat()).await.unwrap(),
                Ok(HandshakeStep::Done { .. }) => break None,
                Err(handshake::Error::Refused(reason)) => break Some(reason),
                Err(error) => panic!("{error}"),
            }
        };
        if refusal.is_some() {
            expect_close(&mut stream).await
        } else {
            expect_ack(&mut stream, &id).await
        }
        refusal
    }
}

#[tokio::test]
async fn the_first_client_section_that_covers_an_address_sets_its_key_and_users() {
    let running = Running::start(&security(
        "user_auth true\nallow_anonymous_source false
         <user>\nusername ann\npassword secret\n</user>\n<user>\nusername bob\npassword secret\n</user>
         <client>\nhost localhost\nshared_key own\nusers ann\n</client>\n<client>\nnetwork 127.0.0.0/30\n</client>",
    ))
    .await;
    for (host, key, user, refusal) in [
        (1, "own", "ann", None),
        (1, "own", "bob", Some("username/password mismatch")),
        (1, "common", "ann", Some("shared_key mismatch")),
        (2, "common", "bob", None),
        (2, "common", "eve", Some("username/password mismatch")),
        (4, "common", "ann", Some("anonymous source host '127.0.0.4' denied")),
    ] {
        assert_eq!(running.log_in(host, key, user).await.as_deref(), refusal, "{host} {key} {user}");
    }
    assert_eq!(running.rig.events.records(), [json!({"id": "1 own ann"}), json!({"id": "2 common bob"})]);
}

#[tokio::test]
async fn without_a_handshake_nothing_is_taken_and_silence_closes_the_connection() {
    let running = Running::start(&format!("stall_timeout 0.5\n{}", security(""))).await;
    for bytes in [asking("a"), Vec::new()] {
        timeout(TIMEOUT, running.send(&bytes).await.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
    assert_eq!(running.log_in(1, "common", "").await, None);
    assert_eq!(running.rig.events.records(), [json!({"id": "1 common "})]);
}

#[test]
fn a_setting_that_cannot_work_is_refused_by_name() {
    for (setting, name) in [
        ("<security>\nshared_key k\n</security>", "self_hostname"),
        (&security("user_auth true"), "<user>"),
        (&security("allow_anonymous_source false"), "<client>"),
        (&security("<client>\n</client>"), "either"),
        (&security("<client>\nhost a\nnetwork ::/0\n</client>"), "either"),
        (&security("<client>\nnetwork 10/8\n</client>"), "10/8"),
        ("tag \"\"", "`tag`"),
        ("source_hostname_key host\nresolve_hostname false", "resolve_hostname"),
    ] {
        assert!(Rig::new().refusal::<Box<dyn Input>>(&format!("@type forward\n{setting}")).contains(name), "{setting}");
    }
}
