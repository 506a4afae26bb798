//! The senders of listening inputs, in `tailfwd status` and the metrics. Each loopback address stands for a host.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};

use serde_json::{Value as Json, json};
use socket2::{Domain, Socket, Type};

use crate::support::{Agent, TIMEOUT, forward, free_port, get, tail, wait_until};

const DISCARD: &str = "<match **>\n@type null\n</match>\n";

fn source(kind: &str, port: u16, more: &str) -> String {
    format!("<source>\n@type {kind}\n@id {kind}\nbind 127.0.0.1\nport {port}\n{more}\n</source>\n")
}

fn host(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + number)
}

/// Sends the bytes, and returns the answer once the agent has closed the connection.
fn send(from: u32, port: u16, bytes: impl AsRef<[u8]>) -> String {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((host(from), 0)).into()).unwrap();
    socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    // An HTTP/1.0 server closes by itself.
    if !bytes.as_ref().windows(8).any(|word| word == b"HTTP/1.0") {
        stream.shutdown(std::net::Shutdown::Write).unwrap();
    }
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn send_datagram(from: u32, port: u16, bytes: &[u8]) {
    UdpSocket::bind((host(from), 0)).unwrap().send_to(bytes, (Ipv4Addr::LOCALHOST, port)).unwrap();
}

fn events(count: usize) -> Vec<u8> {
    rmp_serde::to_vec(&("app", vec![(1, json!({"n": 1})); count])).unwrap()
}

/// The events of each sender, by address.
fn counts(agent: &Agent, id: &str) -> Json {
    let senders = agent.report(id)["senders"].as_array().cloned().unwrap_or_default();
    let count = |sender: &Json| (sender["address"].as_str().unwrap_or("other").to_owned(), sender["events"].clone());
    senders.iter().map(count).collect()
}

fn sender_lines(agent: &Agent, arguments: &[&str]) -> Vec<String> {
    let (is_fine, text) = agent.command(arguments);
    assert!(is_fine, "{text}");
    text.lines().map(str::trim).filter(|line| line.contains("sender")).map(String::from).collect()
}

#[test]
fn the_longest_silent_come_first_and_a_heartbeat_is_not_heard() {
    let port = free_port();
    let web = free_port();
    let config = |more: &str| source("forward", port, more) + &source("prometheus", web, "") + DISCARD;
    let mut agent = Agent::new(&config(""));
    agent.start();
    send(20, port, events(2));
    send(20, port, events(3));
    wait_until("it has been silent", || agent.report("forward")["senders"][0]["silent_seconds"].as_u64() >= Some(2));
    for from in [20, 21] {
        send(from, port, "");
        send(from, port, events(0));
        send_datagram(from, port, b"\0");
    }
    (1..=11).for_each(|from| drop(send(from, port, events(1))));
    agent.wait_for_events("forward", 16);

    let silent = agent.report("forward")["senders"][0].take();
    assert_eq!([&silent["address"], &silent["events"]], [&json!("127.1.0.20"), &json!(5)]);
    assert!(silent["silent_seconds"].as_u64() >= Some(2));
    assert!((0.01..=2.5).contains(&silent["events_per_second"].as_f64().unwrap()), "{silent}");
    let lines = sender_lines(&agent, &["status"]);
    assert!(lines[0].starts_with("sender 127.1.0.20: last heard ") && lines[0].ends_with(", 5 in all"), "{lines:?}");
    assert_eq!(lines[10..], ["and 2 more senders; --all lists them"]);
    assert_eq!(sender_lines(&agent, &["status", "--all"]).len(), 12);
    let page = get(web, "/metrics").1;
    let labels = r#"{plugin_id="forward",plugin_category="input",type="forward",sender="127.1.0.20"}"#;
    assert!(page.contains(&format!("tailfwd_sender_events_total{labels} 5.0\n")), "{page}");
    let heard_at = page.split(&format!("tailfwd_sender_last_event_timestamp_seconds{labels} ")).nth(1).unwrap();
    let heard_at: f64 = heard_at.lines().next().unwrap().parse().unwrap();
    assert!((2.0..120.0).contains(&(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - heard_at)));

    // The first reload keeps the source running, and the second replaces it.
    for (more, total) in [("", 6), ("add_tag_prefix a", 7)] {
        agent.configure(&config(more));
        assert!(agent.reload());
        send(20, port, events(1));
        wait_until("the count goes on", || counts(&agent, "forward")["127.1.0.20"] == total);
        assert_eq!(counts(&agent, "forward").as_object().unwrap().len(), 12);
    }
}

#[test]
fn each_listening_input_counts_its_senders_and_no_health_check() {
    let [http, otlp, syslog, tcp, udp] = [(); 5].map(|()| free_port());
    let mut agent = Agent::new(&format!(
        "{}{}{}{}<source>\n@type opentelemetry\n@id otlp\ntag a\n<http>\nbind 127.0.0.1\nport {otlp}\n</http>\n</source>\n{DISCARD}",
        source("http", http, ""),
        source("syslog", syslog, "tag a"),
        source("tcp", tcp, "tag a\nformat none"),
        source("udp", udp, "tag a\nformat none"),
    ));
    agent.start();
    let post = |path: &str, body: &str| {
        format!(
            "POST {path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    assert!(send(9, http, "GET / HTTP/1.0\r\n\r\n").contains(" 200 "));
    assert!(send(9, http, post("/a", "{")).contains(" 400 "));
    send(9, tcp, "\n\n");
    send_datagram(9, udp, b"");
    send(1, http, post("/a", r#"[{"n":1},{"n":2}]"#));
    send(
        2,
        otlp,
        post("/v1/logs", r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":"a"}}]}]}]}"#),
    );
    send_datagram(3, syslog, b"<6>Jan  2 03:04:05 web app[1]: a");
    send(4, tcp, "a\nb\nc\n");
    send_datagram(5, udp, b"a");
    for (id, from, count) in [("http", 1, 2), ("otlp", 2, 1), ("syslog", 3, 1), ("tcp", 4, 3), ("udp", 5, 1)] {
        wait_until(&format!("{id} has its sender"), || counts(&agent, id) == json!({host(from).to_string(): count}));
    }
}

#[test]
fn senders_beyond_the_limit_are_summed_and_push_out_no_host() {
    let port = free_port();
    let web = free_port();
    let mut agent = Agent::new(&(source("udp", port, "tag a\nformat none") + &source("prometheus", web, "") + DISCARD));
    agent.start();
    for from in 1..=4200 {
        send_datagram(from, port, b"a");
        // The socket's queue must not overflow.
        if from % 200 == 0 {
            agent.wait_for_events("udp", from.into());
        }
    }
    let counts = counts(&agent, "udp");
    assert_eq!(counts.as_object().unwrap().len(), 4097);
    assert_eq!([&counts["127.1.0.1"], &counts["other"]], [1, 104]);
    assert!(sender_lines(&agent, &["status"])[11].starts_with("senders beyond the limit: "));
    assert!(get(web, "/metrics").1.contains(",sender=\"other\"} 104.0\n"));
}

#[test]
fn the_name_in_a_handshake_is_shown_only_if_it_is_a_host_name() {
    let port = free_port();
    let security = |name: &str| format!("<security>\nself_hostname {name}\nshared_key key\n</security>");
    let mut aggregator = Agent::new(&(source("forward", port, &security("hub")) + DISCARD));
    aggregator.start();
    for (name, shown, count) in [("web-7", "sender 127.0.0.1 (web-7): ", 1), ("a) is up", "sender 127.0.0.1: ", 2)] {
        let mut sender = Agent::new(&(tail("format none") + &forward("app", port, &security(name))));
        sender.write("in.log", "a\n");
        sender.start();
        aggregator.wait_for_events("forward", count);
        let lines = sender_lines(&aggregator, &["status"]);
        assert!(lines[0].starts_with(shown), "{lines:?}");
    }
}
