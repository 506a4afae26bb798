//! What the real binary does when a Kafka broker refuses batches: what it sends again, and in which order.

use std::ops::Range;

use serde_json::{Value as Json, json};

use crate::kafka_broker::{Broker, HANG, NOT_ENOUGH_REPLICAS, NOT_LEADER, State};
use crate::support::{Agent, wait_until};

const KEYS: u64 = 7;

fn line(number: u64, padding: usize) -> String {
    format!("{}\n", json!({"message_key": number % KEYS, "n": number, "text": "x".repeat(padding)}))
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| line(number, 100)).collect()
}

/// Each number is stored once, and those of one key are in their order.
#[track_caller]
fn assert_in_order(stored: &[Json], expected: impl Iterator<Item = u64>) {
    let mut numbers = Vec::from_iter(stored.iter().map(|message| message["n"].as_u64().unwrap()));
    let mut expected = Vec::from_iter(expected);
    numbers.sort_by_key(|number| number % KEYS);
    expected.sort_by_key(|number| number % KEYS);
    assert_eq!(numbers.iter().zip(&expected).find(|(number, expected)| number != expected), None);
    assert_eq!(numbers.len(), expected.len());
}

fn rejected(agent: &Agent) -> Json {
    agent.report("out")["events"]["rejected"].clone()
}

#[test]
fn retries_keep_the_order_of_each_key() {
    let refusals =
        [&[0, NOT_ENOUGH_REPLICAS, 0, 0, NOT_LEADER, 0, 0][..], &[NOT_ENOUGH_REPLICAS; 40], &[0, NOT_LEADER]];
    for (output, buffer, count) in [
        ("", "", 30_000),
        ("rdkafka_message_max_num 20\nmax_send_retries 0", "chunk_limit_records 100\nflush_thread_count 4", 2000),
        ("rdkafka_message_max_bytes 5000\nheaders_from_record text:text", "chunk_limit_records 500", 2000),
    ] {
        let broker = Broker::start(State { answers: refusals.concat().into(), ..State::default() });
        let mut agent = broker.agent(&format!("{output}\nrdkafka_options retry.backoff.ms:5"), buffer);
        agent.write("in.log", lines(0..count));
        agent.start();
        assert_in_order(&broker.wait_for(count as usize), 0..count);
        assert!(broker.state().answers.is_empty());
    }
}

#[test]
fn a_connection_that_hangs_is_replaced() {
    let broker = Broker::start(State { answers: [0, HANG].into(), ..State::default() });
    let mut agent = broker.agent("rdkafka_delivery_handle_poll_timeout 2", "");
    agent.write("in.log", lines(0..100));
    agent.start();
    assert_in_order(&broker.wait_for(100), 0..100);
}

#[test]
fn only_the_messages_that_the_broker_finds_too_large_are_rejected() {
    let broker = Broker::start(State { max_batch_bytes: Some(20_000), ..State::default() });
    let is_large = |number: &u64| [700, 701, 1999].contains(number);
    let mut agent = broker.agent("", "");
    agent.write("in.log", String::from_iter((0..2000).map(|n| line(n, if is_large(&n) { 30_000 } else { 100 }))));
    agent.start();
    wait_until("the large ones are rejected", || rejected(&agent) == 3);
    assert_in_order(&broker.wait_for(1997), (0..2000).filter(|number| !is_large(number)));
}

#[test]
fn a_message_of_megabytes_is_sent_if_the_broker_takes_it_compressed() {
    let broker = Broker::start(State { max_batch_bytes: Some(1 << 20), ..State::default() });
    let mut agent = broker.agent("compression_codec gzip", "");
    agent.write("in.log", lines(0..10) + &line(10, 3 << 20) + &lines(11..20));
    agent.start();
    assert_in_order(&broker.wait_for(20), 0..20);
}

#[test]
fn a_topic_that_is_unknown_for_a_while_is_waited_for() {
    for partition in ["", "default_partition 2", "partition_key_key message_key"] {
        let broker = Broker::start(State::default());
        let mut agent = broker.agent(&format!("{partition}\nrdkafka_options topic.metadata.propagation.max.ms:0"), "");
        agent.write("in.log", lines(0..1));
        agent.start();
        broker.wait_for(1);
        broker.state().is_topic_unknown = true;
        agent.append("in.log", lines(1..500));
        agent.wait_for_log("failed to flush the buffer");
        agent.append("in.log", lines(500..1000));
        broker.state().is_topic_unknown = false;
        assert_in_order(&broker.wait_for(1000), 0..1000);
        assert_eq!(rejected(&agent), 0);
    }
}
