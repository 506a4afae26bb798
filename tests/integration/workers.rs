//! `workers`: the ports of Fluentd's workers, and a runtime that slow work does not block.

use std::net::TcpListener;

use serde_json::Value as Json;

use crate::support::{Agent, free_port, get, tail, wait_until};

const RECEIVED: &str =
    r#"tailfwd_events_total{plugin_id="in",plugin_category="input",type="tail",step="received"} 3.0"#;

/// A free port, of which the next three are free too.
fn free_ports() -> u16 {
    let has_room = |&port: &u16| (port + 1..port + 4).all(|next| TcpListener::bind(("127.0.0.1", next)).is_ok());
    std::iter::repeat_with(free_port).find(has_room).unwrap()
}

fn source(kind: &str, port: u16) -> String {
    format!("<source>\n@type {kind}\nbind 127.0.0.1\nport {port}\n</source>\n")
}

fn config(workers: usize, sources: &str) -> String {
    format!("<system>\nworkers {workers}\n</system>\n{sources}{}<match **>\n@type null\n</match>", tail("format none"))
}

/// An agent that has read three lines.
fn started(config: &str, args: &[&str]) -> Agent {
    let mut agent = Agent::new(config);
    agent.args.extend(args.iter().map(|&arg| arg.to_owned()));
    agent.write("in.log", "a\nb\nc\n");
    agent.start();
    agent.wait_for_events("in", 3);
    agent
}

fn page(port: u16, target: &str) -> String {
    wait_until("the port answers", || get(port, target).0 == 200);
    get(port, target).1
}

fn has_events(port: u16) -> bool {
    page(port, "/metrics").contains(RECEIVED)
}

#[test]
fn each_worker_has_a_port_and_only_the_first_counts_the_events() {
    let metrics = free_ports();
    let monitor = free_ports();
    let sources = source("prometheus", metrics) + &source("monitor_agent", monitor);
    let agent = started(&config(2, &sources), &["--workers", "3"]);
    assert_eq!([0, 1, 2].map(|worker| has_events(metrics + worker)), [true, false, false]);
    assert!(page(metrics + 2, "/aggregated_metrics").contains(RECEIVED));
    assert!(page(metrics + 2, "/health").contains("true"));
    let emitted = |worker| {
        let plugins: Json = serde_json::from_str(&page(monitor + worker, "/api/plugins.json?@id=in")).unwrap();
        plugins["plugins"][0]["emit_records"].clone()
    };
    assert_eq!([0, 1, 2].map(emitted), [3, 0, 0]);
    assert!(TcpListener::bind(("127.0.0.1", metrics + 3)).is_ok());
    assert!(!agent.log().contains("no effect"));
}

#[test]
fn a_further_port_is_left_to_another_source_or_program() {
    let port = free_ports();
    let _other = TcpListener::bind(("127.0.0.1", port + 2)).unwrap();
    let agent = started(&config(4, &(source("prometheus", port) + &source("http", port + 1))), &[]);
    assert!(!has_events(port + 3));
    assert_eq!(get(port + 1, "/app?json=%7B%7D").0, 200);
    agent.wait_for_log("the port of worker 2 is not served");
}

#[test]
fn a_source_inside_a_worker_answers_on_the_port_of_that_worker() {
    let worker = |number: &str, port| format!("<worker {number}>\n{}</worker>\n", source("prometheus", port));
    let port = free_ports();
    let _alone = started(&config(4, &worker("2-3", port)), &[]);
    assert_eq!([0, 2, 3].map(|worker| has_events(port + worker)), [true, true, false]);
    assert!(TcpListener::bind(("127.0.0.1", port + 1)).is_ok());

    let port = free_ports();
    let _both = started(&config(2, &(worker("1", port) + &worker("0", port))), &[]);
    assert_eq!([0, 1].map(|worker| has_events(port + worker)), [true, false]);
}

#[test]
fn the_ports_follow_a_reload() {
    let port = free_ports();
    let mut agent = started(&config(2, &source("prometheus", port)), &[]);
    agent.configure(&config(3, &source("prometheus", port)));
    assert!(agent.reload());
    assert_eq!([0, 1, 2].map(|worker| has_events(port + worker)), [true, false, false]);
    agent.configure(&config(1, &source("prometheus", port)));
    assert!(agent.reload());
    wait_until("the port is free", || TcpListener::bind(("127.0.0.1", port + 1)).is_ok());
}

/// The script does not return before its limit on CPU time, and the runtime has one thread.
#[cfg(feature = "lua")]
#[test]
fn a_busy_filter_behind_a_timer_or_a_program_leaves_the_runtime_free() {
    for input in [
        "@type sample\ntag slow\n</source>",
        "@type exec\ntag slow\nformat none\ncommand echo a\n</source>",
        "@type sample\ntag raw\n</source>\n<match raw>\n@type aggregate\ntag slow\ninterval 0.1\n</match>",
    ] {
        let mut agent = Agent::new(&format!(
            "<system>\nworkers 1\n</system>\n<source>\n{input}
             <filter slow>\n@type lua\n@id busy\npath busy.lua\ninstruction_limit 1000000000000\n</filter>
             <match slow>\n@type null\n</match>"
        ));
        agent.write("busy.lua", "function filter() print('has begun') while true do end end");
        agent.start();
        agent.wait_for_log("has begun");
        assert_eq!(agent.report("busy")["events"]["rejected"], 0, "{input}");
    }
}
