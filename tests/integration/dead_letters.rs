//! What gives no event, or reaches no output, is kept with its origin and reason.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value as Json;

use crate::support::{Agent, Sink, forward, free_port, tail, wait_until};

fn printed(agent: &Agent, command: &[&str]) -> Vec<Json> {
    agent.command(command).1.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn unusable_lines_and_untaken_tags_are_kept_privately_and_do_not_reach_the_error_label() {
    let (sink, errors) = (Sink::start(), Sink::start());
    let other =
        tail("format none").replace("in.", "other.").replace("@id in", "@id other").replace("tag app", "tag nobody");
    let label = format!("<label @ERROR>\n{}</label>", forward("**", errors.port, "").replace("@id out", ""));
    let mut agent =
        Agent::new(&[tail("format json\nmax_line_size 20"), other, forward("app", sink.port, ""), label].concat());
    agent.write("in.log", "no JSON\n{\"far\":\"too long for the limit\"}\n{}\n");
    agent.write("other.log", "untaken\n");
    agent.start();
    sink.wait_for(1);
    agent.wait_for_events("rejected", 3);
    assert_eq!((agent.stop(), errors.count()), (Some(0), 0));

    let chunks = printed(&agent, &["buffer", "ls", "--json"]);
    let found = |reason: &str, origin: &str| {
        let chunk = chunks.iter().find(|chunk| chunk["reason"] == reason).unwrap();
        assert!(chunk["origin"].as_str().unwrap().contains(origin), "{chunk}");
        let path = chunk["path"].as_str().unwrap();
        assert_eq!(agent.path(path).metadata().unwrap().permissions().mode() & 0o077, 0);
        printed(&agent, &["buffer", "cat", path]).remove(0)["record"].take()
    };
    let unparsed = found("it did not parse", "in");
    assert_eq!([&unparsed["message"], &unparsed["path"]], ["no JSON", "in.log"]);
    assert_eq!(found("it is too long", "in")["message"], r#"{"far":"too long for the limit"}"#);
    assert_eq!(found("no <match> takes its tag", "other")["message"], "untaken");
}

#[test]
fn a_record_that_reserve_data_delivers_is_no_dead_letter() {
    let sink = Sink::start();
    let filter = "<filter app>\n@type parser\nkey_name message\nreserve_data true\nformat json\n</filter>\n";
    let mut agent = Agent::new(&[&tail("format none"), filter, &forward("app", sink.port, "")].concat());
    agent.write("in.log", "no JSON\n");
    agent.start();
    sink.wait_for(1);
    assert_eq!((agent.stop(), agent.command(&["buffer", "cat"])), (Some(0), (true, String::new())));
}

#[test]
fn past_the_cap_the_oldest_are_dropped_and_counted() {
    let system = "<system>\nset_aside_limit_size 1m\n</system>\n";
    let mut agent = Agent::new(&[system, &tail("format json"), "<match **>\n@type null\n</match>"].concat());
    agent.write("in.log", String::from_iter((0..4000).map(|number| format!("line {number:0100}\n"))));
    agent.start();
    agent.wait_for_events("rejected", 4000);
    let counts = |agent: &Agent| agent.report("rejected");
    wait_until("all are written", || {
        agent.signal(crate::support::Signal::USR1);
        counts(&agent)["events"]["buffered"].as_u64().unwrap_or(0) == 0
    });
    let dropped: u64 = counts(&agent)["dropped"].as_object().unwrap().values().filter_map(Json::as_u64).sum();
    let kept = printed(&agent, &["buffer", "cat"]);
    assert!((500..2000).contains(&kept.len()) && kept.len() as u64 + dropped == 4000, "{} {dropped}", kept.len());
    assert_eq!(kept[0]["record"]["message"], format!("line {dropped:0100}"));
}

#[test]
fn a_large_datagram_and_a_last_message_without_a_delimiter_arrive() {
    let (sink, port) = (Sink::start(), free_port());
    let source =
        |kind: &str| format!("<source>\n@type {kind}\nbind 127.0.0.1\nport {port}\ntag app\nformat none\n</source>\n");
    let mut agent = Agent::new(&[source("tcp"), source("udp"), forward("app", sink.port, "")].concat());
    agent.start();
    let large = "x".repeat(65_000);
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(large.as_bytes(), ("127.0.0.1", port)).unwrap();
    TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(b"first\nlast").unwrap();
    sink.wait_for(3);
    assert!(sink.messages() == ["first", "last", &large]);
}

#[test]
fn a_burst_below_the_cap_is_kept_whole() {
    let mut agent = Agent::new(&(tail("format none") + "<match other>\n@type null\n</match>"));
    agent.write("in.log", format!("{}\n", "x".repeat(10_000)).repeat(20_000));
    agent.start();
    agent.wait_for_events("rejected", 20_000);
    assert_eq!(agent.stop(), Some(0));
    let chunks = printed(&agent, &["buffer", "ls", "--json"]);
    assert_eq!(chunks.iter().map(|chunk| chunk["events"].as_u64().unwrap()).sum::<u64>(), 20_000);
}

#[test]
fn what_a_sender_without_acks_breaks_off_is_kept() {
    let port = free_port();
    let mut agent = Agent::new(&format!("<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>"));
    agent.start();
    TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(br#"["app", [[1, {"a": "whole"}], [2, {"#).unwrap();
    agent.wait_for_events("rejected", 1);
    agent.stop();
    assert!(printed(&agent, &["buffer", "cat"])[0]["record"]["message"].as_str().unwrap().contains("whole"));
}

#[test]
fn a_state_that_fills_its_scripts_memory_is_kept() {
    let filter = "<filter app>\n@type lua\npath hoard.lua\nmemory_limit 2m\n</filter>\n";
    let agent = Agent::new(&[&tail("format none"), filter, "<match **>\n@type stdout\n</match>"].concat());
    agent.write(
        "hoard.lua",
        "function filter(_, _, record) state[#state + 1] = record.message end\n\
        function tick() for _, line in ipairs(state) do emit('out', now(), {line = line}) end state = {} end",
    );
    agent.write("in.log", String::from_iter((0..5000).map(|number| format!("<{number}>{}\n", "x".repeat(1000)))));
    let everywhere = agent.command(&["--once"]).1 + &agent.command(&["buffer", "cat"]).1;
    let numbers = everywhere.split('<').filter_map(|rest| rest.split_once('>')?.0.parse().ok());
    assert_eq!(numbers.collect::<std::collections::BTreeSet<u32>>().len(), 5000);
}
