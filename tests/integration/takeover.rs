//! The real binary, started on the pos files and chunks that Fluentd left.

use std::fs;

use crate::support::{Agent, Event, Signal, Sink, files_in, restore, wait_until};
use serde_json::{Value, json};

const NEW_LINE: &str = "{\"time\":\"2023-11-16T00:00:00.000000000Z\",\"n\":7,\"level\":\"new\"}\n";

/// What the set lists as buffered, in the order of the logs.
fn buffered(agent: &Agent) -> Vec<Value> {
    let list = agent.read("events.jsonl");
    let mut events: Vec<Value> = serde_json::Deserializer::from_slice(&list).into_iter().map(Result::unwrap).collect();
    events.sort_by_key(|event| event["record"]["n"].as_u64());
    assert_eq!(events.len(), 10);
    events
}

fn start_with_new_lines(agent: &mut Agent) {
    agent.append("log/web.log", NEW_LINE);
    agent.append("log/db.log", NEW_LINE);
    agent.start();
}

fn flush_until(agent: &mut Agent, what: &str, condition: impl Fn(&Agent) -> bool) {
    wait_until(what, || {
        agent.signal(Signal::USR1);
        condition(agent)
    });
    assert_eq!(agent.stop(), Some(0));
}

fn as_listed(event: &Event) -> Value {
    let mut packed = Vec::new();
    rmpv::encode::write_value(&mut packed, &event.record).unwrap();
    json!([format!("{}.{:09}", event.seconds, event.nanoseconds), rmp_serde::from_slice::<Value>(&packed).unwrap()])
}

/// `rearrange` may move the chunks about before the start.
fn forwards_each_event_once(set: &str, rearrange: impl FnOnce(&Agent)) {
    let sink = Sink::start();
    let mut agent = restore(&format!("state/{set}"), sink.port);
    rearrange(&agent);
    start_with_new_lines(&mut agent);
    sink.wait_for(12);
    assert_eq!(agent.stop(), Some(0));
    sink.drain();

    let (buffered, events) = (buffered(&agent), sink.events());
    for tag in ["app.web", "app.db"] {
        let old = buffered.iter().filter(|event| event["tag"] == tag);
        let mut expected: Vec<Value> = old.map(|event| json!([event["time"], event["record"]])).collect();
        expected.push(json!(["1700092800.000000000", {"n": 7, "level": "new"}]));
        let delivered: Vec<Value> = events.iter().filter(|event| event.tag == tag).map(as_listed).collect();
        assert_eq!(delivered, expected, "{set}, {tag}");
    }
    assert_eq!((events.len(), sink.errors()), (12, vec![]));
    let is_chunk = |name: &String| name.contains("buffer") || name.contains("/aside/");
    assert_eq!(files_in(agent.dir()).into_iter().find(is_chunk), None);
}

fn move_chunks(agent: &Agent, new_name: impl Fn(&str) -> String) {
    for name in files_in(&agent.path("buffer")) {
        let old = format!("buffer/{name}");
        let chunk = agent.read(&old);
        fs::remove_file(agent.path(&old)).unwrap();
        agent.write(&new_name(&name), chunk);
    }
}

#[test]
fn chunks_of_0_12_are_delivered() {
    forwards_each_event_once("fluentd-0.12.43/forward", |_| {});
}

#[test]
fn chunks_of_version_1_are_delivered() {
    forwards_each_event_once("fluentd-1.16.11/forward", |_| {});
    forwards_each_event_once("fluentd-1.19.3/forward", |_| {});
}

#[test]
fn gzip_chunks_are_delivered() {
    forwards_each_event_once("fluentd-1.16.11/forward-gzip", |_| {});
    forwards_each_event_once("fluentd-1.19.3/forward-gzip", |_| {});
}

#[test]
fn file_single_chunks_are_delivered() {
    forwards_each_event_once("fluentd-1.16.11/forward-file-single", |_| {});
}

#[test]
fn chunks_in_the_folders_of_workers_are_delivered() {
    forwards_each_event_once("fluentd-1.19.3/forward", |agent| {
        move_chunks(agent, |name| format!("buffer/worker{}/{name}", if name.contains(".q") { 11 } else { 0 }));
    });
}

#[test]
fn a_bracket_in_the_buffer_path_is_text() {
    for set in ["fluentd-0.12.43/forward", "fluentd-1.19.3/forward"] {
        forwards_each_event_once(set, |agent| {
            move_chunks(agent, |name| format!("buffer[0]/{name}"));
            let old = agent.path("buffer").display().to_string();
            agent.configure(&String::from_utf8(agent.read("agent.conf")).unwrap().replace(&old, &format!("{old}[0]")));
        });
    }
}

#[test]
fn two_staged_chunks_with_the_same_keys_are_both_delivered() {
    forwards_each_event_once("fluentd-1.19.3/forward", |agent| {
        move_chunks(agent, |name| format!("buffer/{}", name.replace(".q", ".b")));
    });
}

#[test]
fn staged_chunks_do_not_wait_for_new_lines() {
    let sink = Sink::start();
    let mut agent = restore("state/fluentd-1.19.3/forward", sink.port);
    move_chunks(&agent, |name| format!("buffer/{}", name.replace(".q", ".b")));
    agent.start();
    assert_eq!(sink.wait_for(10).len(), 10);
}

#[test]
fn the_file_outputs_chunks_reach_the_files_that_their_keys_name() {
    let new_line = |tag| format!("2023-11-16T00:00:00+00:00\t{tag}\t{{\"n\":7,\"level\":\"new\"}}\n");
    for set in ["state/fluentd-1.16.11/out-file", "state/fluentd-1.19.3/out-file"] {
        let mut agent = restore(set, 0);
        let buffered = buffered(&agent);
        let chunk_with = |tag: &str, n: u64| {
            let event = buffered.iter().find(|event| event["tag"] == tag && event["record"]["n"] == n).unwrap();
            String::from_utf8(agent.read(event["chunk"].as_str().unwrap())).unwrap()
        };
        let expected = [
            ("app.db-info.2023111422_0.log", chunk_with("app.db", 2)),
            ("app.db-new.2023111600_0.log", new_line("app.db")),
            ("app.db-warn.2023111422_0.log", chunk_with("app.db", 1)),
            ("web.20231114_0.log", chunk_with("app.web", 1)),
            ("web.20231115_0.log", chunk_with("app.web", 5)),
            ("web.20231116_0.log", new_line("app.web")),
        ];
        start_with_new_lines(&mut agent);
        flush_until(&mut agent, "every file is written", |agent| {
            expected.iter().all(|(name, text)| agent.read(&format!("out/{name}")) == text.as_bytes())
        });
        assert_eq!(files_in(&agent.path("out")), expected.map(|(name, _)| name));
        assert_eq!(files_in(&agent.path("buffer")), [""; 0]);
    }
}
