//! The `tcp`, `udp` and `syslog` inputs against clients on loopback.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use crate::net::tls::{ClientOptions, Connector, Verify};
use crate::net::{Endpoint, Lookup};
use crate::plugin::Input;
use crate::testing::remote::{REMOTE_PARSE, messages};
use crate::testing::{Rig, reserve_port};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long to watch for something that must not happen.
const GLANCE: Duration = Duration::from_millis(100);
const NONE: &str = "<parse>\n@type none\n</parse>";

struct Running {
    rig: Rig,
    input: Box<dyn Input>,
    port: u16,
}

impl Running {
    async fn start(kind: &str, parameters: &str) -> Self {
        let (_placeholder, port) = reserve_port();
        let rig = Rig::with_remote();
        let body = format!("@type {kind}\ntag t\nbind 127.0.0.1\nport {port}\n{parameters}");
        let mut input: Box<dyn Input> = rig.build(&body).unwrap();
        input.start().await.unwrap();
        Self { rig, input, port }
    }

    async fn send(&self, text: &str) -> TcpStream {
        let mut client = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }

    async fn send_datagram(&self, text: &str) {
        let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        client.send_to(text.as_bytes(), ("127.0.0.1", self.port)).await.unwrap();
    }

    /// Stops the input, and returns its events in the order of their tags.
    async fn finish(mut self) -> Json {
        self.input.stop().await;
        let mut events = self.rig.events.events();
        events.sort_by(|a, b| a.0.cmp(&b.0));
        events.into_iter().map(|(tag, _, record)| json!([tag, record])).collect()
    }
}

async fn expect_close(mut client: TcpStream) {
    assert_eq!(timeout(TIMEOUT, client.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
}

#[tokio::test]
async fn garbage_a_huge_count_or_a_stall_closes_only_its_own_connection() {
    let parameters = format!("protocol_type tcp\nframe_type octet_count\nstall_timeout 0.1\n{NONE}");
    let running = Running::start("syslog", &parameters).await;
    let mut good = running.send("").await;
    for bad in ["\u{1}garbage", "4000000000 ", "20 <0>unfinished"] {
        expect_close(running.send(&format!("4 <0>a{bad}")).await).await;
    }
    good.write_all(b"8 <0>b\nc\r\n").await.unwrap();
    let messages = ["a", "a", "a", "b\nc\r"].map(|message| json!({"message": message}));
    assert_eq!(running.rig.events.wait_for(4).await, messages);
}

#[tokio::test]
async fn a_tls_port_takes_encrypted_messages_and_no_plain_ones() {
    let connector = Connector::new(ClientOptions { verify: Verify::Nothing, ..ClientOptions::default() }).unwrap();
    for (kind, old, expected) in [("tcp", "", "<0>secret"), ("syslog", "protocol_type tcp", "secret")] {
        let running =
            Running::start(kind, &format!("{old}\n<transport tls>\ninsecure true\n</transport>\n{NONE}")).await;
        let _ = timeout(TIMEOUT, running.send("<0>plain\n").await.read_to_end(&mut Vec::new())).await.unwrap();
        let endpoint = Endpoint::new("127.0.0.1", running.port, Lookup { lifetime: TIMEOUT, is_shuffled: false });
        let mut client = connector.connect(endpoint.connect(TIMEOUT).await.unwrap(), "localhost").await.unwrap();
        client.write_all(b"<0>secret\n").await.unwrap();
        client.flush().await.unwrap();
        assert_eq!(running.rig.events.wait_for(1).await, [json!({"message": expected})]);
    }
}

#[tokio::test]
async fn a_full_buffer_holds_back_old_and_new_connections_and_loses_nothing() {
    let running = Running::start("tcp", NONE).await;
    running.rig.events.set_full(true);
    let mut first = running.send("1\n").await;
    running.rig.events.wait_for(1).await;
    first.write_all(b"2\n").await.unwrap();
    drop(running.send("3\n").await);
    assert!(timeout(GLANCE, running.rig.events.wait_for(2)).await.is_err());
    running.rig.events.set_full(false);
    assert_eq!(running.rig.events.wait_for(3).await.len(), 3);
}

#[tokio::test]
async fn datagrams_are_dropped_only_for_a_tag_whose_buffer_is_full() {
    let running = Running::start("syslog", NONE).await;
    running.rig.events.set_full(true);
    running.send_datagram("<0>fills").await;
    running.rig.events.wait_for(1).await;
    running.send_datagram("<0>dropped").await;
    running.send_datagram("<1>other").await;
    running.rig.events.wait_for(2).await;
    running.rig.events.set_full(false);
    running.send_datagram("<0>later").await;
    let messages = ["fills", "other", "later"].map(|message| json!({"message": message}));
    assert_eq!(running.rig.events.wait_for(3).await, messages);
}

#[tokio::test]
async fn a_shutdown_takes_what_the_kernel_holds() {
    let (udp, tcp) = (Running::start("udp", NONE).await, Running::start("tcp", NONE).await);
    udp.send_datagram("last").await;
    assert_eq!(udp.finish().await, json!([["t", {"message": "last"}]]));
    let _client = tcp.send("last\n").await;
    assert_eq!(tcp.finish().await, json!([["t", {"message": "last"}]]));
}

#[tokio::test]
async fn only_listed_clients_may_send() {
    let security = |client: &str| format!("{NONE}\n<security>\n<client>\n{client}\n</client>\n</security>");
    for client in ["host 127.0.0.1", "network 127.0.0.0/8"] {
        let running = Running::start("tcp", &security(client)).await;
        let _client = running.send("a\n").await;
        assert_eq!(running.rig.events.wait_for(1).await, [json!({"message": "a"})]);
    }
    let running = Running::start("tcp", &security("network 127.0.0.2/32")).await;
    expect_close(running.send("a\n").await).await;
    assert_eq!(running.finish().await, json!([]));
}

#[tokio::test]
async fn a_record_gets_its_senders_address_and_its_own_tag() {
    let parameters =
        "source_address_key peer\n<parse>\n@type json\n</parse>\n<extract>\ntag_key to\ntime_key at\n</extract>";
    let running = Running::start("udp", parameters).await;
    running.send_datagram(r#"[{"peer":0,"to":"u","at":1},{}]"#).await;
    running.send_datagram(&"[".repeat(4000)).await;
    running.rig.events.wait_for(2).await;
    assert_eq!(running.finish().await, json!([["t", {"peer": "127.0.0.1"}], ["u", {"peer": "127.0.0.1", "at": 1}]]));
}

#[tokio::test]
async fn syslog_takes_odd_priorities_and_its_old_parameters() {
    let parameters = "allow_without_priority true\ninclude_source_host true\npriority_key s\nfacility_key f";
    let running = Running::start("syslog", parameters).await;
    running.send_datagram("Mar  5 06:07:08 h i: bare").await;
    running.send_datagram("<999>Mar  5 06:07:08 h i: odd").await;
    running.rig.events.wait_for(2).await;
    let record = |message: &str, severity: &str, facility: Json| json!({"host": "h", "ident": "i", "message": message, "s": severity, "f": facility, "source_host": "127.0.0.1"});
    let (odd, bare) = (record("odd", "debug", Json::Null), record("bare", "notice", json!("user")));
    assert_eq!(running.finish().await, json!([["t..debug", odd], ["t.user.notice", bare]]));
}

#[test]
fn contradictions_are_refused_by_name() {
    for (body, cause) in [
        ("@type tcp", "<parse>"),
        ("@type tcp\ndelimiter \"\"", "`delimiter` must not be empty"),
        ("@type tcp\n<security>\n</security>", "client"),
        ("@type udp\n<transport tls>\n</transport>", "must be udp"),
        ("@type syslog\nsend_keepalive_packet true", "with UDP"),
        ("@type syslog\nprotocol_type udp\n<transport tls>\n</transport>", "with <transport tls>"),
        ("@type syslog\nsource_hostname_key h\nresolve_hostname false", "`resolve_hostname false`"),
        ("@type syslog\nsource_address_key a\ninclude_source_host true", "`include_source_host true`"),
    ] {
        let refusal = Rig::new().refusal::<Box<dyn Input>>(&format!("{body}\ntag t"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_read_takes_one_trip_to_a_remote_parser_and_waits_for_its_restart() {
    let running = Running::start("tcp", REMOTE_PARSE).await;
    let mut client = running.send("a\nbad\nRestart\n").await;
    running.rig.events.wait_for(2).await;
    client.write_all(b"b\nc\n").await.unwrap();
    assert_eq!(messages(&running.rig.events.wait_for(4).await), ["1 a", "1 Restart", "2 b", "2 c"]);
}

#[tokio::test]
async fn syslog_announces_the_texts_after_the_priority() {
    for (allowed, expected) in [(false, &["1 a", "1 c"][..]), (true, &["1 a", "1 b", "1 c"])] {
        let parameters = format!("protocol_type tcp\nallow_without_priority {allowed}\n{REMOTE_PARSE}");
        let running = Running::start("syslog", &parameters).await;
        let _client = running.send("<13>a\nb\n<13>c\n").await;
        assert_eq!(messages(&running.rig.events.wait_for(expected.len()).await), expected);
    }
}
