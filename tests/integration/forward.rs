//! The forward input and output of the real binary, as a relay between test clients and a test server.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Agent, Sink, TIMEOUT, forward, free_port, tail};
use serde_json::json;

fn server(port: u16, more: &str) -> String {
    format!("<server>\nhost 127.0.0.1\nport {port}\n{more}\n</server>")
}

/// A running relay, and the port that it listens on.
fn relay(output: &str) -> (Agent, u16) {
    let port = free_port();
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>
         <match app.**>\n@type forward\n{output}
         <buffer>\nflush_interval 0.05\nretry_wait 0.05\nretry_max_interval 0.1\n</buffer>\n</match>"
    ));
    agent.start();
    (agent, port)
}

fn connect(port: u16) -> TcpStream {
    let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    client
}

/// Sends numbered events, and waits for the ack.
fn send(client: &mut TcpStream, numbers: std::ops::Range<u64>) {
    let entries: Vec<_> = numbers.map(|n| json!([1_700_000_000, {"n": n}])).collect();
    client.write_all(&rmp_serde::to_vec(&json!(["app.test", entries, {"chunk": "id"}])).unwrap()).unwrap();
    assert_eq!(rmpv::decode::read_value(client).unwrap()["ack"].as_str(), Some("id"));
}

fn numbers(sink: &Sink, count: usize) -> Vec<u64> {
    sink.wait_for(count).iter().map(|event| event.record["n"].as_u64().unwrap()).collect()
}

#[test]
fn events_pass_through_two_relays_in_order() {
    // Without acks only a shared connection keeps the order.
    let unacknowledged = "require_ack_response false\nkeepalive";
    for output in ["", "keepalive true", "compress gzip", "max_message_size 1k\nkeepalive", unacknowledged] {
        let sink = Sink::start();
        let (_second, inner_port) = relay(&server(sink.port, ""));
        let (_first, port) = relay(&format!("{output}\n{}", server(inner_port, "")));
        let mut client = connect(port);
        (0..40).for_each(|part| send(&mut client, part * 500..(part + 1) * 500));
        assert!(numbers(&sink, 20_000).into_iter().eq(0..20_000), "with {output:?}");
        assert_eq!(sink.errors(), [""; 0]);
    }
}

#[test]
fn a_real_senders_times_arrive_whole_or_as_seconds() {
    for (output, nanoseconds) in [("", 123_456_789), ("time_as_integer true", 0)] {
        let sink = Sink::start();
        let (_agent, port) = relay(&format!("{output}\n{}", server(sink.port, "")));
        connect(port).write_all(include_bytes!("../fixtures/wire/fluent-bit.plain.client.bin")).unwrap();
        let event = &sink.wait_for(2)[0];
        assert_eq!((&*event.tag, event.seconds, event.nanoseconds), ("app.json", 1_700_000_000, nanoseconds));
    }
}

#[test]
fn a_dead_aggregator_is_named_and_gets_everything_later() {
    let sink_port = free_port();
    let (agent, port) = relay(&server(sink_port, ""));
    send(&mut connect(port), 0..100);
    agent.wait_for_log(&format!("cannot deliver to 127.0.0.1:{sink_port}: Connection refused"));
    assert!(numbers(&Sink::start_on(sink_port), 100).into_iter().eq(0..100));
}

#[test]
fn the_standby_takes_over_and_hands_back() {
    let (primary_port, standby) = (free_port(), Sink::start());
    let servers = [server(primary_port, "name primary"), server(standby.port, "standby")].join("\n");
    let (agent, port) = relay(&format!("heartbeat_interval 0.05\nrecover_wait 0.1\n{servers}"));
    send(&mut connect(port), 0..1);
    assert_eq!(numbers(&standby, 1), [0]);
    let primary = Sink::start_on(primary_port);
    agent.wait_for_log("recovered forwarding server 'primary");
    send(&mut connect(port), 1..2);
    assert_eq!((numbers(&primary, 1), standby.count()), (vec![1], 1));
}

#[test]
fn chunks_whose_acks_are_outstanding_are_in_flight_together() {
    for (threads, in_flight) in [(1, 4), (2, 8)] {
        let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut agent = Agent::new(&format!(
            "<source>\n@type tail\npath {{DIR}}/a.log\npos_file {{DIR}}/a.pos\ntag a\nread_from_head true\nformat none
             </source>\n<match a>\n@type forward\nheartbeat_type none\nrequire_ack_response true\n{}
             <buffer>\nchunk_limit_records 1\nflush_thread_count {threads}\n</buffer>\n</match>",
            server(mute.local_addr().unwrap().port(), "")
        ));
        agent.write("a.log", "line\n".repeat(20));
        agent.start();
        mute.set_nonblocking(true).unwrap();
        let mut open = Vec::new();
        crate::support::wait_until("all are in flight", || {
            open.extend(mute.accept());
            open.len() == in_flight
        });
        assert!(open.iter_mut().all(|(stream, _)| rmpv::decode::read_value(stream).unwrap()[2]["chunk"].is_str()));
    }
}

#[test]
fn a_file_of_servers_is_followed_and_a_broken_one_changes_nothing() {
    let (first, second, port) = (Sink::start(), Sink::start(), free_port());
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n<match app.**>\n@type forward
         flush_interval 0.05\n<service_discovery>\n@type file\npath {{DIR}}/sd.yaml\n</service_discovery>\n</match>"
    ));
    let list = |sink: &Sink| format!("- host: 127.0.0.1\n  port: {}\n", sink.port);
    agent.write("sd.yaml", list(&first));
    agent.start();
    for (number, (text, warning)) in (0..).zip([("- port: 1", "server 1"), ("[]", "a weight above 0")]) {
        agent.write("sd.yaml", text);
        agent.wait_for_log(warning);
        send(&mut connect(port), number..number + 1);
        first.wait_for(number as usize + 1);
    }
    agent.write("sd.yaml", list(&second));
    agent.wait_for_log(&format!("the forwarding servers are now 127.0.0.1:{}", second.port));
    send(&mut connect(port), 2..3);
    assert_eq!((numbers(&second, 1), numbers(&first, 2)), (vec![2], vec![0, 1]));
}

#[test]
fn garbage_costs_its_connection_and_one_line() {
    let sink = Sink::start();
    let (agent, port) = relay(&server(sink.port, ""));
    let (mut good, mut bad) = (connect(port), connect(port));
    bad.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(bad.read(&mut [0]).unwrap_or(0), 0);
    agent.wait_for_log("the data is not the forward protocol");
    send(&mut good, 0..1);
    assert_eq!((numbers(&sink, 1), agent.log().matches("[warn]").count()), (vec![0], 1));
}

#[test]
fn idle_senders_hold_no_read_buffers() {
    const SENDERS: u64 = 500;
    let port = free_port();
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n<match **>\n@type null\n</match>"
    ));
    agent.start();
    let resident_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let message = rmp_serde::to_vec(&json!(["app", 1, {"pad": "x".repeat(200_000)}, {"chunk": "id"}])).unwrap();
    let (before, mut clients) = (resident_kib(), Vec::new());
    for _ in 0..SENDERS {
        let mut client = connect(port);
        client.write_all(&message).unwrap();
        rmpv::decode::read_value(&mut client).unwrap();
        clients.push(client);
    }
    assert!(resident_kib() < before + SENDERS * 32);
}

/// An aggregator that passes everything on to `sink`, and its port.
fn aggregator(parameters: &str, sink: &Sink) -> (Agent, u16) {
    let (port, server) = (free_port(), server(sink.port, ""));
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n{parameters}\n</source>
         <match app.**>\n@type forward\n{server}\n<buffer>\nflush_interval 0.05\n</buffer>\n</match>"
    ));
    agent.start();
    (agent, port)
}

#[test]
fn an_event_whose_time_is_a_string_is_skipped_and_counted() {
    let sink = Sink::start();
    let (agent, port) = aggregator("", &sink);
    let message = json!(["app.test", [["noon", {"n": 1}], [1, {"n": 2}], ["later", {"n": 3}]]]);
    connect(port).write_all(&rmp_serde::to_vec(&message).unwrap()).unwrap();
    assert_eq!(numbers(&sink, 1), [2]);
    agent.wait_for_log("total=2");
    assert_eq!(agent.log().matches("skipped an invalid event").count(), 1);
}

#[test]
fn a_bomb_and_a_huge_message_stop_at_their_limits_while_others_are_served() {
    let sink = Sink::start();
    let (agent, port) = aggregator("chunk_size_limit 1m\ndecompression_size_limit 1m", &sink);
    let (mut good, mut bomber, mut huge) = (connect(port), connect(port), connect(port));
    let entry = rmp_serde::to_vec(&json!([1, {"n": 9, "pad": "x".repeat(2 << 20)}])).unwrap();
    let bomb = serde_bytes::ByteBuf::from(zstd::encode_all(&*entry, 1).unwrap());
    bomber.write_all(&rmp_serde::to_vec(&("app.test", bomb, json!({"compressed": "zstd"}))).unwrap()).unwrap();
    assert_eq!(bomber.read(&mut [0]).unwrap_or(0), 0);
    huge.write_all(&[b"\x92\xa8app.test\x91", &*entry].concat()).unwrap();
    agent.wait_for_log("decompression_size_limit");
    agent.wait_for_log("over chunk_size_limit");
    send(&mut good, 0..1);
    assert_eq!((numbers(&sink, 1), agent.log().matches("[warn]").count()), (vec![0], 2));
}

#[test]
fn clients_that_vanish_or_half_close_make_way_for_new_ones() {
    let sink = Sink::start();
    let (_agent, port) = aggregator("max_connections 4\nstall_timeout 0.2", &sink);
    let mut stuck: Vec<_> = (0..12).map(|_| connect(port)).collect();
    for (number, client) in stuck.iter_mut().enumerate() {
        client.write_all(b"\x93\xa8app.test").unwrap();
        if number % 3 == 0 {
            client.shutdown(std::net::Shutdown::Write).unwrap();
        }
    }
    send(&mut connect(port), 0..1);
    assert!(stuck.iter_mut().all(|client| client.read(&mut [0]).unwrap() == 0));
    assert_eq!(numbers(&sink, 1), [0]);
}

#[test]
fn fluent_bits_times_arrive_with_and_without_metadata() {
    let sink = Sink::start();
    let (_agent, port) = aggregator("", &sink);
    let mut client = connect(port);
    client.write_all(include_bytes!("../fixtures/wire/fluent-bit.plain.client.bin")).unwrap();
    client.write_all(include_bytes!("../fixtures/wire/fluent-bit.time-as-integer.client.bin")).unwrap();
    assert_eq!(numbers(&sink, 4), [1, 2, 1, 2]);
}

#[test]
fn time_as_integer_applies_to_buffered_and_replayed_chunks() {
    let port = free_port();
    let config = |more| tail("format none") + &forward("app", port, more);
    let mut agent = Agent::new(&config(""));
    agent.write("in.log", "line\n");
    agent.start();
    agent.wait_for_log("failed to flush");
    assert_eq!(agent.stop(), Some(0));

    let sink = Sink::start_on(port);
    let server = format!("127.0.0.1:{port}");
    let (has_succeeded, printed) =
        agent.command(&["buffer", "replay", ".in.pos.tailfwd/spill", "--keep", "--to", &server, "--time-as-integer"]);
    assert!(has_succeeded, "{printed}");
    agent.configure(&config("time_as_integer true"));
    agent.start();
    assert_eq!(Vec::from_iter(sink.wait_for(2).iter().map(|event| event.nanoseconds)), [0, 0]);
}
