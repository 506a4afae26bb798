//! A child that misbehaves is started again, and the rest of the agent goes on.

use crate::setup::{
    FILTER, assert_holds, noted, other_source, received, route, signal_child, stop_after, with_stand_in,
};
use crate::stand_in::BROKEN;
use crate::support::{Agent, Signal, Sink, wait_until};

pub fn tests() -> crate::Tests {
    tests![
        a_child_that_hangs_is_started_again,
        a_stopped_child_is_started_again,
        a_child_that_outgrows_its_limit_is_started_again,
        a_child_that_breaks_the_protocol_is_started_again,
        the_waits_between_failed_starts_double_until_a_child_has_worked,
        a_native_route_goes_on_while_the_child_is_down,
        lines_that_wait_for_the_child_at_a_shutdown_come_after_the_next_start,
    ]
}

fn start(system: &str, sink: &Sink) -> Agent {
    let mut agent = with_stand_in(&format!("<system>\n{system}\n</system>\n{}{}", other_source(), route(FILTER, sink)));
    ["in.log", "other.log"].iter().for_each(|name| agent.write(name, ""));
    agent.start();
    agent
}

/// Kills the child, and keeps the next ones from starting.
fn break_child(agent: &Agent) {
    agent.write(BROKEN, "");
    signal_child(agent, Signal::KILL);
    agent.wait_for_log("cannot start Fluentd");
}

fn mend_child(agent: &Agent) {
    std::fs::remove_file(agent.path(BROKEN)).unwrap();
}

fn a_child_that_hangs_is_started_again() {
    let sink = Sink::start();
    let mut agent = start("ruby_timeout 1s", &sink);
    agent.append("in.log", "a\nhang once\nb\n");
    stop_after(&mut agent, &sink, &["a", "hang once", "b"]);
    assert_holds(&agent.log(), &["it hung: no answer for 1s"]);
}

fn a_stopped_child_is_started_again() {
    let sink = Sink::start();
    let mut agent = start("ruby_timeout 1s", &sink);
    // No batch is on its way, so only the heartbeat can tell.
    signal_child(&agent, Signal::STOP);
    agent.wait_for_log("no heartbeat");
    agent.append("in.log", "a\n");
    sink.wait_for(1);
    let child = agent.report("ruby")["ruby"].take();
    assert_eq!((&child["restarts"], &child["pid"]), (&1.into(), &noted(&agent, "start")[1]["pid"]));
    stop_after(&mut agent, &sink, &["a"]);
}

fn a_child_that_outgrows_its_limit_is_started_again() {
    let sink = Sink::start();
    let mut agent = start("ruby_memory_limit 64m", &sink);
    agent.append("in.log", "a\ngrow once\nb\n");
    stop_after(&mut agent, &sink, &["a", "grow once", "b"]);
    assert_holds(&agent.log(), &["more memory than the `ruby_memory_limit`"]);
    assert_eq!(noted(&agent, "start").len(), 2);
}

fn a_child_that_breaks_the_protocol_is_started_again() {
    let sink = Sink::start();
    let mut agent = start("", &sink);
    let faults = ["huge frame", "no msgpack", "unknown reply", "too many results", "no map", "half a record"];
    let lines = faults.map(|fault| format!("{fault} once"));
    for (count, line) in (1..).zip(&lines) {
        agent.append("in.log", format!("{line}\n"));
        sink.wait_for(count);
        assert_eq!(agent.log().matches("(it broke the protocol").count(), count, "{line}");
    }
    stop_after(&mut agent, &sink, &lines);
}

fn the_waits_between_failed_starts_double_until_a_child_has_worked() {
    let sink = Sink::start();
    let agent = start("", &sink);
    let waits = || {
        let log = agent.log();
        Vec::from_iter(
            log.split("it is started again in ").skip(1).filter_map(|rest| rest.lines().next()).map(String::from),
        )
    };
    break_child(&agent);
    wait_until("three starts have failed", || waits().len() >= 4);
    mend_child(&agent);
    assert_eq!(waits()[..4], ["100ms", "200ms", "400ms", "800ms"]);
    agent.append("in.log", "a\n");
    sink.wait_for(1);
    let times = Vec::from_iter(noted(&agent, "start").iter().map(|start| start["milliseconds"].as_i64().unwrap()));
    assert!(times.windows(2).zip([100, 200, 400, 800]).all(|(pair, wait)| pair[1] - pair[0] >= wait), "{times:?}");

    let before = waits().len();
    signal_child(&agent, Signal::KILL);
    wait_until("the child has ended", || waits().len() > before);
    assert_eq!(waits()[before], "100ms");
}

fn a_native_route_goes_on_while_the_child_is_down() {
    let sink = Sink::start();
    let mut agent = start("", &sink);
    break_child(&agent);
    for count in 1..=3 {
        agent.append("in.log", format!("ruby {count}\n"));
        agent.append("other.log", format!("native {count}\n"));
        sink.wait_for(count);
    }
    assert_eq!(received(&sink), ["native 1", "native 2", "native 3"]);
    let report = agent.report("ruby");
    assert!(report["ruby"]["pid"].is_null(), "{report}");
    assert_holds(&report["troubles"].to_string(), &["cannot start Fluentd"]);
    mend_child(&agent);
    stop_after(&mut agent, &sink, &["native 1", "native 2", "native 3", "ruby 1", "ruby 2", "ruby 3"]);
}

fn lines_that_wait_for_the_child_at_a_shutdown_come_after_the_next_start() {
    let sink = Sink::start();
    let mut agent = start("", &sink);
    agent.write(BROKEN, "");
    agent.append("in.log", "a\ncrash once\nb\n");
    agent.wait_for_log("cannot start Fluentd");
    assert_eq!((agent.stop(), sink.count()), (Some(0), 0));
    mend_child(&agent);
    agent.start();
    stop_after(&mut agent, &sink, &["a", "crash once", "b"]);
}
