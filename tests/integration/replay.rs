//! Dead letters go back into the running agent where they left it, once.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use crate::support::{Agent, Signal, Sink, forward, free_port, tail, wait_until};

/// The events of each reason, as `status` has them.
fn kept(agent: &Agent) -> Json {
    let report = agent.report("rejected");
    let totals = report["dead_letters"].as_array().into_iter().flatten();
    totals.map(|total| (total["reason"].as_str().unwrap(), total["events"].clone())).collect()
}

#[track_caller]
fn wait_for_kept(agent: &Agent, expected: Json) {
    wait_until(&format!("the dead letters are {expected}"), || kept(agent) == expected);
}

#[track_caller]
fn change(agent: &mut Agent, config: &[&str]) {
    agent.configure(&config.concat());
    assert!(agent.reload());
}

#[track_caller]
fn replay(agent: &Agent) {
    let (has_succeeded, text) = agent.command(&["buffer", "replay"]);
    assert!(has_succeeded, "{text}");
}

fn records(sink: &Sink, count: usize) -> Vec<Json> {
    sink.wait_for(count).into_iter().map(|event| serde_json::from_str(&event.record.to_string()).unwrap()).collect()
}

/// A filter that adds `mark` to the field `marks`.
fn marking(pattern: &str, mark: &str) -> String {
    let record = format!("<record>\nmarks ${{record['marks'].to_s + '{mark}'}}\n</record>");
    format!("<filter {pattern}>\n@type record_transformer\nenable_ruby\n{record}\n</filter>\n")
}

#[test]
fn a_corrected_parser_gets_the_kept_lines_with_their_file_and_joins_them() {
    let sink = Sink::start();
    let rest = marking("app", "a") + &forward("app", sink.port, "");
    let mut agent = Agent::new(&(tail("format json") + &rest));
    agent.write("in.log", "stray\n> one\n more\n> two\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 4}));
    assert!(agent.command(&["status"]).0, "lines that did not parse are not in the way");

    let (has_succeeded, text) = agent.command(&["buffer", "replay"]);
    assert!(!has_succeeded && text.contains("unparsed, in: tried 4 dead letters; failed again and kept: 4"), "{text}");
    change(
        &mut agent,
        &[&tail("format multiline\nformat_firstline /^>/\nformat1 /^> (?<message>.*)/\npath_key file"), &rest],
    );
    assert!(!agent.command(&["buffer", "replay"]).0);
    let record = |message: &str| json!({"message": message, "file": "in.log", "marks": "a"});
    assert_eq!(records(&sink, 2), [record("one\n more"), record("two")]);
    assert_eq!(kept(&agent), json!({"unparsed": 1}));
}

#[test]
fn a_message_is_parsed_again_with_its_sender() {
    let sink = Sink::start();
    let port = free_port();
    let source = |format: &str| {
        format!(
            "<source>\n@type tcp\nbind 127.0.0.1\nport {port}\ntag app\nsource_address_key from\nformat {format}\n</source>\n"
        )
    };
    let mut agent = Agent::new(&(source("json") + &forward("app", sink.port, "")));
    agent.start();
    TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(b"text\n").unwrap();
    wait_for_kept(&agent, json!({"unparsed": 1}));
    change(&mut agent, &[&source("none"), &forward("app", sink.port, "")]);
    replay(&agent);
    assert_eq!(records(&sink, 1), [json!({"message": "text", "from": "127.0.0.1"})]);
}

#[test]
fn events_without_a_route_pass_each_filter_once_also_a_new_one() {
    let sink = Sink::start();
    let source = tail("format none\n@label @APP");
    let mut agent = Agent::new(&[&source, "<label @APP>\n", &marking("**", "old"), "</label>"].concat());
    agent.write("in.log", "line\n");
    agent.start();
    wait_for_kept(&agent, json!({"unmatched": 1}));
    let rules = [marking("**", "new"), marking("**", "old"), forward("app", sink.port, "")].concat();
    change(&mut agent, &[&source, "<label @APP>\n", &rules, "</label>"]);
    replay(&agent);
    assert_eq!(records(&sink, 1), [json!({"message": "line", "marks": "oldnew"})]);
}

#[test]
fn an_edited_filter_runs_again_so_that_what_it_now_removes_is_not_delivered() {
    let sink = Sink::start();
    let filter = |body: &str| format!("<filter app>\n@type record_transformer\n{body}\n</filter>\n");
    let mut agent = Agent::new(&(tail("format json") + &filter("remove_keys other")));
    agent.write("in.log", "{\"user\":\"a\",\"password\":\"b\"}\n");
    agent.start();
    wait_for_kept(&agent, json!({"unmatched": 1}));
    change(&mut agent, &[&tail("format json"), &filter("remove_keys password"), &forward("app", sink.port, "")]);
    replay(&agent);
    assert_eq!(records(&sink, 1), [json!({"user": "a"})]);
}

#[test]
fn a_filter_does_not_join_the_replayed_lines_of_two_files() {
    let sink = Sink::start();
    let source = |format: &str| tail(format).replace("path in.log", "path in*.log");
    let concat = "<filter app>\n@type concat\nkey message\nmultiline_start_regexp /^START/\n</filter>\n";
    let rest = concat.to_owned() + &forward("app", sink.port, "");
    let mut agent = Agent::new(&(source("format json") + &rest));
    agent.write("in1.log", "START a\n a1\nSTART b\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 3}));
    agent.write("in2.log", " c1\n");
    agent.stop();
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 4}));
    change(&mut agent, &[&source("format none"), &rest]);
    replay(&agent);
    sink.wait_for(2);
    let mut messages = sink.messages();
    messages.sort();
    assert_eq!(messages[..2], [" c1", "START a\n a1"]);
}

#[test]
fn the_newest_dead_letters_can_be_sent_to_another_server() {
    let sink = Sink::start();
    let mut agent = Agent::new(&tail("format json"));
    agent.write("in.log", "text\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 1}));
    assert!(agent.command(&["buffer", "replay", "--to", &format!("127.0.0.1:{}", sink.port)]).0);
    assert_eq!((sink.messages(), kept(&agent)), (vec!["text".into()], json!({})));
}

#[test]
fn events_that_a_filter_rejected_continue_at_that_filter() {
    let sink = Sink::start();
    let config = |format: &str| {
        let parser = format!("<filter app>\n@type parser\nkey_name marks\nformat {format}\n</filter>\n");
        [tail("format none"), marking("app", "a"), parser, marking("**", "b"), forward("app", sink.port, "")].concat()
    };
    let mut agent = Agent::new(&config("json"));
    agent.write("in.log", "line\n");
    agent.start();
    wait_for_kept(&agent, json!({"rejected": 1}));
    change(&mut agent, &[&config("/(?<marks>.*)/")]);
    replay(&agent);
    assert_eq!(records(&sink, 1), [json!({"marks": "ab"})]);
}

#[test]
fn replays_at_the_same_time_and_through_a_restart_send_each_line_once() {
    let sink = Sink::start();
    let system = "<system>\nset_aside_limit_size 64m\n</system>\n";
    let mut agent = Agent::new(&[system, &tail("format json"), &forward("app", sink.port, "")].concat());
    let lines = Vec::from_iter((0..8000).map(|number| format!("line {number:01000}")));
    agent.write("in.log", lines.join("\n") + "\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": lines.len()}));
    change(&mut agent, &[system, &tail("format none"), &forward("app", sink.port, "")]);
    let spawn = |_| agent.program(&["buffer", "replay"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let commands = [1, 2].map(spawn);
    sink.wait_for(1);
    assert_eq!(agent.stop(), Some(0));
    commands.into_iter().for_each(|mut command| drop(command.wait()));
    agent.start();
    replay(&agent);
    sink.wait_for(lines.len());
    assert_eq!((kept(&agent), agent.stop()), (json!({}), Some(0)));
    let mut messages = sink.messages();
    messages.sort();
    assert!(messages == lines, "{}", messages.len());
}

/// An HTTP server that responds with `status`, and keeps the bodies that it has taken.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<(u16, String)>>);

impl Server {
    fn start(status: u16) -> (Self, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self(Arc::new(Mutex::new((status, String::new()))));
        let shared = server.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| shared.answer(socket)));
        (server, port)
    }

    fn answer(&self, mut socket: TcpStream) {
        let mut request = Vec::new();
        let mut byte = [0];
        while !request.ends_with(b"}\n") && socket.read_exact(&mut byte).is_ok() {
            request.extend(byte);
        }
        let (status, taken) = &mut *self.0.lock().unwrap();
        taken.extend(String::from_utf8_lossy(&request).split('"').nth(3).filter(|_| *status == 200));
        let _ = write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    }

    fn respond_with(&self, status: u16) {
        self.0.lock().unwrap().0 = status;
    }

    fn taken(&self) -> String {
        self.0.lock().unwrap().1.clone()
    }
}

#[test]
fn chunks_out_of_retries_go_out_by_themselves_and_refused_ones_only_when_asked() {
    let (server, port) = Server::start(503);
    let buffer = "<buffer>\nflush_mode immediate\nretry_max_times 0\n</buffer>";
    let output = format!("<match app>\n@type http\n@id out\nendpoint http://127.0.0.1:{port}/\n{buffer}\n</match>");
    let mut agent = Agent::new(&(tail("format none") + &output));
    agent.write("in.log", "A\n");
    agent.start();
    wait_for_kept(&agent, json!({"out_of_retries": 1}));
    let (has_succeeded, text) = agent.command(&["buffer", "replay"]);
    assert!(!has_succeeded && text.contains("503"), "{text}");
    server.respond_with(400);
    agent.append("in.log", "B\n");
    wait_for_kept(&agent, json!({"out_of_retries": 1, "refused": 1}));
    agent.stop();

    agent.start();
    let (is_well, status) = agent.command(&["status"]);
    assert!(!is_well && status.contains("! dead letters: 1 out_of_retries (out)"), "{status}");
    server.respond_with(200);
    agent.append("in.log", "C\n");
    wait_for_kept(&agent, json!({"refused": 1}));
    assert_eq!(server.taken(), "CA");
    replay(&agent);
    assert_eq!((server.taken(), kept(&agent)), ("CAB".into(), json!({})));
    let events = &agent.report("out")["events"];
    assert_eq!([&events["received"], &events["resumed"], &events["delivered"], &events["buffered"]], [1, 2, 3, 0]);
}

/// Answers a bulk request that ends with the document `{"message":"last"}`, and returns the messages of all its
/// documents. That last one gets `status`, and the others are stored.
#[cfg(feature = "elasticsearch")]
fn answer_bulk(listener: &TcpListener, status: u16) -> Vec<String> {
    let mut accepted = None;
    listener.set_nonblocking(true).unwrap();
    wait_until("the output connects", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut socket, _) = accepted.unwrap();
    socket.set_nonblocking(false).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    let mut request = Vec::new();
    let mut byte = [0];
    while !request.ends_with(b"\"last\"}\n") {
        socket.read_exact(&mut byte).unwrap();
        request.extend(byte);
    }
    let request = String::from_utf8(request).unwrap();
    let messages = request.lines().filter_map(|line| line.strip_prefix("{\"message\":\"")?.strip_suffix("\"}"));
    let messages = Vec::from_iter(messages.map(String::from));
    let item = |message: &String| json!({"index": {"status": if message == "last" { status } else { 201 }}});
    let body = json!({"items": Vec::from_iter(messages.iter().map(item))}).to_string();
    write!(socket, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    messages
}

#[test]
#[cfg(feature = "elasticsearch")]
fn single_events_that_a_destination_refused_go_to_that_output_alone() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let sink = Sink::start();
    let refusing = format!("<store>\n@type opensearch\nhost 127.0.0.1\nport {port}\nflush_interval 0.05\n</store>\n");
    let other = forward("app", sink.port, "").replace("<match app>", "<store>").replace("</match>", "</store>");
    let mut agent = Agent::new(&format!("{}<match app>\n@type copy\n{refusing}{other}</match>", tail("format none")));
    agent.write("in.log", "first\nlast\n");
    agent.start();
    assert_eq!(answer_bulk(&listener, 400), ["first", "last"]);
    wait_for_kept(&agent, json!({"refused": 1}));

    for (status, left) in [(400, json!({"refused": 1})), (201, json!({}))] {
        replay(&agent);
        assert_eq!(answer_bulk(&listener, status), ["last"]);
        wait_for_kept(&agent, left);
    }
    sink.wait_for(2);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(sink.messages(), ["first", "last"]);
}

#[test]
fn a_chunk_follows_its_edited_output_and_is_refused_without_a_second_copy() {
    let (server, port) = Server::start(503);
    let config = |id: &str| {
        let buffer = "<buffer>\nflush_mode immediate\nretry_max_times 0\n</buffer>";
        let output = format!("<match app>\n@type http\n{id}\nendpoint http://127.0.0.1:{port}/\n{buffer}\n</match>");
        format!("<system>\nset_aside_limit_size 5k\n</system>\n{}{output}", tail("format none"))
    };
    let mut agent = Agent::new(&config(""));
    agent.write("in.log", "x".repeat(3000) + "\n");
    agent.start();
    wait_for_kept(&agent, json!({"out_of_retries": 1}));
    change(&mut agent, &[&config("@id out")]);
    assert_eq!(kept(&agent), json!({"out_of_retries": 1}));
    server.respond_with(400);
    assert!(!agent.command(&["buffer", "replay"]).0);
    assert_eq!(kept(&agent), json!({"refused": 1}));
    server.respond_with(200);
    replay(&agent);
    let summary: Json = serde_json::from_str(&agent.command(&["status", "--since", "1h", "--json"]).1).unwrap();
    assert_eq!([&summary["new_dead_letters"], &summary["replayed"], &summary["delivered"]["out"]], [1, 1, 1]);
}

#[test]
fn the_chunks_of_a_removed_output_go_to_it_once_it_is_restored() {
    let port = free_port();
    let output = forward("app", port, "").replace("@id out", "");
    let mut agent = Agent::new(&(tail("format none") + &output));
    agent.write("in.log", "line\n");
    agent.start();
    wait_until("the outage is a problem", || {
        agent.command(&["status", "--since", "1h"]).1.contains("! now: <match app>")
    });
    change(&mut agent, &[&tail("format none")]);
    wait_for_kept(&agent, json!({"removed": 1}));
    assert!(!agent.command(&["buffer", "replay"]).0);
    let sink = Sink::start_on(port);
    change(&mut agent, &[&tail("format none"), &output]);
    replay(&agent);
    assert_eq!((sink.messages(), kept(&agent)), (vec!["line".into()], json!({})));
}

#[test]
fn dead_letters_are_counted_and_purged_by_reason_and_origin_with_or_without_the_agent() {
    let other = tail("format json").replace("in.", "other.").replace("@id in", "@id other");
    let mut agent = Agent::new(&(tail("format json") + &other));
    agent.write("in.log", "one\n{}\n");
    agent.write("other.log", "two\nthree\n");
    agent.start();
    wait_until("all lines are kept", || agent.command(&["buffer", "dead-letters", "--json"]).1.lines().count() == 3);
    let listed = |agent: &Agent| {
        let text = agent.command(&["buffer", "dead-letters"]).1;
        let row = |line: &str| [0, 1, 5].map(|index| line.split_whitespace().nth(index).unwrap()).join(" ");
        Vec::from_iter(text.lines().skip(1).map(row))
    };
    assert_eq!(listed(&agent), ["unmatched 1 in", "unparsed 1 in", "unparsed 2 other"]);
    let printed = || agent.command(&["buffer", "cat", "--reason", "unparsed", "--origin", "other"]).1;
    wait_until("the chosen lines are printed", || printed().lines().count() == 2);

    assert!(!agent.command(&["buffer", "purge"]).0, "a purge of everything must be asked for");
    let purged = agent.command(&["buffer", "purge", "--reason", "UNPARSED", "--origin", "other"]);
    assert_eq!(purged, (true, "purged 2 dead letters\n".into()));
    assert_eq!(listed(&agent), ["unmatched 1 in", "unparsed 1 in"]);
    agent.stop();
    assert_eq!(agent.command(&["buffer", "purge", "--reason", "unmatched"]).1, "purged 1 dead letter\n");
    assert_eq!(listed(&agent), ["unparsed 1 in"]);
}

#[test]
fn the_damaged_part_of_a_chunk_is_in_the_way_and_an_unfinished_save_is_not() {
    let mut agent = Agent::new(&tail("format json"));
    agent.write("in.log", "");
    agent.write(".in.pos.tailfwd/aside/damaged.1.a.unfinished", "x");
    agent.start();
    assert_eq!((kept(&agent), agent.command(&["status"]).0), (json!({"invalid": 1}), true));
    agent.write(".in.pos.tailfwd/aside/damaged.1.b", "x");
    assert!(!agent.command(&["status"]).0);
    assert!(agent.command(&["buffer", "purge", "--all"]).0);
    assert_eq!(kept(&agent), json!({}));
}

#[test]
fn a_replay_waits_for_a_reload_that_is_under_way() {
    let sink = Sink::start();
    let mut agent = Agent::new(&(tail("format json") + &forward("app", sink.port, "")));
    agent.write("in.log", "text\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 1}));
    let slow_parser = r##"format "#{`until [ -e go ]; do sleep 0.01; done`}none""##;
    agent.configure(&(tail(slow_parser) + &forward("app", sink.port, "")));
    agent.signal(Signal::HUP);
    let replay = agent.program(&["buffer", "replay"]).stdout(Stdio::piped()).spawn().unwrap();
    // An accepted connection has the name of its listener.
    let name = format!("@tailfwd/control/{}/", agent.pid());
    wait_until("the replay has connected", || {
        String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).matches(&name).count() > 1
    });
    agent.write("go", "");
    let output = replay.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(records(&sink, 1), [json!({"message": "text"})]);
}

#[test]
fn chunks_are_listed_beside_an_agent_whose_configuration_does_not_load_here() {
    let mut agent = Agent::new(&tail("format json"));
    agent.write("in.log", "stray\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 1}));
    agent.configure("<source>");
    agent.signal(Signal::USR1);
    wait_until("the line is printed", || agent.command(&["buffer", "cat"]).1.contains("stray"));
    let (has_succeeded, text) = agent.command(&["buffer", "ls"]);
    assert!(has_succeeded, "{text}");
}

#[test]
fn chunks_are_listed_beside_an_agent_that_hangs() {
    let mut agent = Agent::new(&tail("format json"));
    agent.write("in.log", "stray\n");
    agent.start();
    wait_for_kept(&agent, json!({"unparsed": 1}));
    agent.signal(Signal::USR1);
    wait_until("the line is stored", || agent.command(&["buffer", "cat"]).1.contains("stray"));
    agent.signal(Signal::STOP);
    let (has_succeeded, text) = agent.command(&["buffer", "cat"]);
    agent.signal(Signal::CONT);
    assert!(has_succeeded && text.contains("stray"), "{text}");
}
