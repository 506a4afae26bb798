//! Neither the child nor a program that it has started outlives its pipeline.

use serde_json::Value;

use crate::setup::{noted, route, signal_child, stop_after, with_stand_in};
use crate::support::{Agent, Signal, Sink, wait_until};

pub fn tests() -> crate::Tests {
    tests![
        nothing_outlives_a_killed_agent,
        nothing_outlives_a_shutdown,
        nothing_outlives_a_check,
        a_program_does_not_outlive_its_killed_child,
        a_reload_ends_the_old_child,
        a_refused_reload_ends_the_new_child,
    ]
}

fn config(more: &str, sink: &Sink) -> String {
    route(&format!("<filter app>\n@type stamp\n@id ruby\nprogram true\n{more}\n</filter>\n"), sink)
}

fn start(sink: &Sink) -> Agent {
    let mut agent = with_stand_in(&config("stamp -old", sink));
    agent.write("in.log", "");
    agent.start();
    assert_eq!(are_running(&agent, 0), [true; 2]);
    agent
}

/// Whether the child with this number runs, and whether its program does. A zombie does not.
fn are_running(agent: &Agent, number: usize) -> [bool; 2] {
    let is_running = |process: &Value| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process["pid"]));
        stat.is_ok_and(|stat| !stat.rsplit_once(") ").unwrap().1.starts_with(['Z', 'X']))
    };
    ["start", "program"].map(|name| is_running(&noted(agent, name)[number]))
}

#[track_caller]
fn wait_until_gone(agent: &Agent, number: usize) {
    wait_until("the child and its program are gone", || are_running(agent, number) == [false; 2]);
}

fn nothing_outlives_a_killed_agent() {
    let mut agent = start(&Sink::start());
    agent.kill();
    wait_until_gone(&agent, 0);
}

fn nothing_outlives_a_shutdown() {
    let mut agent = start(&Sink::start());
    assert_eq!(agent.stop(), Some(0));
    wait_until_gone(&agent, 0);
    let mut stages = Vec::from_iter(noted(&agent, "stop").into_iter().map(|mut request| request["stage"].take()));
    stages.dedup();
    assert_eq!(stages, ["stop", "shutdown", "close"]);
}

fn nothing_outlives_a_check() {
    for (more, is_valid) in [("", true), ("refuse no", false)] {
        let agent = with_stand_in(&config(more, &Sink::start()));
        assert_eq!(agent.command(&["check"]).0, is_valid);
        wait_until_gone(&agent, 0);
    }
}

fn a_program_does_not_outlive_its_killed_child() {
    let agent = start(&Sink::start());
    signal_child(&agent, Signal::KILL);
    wait_until_gone(&agent, 0);
}

fn a_reload_ends_the_old_child() {
    let sink = Sink::start();
    let mut agent = start(&sink);
    agent.configure(&config("stamp -new", &sink));
    assert!(agent.reload());
    wait_until_gone(&agent, 0);
    assert_eq!(are_running(&agent, 1), [true; 2]);
    agent.append("in.log", "a\n");
    stop_after(&mut agent, &sink, &["a-new"]);
}

fn a_refused_reload_ends_the_new_child() {
    let sink = Sink::start();
    let mut agent = start(&sink);
    agent.configure(&config("refuse no", &sink));
    assert!(!agent.reload());
    wait_until_gone(&agent, 1);
    assert_eq!(are_running(&agent, 0), [true; 2]);
    agent.append("in.log", "a\n");
    stop_after(&mut agent, &sink, &["a-old"]);
}
