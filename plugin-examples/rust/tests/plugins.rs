//! Each plugin under its driver, and four of them together in the real binary.

use std::io::Read;
use std::net::TcpListener;
use std::process::Command;
use std::thread::JoinHandle;

use serde_json::json;
use tailfwd::event::Text;
use tailfwd::plugin::{Input, ParseError, Parsed, Parser, WriteError};
use tailfwd::testing::{NOW, Rig};
use tailfwd_with_plugins::add_plugins;

/// Its address, and all that its first client sends.
fn server() -> (String, JoinHandle<String>) {
    let (listener, mut text) = (TcpListener::bind("127.0.0.1:0").unwrap(), String::new());
    let address = listener.local_addr().unwrap().to_string();
    (address, std::thread::spawn(move || listener.accept().unwrap().0.read_to_string(&mut text).map(|_| text).unwrap()))
}

#[tokio::test]
async fn the_counter_goes_on_after_a_restart() {
    let rig = Rig::with(add_plugins);
    for count in 1..=2 {
        let mut input: Box<dyn Input> = rig.build("@type counter\ntag n\ninterval 1h").unwrap();
        input.start().await.unwrap();
        rig.events.wait_for(count).await;
        input.stop().await;
    }
    assert_eq!(rig.events.records(), [json!({"count": 0}), json!({"count": 1})]);
}

#[test]
fn the_parser_reads_pairs() {
    let rig = Rig::with(add_plugins);
    assert_eq!(rig.parse("@type key_value\nseparator :", "a:1 b:2"), Ok(vec![(NOW, json!({"a": "1", "b": "2"}))]));
    assert_eq!(rig.parse("@type key_value", "a=1 b"), Err(ParseError::NoMatch));
    assert!(rig.refusal::<Box<dyn Parser>>("@type key_value\nseparator \" \"").contains("blank"));
}

#[test]
fn the_filter_hides_only_what_is_there() {
    let (passed, _) = Rig::with(add_plugins).filter("@type redact\nfields a, b", &[json!({"a": 1, "c": 2}), json!({})]);
    assert_eq!(passed, [json!({"a": "hidden", "c": 2}), json!({})]);
}

#[test]
fn a_plugin_can_run_any_parser() {
    let mut parser: Box<dyn Parser> = Rig::new().build("@type json").unwrap();
    let mut parsed = Parsed::new("app".into(), NOW);
    parser.parse(Text::new(br#"{"a": 1}"#), &mut parsed).unwrap();
    let (tag, entries) = parsed.into_parts().next().unwrap();
    assert_eq!((&*tag, entries.iter().next().unwrap().record.to()), ("app", Ok(json!({"a": 1}))));
}

#[test]
fn the_formatter_needs_a_user() {
    let rig = Rig::with(add_plugins);
    assert_eq!(rig.format("@type summary", &[json!({"user": "ann"})]).unwrap(), b"test.tag: ann -\n");
    assert!(rig.format("@type summary", &[json!({})]).unwrap_err().contains("user"));
}

#[tokio::test]
async fn the_output_delivers_or_says_that_it_cannot() {
    let (rig, (address, received), records) = (Rig::with(add_plugins), server(), [json!({"a": 1})]);
    let body = format!("@type tcp_lines\naddress {address}");
    rig.write(&body, &records).await.unwrap();
    assert_eq!(received.join().unwrap(), "{\"a\":1}\n");
    assert!(matches!(rig.write(&body, &records).await, Err(WriteError::Unreachable(_))));
}

#[test]
fn the_binary_runs_checks_and_describes_them() {
    let (folder, (address, received)) = (tempfile::tempdir().unwrap(), server());
    let config = include_str!("../agent.conf").replace("localhost:5170", &address);
    std::fs::write(folder.path().join("agent.conf"), &config).unwrap();
    std::fs::write(folder.path().join("typo.conf"), config.replace("fields ", "feilds ")).unwrap();
    std::fs::write(folder.path().join("logins.log"), include_str!("../logins.log")).unwrap();
    let run = |arguments: &[&str]| {
        let mut binary = Command::new(env!("CARGO_BIN_EXE_tailfwd-with-plugins"));
        let output = binary.args(arguments).env("TAILFWD_FLUENTD", "").current_dir(&folder).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert!(run(&["--once", "-c", "agent.conf"]).0);
    assert_eq!(received.join().unwrap(), "logins: ann hidden\n");
    assert!(run(&["plugins", "counter"]).1.contains("`interval` (time, default `1s`): The time between two numbers."));
    assert!(matches!(run(&["check", "-c", "typo.conf"]), (false, said) if said.contains("misspelling of `fields`")));
}
