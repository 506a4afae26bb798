//! The `exec_filter` output of the real binary, fed by a tailed file.

pub mod support;

use support::{Agent, Sink};

const TAIL: &str = "<source>
    @type tail\npath {DIR}/in.log\npos_file {DIR}/in.pos\nread_from_head true\ntag app\nformat json
    </source>";

fn forward(pattern: &str, sink: &Sink) -> String {
    format!(
        "<match {pattern}>\n@type forward\nflush_interval 0.05\n<server>\nhost 127.0.0.1\nport {}\n</server>\n</match>",
        sink.port
    )
}

#[test]
fn a_stop_delivers_what_a_chain_of_programs_still_holds() {
    let filter = |from: &str, command: &str, to: &str| {
        format!("<match {from}>\n@type exec_filter\ncommand {command}\ntag {to}\nin_keys n\nout_keys n\n</match>")
    };
    let sink = Sink::start();
    let rules = [forward("c", &sink), filter("b", "sort -r", "c"), filter("app", "tee {DIR}/seen | sort", "b")];
    let mut agent = Agent::new(&format!("{TAIL}\n{}", rules.join("\n")));
    agent.write("in.log", "{\"n\":2}\n{\"n\":1}\n{\"n\":3}\n");
    agent.start();
    support::wait_until("the first program has the lines", || agent.read("seen") == b"2\n1\n3\n");
    assert_eq!(agent.stop(), Some(0));
    let records: Vec<_> = sink.events().iter().map(|event| event.bytes("n").unwrap().to_vec()).collect();
    assert_eq!(records, [b"3", b"2", b"1"]);
}
