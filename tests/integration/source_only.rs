//! `with_source_only` and the `buffer` output: events that wait inside the agent are neither lost nor reordered.

use crate::support::{Agent, Signal, Sink, forward, free_port, send_acked, tail, wait_until};

const HOLD: &str = "<system>\nwith_source_only true\n</system>\n";

fn lines(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("line {number:05} {}", "x".repeat(80))).collect()
}

/// Returns once the position is past the lines.
fn log(agent: &Agent, lines: &[String]) {
    agent.append("in.log", lines.join("\n") + "\n");
    agent.wait_for_position();
}

fn buffered(agent: &Agent, id: &str) -> u64 {
    agent.report(id)["events"]["buffered"].as_u64().unwrap_or(0)
}

#[test]
fn held_events_outlive_a_kill_a_stop_and_a_reload_and_come_before_new_ones() {
    let buffer = "<buffer []>\n@type memory\nflush_interval 0.05\n</buffer>";
    let output = format!("<match **>\n@type file\npath out\nappend true\nformat single_value\n{buffer}\n</match>");
    let mut agent = Agent::new(&(tail("format none") + &output));
    agent.args = vec!["--with-source-only".into()];
    agent.write("in.log", "");
    agent.start();
    log(&agent, &lines(0..5000));
    agent.kill();
    agent.start();
    log(&agent, &lines(5000..5010));
    agent.signal(Signal::USR1);
    assert!(agent.reload());
    assert_eq!(agent.stop(), Some(0));
    agent.start();
    assert_eq!(buffered(&agent, "source-only"), 5010);
    assert!(agent.read("out.log").is_empty());

    agent.signal(Signal::WINCH);
    log(&agent, &lines(5010..5020));
    assert!(agent.reload());
    log(&agent, &lines(5020..5030));
    assert_eq!(agent.stop(), Some(0));
    assert!(agent.read("out.log") == (lines(0..5030).join("\n") + "\n").as_bytes());
}

#[test]
fn a_start_without_the_setting_routes_held_events_to_the_labels_of_their_sources() {
    let port = free_port();
    let sink = Sink::start();
    let source = format!("<source>\n@type forward\nbind 127.0.0.1\nport {port}\n@label @NET\n</source>\n");
    let rest =
        format!("{source}<match **>\n@type null\n</match>\n<label @NET>\n{}</label>", forward("**", sink.port, ""));
    let own_buffer = "<source_only_buffer>\npath {DIR}/held\ncompress gzip\n</source_only_buffer>\n</system>";
    let mut agent = Agent::new(&(HOLD.replace("</system>", own_buffer) + &rest));
    agent.start();
    send_acked(port, "held");
    agent.kill();
    assert!(agent.path("held").read_dir().unwrap().next().is_some());
    agent.configure(&rest);
    agent.start();
    send_acked(port, "new");
    sink.wait_for(2);
    assert_eq!(sink.messages(), ["held", "new"]);
}

#[test]
fn no_output_writes_its_old_chunks_before_winch() {
    let port = free_port();
    let config = tail("format none") + &forward("**", port, "buffer_type file\nbuffer_path {DIR}/chunks");
    let mut agent = Agent::new(&config);
    agent.write("in.log", "");
    agent.start();
    log(&agent, &lines(0..1));
    assert_eq!(agent.stop(), Some(0));
    let sink = Sink::start_on(port);
    agent.configure(&(HOLD.to_owned() + &config));
    agent.start();
    log(&agent, &lines(1..2));
    assert_eq!([buffered(&agent, "out"), sink.count() as u64], [1, 0]);
    agent.signal(Signal::WINCH);
    sink.wait_for(2);
    assert_eq!(sink.messages(), lines(0..2));
}

fn through_buffer(buffer: &str, rules: &str) -> String {
    let output = format!("@type buffer\n@id first\n@label @LATER\n<buffer>\nflush_interval 0.05\n{buffer}\n</buffer>");
    format!("{}<match app>\n{output}\n</match>\n<label @LATER>\n{rules}</label>\n", tail("format none"))
}

#[test]
fn the_buffer_output_keeps_a_chunk_until_even_a_memory_buffer_has_saved_it() {
    for first in ["", "@type memory"] {
        let port = free_port();
        let mut agent = Agent::new(&through_buffer(first, &forward("**", port, "buffer_type memory")));
        agent.write("in.log", "");
        agent.start();
        log(&agent, &lines(0..3));
        wait_until("the first buffer has passed the events on", || agent.report("first")["events"]["delivered"] == 3);
        wait_until("the chunk is deleted", || agent.command(&["buffer", "list"]).1.matches("id-first").count() == 0);
        agent.kill();
        let sink = Sink::start_on(port);
        agent.start();
        sink.wait_for(3);
        assert_eq!(sink.messages(), lines(0..3));
    }
}

#[test]
fn a_stop_in_the_middle_of_a_chunk_duplicates_nothing() {
    let port = free_port();
    let small = forward(
        "**",
        port,
        "<buffer tag>\nflush_interval 0.05\nretry_max_interval 0.2\ntotal_limit_size 300k\n</buffer>",
    );
    let config = through_buffer("", &small);
    let mut agent = Agent::new(&config.replacen("flush_interval 0.05", "flush_interval 1h", 1));
    agent.write("in.log", "");
    agent.start();
    log(&agent, &lines(0..20_000));
    agent.signal(Signal::USR1);
    agent.wait_for_log("is full");
    assert_eq!(agent.stop(), Some(0));
    let sink = Sink::start_on(port);
    agent.start();
    sink.wait_for(20_000);
    wait_until("the buffers are empty", || buffered(&agent, "first") + buffered(&agent, "out") == 0);
    assert!(sink.messages() == lines(0..20_000), "{} events", sink.count());
}

#[test]
fn a_record_of_concat_is_joined_across_the_chunks_of_the_buffer_output() {
    let sink = Sink::start();
    let concat = "<filter app>\n@type concat\nkey message\nmultiline_end_regexp /\\.$/\nseparator +\nflush_interval 0\n</filter>\n";
    let mut agent = Agent::new(&through_buffer("", &(concat.to_owned() + &forward("**", sink.port, ""))));
    agent.write("in.log", "start\n");
    agent.start();
    wait_until("the first chunk is passed on", || agent.report("first")["events"]["delivered"] == 1);
    agent.append("in.log", "end.\n");
    sink.wait_for(1);
    assert_eq!(sink.messages(), ["start+end."]);
}
