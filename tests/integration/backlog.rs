//! Large backlogs in the real binary: on several cores, and within the memory budget.

use std::fmt::Write;

use crate::support::{Agent, Sink, files_in, forward, free_port, tail, wait_until};

/// Forks parse the lines and their JSON, `concat` and a script see them one at a time, and a label lies in between.
const FILTERS: &str = "<filter **>\n@type concat\nkey message\nuse_partial_cri_logtag true\npartial_cri_logtag_key logtag\n\
    partial_cri_stream_key stream\nseparator \"\"\n</filter>\n<match **>\n@type relabel\n@label @JOINED\n</match>\n\
    <label @JOINED>\n<filter **>\n@type parser\nkey_name message\n<parse>\n@type json\n</parse>\n</filter>\n\
    <filter **>\n@type lua\npath count.lua\n</filter>\n";

#[test]
fn one_file_on_several_cores_keeps_its_order_through_filters_with_state_and_reloads() {
    const RECORDS: usize = 40_000;
    let sink = Sink::start();
    let source = tail("format /^(?<stream>\\w+) (?<logtag>[FP]) (?<message>.*)$/");
    let config = format!("<system>\nworkers 4\n</system>\n{source}{FILTERS}{}</label>\n", forward("**", sink.port, ""));
    let mut agent = Agent::new(&config);
    agent.write(
        "count.lua",
        "function filter(tag, time, r) state.n = (state.n or 0) + 1; r.seen = state.n; return r end",
    );
    let mut rng = fastrand::Rng::with_seed(22);
    let mut log = String::new();
    for number in 0..RECORDS {
        let json = format!(r#"{{"message":"{number}","pad":"{}"}}"#, "x".repeat(rng.usize(..300)));
        let (start, end) = json.split_at(rng.usize(1..json.len()));
        writeln!(log, "stdout P {start}\nstdout F {end}").unwrap();
    }
    agent.write("in.log", log);
    agent.start();
    for _ in 0..3 {
        assert!(agent.reload());
    }
    let events = sink.wait_for(RECORDS);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(sink.count(), RECORDS);
    for (number, event) in events.iter().enumerate() {
        assert_eq!(
            (&event.record["message"], &event.record["seen"]),
            (&number.to_string().into(), &(number + 1).into())
        );
    }
}

#[test]
fn in_an_outage_a_backlog_moves_to_disk_within_the_budget_and_outlives_its_log() {
    const LINES: usize = 20_000;
    let port = free_port();
    let source = tail("format none");
    let mut agent = Agent::new(&format!("<system>\nmemory_limit 4m\n</system>\n{source}{}", forward("**", port, "")));
    let lines = Vec::from_iter((0..LINES).map(|number| format!("{number:01000}")));
    agent.write("in.log", lines.join("\n") + "\n");
    agent.start();
    agent.wait_for_events("in", LINES as u64);
    let output = agent.report("out");
    assert!(output["buffer"]["bytes"].as_u64() > Some(20_000_000), "{output}");
    assert!(output["memory_bytes"].as_u64().is_some_and(|bytes| bytes < 4 << 20), "{output}");
    wait_until("the chunks are on disk", || files_in(agent.dir()).iter().any(|name| name.contains("spill/")));
    assert_eq!(agent.stop(), Some(0));

    agent.write("in.log", "");
    let sink = Sink::start_on(port);
    agent.start();
    sink.wait_for(LINES);
    assert!(sink.messages() == lines);
}
