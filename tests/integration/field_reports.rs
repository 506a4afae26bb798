//! Failures that users of other agents have met, tried on the real binary.

use crate::support::{Agent, Sink, files_in, free_port, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

fn tail(tag: &str) -> String {
    format!(
        "<source>\n@type tail\npath {{DIR}}/{tag}.log\npos_file {{DIR}}/{tag}.pos\ntag {tag}\nread_from_head true
         format none\n</source>\n"
    )
}

fn forward(port: u16, buffer: &str) -> String {
    format!(
        "@type forward\nheartbeat_type none\n<server>\nhost 127.0.0.1\nport {port}\n</server>
         <buffer tag>\nflush_interval 0.1\nretry_wait 0.1\nretry_max_interval 0.2\n{buffer}\n</buffer>"
    )
}

fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("{number:099}\n")).collect()
}

/// Stops the agent once the sink has as many events as `text` has lines, and compares them.
#[track_caller]
fn assert_delivered(agent: &mut Agent, sink: &Sink, text: &str) {
    sink.wait_for(text.lines().count());
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    let events = sink.events();
    let mut lines: Vec<&str> = events.iter().map(|event| event.record["message"].as_str().unwrap()).collect();
    lines.sort_unstable();
    assert!(lines.iter().copied().eq(text.lines()), "{} lines arrived for {}", lines.len(), text.lines().count());
}

const SMALL: &str = "@type file\npath {DIR}/small\nchunk_limit_size 16k\ntotal_limit_size 64k";

fn wait_until_full(agent: &Agent) {
    let length = |name: &String| agent.read(&format!("small/{name}")).len();
    wait_until("the small buffer is full", || {
        files_in(&agent.path("small")).iter().map(length).sum::<usize>() >= 64 << 10
    });
}

#[test]
fn a_stalled_route_holds_up_no_other() {
    let (port, working) = (free_port(), Sink::start());
    let (stalled, other) = (forward(port, SMALL), forward(working.port, ""));
    let mut agent =
        Agent::new(&format!("{}{}<match a>\n{stalled}\n</match>\n<match b>\n{other}\n</match>", tail("a"), tail("b")));
    agent.write("a.log", numbered(20_000));
    agent.write("b.log", "");
    agent.start();
    wait_until_full(&agent);
    agent.append("b.log", numbered(20_000));
    assert_delivered(&mut agent, &working, &numbered(20_000));
}

#[test]
fn a_store_of_copy_gets_nothing_twice_while_another_is_stalled() {
    let (port, working) = (free_port(), Sink::start());
    let (first, stalled) = (forward(working.port, ""), forward(port, SMALL));
    let stores = format!("<store>\n{first}\n</store>\n<store>\n{stalled}\n</store>");
    let mut agent = Agent::new(&format!("{}<match a>\n@type copy\n{stores}\n</match>", tail("a")));
    let text = numbered(10_000);
    agent.write("a.log", &text);
    agent.start();
    wait_until_full(&agent);
    working.wait_for(1);
    let late = Sink::start_on(port);
    late.wait_for(10_000);
    assert_delivered(&mut agent, &working, &text);
    assert_delivered(&mut agent, &late, &text);
}

#[test]
fn chunks_outnumber_descriptors_across_a_restart() {
    let port = free_port();
    let output = forward(port, "@type file\npath {DIR}/buffer\nchunk_limit_records 1");
    let mut agent = Agent::new(&format!("{}<match a>\n{output}\n</match>", tail("a")));
    let start_with_few_descriptors = |agent: &mut Agent| {
        agent.start();
        let limit = Rlimit { current: Some(64), maximum: Some(64) };
        prlimit(Pid::from_raw(agent.pid() as i32), Resource::Nofile, limit).unwrap();
    };
    agent.write("a.log", "");
    start_with_few_descriptors(&mut agent);
    agent.append("a.log", numbered(200));
    wait_until("every chunk has its two files", || files_in(&agent.path("buffer")).len() >= 400);
    assert_eq!(agent.stop(), Some(0));
    start_with_few_descriptors(&mut agent);
    assert_delivered(&mut agent, &Sink::start_on(port), &numbered(200));
}

#[test]
fn records_that_seldom_fit_their_chunk_never_use_up_the_buffer() {
    let sink = Sink::start();
    let output = forward(sink.port, "chunk_limit_size 1k\ntotal_limit_size 8k\noverflow_action drop_oldest_chunk");
    let mut agent = Agent::new(&format!("{}<match a>\n{output}\n</match>", tail("a")));
    agent.write("a.log", "");
    agent.start();
    // Ten times the limit passes through, and at most half of it is ever inside.
    let mut text = String::new();
    for round in 0..30 {
        let lines: String = (0..4).map(|line| format!("{:0600}\n", round * 4 + line)).collect();
        agent.append("a.log", &lines);
        text += &lines;
        sink.wait_for(round * 4 + 4);
    }
    assert_delivered(&mut agent, &sink, &text);
}

#[test]
fn empty_and_orphaned_buffer_files_do_not_stop_the_start() {
    let sink = Sink::start();
    let mut agent = crate::support::restore("state/fluentd-1.19.3/forward", sink.port);
    let name = |state: char, id: u8| format!("buffer/buffer.{state}663781f0{id:024x}.log");
    let meta = files_in(agent.dir()).into_iter().find(|name| name.ends_with(".meta")).unwrap();
    for empty in [name('b', 1), name('q', 2), name('q', 2) + ".meta", name('q', 3), name('b', 4) + ".meta"] {
        agent.write(&empty, "");
    }
    for id in [3, 5] {
        agent.write(&(name('q', id) + ".meta"), agent.read(&meta));
    }
    agent.start();
    wait_until("the buffer is empty", || files_in(&agent.path("buffer")).is_empty());
    assert_eq!((sink.count(), sink.errors()), (10, vec![]));
}
