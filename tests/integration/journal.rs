//! The real binary with real journal files. `.ci/run` installs `systemd-journal-remote`, which makes them, and runs these
//! tests, which are otherwise ignored.

use std::ops::Range;
use std::process::Command;

use crate::support::{Agent, Sink, forward, free_port, wait_until};
use serde_json::{Value as Json, json};

/// Adds entries, each of some `NAME=value` lines, to a file of the agent's journal.
fn log(agent: &Agent, file: &str, entries: impl IntoIterator<Item = (usize, String)>) {
    let entry = |(n, fields): (usize, String)| {
        let micros = 1_750_000_000_000_001 + n as u64;
        format!("__REALTIME_TIMESTAMP={micros}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={:032x}\n{fields}\n\n", n + 1, 7)
    };
    agent.write("export", String::from_iter(entries.into_iter().map(entry)));
    std::fs::create_dir_all(agent.path("journal")).unwrap();
    let mut remote = Command::new("/lib/systemd/systemd-journal-remote");
    let made = remote
        .args(["--output", &format!("journal/{file}.journal"), "export"])
        .current_dir(agent.dir())
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
}

fn numbered(numbers: Range<usize>) -> impl Iterator<Item = (usize, String)> {
    numbers.map(|n| (n, format!("MESSAGE={n}\nPRIORITY={}\n_SYSTEMD_UNIT=u{}", n % 3, n % 2)))
}

fn shown(agent: &Agent) -> Vec<Json> {
    let output =
        Command::new("journalctl").args(["-D", "journal", "--all", "-o", "json"]).current_dir(agent.dir()).output();
    serde_json::Deserializer::from_slice(&output.unwrap().stdout).into_iter().map(Result::unwrap).collect()
}

fn agent(more: &str, port: u16) -> Agent {
    let storage = "<storage>\n@type local\npath cursor.json\n</storage>";
    Agent::new(&format!(
        "<source>\n@type systemd\n@id in\npath journal\ntag app\n{storage}\n{more}\n</source>\n{}",
        forward("**", port, "")
    ))
}

fn numbers(sink: &Sink, count: usize) -> Vec<usize> {
    sink.wait_for(count)
        .iter()
        .map(|event| str::from_utf8(event.bytes("MESSAGE").unwrap()).unwrap().parse().unwrap())
        .collect()
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn entries_have_the_fields_that_journalctl_shows() {
    let sink = Sink::start();
    let mut agent = agent("read_from_head true", sink.port);
    let long = "é".repeat(100_000);
    let odd = [format!("MESSAGE={long}\nEMPTY="), "MESSAGE\n\x03\0\0\0\0\0\0\0a\nb\nTAG=1\nTAG=2".into()];
    log(&agent, "a", odd.into_iter().enumerate());
    agent.start();
    for (event, mut expected) in sink.wait_for(2).into_iter().zip(shown(&agent)) {
        let micros = event.seconds as u64 * 1_000_000 + event.nanoseconds as u64 / 1000;
        assert_eq!(expected["__REALTIME_TIMESTAMP"], micros.to_string());
        expected.as_object_mut().unwrap().retain(|name, _| !name.starts_with("__"));
        let mut packed = Vec::new();
        rmpv::encode::write_value(&mut packed, &event.record).unwrap();
        assert!(rmp_serde::from_slice::<Json>(&packed).unwrap() == expected);
    }
    assert_eq!(shown(&agent).len(), 2);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn reading_starts_at_the_end_follows_new_files_and_loses_nothing_in_a_crash() {
    let port = free_port();
    let mut agent = agent("", port);
    log(&agent, "a", numbered(0..5));
    agent.start();
    log(&agent, "a", numbered(5..10));
    wait_until("they are read", || agent.report("in")["events"]["received"] == 5);
    agent.kill();
    let sink = Sink::start_on(port);
    agent.start();
    log(&agent, "b", numbered(10..5000));
    sink.wait_for(4995);
    assert_eq!(agent.stop(), Some(0));
    log(&agent, "b", numbered(5000..5002));
    agent.start();
    assert_eq!(numbers(&sink, 4997), Vec::from_iter(5..5002));
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn the_gems_cursor_is_taken_over_even_if_its_entry_is_gone() {
    for is_gone in [false, true] {
        let sink = Sink::start();
        let mut agent = agent(r#"matches [{"_systemd_unit": "u0", "PRIORITY": [0, 1]}, {"MESSAGE": "9"}]"#, sink.port);
        log(&agent, "a", numbered(0..4));
        agent.write("cursor.json", json!({"journal": shown(&agent)[3]["__CURSOR"]}).to_string());
        log(&agent, "b", numbered(4..11));
        is_gone.then(|| std::fs::remove_file(agent.path("journal/a.journal")).unwrap());
        agent.start();
        assert_eq!(numbers(&sink, 4), [4, 6, 9, 10]);
    }
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_journal_that_turns_up_later_gives_only_what_is_newer_than_the_first_start() {
    let sink = Sink::start();
    let mut agent = agent("", sink.port);
    agent.start();
    agent.kill();
    let in_2100 = 2_352_444_800_000_000;
    log(&agent, "a", numbered(0..3).chain(numbered(in_2100..in_2100 + 1)));
    agent.start();
    assert_eq!(numbers(&sink, 1), [in_2100]);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_stored_start_time_opens() {
    let sink = Sink::start();
    let mut agent = agent("", sink.port);
    agent.write("cursor.json", r#"{"since":1750000001}"#);
    log(&agent, "a", numbered(0..1).chain(numbered(2_000_000..2_000_001)));
    agent.start();
    assert_eq!(numbers(&sink, 1), [2_000_000]);
}

#[test]
fn a_journal_that_cannot_be_read_is_named_and_stops_nothing() {
    let mut agent = agent("", free_port());
    agent.start();
    agent.wait_for_log("cannot read the journal in journal");
    assert!(agent.report("in")["troubles"][0].is_string());
    assert_eq!(agent.stop(), Some(0));
}
