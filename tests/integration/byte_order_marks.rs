//! `try` on a log that starts with a byte order mark.

use crate::support::{Agent, tail};

#[test]
fn the_first_lines_of_a_utf_16_log_are_tried_as_text() {
    let agent = Agent::new(&format!("{}<match **>\n@type stdout\n</match>", tail("format none")));
    let text = String::from_iter((1..=11).map(|number| format!("上 {number}\r\n")));
    agent.write("in.log", Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes)));
    let said = agent.command(&["try"]).1;
    assert!(said.contains("line 1: 上 1\n") && said.contains(r#"{"message":"上 10"}"#), "{said}");
    assert!(!said.contains("line 11"), "{said}");
}
