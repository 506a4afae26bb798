//! The summary of `tailfwd try`, and its comparison with stored results.

use crate::support::{Agent, tail};

const PARSER: &str = "format /^(?<time>\\S+) (?<level>[a-z]+) (?<text>.*)$/\ntime_format %Y-%m-%dT%H:%M:%S%z";
const SAMPLE: &str =
    "2024-03-01T10:00:00Z info one\n2024-03-01T10:00:01Z debug two\n\n?\n2024-03-01T10:00:02Z warn three\n";
const QUIET: &str = "<filter app>\n@type grep\n@id quiet\nexclude1 level debug\n</filter>\n";
const NULL: &str = "<match **>\n@type null\n@id void\n</match>\n";

fn with_sample(config: &str, sample: &str) -> Agent {
    let agent = Agent::new(config);
    agent.write("in.log", sample);
    agent
}

#[track_caller]
fn assert_try(agent: &Agent, flags: &str, succeeds: bool, texts: &[&str]) {
    let arguments = Vec::from_iter(["try", "in.log"].into_iter().chain(flags.split_whitespace()));
    let (succeeded, printed) = agent.command(&arguments);
    assert!(succeeded == succeeds && texts.iter().all(|text| printed.contains(text)), "{printed}");
}

fn two_outputs() -> String {
    let stores = "<store>\n@type file\npath out\nformat ltsv\n</store>\n<store>\n@type null\n@id void\n</store>";
    format!("{}{QUIET}<match app>\n@type copy\n{stores}\n</match>\n", tail(PARSER))
}

/// The results of `two_outputs` are in `expected`.
fn recorded() -> Agent {
    let agent = with_sample(&two_outputs(), SAMPLE);
    assert_try(&agent, "--expect expected --update", true, &["wrote 5 events to expected"]);
    agent
}

fn expected_text(agent: &Agent) -> String {
    String::from_utf8(agent.read("expected")).unwrap()
}

#[test]
fn the_summary_accounts_for_each_line() {
    let rule = "<rule>\nkey level\npattern /info/\ntag kept\n</rule>";
    let config = format!("{}{QUIET}<match app>\n@type rewrite_tag_filter\n{rule}\n</match>\n{NULL}", tail(PARSER));
    let summary = "
lines               5 (1 blank)
parsed              3 events
not parsed          1
dropped by filters  1
                    1 by <filter app> grep [quiet]
without a match     1
outputs             1 event to <match **> null [void]
";
    assert_try(&with_sample(&config, SAMPLE), "", true, &[summary]);
}

#[test]
fn records_that_are_held_to_the_end_count() {
    let multiline = tail("format multiline\nformat_firstline /^\\d/\nformat1 /(?<message>.*)/") + NULL;
    assert_try(
        &with_sample(&multiline, "1\n more"),
        "",
        true,
        &["lines               2\nparsed              1 event\n"],
    );
    let concat = "<filter app>\n@type concat\nkey message\nmultiline_start_regexp /^\\d/\n</filter>\n";
    let agent = with_sample(&(tail("format none") + concat + NULL), "1\n2\n");
    assert_try(&agent, "", true, &["dropped by filters  0\n", "2 events to"]);
}

#[test]
fn a_sample_of_which_nothing_parses_fails() {
    let tcp = "<source>\n@type tcp\ntag app\nformat json\n</source>\n";
    for (source, sample, text) in [
        (tail(PARSER), "?\n", "not parsed          1\n"),
        (tail(&format!("{PARSER}\nemit_unmatched_lines true")), "?\n\n", "not parsed          1\n"),
        (tcp.into(), "?\n", "not parsed          1\n"),
        (tail("format none"), "\n \r\n", "only blank lines"),
        (tail("format none"), "", "has no lines"),
    ] {
        let agent = with_sample(&(source + NULL), sample);
        assert_try(&agent, "", false, &[text]);
        assert_try(&agent, "--expect expected --update", false, &[text]);
        assert!(!agent.path("expected").exists());
    }
}

#[test]
fn stored_results_hold_each_outputs_events_and_the_dead_letters() {
    let stored = r#"{"output":"<match app> <store> file","tag":"app","time":"2024-03-01T10:00:00Z","record":{"level":"info","text":"one"},"text":"level:info\ttext:one\n"}
{"output":"<match app> <store> file","tag":"app","time":"2024-03-01T10:00:02Z","record":{"level":"warn","text":"three"},"text":"level:warn\ttext:three\n"}
{"output":"dead letters","reason":"unparsed","tag":"app","time":"now","record":{"message":"?"}}
{"output":"void","tag":"app","time":"2024-03-01T10:00:00Z","record":{"level":"info","text":"one"}}
{"output":"void","tag":"app","time":"2024-03-01T10:00:02Z","record":{"level":"warn","text":"three"}}
"#;
    let agent = recorded();
    assert_eq!(expected_text(&agent), stored);
    assert_try(&agent, "--expect expected", true, &["as expected: 5 events"]);
    assert_try(&agent, "--expect absent", false, &["absent does not exist; add --update"]);
    assert_try(&agent, "--expect in.log --update", false, &["is the sample or the configuration"]);
    assert_eq!(agent.read("in.log"), SAMPLE.as_bytes());
}

#[test]
fn a_difference_names_the_output_the_event_and_the_field() {
    let agent = recorded();
    for (old, new, text) in [
        (
            "warn three",
            "warn four",
            "void: event 2 differs (expected:5)\n  record.text: expected \"three\", got \"four\"\n",
        ),
        ("10:00:02", "10:00:03", "  time: expected \"2024-03-01T10:00:02Z\", got \"2024-03-01T10:00:03Z\"\n"),
        ("info one", "debug one", "void: event 1 is missing (expected:4)\n"),
        ("?\n", "?\n?\n", "dead letters: event 1 is not expected\n"),
    ] {
        agent.write("in.log", SAMPLE.replace(old, new));
        assert_try(&agent, "--expect expected", false, &[text]);
    }
    agent.write("in.log", SAMPLE);
    agent.configure(&two_outputs().replace("format ltsv", "format json"));
    assert_try(&agent, "--expect expected", false, &["<store> file: event 1 differs (expected:1)\n  text: expected"]);
}

#[test]
fn results_do_not_depend_on_the_clock_the_folder_or_line_numbers() {
    let config = "<source>\n@type tail\npath {DIR}/*.log\npath_key file\ntag app.*\nformat none\n</source>
        <filter **>\n@type parser\nkey_name message\nreserve_data true\nformat /(?<word>\\w+)/\n</filter>
        <match **>\n@type file\npath out\n<inject>\ntime_key at\n</inject>\n<buffer>\ncompress gzip\n</buffer>\n</match>";
    let here = with_sample(config, "a\n");
    assert_try(&here, "--expect expected --update", true, &[]);
    let stored = expected_text(&here);
    assert!(
        stored.contains(r#""tag":"app.in.log","time":"now""#) && stored.contains("2000-12-31T12:00:00"),
        "{stored}"
    );
    let there = with_sample(&format!("# moved\n\n{config}"), "a\n");
    there.write("another.log", "");
    there.write("expected", stored);
    assert_try(&there, "--expect expected", true, &["as expected: 1 event"]);
}

#[test]
fn an_edited_file_is_read_and_a_damaged_one_names_its_line() {
    let agent = recorded();
    let stored = expected_text(&agent);
    let edited = stored.replace("T10:00:02Z", " 15:30:02+05:30");
    agent.write("expected", format!("\u{feff}{}", edited.replace('\n', "\r\n\r\n")));
    assert_try(&agent, "--expect expected", true, &["as expected: 5 events"]);
    for damaged in [stored.replace("\"?\"}}", "\"?\"}"), stored.replace("\"reason\"", "\"raeson\"")] {
        agent.write("expected", damaged);
        assert_try(&agent, "--expect expected", false, &["expected:3: this line is not a stored event"]);
    }
    agent.write("expected", "");
    assert_try(&agent, "--expect expected", false, &["not as expected: 5 events"]);
}

#[test]
fn one_of_several_tail_sources_must_be_named() {
    let second = "<source>\n@type tail\npath other.log\ntag other\nformat json\n</source>\n";
    let agent = with_sample(&(tail("format none") + second + NULL), "a\n");
    assert_try(&agent, "--expect expected --update", false, &["needs --source"]);
    assert_try(&agent, "--expect expected --update --source in", true, &["wrote 1 event"]);
}

#[test]
fn a_syslog_message_gets_the_tag_of_its_priority_and_a_line_from_a_file_the_default_one() {
    let agent = Agent::new("<source>\n@type syslog\ntag s\n</source>\n<match s.*.*>\n@type stdout\n</match>");
    agent.write("sample", "<14>Jan  2 10:00:00 h app[1]: one\nJan  2 10:00:01 h app[1]: two\n");
    let (has_succeeded, text) = agent.command(&["try", "sample"]);
    assert!(has_succeeded && text.contains(" s.user.info {") && text.contains(" s.user.notice {"), "{text}");
}

#[test]
fn a_line_that_a_failing_parser_sends_to_the_error_label_has_not_parsed() {
    let agent = with_sample(
        &format!("{}{NULL}<label @ERROR>\n<match **>\n@type null\n</match>\n</label>", tail("format broken")),
        "a\n",
    );
    agent.write("plugin/parser_broken.lua", "function parse() error('a mistake') end");
    assert_try(
        &agent,
        "",
        false,
        &["parsed              0 events\nnot parsed          1\n", "  rejected: ", "no line parsed"],
    );
}
