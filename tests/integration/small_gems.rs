//! `multi_format`, `record_reformer`, `route`, `detect_exceptions` and `throttle` in the real binary.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{Agent, Sink, TIMEOUT, forward, free_port, tail, wait_until};

const DETECT: &str =
    "<match raw.**>\n@type detect_exceptions\n@id detect\nremove_tag_prefix raw\nforce_line_breaks\n</match>\n";
const TRACE: &str = "an Error: here\n at one\n at two";

fn raw_tail() -> String {
    tail("format none").replace("tag app", "tag raw.app")
}

fn agent(source: &str, rules: &str, sink: &Sink) -> Agent {
    Agent::new(&[source, rules, &forward("**", sink.port, "")].concat())
}

fn in_order(sink: &Sink) -> Vec<String> {
    sink.events().iter().map(|event| event.record["message"].as_str().unwrap().into()).collect()
}

fn wait_for_dead_letter(agent: &Agent, text: &str) {
    wait_until("there is a dead letter", || agent.command(&["buffer", "cat"]).1.contains(text));
}

#[test]
fn a_tailed_trace_that_a_crash_cuts_arrives_whole() {
    let sink = Sink::start();
    let mut agent = agent(&raw_tail(), DETECT, &sink);
    agent.write("in.log", "an Error: here\n at one\n");
    agent.start();
    agent.wait_for_events("in", 2);
    agent.kill();
    agent.append("in.log", " at two\nnext\n");
    agent.start();
    sink.wait_for(2);
    assert_eq!(in_order(&sink), [TRACE, "next"]);
}

#[test]
fn acknowledged_lines_of_a_trace_outlive_a_crash() {
    let port = free_port();
    let sink = Sink::start();
    let mut agent = agent(&format!("<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n"), DETECT, &sink);
    for line in TRACE.lines().chain(["next"]) {
        agent.start();
        let event = ("raw.app", 1, json!({"message": line}), json!({"chunk": line}));
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.write_all(&rmp_serde::to_vec(&event).unwrap()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.read_exact(&mut [0; 5]).unwrap();
        if line != "next" {
            agent.kill();
        }
    }
    sink.wait_for(2);
    assert_eq!(in_order(&sink), [TRACE, "next"]);
}

#[test]
fn a_reload_or_restart_sends_an_open_trace_and_sends_it_again_only_if_it_grows() {
    let sink = Sink::start();
    let mut agent = agent(&raw_tail(), DETECT, &sink);
    agent.write("in.log", "an Error: here\n at one\n");
    agent.start();
    agent.wait_for_events("in", 2);
    assert!(agent.reload());
    agent.append("in.log", " at two\n");
    agent.wait_for_events("in", 3);
    assert_eq!(agent.stop(), Some(0));
    agent.append("in.log", "next\n");
    agent.start();
    sink.wait_for(3);
    assert_eq!(in_order(&sink), ["an Error: here\n at one", TRACE, "next"]);
}

#[test]
fn events_that_an_output_routes_back_to_itself_become_dead_letters() {
    for output in [
        "detect_exceptions\nremove_tag_prefix other\nmultiline_flush_interval 1",
        "record_reformer\ntag ${tag}.again",
        "route\n<route>\ncopy\n</route>\n<route>\nadd_tag_prefix raw\n</route>",
    ] {
        let mut agent = Agent::new(&format!("{}<match raw.**>\n@type {output}\n</match>\n", raw_tail()));
        agent.write("in.log", "an Error: in a loop\n");
        agent.start();
        wait_for_dead_letter(&agent, "an Error: in a loop");
        assert_eq!(agent.stop(), Some(0));
    }
}

#[test]
fn flat_multi_format_parses_each_line_of_a_backlog_alone_and_in_order() {
    let source = tail(
        "format multi_format\nformat_key f\n<pattern>\nformat json\n</pattern>\n\
         <pattern>\nformat multiline\nformat_firstline /^n/\nformat1 /^n=(?<message>\\d+)/\n</pattern>",
    );
    let sink = Sink::start();
    let mut agent = agent(&source, "", &sink);
    let numbers = Vec::from_iter((0..20_000).map(|number| number.to_string()));
    let lines = numbers.chunks(2).map(|pair| format!("{}\nn={}\n", json!({"message": pair[0]}), pair[1]));
    agent.write("in.log", String::from_iter(lines) + "fits neither\n");
    agent.start();
    sink.wait_for(numbers.len());
    assert!(in_order(&sink) == numbers);
    assert_eq!(sink.events()[1].record["f"].as_str(), Some("multiline#1"));
    wait_for_dead_letter(&agent, "fits neither");
    assert!(agent.log().contains("joins no lines") && !agent.log().contains("not used"), "{}", agent.log());
}

#[test]
fn try_does_not_explain_the_misses_of_earlier_patterns() {
    let source =
        tail("format multi_format\n<pattern>\nformat /^(?<n>\\d+)$/\n</pattern>\n<pattern>\nformat none\n</pattern>");
    let agent = Agent::new(&format!("{source}<match **>\n@type null\n</match>\n"));
    agent.write("in.log", "word\n");
    let (_, with_fallback) = agent.command(&["try", "in.log"]);
    agent.configure(&format!("{}<match **>\n@type null\n</match>\n", tail("format none")));
    let steps = |printed: &str| printed.lines().count();
    assert_eq!(steps(&with_fallback), steps(&agent.command(&["try", "in.log"]).1), "{with_fallback}");
    assert!(with_fallback.contains(r#""message":"word""#), "{with_fallback}");
}

#[test]
fn throttled_events_count_as_filtered() {
    let throttle =
        "<filter app>\n@type throttle\n@id limit\ngroup_bucket_period_s 4000000000\ngroup_bucket_limit 2\n</filter>\n";
    let sink = Sink::start();
    let mut agent = agent(&tail("format none"), throttle, &sink);
    agent.write("in.log", "a\nb\nc\nd\ne\n");
    agent.start();
    sink.wait_for(2);
    agent.wait_for_events("limit", 5);
    assert_eq!(in_order(&sink), ["a", "b"]);
    assert_eq!(agent.report("limit")["events"]["filtered"], 3, "{}", agent.report("limit"));
    assert_eq!(agent.log().matches("rate exceeded").count(), 1);
}

#[test]
fn check_follows_routes_into_their_labels_and_a_constant_tag_to_its_match() {
    let rules = "<match app>\n@type route\n<route>\ncopy\n@label @A\n</route>\n<route>\n</route>\n</match>\n\
                 <label @A>\n<match app>\n@type record_reformer\ntag done\n</match>\n\
                 <match other>\n@type null\n</match>\n<match done>\n@type null\n</match>\n</label>\n";
    let (_, printed) = Agent::new(&(tail("format none") + rules)).command(&["check"]);
    assert!(printed.contains("<match done>") && !printed.contains("<match other>"), "{printed}");
    assert!(printed.contains("leads back to itself"), "{printed}");
}
