//! The forward input under load: large messages, slow senders, full buffers and few file descriptors.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use crate::support::{Agent, Sink, TIMEOUT, forward, free_port, wait_until};

/// An agent whose tags `dead.**` go to a server that is down until the test starts it, and the others to `null`.
struct Aggregator {
    agent: Agent,
    port: u16,
    tcp_port: u16,
    server_port: u16,
}

impl Aggregator {
    fn start(source: &str, descriptors: Option<usize>) -> Self {
        let [port, tcp_port, server_port] = [(); 3].map(|()| free_port());
        let mut agent = Agent::new(&format!(
            "<source>\n@type forward\n@id in\nbind 127.0.0.1\nport {port}\n{source}\n</source>
             <source>\n@type tcp\nbind 127.0.0.1\nport {tcp_port}\ntag dead\nformat none\n</source>
             {}<match **>\n@type null\n@id healthy\n</match>",
            forward("dead.**", server_port, "buffer_chunk_limit 256k\nbuffer_queue_limit 4"),
        ));
        if let Some(limit) = descriptors {
            agent.write(
                "script",
                format!("#!/bin/sh\nulimit -n {limit}\nexec '{}' \"$@\"\n", agent.executable.display()),
            );
            agent.executable = agent.path("limited");
            // A file that this process has written may still be open in a child of another test, and could not be run.
            assert!(
                Command::new("install").arg(agent.path("script")).arg(&agent.executable).status().unwrap().success()
            );
        }
        agent.start();
        Self { agent, port, tcp_port, server_port }
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        send_to(self.port, bytes)
    }

    /// Sends more than the buffer takes, and returns the connection that waits for the ack.
    fn fill_buffer(&self) -> TcpStream {
        let client = self.send(&packed("dead", FILLER, Some("filler")));
        wait_until("the buffer is full", || self.agent.report("out")["troubles"].to_string().contains("is full"));
        client
    }

    fn expect_healthy_ack(&self) {
        expect_ack(&mut self.send(&packed("healthy", 0..100, Some("healthy"))));
    }

    /// Starts the server, and checks that it gets exactly the events with these numbers.
    fn expect_delivery(&self, numbers: impl IntoIterator<Item = usize>) {
        let mut expected = Vec::from_iter(numbers);
        let sink = Sink::start_on(self.server_port);
        sink.wait_for(expected.len());
        let mut arrived =
            Vec::from_iter(sink.messages().iter().map(|message| message.trim().parse::<usize>().unwrap()));
        arrived.sort();
        expected.sort();
        assert!(arrived == expected, "{} events arrived instead of {}", arrived.len(), expected.len());
    }

    fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.agent.pid())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    }
}

const FILLER: Range<usize> = 100_000..103_000;

fn send_to(port: u16, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    client.set_write_timeout(Some(TIMEOUT)).unwrap();
    client.write_all(bytes).unwrap();
    client
}

/// An entry of about 1 KiB.
fn entry(number: usize) -> Json {
    json!([1, {"message": format!("{number:1000}")}])
}

fn entries(numbers: Range<usize>) -> Vec<u8> {
    numbers.flat_map(|number| rmp_serde::to_vec(&entry(number)).unwrap()).collect()
}

fn packed_bytes(tag: &str, entries: &[u8], options: Json) -> Vec<u8> {
    rmp_serde::to_vec(&(tag, serde_bytes::Bytes::new(entries), options)).unwrap()
}

fn packed(tag: &str, numbers: Range<usize>, chunk: Option<&str>) -> Vec<u8> {
    packed_bytes(tag, &entries(numbers), json!({"chunk": chunk}))
}

#[track_caller]
fn expect_ack(client: &mut TcpStream) {
    let mut reply = [0; 5];
    client.read_exact(&mut reply).unwrap();
    assert!(&reply == b"\x81\xa3ack" || &reply == b"{\"ack");
}

#[test]
fn messages_far_over_the_memory_limit_are_taken_within_it_and_their_resends_are_recognised() {
    let aggregator = Aggregator::start("", None);
    let idle = aggregator.peak_mib();
    let body = entries(0..1000).repeat(150);
    let compressed = zstd::encode_all(&body[..], 1).unwrap();
    let plain = packed_bytes("healthy", &body, json!({"chunk": "a"}));
    for message in [&plain, &packed_bytes("healthy", &compressed, json!({"chunk": "b", "compressed": "zstd"})), &plain]
    {
        expect_ack(&mut aggregator.send(message));
    }
    assert_eq!(aggregator.agent.report("healthy")["events"]["received"], 300_000);
    assert!(aggregator.peak_mib() < idle + 64, "from {idle} to {} MiB", aggregator.peak_mib());
}

#[test]
fn large_messages_of_every_mode_arrive_in_order_through_a_small_buffer() {
    let aggregator = Aggregator::start("", None);
    let sink = Sink::start_on(aggregator.server_port);
    let listed = |numbers: Range<usize>| json!(["dead", Vec::from_iter(numbers.map(entry)), {"chunk": "a"}]);
    let single = json!(["dead", 1, {"message": "6000", "pad": "x".repeat(2 << 20)}, {"chunk": "a"}]);
    for message in [
        packed("dead", 0..2000, Some("a")),
        rmp_serde::to_vec(&listed(2000..4000)).unwrap(),
        listed(4000..6000).to_string().into_bytes(),
        rmp_serde::to_vec(&single).unwrap(),
    ] {
        expect_ack(&mut aggregator.send(&message));
    }
    // The event of 2 MiB is over the output's chunk size, so only the input counts it.
    assert_eq!(aggregator.agent.report("in")["events"]["received"], 6001);
    let events = sink.wait_for(6000);
    let numbers = events.iter().map(|event| event.record["message"].as_str().unwrap().trim().parse::<usize>().unwrap());
    assert!(numbers.take(6000).eq(0..6000));
}

#[test]
fn an_event_over_the_limit_becomes_dead_letters_and_its_neighbours_pass() {
    let aggregator = Aggregator::start("", None);
    let huge = rmp_serde::to_vec(&json!([1, {"message": "x".repeat(33 << 20)}])).unwrap();
    let body = [entries(0..3), huge, entries(3..5)].concat();
    expect_ack(&mut aggregator.send(&packed_bytes("healthy", &body, json!({"chunk": "a"}))));
    assert_eq!(aggregator.agent.report("healthy")["events"]["received"], 5);
    assert!(aggregator.agent.command(&["buffer", "ls"]).1.contains("it is too long"));
}

#[test]
fn many_unfinished_messages_do_not_hold_up_a_healthy_sender() {
    let aggregator = Aggregator::start("", None);
    let message = packed("healthy", 0..1000, None);
    let (start, end) = message.split_at(900_000);
    let slow = Vec::from_iter((0..120).map(|_| aggregator.send(start)));
    aggregator.expect_healthy_ack();
    slow.into_iter().for_each(|mut client| client.write_all(end).unwrap());
    aggregator.agent.wait_for_events("healthy", 120_100);
}

#[test]
fn new_tags_and_json_do_not_get_past_a_full_buffer() {
    let aggregator = Aggregator::start("", None);
    let _filler = aggregator.fill_buffer();
    for number in 0..20 {
        let mixed = [json!(["healthy", 1, {}]), json!([format!("dead.{number}"), [entry(number)]])];
        aggregator.send(&mixed.each_ref().map(|message| rmp_serde::to_vec(message).unwrap()).concat());
        aggregator.send(mixed.map(|message| message.to_string()).concat().as_bytes());
    }
    aggregator.agent.wait_for_events("healthy", 40);
    assert!(!aggregator.agent.command(&["buffer", "ls"]).1.contains("dead."));
    aggregator.expect_delivery(FILLER.chain(0..20).chain(0..20));
}

#[test]
fn waiting_connections_do_not_count_against_max_connections() {
    let aggregator = Aggregator::start("max_connections 4", None);
    let _filler = aggregator.fill_buffer();
    let _waiting = Vec::from_iter((0..12).map(|number| aggregator.send(&packed("dead", number..number + 1, None))));
    aggregator.expect_healthy_ack();
    aggregator.expect_delivery(FILLER.chain(0..12));
}

#[test]
fn closed_senders_give_up_their_descriptors_and_lose_nothing() {
    let aggregator = Aggregator::start("", Some(200));
    drop(aggregator.fill_buffer());
    for number in 0..300 {
        aggregator.send(&packed("dead", 20 * number..20 * (number + 1), None));
        send_to(aggregator.tcp_port, format!("{}\n", 6000 + number).as_bytes());
    }
    aggregator.expect_healthy_ack();
    aggregator.expect_delivery(FILLER.chain(0..6300));
}

#[test]
fn a_shutdown_saves_parked_data_and_the_rest_of_a_half_emitted_message() {
    let mut aggregator = Aggregator::start("", Some(200));
    drop(aggregator.fill_buffer());
    for number in 0..300 {
        aggregator.send(&packed("dead", 10 * number..10 * (number + 1), None));
    }
    aggregator.expect_healthy_ack();
    assert_eq!(aggregator.agent.stop(), Some(0));
    aggregator.agent.start();
    aggregator.expect_delivery(FILLER.chain(0..3000));
}

#[test]
fn an_evicted_sender_that_half_closed_sees_a_late_reset_and_its_resend_is_stored_once() {
    let aggregator = Aggregator::start("", Some(200));
    let _filler = aggregator.fill_buffer();
    let message = |number: usize| packed("dead", number..number + 1, Some("a"));
    let before_half_close = Instant::now();
    let mut waiting = Vec::from_iter((0..150).map(|number| aggregator.send(&message(number))));
    waiting.iter().for_each(|client| client.shutdown(Shutdown::Write).unwrap());
    assert_eq!(waiting[0].read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    // The forward output takes an earlier reset for the close of a server without acks.
    assert!(before_half_close.elapsed() > Duration::from_secs(1));
    aggregator.expect_healthy_ack();
    let sink = Sink::start_on(aggregator.server_port);
    sink.wait_for(FILLER.len());
    expect_ack(&mut aggregator.send(&packed("dead", FILLER, Some("filler"))));
    (0..150).for_each(|number| expect_ack(&mut aggregator.send(&message(number))));
    expect_ack(&mut aggregator.send(&message(150)));
    wait_until("the last event has arrived", || sink.messages().iter().any(|message| message.trim() == "150"));
    assert_eq!(sink.wait_for(FILLER.len() + 151).len(), FILLER.len() + 151);
}

#[test]
fn connections_that_queue_during_a_reload_do_not_wait_behind_a_full_buffer() {
    let mut aggregator = Aggregator::start("", None);
    let _filler = aggregator.fill_buffer();
    let port = aggregator.port;
    let is_over = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut waiting = std::collections::VecDeque::new();
            while !is_over.load(std::sync::atomic::Ordering::Relaxed) {
                waiting.extend((0..4).map(|_| send_to(port, &packed("dead", 0..1, Some("dead")))));
                expect_ack(&mut send_to(port, &packed("healthy", 0..1, Some("healthy"))));
                waiting.drain(..waiting.len().saturating_sub(100));
            }
        });
        let reloads = Vec::from_iter((0..5).map(|_| aggregator.agent.reload()));
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        sender.join().unwrap();
        assert_eq!(reloads, [true; 5]);
    });
}
