//! `tailfwd shadow`, with this binary as the other agent. `tests/ruby/shadow.rs` has the tests with a real Fluentd.

mod scenarios;

use std::fs;

use serde_json::{Value as Json, json};

use crate::support::{Agent, Signal, Sink, forward, free_port, tail, wait_until};
use scenarios::*;

const TAILFWD: &str = env!("CARGO_BIN_EXE_tailfwd");

#[test]
fn it_passes_through_rotations_and_opens_sends_and_stores_nothing() {
    let sink = Sink::start();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let more = format!(
        "<system>\nroot_dir {{DIR}}/live\nrpc_endpoint 127.0.0.1:{port}\n<log>\npath {{DIR}}/live/log\n</log>\n</system>\n\
         <source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n\
         <label @OTHER>\n<filter>\n@type throttle\n</filter>\n\
         <match>\n@type exec_filter\ncommand touch live\ntag made\nin_format json\nout_format json\n<secondary>\n@type secondary_file\ndirectory {{DIR}}/live\n</secondary>\n</match>\n</label>"
    );
    let host = host(Api::V1, &sink, &more);
    let shadow = start(&host, &["--json", "--against", TAILFWD]);
    write_and_rotate(&host, 2);
    let (status, mut report) = finish(&host, shadow);
    assert_eq!(report["outputs"].as_array_mut().unwrap().pop().unwrap()["equal"], 0);
    assert_passes(status, &report);
    let notes = report["not_compared"].as_array().unwrap().iter();
    let sections = Vec::from_iter(notes.map(|note| note["section"].as_str().unwrap().split(" (").next().unwrap()));
    assert_eq!(
        sections,
        ["<source> forward", "<filter> throttle", "<match> exec_filter", "<secondary> secondary_file"]
    );
    assert_eq!((host.path("live").exists(), host.path(".state").exists(), sink.count()), (false, false, 0));
}

#[test]
fn differences_in_a_parser_a_filter_a_formatter_and_a_time_are_named() {
    planted_differences_are_named(Api::V1, TAILFWD);
}

#[test]
fn the_time_of_reading_and_varying_values_are_no_difference() {
    only_real_differences_count(Api::V1, TAILFWD);
}

#[test]
fn a_null_that_was_no_invalid_number_is_a_difference_and_nested_keys_stay_private() {
    let filter = "<filter app>\n@type record_transformer\nenable_ruby true\n<record>\n\
                  size ${record['size']}\nusers ${ {'alice' => 1} }\n</record>\n</filter>\n";
    let host = Agent::new(&(tail("format json\ntypes size:integer") + filter + "<match app>\n@type stdout\n</match>"));
    let shadow =
        start(&host, &["--json", "--against", &planted(&host, TAILFWD, "s/record\\['size'\\]/5/; s/=> 1/=> 2/")]);
    host.append("in.log", "{\"size\":null}\n");
    let (status, report) = finish(&host, shadow);
    assert_eq!((status, &report["outputs"][0]["fields"]), (Some(1), &json!({"record.size": 1, "record.users": 1})));
}

#[test]
fn events_in_flight_are_not_missing() {
    a_busy_log_passes_unless_an_event_is_missing(TAILFWD);
}

#[test]
fn a_run_that_compared_nothing_or_could_not_start_is_no_pass() {
    let host = Agent::new(&(tail("format none") + &forward("app", free_port(), "")));
    host.write("in.log", "written before the start\n");
    let problem = |arguments: &[&str]| {
        let status = spawn(&host, &[&["--json", "--for", "0.2s"], arguments].concat()).wait();
        let report: Json = serde_json::from_slice(&host.read("shadow.out")).unwrap();
        assert_eq!((status, &report["verdict"]), (Some(3), &json!("inconclusive")), "{report}");
        report["problem"].as_str().unwrap().to_owned()
    };
    assert!(problem(&["--against", TAILFWD]).contains("proves nothing"));
    assert!(problem(&["--against", "false"]).contains("Fluentd did not start"));
    assert!(problem(&[]).contains("there is no Fluentd"));
    host.configure(&(tail("format none") + "<match app>\n@type forward\n</match>"));
    assert!(problem(&["--against", TAILFWD]).contains("tailfwd refuses the configuration"));
    host.configure("<source>\n@type forward\n</source>");
    assert!(problem(&["--against", TAILFWD]).contains("no `tail` source"));
}

#[test]
fn the_agents_have_a_low_priority_and_do_not_outlive_a_kill() {
    let host = Agent::new(&(tail("format none") + "<match app>\n@type stdout\n</match>"));
    // This program takes no notice of its socket.
    host.write("other.sh", format!("sleep 600 &\necho $! >sleep.pid\nexec {TAILFWD} \"$@\""));
    let shadow = start(&host, &["--against", "sh other.sh"]);
    let stat = || fs::read_to_string(format!("/proc/{}/stat", text(&host, "sleep.pid").trim())).unwrap_or_default();
    let agent = fs::read_to_string(format!("/proc/{}/stat", stat().split(' ').nth(3).unwrap())).unwrap();
    assert!(agent.split(' ').nth(18).unwrap().parse::<i32>().unwrap() >= 15, "{agent}");
    shadow.signal(Signal::KILL);
    wait_until("the program has ended", || stat().split(' ').nth(2).is_none_or(|state| state == "Z"));
    wait_until("the scratch folder is gone", || fs::read_dir(host.path("tmp")).unwrap().count() == 0);
}

#[test]
fn the_fluentd_to_compare_with_runs_the_ruby_plugins_unless_another_is_named() {
    for command in [&["shadow"][..], &["try", "in.log"]] {
        for (flags, expected) in [(&[][..], "against\n"), (&["--fluentd", "sh fluentd named"], "named\n")] {
            let host = Agent::new(&(tail("format none") + "<match app>\n@type of_a_gem\n</match>"));
            host.write("fluentd", "echo $1 >started");
            let mut program = host.program(&[command, &["--against", "sh fluentd against"], flags].concat());
            let output = program.env_remove(crate::support::FLUENTD).output().unwrap();
            assert_eq!(text(&host, "started"), expected, "{output:?}");
        }
    }
}
