//! Text stays text, and no value is silently wrong.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Agent, free_port, get, tail};

/// Whether `--once` succeeded, the events that it printed as JSON, and all that it printed.
fn once(source: &str, rules: &str, input: &str) -> (bool, Vec<serde_json::Value>, String) {
    let output =
        "<match **>\n@type stdout\nformat json\n<inject>\ntime_key at\ntime_type unixtime_nanos\n</inject>\n</match>";
    let agent = Agent::new(&(tail(source) + rules + output));
    agent.write("in.log", input);
    let (has_succeeded, printed) = agent.command(&["--once"]);
    (has_succeeded, printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(), printed)
}

#[test]
fn a_value_that_is_no_number_is_null_and_is_counted() {
    let source = "<parse>\n@type csv\nkeys n,price\ntypes n:integer,price:float\n</parse>";
    let mut agent = Agent::new(&(tail(source) + "<match **>\n@type stdout\n</match>"));
    agent.write("in.log", "\"1,500\",\"3,5\"\nN/A,-\n");
    agent.start();
    agent.wait_for_log(r#"{"n":null,"price":0.0}"#);
    assert!(
        ["field=\"n\"", "field=\"price\"", r#"{"n":null,"price":null}"#].iter().all(|text| agent.log().contains(text))
    );
    assert_eq!(agent.report("in")["work"]["invalid_values"], 3);
}

#[test]
fn the_size_of_a_time_tells_its_unit() {
    let times = [
        "1700000000",
        "1700000000123",
        "\"1700000000123\"",
        "1700000000123.5",
        "1700000000123456",
        "1700000000123456789",
    ];
    let expected = [0, 123_000_000, 123_000_000, 123_500_000, 123_456_000, 123_456_789];
    let lines = |key: &str| String::from_iter(times.map(|time| format!("{{\"{key}\":{time}}}\n")));
    let renew = "<filter app>\n@type record_transformer\nrenew_time_key t\n</filter>\n";
    for (_, events, printed) in [once("format json", "", &lines("time")), once("format json", renew, &lines("t"))] {
        let nanos =
            Vec::from_iter(events.iter().map(|event| event["at"].as_i64().unwrap() - 1_700_000_000_000_000_000));
        assert_eq!(nanos, expected, "{printed}");
    }
    assert_eq!(once("format /^(?<time>.*)$/", "", "1700000000123\n").1, [json!({"at": 1_700_000_000_123_000_000_i64})]);
}

#[test]
fn text_that_is_no_time_does_not_land_in_1970() {
    let times = ["\"n/a\"", "\"\"", "\"12ms\"", "\"2024-13-45 10:00\"", "99999999999999", "\"20231114221320\""];
    let (has_succeeded, events, printed) =
        once("format json", "", &times.map(|time| format!("{{\"time\":{time}}}\n")).concat());
    assert!(!has_succeeded && printed.contains("5 unparsed"), "{printed}");
    assert_eq!(events, [json!({"at": 1_700_000_000_000_000_000_i64})]);

    let renew = "<filter app>\n@type record_transformer\nrenew_time_key t\nremove_keys t\n</filter>\n";
    let input = "{\"t\":\"2023-11-14T22:13:20Z\"}\n{\"t\":null,\"time\":1700000000}\n{\"t\":\"soon\"}\n";
    assert_eq!(once("format json", renew, input).1, [events[0].clone(), events[0].clone()]);
}

#[test]
fn a_blank_line_is_no_error() {
    let filter = "<filter app>\n@type parser\nkey_name message\nformat json\n</filter>\n";
    for (source, rules, line) in [
        ("format json", "", "{}"),
        ("format /^(?<a>\\w)$/", "", "a"),
        ("format syslog", "", "Mar  5 10:00:00 host app: a"),
        ("format tsv\nkeys time\ntime_key time", "", "2024-03-05"),
        ("format multiline\nformat_firstline /^a/\nformat1 /^(?<a>a)/", "", "a"),
        ("format none", filter, "{}"),
    ] {
        let (has_succeeded, events, printed) = once(source, rules, &format!("\n \t\r\n{line}\n\r\n\n"));
        assert!(has_succeeded && events.len() == 1 && !printed.contains("[warn]"), "{source}: {printed}");
    }
}

#[test]
fn an_outputs_own_parameters_overwrite_no_field() {
    let script = "params = { time_key = '', tag_key = '' }\n\
        function write(_, events) for _, record in events do log.warn(json.encode(record)) end end";
    for kind in ["@type dump", "@type lua\npath plugin/out_dump.lua"] {
        let output = format!("<match app>\n{kind}\ntime_key when\ntag_key when\n</match>");
        let agent = Agent::new(&(tail("format json") + &output));
        agent.write("in.log", "{\"when\":\"mine\"}\n");
        agent.write("plugin/out_dump.lua", script);
        let printed = agent.command(&["--once"]).1;
        assert!(printed.contains(r#"{"when":"mine"}"#), "{printed}");
    }
}

#[test]
fn control_characters_reach_no_terminal_and_no_log() {
    let port = free_port();
    let store = |body: &str| format!("<store>\n{body}\n</store>\n");
    let stores = [
        store("@type stdout"),
        store("@type stdout\noutput_type single_value"),
        store("@type stdout\nformat single_value"),
        store("@type file\npath out\nformat single_value\n<buffer tag>\n@type file\npath chunks\nflush_at_shutdown false\n</buffer>")
            .replace("path out", "path out/${tag}"),
    ];
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n<filter a.**>\n@type stdout\n</filter>\n\
         <match a.**>\n@type copy\n{}</match>",
        stores.concat()
    ));
    agent.start();
    let mut tap = agent.program(&["tap", "-n", "2"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(tap.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let text = "\x1b[2J\u{9b}\x7f\rX";
    let message = |tag: &str| json!([format!("{tag}.{text}\nforged"), 1, {"message": text}]).to_string();
    TcpStream::connect(("127.0.0.1", port)).unwrap().write_all((message("a") + &message("b")).as_bytes()).unwrap();
    let mut shown = vec![String::new()];
    tap.stdout.take().unwrap().read_to_string(&mut shown[0]).unwrap();
    assert!(tap.wait().unwrap().success());
    agent.wait_for_log("no patterns matched");
    shown.extend([&["status"][..], &["status", "--json"]].map(|command| agent.command(command).1));
    agent.stop();
    shown.extend(
        ["buffer ls", "buffer ls --json", "buffer cat"]
            .map(|command| agent.command(&Vec::from_iter(command.split(' '))).1),
    );
    for text in shown.iter().chain([&agent.log()]) {
        assert!(text.contains("[2J") && !text.contains("\nforged"), "{text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    assert!(agent.command(&["buffer", "cat", "--raw", "chunks"]).1.contains(text));
}

#[test]
fn http_takes_events_in_a_get_and_refuses_two_payloads() {
    let port = free_port();
    let mut agent = Agent::new(&format!(
        "<source>\n@type http\nbind 127.0.0.1\nport {port}\n</source>\n<match **>\n@type stdout\n</match>"
    ));
    agent.start();
    assert_eq!(get(port, "/a?json=%7B%7D&json=%7B%7D").0, 400);
    assert_eq!(get(port, "/b?json=%7B%7D&time=2023-11-14T22:13:20Z").0, 200);
    agent.wait_for_log("2023-11-14 22:13:20.000000000 +0000 b: {}");
    assert!(!agent.log().contains(" a: {}"));
}

#[test]
fn concat_does_not_join_the_lines_of_two_files() {
    let filter = "<filter app>\n@type concat\nkey message\nmultiline_end_regexp /end/\n</filter>\n";
    let source = tail("format none").replace("path in.log", "path *.txt");
    let mut agent = Agent::new(&(source + filter + "<match **>\n@type stdout\n</match>"));
    agent.write("a.txt", "a begins\n");
    agent.write("b.txt", "b begins\n");
    agent.start();
    agent.wait_for_events("in", 2);
    agent.stop();
    agent.append("a.txt", "a ends\n");
    agent.append("b.txt", "b ends\n");
    agent.start();
    agent.wait_for_log(r#""a begins\na ends""#);
    agent.wait_for_log(r#""b begins\nb ends""#);
}
