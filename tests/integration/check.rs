//! `tailfwd check`, and the parts of the language that the engine gives their meaning.

use crate::support::{Agent, Sink, tailfwd};
use serde_json::Value;

/// The status and the output of a check that runs in the configuration's folder, and must leave it as it was.
fn check(config: &str, flags: &[&str]) -> (i32, String) {
    let agent = Agent::new(config);
    let mut command = tailfwd();
    command.args(["check", "-c", "agent.conf"]).args(flags).current_dir(agent.dir()).env("XDG_STATE_HOME", agent.dir());
    let output = command.output().unwrap();
    assert_eq!(std::fs::read_dir(agent.dir()).unwrap().count(), 1);
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn messages(config: &str, kind: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&check(config, &["--json"]).1).unwrap();
    let line =
        |item: &Value| format!("{} {} {}", item["place"], item["message"], item["help"].as_str().unwrap_or_default());
    report[kind].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_good_file_is_drawn_as_a_tree() {
    let config = "<source>\n@type tail\npath a.log\npos_file pos/a\ntag app.web\nformat none\n</source>
<filter app.*>\n@type parser\nkey_name message\nformat json\n</filter>
<match other>\n@type null\n</match>
<match app.**>\n@type copy\n<store>\n@type file\npath out\n</store>
<store>\n@type forward\nflush_interval 5\n<server>\nhost 127.0.0.1\nport 1\n</server>\n</store>\n</match>";
    let tree = "\
<source> tail  (agent.conf:1)
│  path a.log
│  tag app.web
├─ <filter app.*> parser  (agent.conf:8)
└─ <match app.**> copy  (agent.conf:16)
   ├─ <store> file  (agent.conf:18)
   │     to out
   │     file buffer, flushes 10m after each slice of 1d has ended, or when a chunk reaches 256.00 MiB
   └─ <store> forward  (agent.conf:22)
         to 127.0.0.1:1
         memory buffer, flushes every 5s, or when a chunk reaches 8.00 MiB

the configuration is valid, with 0 warnings
";
    assert_eq!(check(config, &[]), (0, tree.into()));
}

#[test]
fn all_errors_are_reported_at_once() {
    let tail = "<source>\n@type tail\npath a\npos_file p\ntag a\nformat none\n</source>\n";
    let config =
        format!("<source>\n@type tial\n</source>\n<match a>\n@type file\n</match>\n<label>\n</label>\n{tail}{tail}");
    let errors = messages(&config, "errors").join("\n");
    for expected in ["agent.conf:2", "did you mean `tail`", "`path`", "<label> needs a name", "the same `pos_file`"] {
        assert!(errors.contains(expected), "{expected} is not in {errors}");
    }
    assert_eq!(check(&config, &[]).0, 1);
}

#[test]
fn every_wrong_store_is_reported() {
    let config = "<match a>\n@type copy\n<store>\n@type fiel\n</store>\n<store>\n@type nul\n</store>\n</match>";
    let errors = messages(config, "errors");
    assert!(matches!(&errors[..], [file, null] if file.contains("`file`") && null.contains("`null`")), "{errors:?}");
}

#[test]
fn a_loop_through_several_labels_or_too_long_a_chain_is_a_warning() {
    let source = "<source>\n@type tail\npath a\npos_file p\ntag a\nformat none\n@label @0\n</source>\n";
    for (labels, expected) in [(2, "leads back to itself"), (100, "have made 32 hops")] {
        let label =
            |n| format!("<label @{n}>\n<match **>\n@type relabel\n@label @{}\n</match>\n</label>\n", (n + 1) % labels);
        let warnings = messages(&format!("{source}{}", (0..labels).map(label).collect::<String>()), "warnings");
        assert!(matches!(&warnings[..], [warning] if warning.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn what_looks_unintended_is_a_warning() {
    let config = "<source>\n@type tail\npath a\ntag lost\nformat none\ncolour blue\n</source>\n<source>\n@type forward\n</source>
<match app.**>\n@type forward\nrequire_ack_response false\nhost 127.0.0.1\n<buffer>\n@type memory\noverflow_action drop_oldest_chunk\n</buffer>\n</match>
<match app.*.error app>\n@type null\n</match>\n<match app.x web>\n@type null\n</match>\n<label @IDLE>\n</label>";
    let expected = [
        "`colour`",
        "no <match> takes",
        "without acks",
        "a crash loses",
        "drops its oldest",
        "no event reaches <match app.*.error app>",
        "nothing sends events",
    ];
    let warnings = messages(config, "warnings");
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    warnings.iter().zip(expected).for_each(|(warning, expected)| assert!(warning.contains(expected), "{warning}"));
}

#[test]
fn without_fluentd_a_gem_is_refused_by_name_with_the_ways_out() {
    for (section, expected) in [
        ("<source>\ntype secure_forward\nshared_key hidden\n</source>", "unknown input plugin `secure_forward`"),
        (
            "<match a>\ntype forest\n<template>\npassword hidden\n</template>\n</match>",
            "unknown output plugin `forest`",
        ),
    ] {
        let errors = messages(section, "errors").concat();
        for expected in ["agent.conf:2", expected, "there is no Fluentd", "--fluentd", "porting-plugins.md"] {
            assert!(errors.contains(expected) && !errors.contains("hidden"), "{errors}");
        }
    }
}

fn tail(name: &str) -> String {
    format!("<source>\n@type tail\npath {{DIR}}/{name}\nread_from_head true\ntag app\nformat none\n</source>\n")
}

fn forward(pattern: &str, sink: &Sink) -> String {
    let server = format!("<server>\nhost 127.0.0.1\nport {}\n</server>", sink.port);
    format!("<match {pattern}>\n@type forward\n{server}\n<buffer>\nflush_mode immediate\n</buffer>\n</match>\n")
}

#[test]
fn a_source_sees_the_matches_of_its_own_worker() {
    let sinks = [Sink::start(), Sink::start()];
    let worker = |name: &str, sink| format!("<worker {name}>\n{}{}</worker>\n", tail(name), forward("**", sink));
    let mut agent = Agent::new(&(worker("0", &sinks[0]) + &worker("1-2", &sinks[1])));
    ["0", "1-2"].iter().for_each(|name| agent.write(name, format!("from {name}\n")));
    agent.start();
    assert_eq!(sinks[0].wait_for(1)[0].bytes("message"), Some(&b"from 0"[..]));
    assert_eq!(sinks[1].wait_for(1)[0].bytes("message"), Some(&b"from 1-2"[..]));
}

#[test]
fn the_agents_own_log_goes_to_its_label_or_to_a_match_that_names_it() {
    for (before, after) in [("<label @FLUENT_LOG>\n", "</label>"), ("", "")] {
        let sink = Sink::start();
        let mut agent = Agent::new(&format!("{}{before}{}{after}", tail("in"), forward("fluent.warn", &sink)));
        agent.write("in", "nobody takes this\n");
        agent.start();
        let event = sink.wait_for(1).remove(0);
        assert_eq!((event.tag.as_str(), event.bytes("tag")), ("fluent.warn", Some(&b"app"[..])));
        assert_eq!(event.bytes("message"), Some(&b"no patterns matched tag=\"app\""[..]));
    }
}

#[test]
fn the_packages_configuration_loads_as_it_is_and_with_its_example() {
    let packaged = include_str!("../../packaging/tailfwd.conf");
    let example = packaged.split_once("\n\n").unwrap().1.replace("# ", "");
    for config in [packaged, &example] {
        let (succeeded, printed) = Agent::new(config).command(&["check"]);
        assert!(succeeded, "{printed}");
    }
}

#[test]
fn a_source_that_is_included_twice_shares_its_pos_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.conf");
    std::fs::write(&file, "<source>\n@type tail\npath a\npos_file p\ntag a\nformat none\n</source>").unwrap();
    let errors = messages(&format!("@include {}\n", file.display()).repeat(2), "errors");
    assert!(matches!(&errors[..], [only] if only.contains("the same `pos_file`")), "{errors:?}");
}

#[test]
fn a_warning_about_a_flat_parameter_has_the_name_that_was_written() {
    let warnings = messages("<match **>\n@type file\npath a\nretry_limit 10times\n</match>", "warnings");
    assert!(warnings[0].contains("after the number in `retry_limit`"), "{warnings:?}");
}

#[test]
fn a_host_with_fluentd_0_12_is_told_of_time_as_integer() {
    for (version, setting, warns) in
        [("0.12.40", "", true), ("0.12.40", "time_as_integer false", false), ("1.16.11", "", false)]
    {
        let agent = Agent::new(&crate::support::forward("app", 1, setting));
        agent.write("fluentd", format!("echo td-agent {version}"));
        let (is_valid, printed) = agent.command(&["check", "--fluentd", "sh fluentd"]);
        assert!(is_valid && printed.contains("`time_as_integer true`") == warns, "{printed}");
    }
}
