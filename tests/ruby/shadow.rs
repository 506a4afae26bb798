//! `tailfwd shadow` and `try --against`, with a real Fluentd, 0.12 or 1.x.

#[path = "../integration/shadow/scenarios.rs"]
mod scenarios;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use crate::Tests;
use crate::support::{Agent, Fluentd, Signal, Sink, files_in, free_port, tail, wait_until};
use scenarios::*;

pub fn tests() -> Tests {
    tests![
        beside_a_live_fluentd_it_passes_and_changes_nothing,
        differences_from_a_real_fluentd_are_named,
        improvements_on_a_real_fluentd_are_named_and_pass,
        a_sample_is_compared_with_a_real_fluentd_up_to_its_last_record,
        colour_codes_and_tailed_text_are_equal_in_json_and_msgpack,
        lines_that_fluentd_loses_to_copytruncate_are_an_improvement,
        a_syslog_sample_is_compared_with_its_priorities,
        a_ruby_filter_runs_in_both_agents_only_if_it_is_allowed,
        samples_with_flat_parameters_pass_unless_a_difference_is_planted,
        a_late_line_in_a_rotated_file_is_compared,
        what_fluentd_0_12_does_in_another_way_is_reported,
    ]
}

fn api(fluentd: &Fluentd) -> Api {
    if fluentd.has_v1_api() { Api::V1 } else { Api::V012 }
}

/// Runs a live Fluentd through two rotations. Returns its files and what it has forwarded, with sorted lines.
fn live_run(fluentd: &Fluentd, is_shadowed: bool) -> (Vec<(String, Vec<String>)>, Vec<String>) {
    let sink = Sink::start();
    let ports = [(); 2].map(|()| free_port());
    let more = format!(
        "<system>\nrpc_endpoint 127.0.0.1:{}\n</system>\n<source>\n@type monitor_agent\nbind 127.0.0.1\nport {}\n</source>",
        ports[0], ports[1]
    );
    let api = api(fluentd);
    let host = host(api, &sink, &more);
    let log = File::create(host.path("fluentd.out")).unwrap();
    let mut command = fluentd.program();
    command
        .args(["--no-supervisor", "-c", "agent.conf"])
        .current_dir(host.dir())
        .env("TZ", "UTC")
        .env("TMPDIR", host.dir());
    let mut live = Running(command.env("RUBYOPT", "-Eascii-8bit:ascii-8bit").stdout(log).spawn().unwrap());
    wait_until("Fluentd runs", || text(&host, "fluentd.out").matches("following tail of").count() == 3);
    let shadow = is_shadowed.then(|| start(&host, &["--json", "--fluentd", &fluentd.command]));
    write_and_rotate(&host, if is_shadowed { 3 } else { 1 });
    shadow.map(|shadow| finish(&host, shadow)).inspect(|(status, report)| assert_passes(*status, report));
    wait_until("all is forwarded", || sink.count() >= 3 * LINES);
    if api == Api::V012 {
        // It would lose the last record of a rotated file that it has not closed yet.
        wait_until("the rotated files are closed", || {
            let buffers = files_in(&host.path("live")).into_iter().filter(|name| name.starts_with("app."));
            buffers.map(|name| text(&host, &format!("live/{name}")).matches("failure").count()).sum::<usize>()
                == 3 * LINES - 1
        });
    }
    live.signal(Signal::TERM);
    assert_eq!(live.wait(), Some(0));
    let files = files_in(&host.path("live")).into_iter().map(|name| {
        let content = text(&host, &format!("live/{name}")).replace(host.dir().to_str().unwrap(), "");
        // A pos file's lines end in inodes.
        let lines =
            content.lines().map(|line| if name.ends_with(".pos") { line.rsplit_once('\t').unwrap().0 } else { line });
        let mut lines = Vec::from_iter(lines.map(str::to_owned));
        lines.sort();
        (name, lines)
    });
    // Fluentd 0.12 may read a new file before the end of the rotated one.
    let mut forwarded = Vec::from_iter(sink.events().iter().map(|event| format!("{event:?}")));
    forwarded.sort();
    (files.collect(), forwarded)
}

fn beside_a_live_fluentd_it_passes_and_changes_nothing() {
    let fluentd = Fluentd::from_env().unwrap();
    let (files, forwarded) = live_run(&fluentd, true);
    let delivered = files.iter().filter(|(name, _)| name.ends_with(".log")).map(|(_, lines)| lines.len());
    assert_eq!((Vec::from_iter(delivered), forwarded.len()), (vec![3 * LINES; 3], 3 * LINES));
    assert_eq!((files, forwarded), live_run(&fluentd, false));
}

fn differences_from_a_real_fluentd_are_named() {
    let fluentd = Fluentd::from_env().unwrap();
    planted_differences_are_named(api(&fluentd), &fluentd.command);
    a_busy_log_passes_unless_an_event_is_missing(&fluentd.command);
}

fn improvements_on_a_real_fluentd_are_named_and_pass() {
    let fluentd = Fluentd::from_env().unwrap();
    let improvements = only_real_differences_count(api(&fluentd), &fluentd.command)["improvements"].to_string();
    assert!(
        ["as a formula", "gives null", "not valid UTF-8"].iter().all(|row| improvements.contains(row)),
        "{improvements}"
    );
}

fn a_sample_is_compared_with_a_real_fluentd_up_to_its_last_record() {
    let fluentd = Fluentd::from_env().unwrap();
    let host = host(api(&fluentd), &Sink::start(), "");
    write_lines(&host, 0);
    let (is_same, printed) = host.command(&["try", "logs/app.log", "--against", &fluentd.command]);
    assert!(is_same && printed.contains(&format!("\n{LINES} events are the same")), "{printed}");
}

fn colour_codes_and_tailed_text_are_equal_in_json_and_msgpack() {
    let fluentd = Fluentd::from_env().unwrap();
    let stores = ["json", "out_file", "msgpack"]
        .map(|format| format!("<store>\n@type file\npath {format}\nformat {format}\n</store>\n"));
    let host = Agent::new(&format!("{}<match app>\n@type copy\n{}</match>", tail("format none"), stores.concat()));
    host.write("in.log", "\x1b[31mred, and long enough for another string header\x1b[0m\n");
    let (is_same, printed) = host.command(&["try", "in.log", "--against", &fluentd.command]);
    assert!(is_same && printed.contains("\n3 events are the same"), "{printed}");
}

fn a_ruby_filter_runs_in_both_agents_only_if_it_is_allowed() {
    let fluentd = Fluentd::from_env().unwrap();
    let filter = "<filter app>\n@type noting\n</filter>\n";
    let host = Agent::new(&(tail("format none") + filter + "<match app>\n@type stdout\n</match>"));
    let code = "Fluent::Plugin.register_filter('noting', self)\n\
                def filter(_, time, record)\nFile.write('notes', 'x', mode: 'a')\nrecord.merge('at' => time.to_f)\nend\nend";
    let (file, base) = api(&fluentd).choose(("plugin/filter", "Plugin::Filter"), ("filter", "Filter"));
    host.write("plugin/filter_noting.rb", format!("require 'fluent/{file}'\nclass Noting < Fluent::{base}\n{code}"));
    for (flags, notes) in [(&[][..], ""), (&["--allow", "noting"], "xx")] {
        let shadow = start(&host, &[&["--json", "--fluentd", &fluentd.command], flags].concat());
        host.append("in.log", "line\n");
        let (status, report) = finish(&host, shadow);
        assert_eq!((status, &*text(&host, "notes")), (Some(0), notes), "{report}");
        assert_eq!(report["not_compared"].to_string().contains("--allow noting"), flags.is_empty());
    }
}

fn samples_with_flat_parameters_pass_unless_a_difference_is_planted() {
    let fluentd = Fluentd::from_env().unwrap();
    let rest = "<filter app>\n@type record_transformer\n<record>\nsite tokyo\nat ${time}\n</record>\n</filter>\n\
                <match app>\n@type file\npath out\nformat ltsv\nlabel_delimiter =\ninclude_tag_key true\n\
                include_time_key true\ntime_format %Y%m%d-%H%M%S.%L\nutc\n</match>";
    let apache = r#"192.0.2.1 - - [05/Mar/2024:10:00:00 +0900] "GET / HTTP/1.1" 200 5 "-" "curl""#;
    let json = r#"{"time":"2024-03-05 10:00:00.250","n":1.5}"#;
    let cases = [
        ("format apache2", apache, "", None),
        ("format syslog", "Jan  1 00:00:01 web1 cron[7]: job", "", None),
        ("format json\ntime_format %Y-%m-%d %H:%M:%S.%L", json, "", None),
        ("format none", "text", "", None),
        ("format apache2", apache, "s/apache2/apache/", Some("record.code")),
        ("format none", "text", "s/tokyo/osaka/", Some("record.site")),
        ("format none", "text", "s/%Y%m%d/%Y/", Some("record.time")),
        ("format none", "text", "/label_delimiter/d", Some("formatted text")),
    ];
    for (format, line, edit, field) in cases {
        let host = Agent::new(&(tail(format) + rest));
        host.write("sample.log", line);
        let (is_same, printed) =
            host.command(&["try", "sample.log", "--against", &planted(&host, &fluentd.command, edit)]);
        let expected = field.map_or("1 equal, 0 missing, 0 extra, 0 different".into(), |field| format!("! {field}"));
        assert!(is_same == field.is_none() && printed.contains(&expected), "{format} {edit}: {printed}");
        assert_eq!(printed.contains("fractions of a second"), api(&fluentd) == Api::V012, "{printed}");
    }
}

/// Fluentd 0.12 would not look at that file again until `rotate_wait` is over.
fn a_late_line_in_a_rotated_file_is_compared() {
    let fluentd = Fluentd::from_env().unwrap();
    let host = Agent::new(&(tail("format none\nrotate_wait 600") + "<match app>\n@type stdout\n</match>"));
    host.write("in.log", "");
    let shadow = start(&host, &["--json", "--against", &fluentd.command]);
    fs::rename(host.path("in.log"), host.path("in.log.1")).unwrap();
    host.append("in.log", "new\n");
    let position = format!("\t{:016x}\t{:016x}", "new\n".len(), host.path("in.log").metadata().unwrap().ino());
    wait_until("both agents have read the new file", || {
        let pos_files = files_in(host.dir()).into_iter().filter(|name| name.ends_with(".pos"));
        pos_files.filter(|name| text(&host, name).contains(&position)).count() == 2
    });
    host.append("in.log.1", "late\n");
    let (status, report) = finish(&host, shadow);
    assert_eq!((status, report["outputs"][0]["equal"].as_u64()), (Some(0), Some(2)), "{report}");
}

fn what_fluentd_0_12_does_in_another_way_is_reported() {
    let fluentd = Fluentd::from_env().unwrap();
    let is_v1 = fluentd.has_v1_api();
    let stdout = "<match app>\n@type stdout\n</match>";
    let copy = "<match app>\n@type copy\n<store>\n@type file\npath out\ninclude_tag_key true\n</store>\n\
                <store>\n@type stdout\n</store>\n</match>";
    let typed = "<filter app>\n@type record_transformer\n<record>\nm ${record[\"n\"]}\n</record>\n</filter>\n";
    let cases = [
        (tail("format json") + copy, "! record.tag"),
        (tail("format json") + "<match app>\n@type file\npath out\ntime_format %Y\n</match>", "! formatted text"),
        (tail("format json") + typed + stdout, "! record.m"),
        (tail("<parse>\n@type json\n</parse>") + stdout, "'format' parameter is required"),
        (format!("<worker 0>\n{}</worker>\n{stdout}", tail("format json")), "has no <worker> sections"),
    ];
    for (configuration, expected) in cases {
        let host = Agent::new(&configuration);
        host.write("sample.log", r#"{"n":1}"#);
        let (is_same, printed) = host.command(&["try", "sample.log", "--against", &fluentd.command]);
        assert_eq!((is_same, printed.contains(expected)), (is_v1, !is_v1), "{printed}");
    }
}

fn lines_that_fluentd_loses_to_copytruncate_are_an_improvement() {
    let fluentd = Fluentd::from_env().unwrap();
    let host = Agent::new(&(tail("format none") + "<match app>\n@type stdout\n</match>"));
    host.write("in.log", "before the start\n");
    let shadow = start(&host, &["--json", "--against", &fluentd.command]);
    // The line was written and copied between two reads.
    host.write("in.log.1", "before the start\nonly in the copy\n");
    host.write("in.log", "new\n");
    let (status, report) = finish(&host, shadow);
    assert_eq!((status, report["outputs"][0]["improved"].as_u64()), (Some(0), Some(1)), "{report}");
    assert!(report["improvements"].to_string().contains("copytruncate"), "{report}");
}

fn a_syslog_sample_is_compared_with_its_priorities() {
    let fluentd = Fluentd::from_env().unwrap();
    let host = Agent::new("<source>\n@type syslog\ntag s\n</source>\n<match s.**>\n@type stdout\n</match>");
    host.write("sample", "<14>Jan  1 00:00:00 h app[1]: one\n");
    let (is_same, printed) = host.command(&["try", "sample", "--against", &fluentd.command]);
    assert!(is_same && printed.contains("1 event is the same"), "{printed}");
}
