//! Agents whose Fluentd is the stand-in, and what the tests ask about them and their children.

use rustix::process::{Pid, kill_process};
use serde_json::Value;

use crate::stand_in::JOURNAL;
use crate::support::{Agent, FLUENTD, Signal, Sink, forward, tail, wait_until};

pub const FILTER: &str = "<filter app>\n@type stamp\n@id ruby\n</filter>\n";

pub fn stand_in_command() -> String {
    shlex::try_quote(std::env::current_exe().unwrap().to_str().unwrap()).unwrap().into()
}

pub fn with_stand_in(config: &str) -> Agent {
    let mut agent = Agent::new(config);
    agent.env.push((FLUENTD.into(), stand_in_command()));
    agent
}

/// Lines of `in.log` pass the sections in `between` on their way to `sink`.
pub fn route(between: &str, sink: &Sink) -> String {
    tail("format none") + between + &forward("**", sink.port, "")
}

/// A source that tails `other.log` under the tag `other`.
pub fn other_source() -> String {
    tail("format none").replace("in.", "other.").replace("@id in", "@id other").replace("tag app", "tag other")
}

/// What the stand-ins have noted under this name, oldest first.
pub fn noted(agent: &Agent, name: &str) -> Vec<Value> {
    let journal = String::from_utf8(agent.read(JOURNAL)).unwrap();
    let lines = journal.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.filter_map(|line| serde_json::from_str::<Value>(line).unwrap().get(name).cloned()).collect()
}

/// The `message` of each event, in the order of arrival.
pub fn received(sink: &Sink) -> Vec<String> {
    sink.events().iter().map(|event| String::from_utf8_lossy(event.bytes("message").unwrap()).into()).collect()
}

/// Waits for these messages, and stops the agent to see that no more were on their way.
#[track_caller]
pub fn stop_after(agent: &mut Agent, sink: &Sink, expected: &[impl AsRef<str>]) {
    sink.wait_for(expected.len());
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    assert_eq!(received(sink), Vec::from_iter(expected.iter().map(AsRef::as_ref)));
}

/// The `message` of each dead letter.
pub fn dead_letters(agent: &Agent) -> Vec<String> {
    let message = |line| serde_json::from_str::<Value>(line).unwrap()["record"]["message"].as_str().unwrap().into();
    agent.command(&["buffer", "cat"]).1.lines().map(message).collect()
}

/// The errors or the warnings of `check`, each with its place and its help.
pub fn checked(agent: &Agent, kind: &str) -> Vec<String> {
    let output = agent.program(&["check", "--json"]).args(&agent.args).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let line = |item: &Value| ["place", "message", "help"].map(|key| item[key].as_str().unwrap_or_default()).join(" ");
    report[kind].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text:?}"));
}

/// Signals the child that runs the plugin with the `@id` of `ruby`.
pub fn signal_child(agent: &Agent, signal: Signal) {
    let mut pid = None;
    wait_until("the child runs", || {
        pid = agent.report("ruby")["ruby"]["pid"].as_i64();
        pid.is_some()
    });
    kill_process(Pid::from_raw(pid.unwrap() as i32).unwrap(), signal).unwrap();
}
