//! The process as an operator meets it: flags, signals, exit status and its own log.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{Agent, Signal, Sink, TIMEOUT, free_port};
use serde_json::json;

/// A relay that has acknowledged one event, and would hold it for an hour.
fn holding_an_event(sink: &Sink) -> Agent {
    let port = free_port();
    let mut agent = Agent::new(&format!(
        "<source>
           type forward
           bind 127.0.0.1
           port {port}
         </source>
         <match app>
           type forward
           flush_interval 1h
           <server>
             host 127.0.0.1
             port {}
           </server>
         </match>",
        sink.port
    ));
    agent.start();
    let mut sender = TcpStream::connect(("127.0.0.1", port)).unwrap();
    sender.set_read_timeout(Some(TIMEOUT)).unwrap();
    sender.write_all(&rmp_serde::to_vec(&json!(["app", 1, { "message": "held" }, { "chunk": "c" }])).unwrap()).unwrap();
    assert_eq!(rmpv::decode::read_value(&mut sender).unwrap()["ack"].as_str(), Some("c"));
    assert_eq!(sink.count(), 0);
    agent
}

#[test]
fn usr1_term_and_int_each_flush_a_memory_buffer() {
    for signal in [Signal::USR1, Signal::TERM, Signal::INT] {
        let sink = Sink::start();
        let mut agent = holding_an_event(&sink);
        agent.signal(signal);
        assert_eq!(sink.wait_for(1)[0].bytes("message"), Some(&b"held"[..]));
        assert_eq!(agent.stop(), Some(0));
    }
}

#[test]
fn term_and_int_stop_cleanly_and_other_signals_do_not_kill() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut agent = Agent::new("");
        agent.start();
        agent.signal(Signal::HUP);
        agent.signal(Signal::USR2);
        agent.wait_for_log("reloaded the configuration");
        agent.signal(signal);
        assert_eq!(agent.wait(), Some(0));
        assert!(agent.log().ends_with("[info]: stopped\n"));
    }
}

#[test]
fn a_refused_configuration_shows_file_line_text_and_suggestion() {
    let mut agent = Agent::new("<source>\n  @type froward\n</source>");
    assert!(!agent.try_start(TIMEOUT));
    assert_eq!(agent.wait(), Some(1));
    for part in ["agent.conf:2", "@type froward", "did you mean", "forward"] {
        assert!(agent.log().contains(part), "{part}");
    }
}

#[test]
fn a_missing_configuration_is_named() {
    let mut agent = Agent::new("");
    agent.config_name = "absent.conf".into();
    assert!(!agent.try_start(TIMEOUT));
    assert_eq!(agent.wait(), Some(1));
    assert!(agent.log().contains("absent.conf: No such file"));
}

#[test]
fn flags_win_over_the_configured_log_level() {
    for (flags, warns, informs) in [("", true, false), ("-v", true, true), ("-q", true, false), ("-qq", false, false)] {
        // A pos file that cannot be made ends the start, after the warning and after the first source's line of info.
        let tail =
            |pos| format!("<source>\n@type tail\npath agent.conf\npos_file {pos}\ntag a\nformat none\n</source>\n");
        let mut agent = Agent::new(&format!(
            "stray 1\n<system>\nlog_level warn\n</system>\n{}{}",
            tail("pos"),
            tail("agent.conf/pos")
        ));
        agent.args = flags.split_whitespace().map(String::from).collect();
        assert!(!agent.try_start(TIMEOUT));
        assert_eq!(agent.wait(), Some(1));
        assert_eq!((agent.log().contains("`stray`"), agent.log().contains("[info]")), (warns, informs), "{flags}");
    }
}

#[test]
fn a_daemon_with_nowhere_to_print_its_events_is_refused() {
    let agent = Agent::new("<match **>\n@type stdout\n</match>");
    let (has_started, printed) = agent.command(&["-d", "agent.pid"]);
    assert!(!has_started && printed.contains("add -o FILE"), "{printed}");
}
