//! No edit of the configuration hides chunks or state.

use crate::support::{Agent, Sink, files_in, free_port, wait_until};

fn source(name: &str, pos_file: &str) -> String {
    let pos_file = if pos_file.is_empty() { String::new() } else { format!("pos_file {pos_file}") };
    format!("<source>\n@type tail\n@id {name}\npath {name}.log\n{pos_file}\ntag {name}\nformat none\n</source>\n")
}

fn output(pattern: &str, port: u16, more: &str, buffer: &str) -> String {
    format!(
        "<match {pattern}>\n@type forward\n{more}\n<server>\nhost 127.0.0.1\nport {port}\n</server>\n\
         <buffer>\nflush_interval 0.05\nretry_wait 0.1\nretry_max_interval 0.2\n{buffer}\n</buffer>\n</match>\n"
    )
}

/// An agent that has read a line from each of these logs during an outage.
fn with_backlog(config: &str, logs: &[&str]) -> Agent {
    let mut agent = Agent::new(config);
    agent.start();
    for name in logs {
        agent.append(&format!("{name}.log"), format!("{name}\n"));
        agent.wait_for_events(name, 1);
    }
    agent
}

fn edit(agent: &mut Agent, config: &str, by_reload: bool) {
    if by_reload {
        agent.configure(config);
        assert!(agent.reload());
    } else {
        assert_eq!(agent.stop(), Some(0));
        agent.configure(config);
        agent.start();
    }
}

#[test]
fn chunks_follow_their_output() {
    let port = free_port();
    let [a, b, renamed] = [source("a", "a.pos"), source("b", "b.pos"), source("b", "other.pos")];
    let out = |pattern, more, buffer| output(pattern, port, more, buffer);
    let (memory, file) = (out("**", "", ""), out("**", "", "@type file\npath buf"));
    let cases = [
        (format!("{a}{b}{memory}"), format!("{b}{memory}")),
        (format!("{b}{memory}"), format!("{renamed}{memory}")),
        (format!("<system>\nroot_dir root\n</system>\n{b}{memory}"), format!("{b}{memory}")),
        (format!("{b}{file}"), format!("{b}{memory}")),
        (format!("{b}{file}"), format!("{b}{}", out("**", "", "@type file_single\npath buf"))),
        (format!("{a}{b}{file}"), format!("{b}{}", out("b c", "@id new", "@type file\npath other"))),
        (format!("{b}{}", out("**", "@id old", "")), format!("{b}{}", out("**", "@id new", ""))),
    ];
    for (case, (before, after)) in cases.iter().enumerate() {
        let mut agent = with_backlog(before, &["b"]);
        edit(&mut agent, after, case % 2 == 1);
        // The record of the old place must outlast a run that delivers nothing.
        edit(&mut agent, after, false);
        let sink = Sink::start_on(port);
        sink.wait_for(1);
        assert_eq!((agent.stop(), sink.messages()), (Some(0), vec!["b".into()]), "{after}");
        assert!(!files_in(agent.dir()).iter().any(|name| name.ends_with(".meta")), "{after}");
    }
}

#[test]
fn outputs_that_swap_their_buffer_paths_keep_their_chunks() {
    let ports = [free_port(), free_port()];
    let config = |[first, second]: [&str; 2]| {
        let out = |pattern, port, path| output(pattern, port, "", &format!("@type file\npath {path}"));
        [source("a", "a.pos"), source("b", "b.pos"), out("a", ports[0], first), out("b", ports[1], second)].concat()
    };
    let mut agent = with_backlog(&config(["one", "two"]), &["a", "b"]);
    edit(&mut agent, &config(["two", "one"]), false);
    let sinks = ports.map(Sink::start_on);
    sinks.iter().for_each(|sink| _ = sink.wait_for(1));
    assert_eq!((agent.stop(), sinks.each_ref().map(Sink::messages)), (Some(0), [vec!["a".into()], vec!["b".into()]]));
}

#[test]
fn the_chunks_of_a_file_buffer_that_is_gone_are_dead_letters() {
    let mut agent =
        with_backlog(&(source("a", "a.pos") + &output("a", free_port(), "", "@type file\npath buf")), &["a"]);
    edit(&mut agent, &(source("b", "b.pos") + "<match **>\n@type null\n</match>"), false);
    assert!(agent.command(&["buffer", "ls"]).1.contains("its output is no longer configured"));
    assert!(agent.command(&["buffer", "cat"]).1.contains(r#"{"message":"a"}"#));
    assert!(files_in(&agent.path("buf")).is_empty());
}

#[test]
fn a_source_keeps_its_positions_when_others_are_removed_and_the_state_folder_moves() {
    let sink = Sink::start();
    let nameless = |name: &str| source(name, "").replace(&format!("@id {name}"), "");
    let out = output("**", sink.port, "", "");
    let mut agent = Agent::new(&[source("a", "a.pos"), nameless("b"), nameless("c"), out.clone()].concat());
    agent.write("c.log", "old\n");
    agent.start();
    assert_eq!(agent.stop(), Some(0));
    agent.append("c.log", "during the stop\n");
    agent.configure(&(nameless("c").replace("tag c", "tag edited") + &out));
    agent.start();
    sink.wait_for(1);
    assert_eq!((agent.stop(), sink.messages()), (Some(0), vec!["during the stop".into()]));
}

#[test]
fn sources_that_swap_their_pos_files_keep_their_positions() {
    let sink = Sink::start();
    let config = |[first, second]: [&str; 2]| {
        [source("a", first), source("b", second), output("**", sink.port, "", "")].concat().replace("@id", "#")
    };
    let mut agent = Agent::new(&config(["one", "two"]));
    ["a.log", "b.log"].iter().for_each(|log| agent.write(log, "old\n"));
    agent.start();
    assert_eq!(agent.stop(), Some(0));
    agent.append("a.log", "a\n");
    agent.append("b.log", "b\n");
    agent.configure(&config(["two", "one"]));
    agent.start();
    sink.wait_for(2);
    assert_eq!((agent.stop(), sink.messages()), (Some(0), vec!["a".into(), "b".into()]));
}

#[test]
fn the_agent_starts_though_the_folder_for_new_dead_letters_cannot_be_read() {
    let sink = Sink::start();
    let mut agent = Agent::new(&(source("a", "a.pos") + &output("**", sink.port, "", "")));
    std::fs::create_dir_all(agent.path(".a.pos.tailfwd/spill")).unwrap();
    std::os::unix::fs::symlink("rejected", agent.path(".a.pos.tailfwd/spill/rejected")).unwrap();
    agent.start();
    agent.append("a.log", "line\n");
    sink.wait_for(1);
    assert!(agent.log().contains("cannot look for chunks"));
}

#[test]
fn two_sources_on_one_file_keep_their_own_positions_through_a_reload() {
    let (fast, slow) = (Sink::start(), Sink::start());
    let config = |version: u8, limit: &str| {
        let source = |tag: &str, more: &str| {
            format!(
                "<source>\n@type tail\npath in.log\npos_file {tag}{version}\ntag {tag}\nformat none\n{more}\n</source>\n"
            )
        };
        [
            source("fast", ""),
            source("slow", limit),
            output("fast", fast.port, "", ""),
            output("slow", slow.port, "", ""),
        ]
        .concat()
    };
    let mut agent = Agent::new(&config(1, "read_bytes_limit_per_second 8192"));
    agent.write("in.log", "");
    agent.start();
    let lines = Vec::from_iter((0..5000).map(|number| format!("{number:099}")));
    agent.append("in.log", lines.join("\n") + "\n");
    fast.wait_for(5000);
    edit(&mut agent, &config(2, ""), true);
    slow.wait_for(5000);
    assert_eq!(agent.stop(), Some(0));
    assert!(fast.messages() == lines && slow.messages() == lines);
}

#[test]
fn a_pos_file_that_another_process_writes_to_is_refused_and_left_alone() {
    let mut agent = Agent::new(&(source("a", "a.pos") + "<match **>\n@type null\n</match>"));
    agent.write("a.pos", "a.log\t0000000000000000\t0000000000000001\n");
    let before = agent.read("a.pos");
    let fluentd = std::fs::File::options().read(true).write(true).open(agent.path("a.pos")).unwrap();
    assert!(!agent.try_start(crate::support::TIMEOUT));
    assert!(agent.log().contains(&format!("process {}", std::process::id())) && agent.read("a.pos") == before);
    drop(fluentd);
    // A child that another test is spawning may hold a copy for a moment.
    wait_until("the agent starts", || agent.try_start(crate::support::TIMEOUT));
}
