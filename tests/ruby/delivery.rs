//! How events travel to and from the child: in batches, once each, and under backpressure.

use serde_json::json;

use crate::setup::{FILTER, dead_letters, noted, other_source, received, route, stop_after, with_stand_in};
use crate::support::{Agent, Sink, forward, free_port, tail, wait_until};

pub fn tests() -> crate::Tests {
    tests![
        neighbouring_filters_share_one_trip_and_are_counted_each,
        a_built_in_filter_keeps_its_place_between_ruby_filters,
        a_parser_and_a_formatter_get_a_batch_for_each_trip,
        a_crash_in_a_batch_loses_and_repeats_nothing,
        what_a_filter_has_emitted_before_a_crash_is_not_repeated,
        a_batch_that_kills_a_parser_or_filter_three_times_becomes_a_dead_letter,
        a_batch_that_kills_an_output_three_times_becomes_a_dead_letter,
        a_batch_that_is_in_the_child_beside_a_fatal_one_is_delivered,
        lines_without_an_answer_on_first_lines_are_not_split_into_events,
        an_exception_is_logged_although_each_event_is_then_taken,
        a_chunk_keeps_its_id_across_retries,
        an_input_waits_for_a_full_buffer,
    ]
}

fn stamp(name: &str, dropped: &str) -> String {
    format!("<filter app>\n@type stamp\n@id {name}\nstamp -{name}\ndrop {dropped}\n</filter>\n")
}

fn through_parser(sink: &Sink) -> String {
    tail("format words") + &forward("**", sink.port, "")
}

fn to_output(kind: &str) -> String {
    format!("{}<match app>\n@type {kind}\n@id ruby\n</match>\n", tail("format none"))
}

#[track_caller]
fn stop_after_delivery(agent: &mut Agent, expected: &[&str]) {
    wait_until("the output has the events", || noted(agent, "delivered").len() >= expected.len());
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(noted(agent, "delivered"), expected);
}

fn neighbouring_filters_share_one_trip_and_are_counted_each() {
    let sink = Sink::start();
    let mut agent = with_stand_in(&route(&[stamp("x", "a"), stamp("y", "none"), stamp("z", "c")].concat(), &sink));
    agent.write("in.log", "a\nb\nc\nc\nd\n");
    agent.start();
    sink.wait_for(2);
    for (id, expected) in [("x", [5, 1, 4]), ("y", [4, 0, 4]), ("z", [4, 2, 2])] {
        let counts = || ["received", "filtered", "passed"].map(|key| agent.report(id)["events"][key].as_u64());
        wait_until(&format!("{id} has counted {expected:?}"), || counts().map(Option::unwrap_or_default) == expected);
    }
    stop_after(&mut agent, &sink, &["b-x-y-z", "d-x-y-z"]);
    let trips = noted(&agent, "filter");
    assert!(matches!(&trips[..], [only] if only["followers"].as_array().unwrap().len() == 2), "{trips:?}");
}

fn a_built_in_filter_keeps_its_place_between_ruby_filters() {
    let sink = Sink::start();
    let grep = "<filter app>\n@type grep\nexclude1 message ^a-x$\n</filter>\n";
    let mut agent = with_stand_in(&route(&[&stamp("x", "none"), grep, &stamp("y", "none")].concat(), &sink));
    agent.write("in.log", "a\nb\n");
    agent.start();
    stop_after(&mut agent, &sink, &["b-x-y"]);
}

fn a_parser_and_a_formatter_get_a_batch_for_each_trip() {
    let output = "<match app>\n@type file\npath out\nappend true\n<format>\n@type shout\n</format>\n\
                  <buffer []>\n@type memory\nflush_mode immediate\n</buffer>\n</match>";
    let mut agent = with_stand_in(&(tail("format words") + output));
    let lines = String::from_iter((0..100).map(|number| format!("line {}\n", number / 2)));
    agent.write("in.log", &lines);
    agent.start();
    wait_until("the lines are written", || agent.read("out.log") == lines.to_uppercase().as_bytes());
    assert_eq!(["parse", "format"].map(|name| noted(&agent, name).len()), [1, 1]);
}

fn a_crash_in_a_batch_loses_and_repeats_nothing() {
    let lines = ["a", "crash once", "b", "crash in a frame once", "c"];
    let start = |config: &str| {
        let mut agent = with_stand_in(config);
        agent.write("in.log", lines.join("\n") + "\n");
        agent.start();
        agent
    };
    let sinks = [Sink::start(), Sink::start()];
    let mut agents = [route(FILTER, &sinks[0]), through_parser(&sinks[1]), to_output("chunks"), to_output("batches")]
        .map(|c| start(&c));
    agents.iter_mut().zip(&sinks).for_each(|(agent, sink)| stop_after(agent, sink, &lines));
    agents[2..].iter_mut().for_each(|agent| stop_after_delivery(agent, &lines));
    for agent in &agents {
        assert_eq!((noted(agent, "start").len(), dead_letters(agent)), (3, vec![]));
    }
}

fn what_a_filter_has_emitted_before_a_crash_is_not_repeated() {
    let sink = Sink::start();
    let mut agent = with_stand_in(&route(FILTER, &sink));
    agent.write("in.log", "emit\ncrash once\n");
    agent.start();
    sink.wait_for(3);
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    assert_eq!(sink.messages(), ["crash once", "emit", "emitted"]);
}

/// Sends a fatal line between two others, each as a batch of its own.
fn pass_fatal_line(agent: &mut Agent, has_first_line: impl Fn(&Agent) -> bool) {
    agent.write("in.log", "before\n");
    agent.start();
    wait_until("the first line is delivered", || has_first_line(agent));
    agent.append("in.log", "crash\n");
    wait_until("the child has died three times", || noted(agent, "start").len() >= 4);
    agent.append("in.log", "after\n");
}

fn a_batch_that_kills_a_parser_or_filter_three_times_becomes_a_dead_letter() {
    for config in [|sink: &Sink| route(FILTER, sink), through_parser] {
        let sink = Sink::start();
        let mut agent = with_stand_in(&config(&sink));
        pass_fatal_line(&mut agent, |_| sink.count() == 1);
        stop_after(&mut agent, &sink, &["before", "after"]);
        assert_eq!((noted(&agent, "start").len(), dead_letters(&agent)), (4, vec!["crash".into()]));
    }
}

fn a_batch_that_kills_an_output_three_times_becomes_a_dead_letter() {
    for kind in ["chunks", "batches"] {
        let mut agent = with_stand_in(&to_output(kind));
        pass_fatal_line(&mut agent, |agent| noted(agent, "delivered").len() == 1);
        stop_after_delivery(&mut agent, &["before", "after"]);
        assert_eq!((noted(&agent, "start").len(), dead_letters(&agent)), (4, vec!["crash".into()]), "{kind}");
    }
}

fn a_batch_that_is_in_the_child_beside_a_fatal_one_is_delivered() {
    let output = "<match other>\n@type chunks\n</match>\n";
    let mut agent = with_stand_in(&(to_output("chunks") + &other_source() + output));
    agent.write("other.log", "hang once\n");
    agent.write("in.log", "");
    agent.start();
    wait_until("the other batch is in the child", || agent.path("hang once").exists());
    agent.append("in.log", "crash\n");
    wait_until("the fatal batch is given up", || !dead_letters(&agent).is_empty());
    stop_after_delivery(&mut agent, &["hang once"]);
    assert_eq!(dead_letters(&agent), ["crash"]);
}

fn lines_without_an_answer_on_first_lines_are_not_split_into_events() {
    let sink = Sink::start();
    let mut agent = with_stand_in(&(tail("format multiline_words") + &forward("**", sink.port, "")));
    agent.write("in.log", "raise once\n more\nnext\n");
    agent.start();
    wait_until("the lines are handled", || sink.count() > 0 || dead_letters(&agent).len() == 3);
    agent.append("in.log", "a\n b\nc\n");
    sink.wait_for(1);
    assert_eq!(received(&sink)[0], "a\n b");
    assert_eq!(dead_letters(&agent), ["raise once", " more", "next"]);
}

fn an_exception_is_logged_although_each_event_is_then_taken() {
    let mut agent = with_stand_in(&to_output("batches"));
    // The crash puts the batch into the buffer.
    agent.write("in.log", "crash once\nraise once\n");
    agent.start();
    stop_after_delivery(&mut agent, &["crash once", "raise once"]);
    assert!(agent.log().contains("RuntimeError: as asked"), "{}", agent.log());
}

fn a_chunk_keeps_its_id_across_retries() {
    let mut agent = with_stand_in(&format!("<system>\nruby_write_timeout 1s\n</system>\n{}", to_output("chunks")));
    agent.write("in.log", "raise once\ncrash once\nhang once\n");
    agent.start();
    wait_until("the chunk is delivered", || noted(&agent, "delivered").len() == 3);
    agent.append("in.log", "next\n");
    stop_after_delivery(&mut agent, &["raise once", "crash once", "hang once", "next"]);
    let writes = noted(&agent, "write");
    let (next, attempts) = writes.split_last().unwrap();
    assert!(attempts.len() >= 4 && attempts.iter().all(|attempt| *attempt == attempts[0]), "{writes:?}");
    assert_eq!((&attempts[0]["count"], &attempts[0]["key"]["tag"]), (&json!(3), &json!("app")));
    assert_ne!(next["chunk_id"], attempts[0]["chunk_id"]);
}

fn an_input_waits_for_a_full_buffer() {
    const COUNT: usize = 5000;
    let port = free_port();
    let buffer = "buffer_chunk_limit 64k\nbuffer_queue_limit 4\nbuffer_queue_full_action block";
    let source = format!("<source>\n@type flood\ncount {COUNT}\n</source>\n");
    let mut agent = with_stand_in(&(source + &forward("**", port, buffer)));
    agent.start();
    wait_until("the input has stopped", || !noted(&agent, "flood").is_empty());
    assert_eq!(noted(&agent, "flood"), ["blocked"]);
    let sink = Sink::start_on(port);
    sink.wait_for(COUNT);
    assert_eq!(agent.stop(), Some(0));
    assert!(received(&sink).into_iter().eq((0..COUNT).map(|number| format!("{number:01000}"))));
    assert_eq!(noted(&agent, "start").len(), 1);
}
