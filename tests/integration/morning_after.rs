//! After a bad night, `status` says what is missing and how to get it delivered.

use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::{Agent, Signal, Sink, forward, tail, wait_until};

const SMALL_DISK: &str = "TAILFWD_SMALL_DISK";

/// Returns the folder of a file system of 4 MiB. If there is none yet, runs the test again with one and returns `None`.
fn small_disk(test: &str) -> Option<String> {
    if let Ok(folder) = std::env::var(SMALL_DISK) {
        return Some(folder);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut again = Command::new("bwrap");
    again.args(["--dev-bind", "/", "/", "--size", "4194304", "--tmpfs"]).arg(folder.path());
    again.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", &format!("morning_after::{test}")]);
    let output = again.env(SMALL_DISK, folder.path()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains(" 1 passed"), "{text}");
    None
}

fn fill(disk: &str) {
    let error = std::fs::write(format!("{disk}/ballast"), vec![0; 5 << 20]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
}

fn since(agent: &Agent) -> Json {
    serde_json::from_str(&agent.command(&["status", "--since", "12h", "--json"]).1).unwrap()
}

fn kept(agent: &Agent) -> u64 {
    since(agent)["dead_letters"].as_array().unwrap().iter().map(|total| total["events"].as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs bubblewrap"]
fn after_a_full_disk_a_broken_parser_and_a_restart_status_gets_every_line_delivered() {
    let Some(disk) = small_disk("after_a_full_disk_a_broken_parser_and_a_restart_status_gets_every_line_delivered")
    else {
        return;
    };
    let config = |levels: &str| {
        let buffer = "<buffer []>\nflush_mode immediate\nchunk_limit_records 1000\nretry_max_times 1\nretry_wait 0.05\n</buffer>";
        let format = "<format>\n@type single_value\nmessage_key n\n</format>";
        tail(&format!("format /^(?<level>{levels}) (?<n>\\d+)$/"))
            + &format!(
                "<match app>\n@type file\n@id archive\npath {disk}/out\nappend true\n{format}\n{buffer}\n</match>"
            )
    };
    let lines =
        |level: &str, numbers: std::ops::Range<u32>| String::from_iter(numbers.map(|n| format!("{level} {n}\n")));
    let delivered = || {
        let files = std::fs::read_dir(&disk).unwrap().flatten().filter(|file| file.file_name() != "ballast");
        let text = String::from_iter(files.filter_map(|file| std::fs::read_to_string(file.path()).ok()));
        let mut numbers = Vec::from_iter(text.lines().filter_map(|line| line.parse::<u32>().ok()));
        numbers.sort_unstable();
        numbers
    };
    let mut agent = Agent::new(&config("info"));
    agent.write("in.log", lines("info", 0..4000));
    agent.start();
    wait_until("the evening's lines are delivered", || delivered().len() == 4000);
    fill(&disk);
    agent.append("in.log", lines("info", 4000..9000) + &lines("warn", 9000..10_000));
    wait_until("all else is a dead letter", || {
        let summary = since(&agent);
        summary["read"] == 10_000 && summary["buffered"] == 0
    });
    assert_eq!(agent.stop(), Some(0));
    agent.start();

    let summary = since(&agent);
    let missing = 10_000 - delivered().len() as u64;
    assert!(missing > 5000, "{missing}");
    assert_eq!([&summary["read"], &summary["starts"], &summary["crashes"]], [10_000, 2, 0]);
    assert_eq!((kept(&agent), &summary["delivered"]), (missing, &json!({"archive": 10_000 - missing})));

    let (is_well, status) = agent.command(&["status"]);
    assert!(!is_well, "{status}");
    for line in status.lines() {
        if line.contains("No space left on device") {
            std::fs::remove_file(format!("{disk}/ballast")).unwrap();
        }
        if line.contains("correct the parser and reload") {
            agent.configure(&config("info|warn"));
            assert!(agent.reload());
        }
        if let Some(command) = line.split('`').skip(1).find_map(|part| part.strip_prefix("tailfwd ")) {
            let (has_succeeded, text) = agent.command(&Vec::from_iter(command.split(' ')));
            assert!(has_succeeded, "{command}: {text}");
        }
    }
    wait_until("every line is delivered", || since(&agent)["delivered"]["archive"] == 10_000);
    assert_eq!(delivered(), Vec::from_iter(0..10_000));
    let (is_well, status) = agent.command(&["status"]);
    assert!(is_well && !status.contains("dead letters: "), "{status}");
    let summary = since(&agent);
    assert_eq!([&summary["read"], &summary["new_dead_letters"], &summary["replayed"]], [10_000, missing, missing]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_full_state_folder_hides_no_dead_letter_and_loses_no_count() {
    let Some(disk) = small_disk("a_full_state_folder_hides_no_dead_letter_and_loses_no_count") else { return };
    let sink = Sink::start();
    let config = |format: &str| {
        format!("<system>\nroot_dir {disk}\n</system>\n{}{}", tail(format), forward("app", sink.port, ""))
    };
    let mut agent = Agent::new(&config("format json"));
    agent.start();
    wait_until("the history has its space", || std::fs::exists(format!("{disk}/plugins/agent.history")).unwrap());
    fill(&disk);
    agent.write("in.log", "one\ntwo\n");
    wait_until("the lines are dead letters", || kept(&agent) == 2);
    let (has_succeeded, text) = agent.command(&["buffer", "replay"]);
    assert!(!has_succeeded && text.contains("No space left on device"), "{text}");

    agent.stop();
    std::fs::remove_file(format!("{disk}/ballast")).unwrap();
    agent.configure(&config("format none"));
    agent.start();
    // The lines could not be kept, so they are read a second time.
    wait_until("both runs are counted", || since(&agent)["read"] == 4);
    assert_eq!(since(&agent)["starts"], 2);
    sink.wait_for(2);
    assert_eq!(sink.messages(), ["one", "two"]);
}

#[test]
fn counts_and_gaps_outlive_reloads_restarts_and_crashes() {
    let sink = Sink::start();
    let grep = "<filter app>\n@type grep\nexclude1 message debug\n</filter>\n";
    let mut agent = Agent::new(&[&tail("format none"), grep, &forward("app", sink.port, "")].concat());
    agent.write("in.log", "one\ndebug\ntwo\n");
    agent.start();
    agent.wait_for_position();
    assert!(agent.reload());
    assert!(agent.command(&["status", "--since", "1h"]).0);
    agent.stop();

    // Nothing says how much was written to the first file before it was replaced.
    std::fs::remove_file(agent.path("in.log")).unwrap();
    agent.write("in.log", "a new file\n");
    agent.start();
    agent.wait_for_position();
    wait_until("the gap is saved", || {
        let history = String::from_utf8(agent.read(".in.pos.tailfwd/plugins/agent.history")).unwrap();
        history.contains(r#""path":"in.log""#)
            && history.matches(r#""out":"#).count() >= 1
            && since(&agent)["read"] == 4
    });
    agent.signal(Signal::TERM);
    agent.wait();
    agent.start();
    wait_until("the start is saved", || {
        !agent.read(".in.pos.tailfwd/plugins/agent.history").trim_ascii_end().ends_with(b"\"is_last\":true}")
    });
    agent.kill();
    agent.append(".in.pos.tailfwd/plugins/agent.history", r#"{"time":1,"figu"#);
    agent.start();

    let summary = since(&agent);
    let figures =
        ["read", "filtered", "starts", "crashes", "gap_count", "gaps_of_unknown_size"].map(|name| &summary[name]);
    assert_eq!(
        (figures.map(|figure| figure.as_u64().unwrap()), &summary["delivered"]),
        ([4, 1, 4, 1, 1, 1], &json!({"out": 3}))
    );
    let (is_well, text) = agent.command(&["status", "--since", "1h"]);
    assert!(!is_well && text.contains(": in.log from byte 14, size unknown"), "{text}");
}

#[test]
fn a_history_of_version_1_is_read_and_only_the_period_is_counted() {
    let mut agent = Agent::new(&(tail("format none") + "<match **>\n@type null\n</match>"));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let gap = r#"{"time":5,"path":"/a.log","offset":7,"bytes":9,"cause":"gone"}"#;
    let record = |hours: u64, read: u64| {
        let figures = format!(r#"{{"read":{read},"gaps":1,"lost_bytes":9}}"#);
        let rest = format!(r#""delivered":{{"out":{read}}},"dropped":{{"overflow":1}},"gaps":[{gap}],"is_last":true"#);
        format!("{{\"time\":{},\"figures\":{figures},{rest}}}\n", now - hours * 3600)
    };
    agent.write(
        ".in.pos.tailfwd/plugins/agent.history",
        format!("{{\"version\":1}}\n{}{}", record(13, 100), record(11, 5)),
    );
    agent.start();
    let summary = since(&agent);
    assert_eq!([&summary["read"], &summary["delivered"]["out"], &summary["dropped"]["overflow"]], [5, 5, 1]);
    assert_eq!(summary["gaps"], json!([serde_json::from_str::<Json>(gap).unwrap()]));
}
