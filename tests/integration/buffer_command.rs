//! `tailfwd buffer ls | cat | replay`, on chunks that the real agent has stored as dead letters.

use crate::support::{Agent, Sink, free_port, tailfwd};
use serde_json::{Value, json};

/// An agent that has given up on two lines for a server on this port, and still runs.
fn after_an_outage(port: u16) -> Agent {
    let mut agent = Agent::new(&format!(
        "<source>\n@type tail\npath {{DIR}}/in.log\npos_file {{DIR}}/pos\nread_from_head true\ntag app\nformat json\n</source>
         <match app>\n@type forward\ncompress gzip\n<server>\nhost 127.0.0.1\nport {port}\n</server>
         <buffer>\nflush_mode immediate\nretry_max_times 0\n</buffer>\n</match>"
    ));
    agent.write("in.log", "{\"time\":1700000000.5,\"n\":1}\n{\"time\":1700000001,\"n\":2}\n");
    agent.start();
    agent.wait_for_log("stored as dead letters");
    agent
}

/// The status, and all that was printed.
fn buffer(agent: &Agent, arguments: &str) -> (i32, String) {
    let mut command = tailfwd();
    command.arg("buffer").args(arguments.split(' ')).current_dir(agent.dir()).env("XDG_STATE_HOME", agent.dir());
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn json_lines((status, text): (i32, String)) -> Vec<Value> {
    assert_eq!(status, 0, "{text}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_set_aside_chunk_is_listed_shown_and_replayed_to_its_output() {
    let port = free_port();
    let mut agent = after_an_outage(port);
    let listed = json_lines(buffer(&agent, "ls --json -c agent.conf"));
    assert_eq!(listed.len(), 1);
    assert_eq!(
        [&listed[0]["state"], &listed[0]["tag"], &listed[0]["events"]],
        [&json!("aside"), &json!("app"), &json!(2)]
    );
    assert_eq!(json_lines(buffer(&agent, &format!("ls --json --pid {}", agent.pid())))[0]["kind"], "out_of_retries");
    assert!(buffer(&agent, "ls .").1.contains("the retries are used up"));
    let event = |time: f64, n: u32| json!({"tag": "app", "time": time, "record": {"n": n}});
    assert_eq!(json_lines(buffer(&agent, "cat .pos.tailfwd")), [event(1700000000.5, 1), event(1700000001.0, 2)]);

    agent.stop();
    let (status, text) = buffer(&agent, "replay -c agent.conf");
    assert!(status == 1 && text.contains("1 of 1 chunks were not delivered"), "{text}");
    let sink = Sink::start_on(port);
    assert_eq!(buffer(&agent, "replay -c agent.conf").0, 0);
    assert_eq!(sink.wait_for(2).len(), 2);
    assert_eq!(json_lines(buffer(&agent, "ls --json -c agent.conf")), [] as [Value; 0]);
}

#[test]
fn a_chunk_can_go_to_another_server_under_another_tag() {
    let (agent, sink) = (after_an_outage(free_port()), Sink::start());
    assert_eq!(buffer(&agent, &format!("replay --keep --tag again --to 127.0.0.1:{} .", sink.port)).0, 0);
    assert!(sink.wait_for(2).iter().all(|event| event.tag == "again"));
    assert_eq!(json_lines(buffer(&agent, "ls --json .")).len(), 1);
}

#[test]
fn a_path_that_is_no_chunk_is_named() {
    let agent = Agent::new("");
    for path in ["agent.conf", "missing"] {
        let (status, text) = buffer(&agent, &format!("cat {path}"));
        assert!(status == 1 && text.starts_with(path), "{text}");
    }
}
