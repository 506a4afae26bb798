//! `tailfwd shadow` and `try --against`, with a real Fluentd 1.x.

#[path = "../integration/shadow/scenarios.rs"]
mod scenarios;

use std::fs::File;

use crate::Tests;
use crate::support::{Agent, Fluentd, Signal, Sink, files_in, free_port, tail, wait_until};
use scenarios::*;

pub fn tests() -> Tests {
    tests![
        beside_a_live_fluentd_it_passes_and_changes_nothing,
        differences_from_a_real_fluentd_are_named,
        improvements_on_a_real_fluentd_are_named_and_pass,
        a_sample_is_compared_with_a_real_fluentd_up_to_its_last_record,
        a_ruby_filter_runs_in_both_agents_only_if_it_is_allowed,
    ]
}

/// Runs a live Fluentd through two rotations. Returns its files with their sorted lines, and what it has forwarded.
fn live_run(fluentd: &Fluentd, is_shadowed: bool) -> (Vec<(String, Vec<String>)>, Vec<String>) {
    let sink = Sink::start();
    let ports = [(); 2].map(|()| free_port());
    let more = format!(
        "<system>\nrpc_endpoint 127.0.0.1:{}\n</system>\n<source>\n@type monitor_agent\nbind 127.0.0.1\nport {}\n</source>",
        ports[0], ports[1]
    );
    let host = host(&sink, &more);
    let log = File::create(host.path("fluentd.out")).unwrap();
    let mut command = fluentd.program();
    command
        .args(["--no-supervisor", "-c", "agent.conf"])
        .current_dir(host.dir())
        .env("TZ", "UTC")
        .env("TMPDIR", host.dir());
    let mut live = Running(command.env("RUBYOPT", "-Eascii-8bit:ascii-8bit").stdout(log).spawn().unwrap());
    wait_until("Fluentd runs", || text(&host, "fluentd.out").contains("is now running"));
    let shadow = is_shadowed.then(|| start(&host, &["--json", "--fluentd", &fluentd.command]));
    write_and_rotate(&host, if is_shadowed { 3 } else { 1 });
    shadow.map(|shadow| finish(&host, shadow)).inspect(|(status, report)| assert_passes(*status, report));
    wait_until("all is forwarded", || sink.count() >= 3 * LINES);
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
    (files.collect(), sink.events().iter().map(|event| format!("{event:?}")).collect())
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
    planted_differences_are_named(&fluentd.command);
    a_busy_log_passes_unless_an_event_is_missing(&fluentd.command);
}

fn improvements_on_a_real_fluentd_are_named_and_pass() {
    let fluentd = Fluentd::from_env().unwrap();
    let improvements = only_real_differences_count(&fluentd.command)["improvements"].to_string();
    assert!(
        ["as a formula", "gives null", "not valid UTF-8"].iter().all(|row| improvements.contains(row)),
        "{improvements}"
    );
}

fn a_sample_is_compared_with_a_real_fluentd_up_to_its_last_record() {
    let fluentd = Fluentd::from_env().unwrap();
    let host = host(&Sink::start(), "");
    write_lines(&host, 0);
    let (is_same, printed) = host.command(&["try", "logs/app.log", "--against", &fluentd.command]);
    assert!(is_same && printed.ends_with(&format!("\n{LINES} events are the same\n")), "{printed}");
}

fn a_ruby_filter_runs_in_both_agents_only_if_it_is_allowed() {
    let fluentd = Fluentd::from_env().unwrap();
    let filter = "<filter app>\n@type noting\n</filter>\n";
    let host = Agent::new(&(tail("format none") + filter + "<match app>\n@type stdout\n</match>"));
    let code = "class Noting < Fluent::Plugin::Filter\nFluent::Plugin.register_filter('noting', self)\n\
                def filter(_, time, record)\nFile.write('notes', 'x', mode: 'a')\nrecord.merge('at' => time.to_f)\nend\nend";
    host.write("plugin/filter_noting.rb", format!("require 'fluent/plugin/filter'\n{code}"));
    for (flags, notes) in [(&[][..], ""), (&["--allow", "noting"], "xx")] {
        let shadow = start(&host, &[&["--json", "--fluentd", &fluentd.command], flags].concat());
        host.append("in.log", "line\n");
        let (status, report) = finish(&host, shadow);
        assert_eq!((status, &*text(&host, "notes")), (Some(0), notes), "{report}");
        assert_eq!(report["not_compared"].to_string().contains("--allow noting"), flags.is_empty());
    }
}
