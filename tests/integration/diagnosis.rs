//! `status`, `tap` and `try` name the causes that `docs/troubleshooting.md` lists.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Agent, Sink, files_in, forward, free_port, tail, wait_until};

#[track_caller]
fn status_says(config: &str, texts: &[&str]) -> Agent {
    let mut agent = Agent::new(config);
    agent.write("in.log", "a line\n");
    agent.start();
    for text in texts {
        wait_until(&format!("the status has {text:?}"), || agent.command(&["status"]).1.contains(text));
    }
    agent
}

#[test]
fn an_unreadable_file() {
    // Root can read any file, but not through a loop of links.
    let mut agent = Agent::new(&(tail("format none\nrefresh_interval 1") + "<match **>\n@type stdout\n</match>"));
    std::os::unix::fs::symlink("in.log", agent.path("in.log")).unwrap();
    agent.start();
    assert!(
        agent.command(&["status"]).1.contains("! in.log cannot be read: Too many levels"),
        "{}",
        agent.command(&["status"]).1
    );
    std::fs::remove_file(agent.path("in.log")).unwrap();
    agent.write("in.log", "a\n");
    agent.wait_for_log("in.log can be read again");
    assert!(!agent.command(&["status"]).1.contains("! in.log"));
}

#[test]
fn a_regex_that_does_not_match_and_a_tag_with_no_match() {
    let agent = status_says(
        &tail("format /^(?<word>a) (?<number>\\d+)$/"),
        &["1 unparsed (see dead letters)", "pattern not matched: \"a line\""],
    );
    agent.write("sample", "a line\r\na 1");
    let (_, tried) = agent.command(&["try", "sample"]);
    assert!(tried.contains(r#"up to byte 2, after "a "; it then expects `\d+)$`, but the line has "line""#), "{tried}");
    assert!(
        tried.contains(r#"app {"word":"a","number":"1"}"#) && tried.contains("no <match> takes the tag app"),
        "{tried}"
    );
    status_says(&tail("format none"), &["1 unmatched (see dead letters)", "no patterns matched tag=\"app\""]);
}

#[test]
fn a_dead_aggregator_and_a_wrong_shared_key() {
    let port = free_port();
    let config = tail("format none") + &forward("**", port, "<security>\nself_hostname a\nshared_key one\n</security>");
    status_says(
        &config,
        &[&format!("! server 127.0.0.1:{port} is down: "), "Connection refused", "the next retry is in"],
    );
    let mut aggregator = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n<security>\nself_hostname b\nshared_key two\n</security>\n</source>"
    ));
    aggregator.start();
    status_says(&config, &["shared_key mismatch"]);
}

#[test]
fn a_full_disk_and_a_time_slice_that_is_not_due() {
    let file = |more: &str| tail("format none") + &format!("<match **>\n@type file\npath out\n{more}\n</match>");
    let agent = status_says(&file(""), &["the time slice is not due for", "file buffer: "]);
    assert!(agent.command(&["status"]).1.contains("1 received, 1 buffered"));
    let mut agent =
        status_says(&file("append true\n<buffer []>\n@type memory\nflush_mode immediate\n</buffer>"), &["1 delivered"]);
    std::fs::remove_file(agent.path("out.log")).unwrap();
    std::os::unix::fs::symlink("/dev/full", agent.path("out.log")).unwrap();
    agent.append("in.log", "more\n");
    wait_until("the status names the disk", || agent.command(&["status"]).1.contains("No space left on device"));
    agent.kill();
    assert_eq!(agent.command(&["status"]), (false, "no such agent is running\n".into()));
}

#[test]
fn try_shows_each_step_and_leaves_no_trace() {
    let sink = Sink::start();
    let agent = Agent::new(&format!(
        "{}<filter app>\n@type lua\n@id number\npath n.lua\n</filter>\n<filter app>\n@type grep\n@id quiet\nexclude1 message ^1\n</filter>
         <match app>\n@type copy\n@id both\n{}<store>\n@type file\n@id disk\npath out\nformat ltsv\n</store>\n</match>",
        tail("path_key file\nformat multiline\nformat_firstline /^\\d/\nformat1 /(?<message>.*)/"),
        forward("", sink.port, "").replace("match", "store")
    ));
    agent.write("n.lua", "function filter(_, _, r) state.n = (state.n or 0) + 1; r.n = state.n; return r, 0 end");
    agent.write("in.log", "\u{feff}1\n2\n more\n");
    let before = files_in(agent.dir());
    let (succeeded, tried) = agent.command(&["try"]);
    let last = tried.split_once("line 3:").unwrap().1.split_once("\"in.log\"}\n").unwrap().1;
    let event = r#"    1970-01-01 00:00:00.000000000 +0000 app {"message":"2\n more","file":"in.log","n":2}"#;
    let expected = format!(
        "  <filter app> lua [number] passes on\n{event}\n  <filter app> grep [quiet] passes on\n{event}\n  \
         <match app> copy [both] gets it\n  <store> forward [out] gets it\n{event}\n  <store> file [disk] gets it\n    \
         message:2\\n more\\tfile:in.log\\tn:2\n"
    );
    assert!(succeeded && tried.contains("grep [quiet] passes nothing on"), "{tried}");
    assert_eq!(last.split_once("\nlines ").unwrap().0, expected);
    assert_eq!((files_in(agent.dir()), sink.count()), (before, 0));
}

#[test]
fn tap_shows_what_is_asked_for_and_a_viewer_that_reads_nothing_holds_nothing_up() {
    let sink = Sink::start();
    let mut agent = Agent::new(&(tail("format json") + &forward("**", sink.port, "")));
    agent.write("in.log", "");
    agent.start();
    let [picky, mut stalled] = [&["tap", "app", "-m", "n == 7", "-n", "1", "--json"][..], &["tap"]].map(|arguments| {
        let mut viewer = agent.program(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut remarks = BufReader::new(viewer.stderr.take().unwrap()).lines();
        assert!(remarks.next().unwrap().unwrap().starts_with("tapping"));
        (viewer, remarks)
    });
    for round in 1..=30 {
        agent.append("in.log", String::from_iter((0..1000).map(|n| format!("{{\"n\":{n}}}\n"))));
        sink.wait_for(round * 1000);
    }
    let shown = String::from_utf8(picky.0.wait_with_output().unwrap().stdout).unwrap();
    assert!(shown.ends_with("\",\"tag\":\"app\",\"record\":{\"n\":7}}\n") && shown.lines().count() == 1, "{shown}");
    let mut events = stalled.0.stdout.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut events, &mut std::io::sink()));
    assert!(stalled.1.next().unwrap().unwrap().contains("events were missed"));
    assert_eq!(agent.stop(), Some(0));
    assert!(!stalled.0.wait().unwrap().success());
}

/// The other agent is tailfwd too, first as it is and then with a `grep` of its own.
#[test]
fn try_against_shows_the_events_that_differ_and_sends_nothing() {
    let sink = Sink::start();
    let filter = "<filter app>\n@type grep\nexclude1 message ^\\#b\"\n</filter>\n";
    let agent = Agent::new(&(tail("format none") + filter + &forward("app", sink.port, "")));
    agent.write("sample", "a\n#b\"\nc");
    agent.write("other/filter_grep.lua", "function filter(_, _, r) return r.message ~= 'a' and r end");
    let (program, before) = (env!("CARGO_BIN_EXE_tailfwd"), files_in(agent.dir()));
    let (is_same, printed) = agent.command(&["try", "sample", "--against", program]);
    assert!(is_same && printed.ends_with("\n2 events are the same\n"), "{printed}");
    let (is_same, printed) = agent.command(&["try", "sample", "--against", &format!("{program} -p other")]);
    let differences = r##"    record.message|      Fluentd: "#b""|      tailfwd: "a"||1 event is not the same"##;
    assert!(!is_same && printed.contains(&differences.replace('|', "\n")), "{printed}");
    agent.write("sample", "#b\"");
    let (is_same, printed) = agent.command(&["try", "sample", "--against", program]);
    assert!(!is_same && printed.contains("proves nothing"), "{printed}");
    assert!(agent.command(&["try", "sample", "--against", "false"]).1.contains("did not read the sample"));
    // The other agent has run, and has left its manifests.
    let after = Vec::from_iter(files_in(agent.dir()).into_iter().filter(|name| !name.ends_with("manifest.json")));
    assert_eq!((after, sink.count()), (before, 0));
}
