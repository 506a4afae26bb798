//! The plugins in `plugins/`, in a real Fluentd. The conformance topic `ruby-plugins` has more such cases.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process};

use crate::setup::{assert_holds, dead_letters, received, route, signal_child, stop_after};
use crate::support::{Agent, FLUENTD, Fluentd, Signal, Sink, files_in, forward, free_port, tail, wait_until};

pub fn tests_of_any_version() -> crate::Tests {
    tests![
        the_main_kinds_run_in_the_old_api,
        chunks_that_fluentd_left_for_an_old_plugin_are_delivered,
        a_reload_takes_up_an_edited_plugin_file,
        a_constant_from_embedded_ruby_is_there_after_the_child_was_killed,
    ]
}

pub fn tests_of_v1() -> crate::Tests {
    tests![
        chunks_that_fluentd_left_in_a_plugins_format_are_delivered,
        fluentd_delivers_the_chunks_that_the_agent_left,
        events_from_stop_and_shutdown_are_delivered,
        a_batch_on_which_process_raises_goes_to_the_error_label,
        without_an_error_label_a_batch_on_which_process_raises_is_retried,
        a_ruby_secondary_gets_the_chunks_of_a_built_in_or_ruby_primary,
        a_gzip_chunk_is_read_as_events_as_text_and_as_it_is,
        a_record_on_which_format_raises_is_a_dead_letter,
    ]
}

const PLUGINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ruby/plugins");
/// While this file exists, the outputs that have a `down_file` raise.
const DOWN: &str = "down";
/// They then create this one.
const REFUSED: &str = "down.refused";

fn fluentd() -> Fluentd {
    Fluentd::from_env().unwrap_or_else(|| panic!("{FLUENTD} is not set"))
}

/// An agent that has a copy of the plugins of one API in its plugin folder.
pub fn with_plugins(api: &str, config: &str) -> Agent {
    let mut agent = Agent::new(config);
    agent.env.push((FLUENTD.into(), fluentd().command));
    let folder = Path::new(PLUGINS).join(api);
    for name in files_in(&folder) {
        agent.write(&format!("plugin/{name}"), fs::read(folder.join(&name)).unwrap());
    }
    agent
}

pub fn text(agent: &Agent, name: &str) -> String {
    String::from_utf8(agent.read(name)).unwrap()
}

/// Waits for these files, and stops the agent to see that nothing more is written to them.
#[track_caller]
fn stop_after_files(agent: &mut Agent, files: &[(&str, &str)]) {
    for (name, expected) in files {
        wait_until(&format!("{name} is written"), || agent.read(name).len() >= expected.len());
    }
    assert_eq!(agent.stop(), Some(0));
    files.iter().for_each(|(name, expected)| assert_eq!(text(agent, name), *expected, "{name}"));
}

/// Fluentd on its own, on the agent's configuration.
struct Alone(Child);

impl Alone {
    fn start(agent: &Agent) -> Self {
        let log = File::create(agent.path("fluentd.log")).unwrap();
        let mut program = fluentd().program();
        program.args(["--no-supervisor", "-p", "plugin", "-c", &agent.config_name]).current_dir(agent.dir());
        Self(program.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn stop(mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        wait_until("Fluentd has ended", || self.0.try_wait().unwrap().is_some());
    }
}

impl Drop for Alone {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn the_main_kinds_run_in_the_old_api() {
    let store =
        |kind: &str, more: &str| format!("<store>\ntype {kind}\npath {kind}\nflush_interval 0.1\n{more}\n</store>\n");
    let by_hour = "time_slice_format %Y%m%d%H\nutc";
    let config = [
        &tail("format timed\nseparator ;"),
        "<source>\ntype counter\ntag counted\ncount 2\n</source>\n",
        "<filter **>\ntype mark\n</filter>\n",
        "<match counted>\ntype direct\npath direct\n</match>\n",
        "<match app>\ntype copy\n",
        &store("lines", ""),
        &store("objects", ""),
        &store("slices", &format!("{by_hour}\nbuffer_type memory")),
        &store("file", &format!("{by_hour}\nappend true\nformat brief\nprefix >")),
        "</match>\n",
    ];
    let mut agent = with_plugins("v012", &config.concat());
    agent.write("in.log", "1709284500;a\n1709284501;b\n1709288100;c\n");
    agent.start();
    stop_after_files(
        &mut agent,
        &[
            ("direct", "counted 1 first\ncounted 2 first\n"),
            ("lines", "app|a first\napp|b first\napp|c first\n"),
            ("objects", "app 1709284500 a first\napp 1709284501 b first\napp 1709288100 c first\n"),
            ("slices.2024030109", "a first\nb first\n"),
            ("slices.2024030110", "c first\n"),
            ("file.2024030109.log", ">app 1709284500 a first\n>app 1709284501 b first\n"),
            ("file.2024030110.log", ">app 1709288100 c first\n"),
        ],
    );
}

/// An agent whose output `lines` has these parameters, and cannot deliver the two lines of `in.log`.
fn in_outage(api: &str, parameters: &str) -> Agent {
    let output = format!("<match app>\n@type lines\npath out\ndown_file {DOWN}\n{parameters}\n</match>\n");
    let agent = with_plugins(api, &(tail("format none") + &output));
    agent.write("in.log", "a\nb\n");
    agent.write(DOWN, "");
    agent
}

fn wait_for_refusal(agent: &Agent) {
    wait_until("the output has raised", || agent.path(REFUSED).exists());
}

/// After this, the lines can come only from the buffer.
fn end_outage(agent: &Agent) {
    [DOWN, "in.log"].iter().for_each(|name| fs::remove_file(agent.path(name)).unwrap());
}

fn take_over_from_fluentd(mut agent: Agent) {
    let alone = Alone::start(&agent);
    wait_for_refusal(&agent);
    alone.stop();
    end_outage(&agent);
    agent.start();
    stop_after_files(&mut agent, &[("out", "app|a\napp|b\n")]);
}

const FILE_BUFFER: &str = "<buffer tag>\n@type file\npath buffer\nflush_interval 0.1\n</buffer>";

fn chunks_that_fluentd_left_for_an_old_plugin_are_delivered() {
    take_over_from_fluentd(in_outage("v012", "buffer_type file\nbuffer_path buffer/lines\nflush_interval 0.1"));
}

fn chunks_that_fluentd_left_in_a_plugins_format_are_delivered() {
    take_over_from_fluentd(in_outage("v1", FILE_BUFFER));
}

fn fluentd_delivers_the_chunks_that_the_agent_left() {
    let mut agent = in_outage("v1", FILE_BUFFER);
    agent.start();
    wait_for_refusal(&agent);
    assert_eq!(agent.stop(), Some(0));
    end_outage(&agent);
    let alone = Alone::start(&agent);
    wait_until("Fluentd has written the chunk", || !agent.read("out").is_empty());
    alone.stop();
    assert_eq!(text(&agent, "out"), "app|a\napp|b\n");
}

fn a_reload_takes_up_an_edited_plugin_file() {
    let sink = Sink::start();
    let mut agent = with_plugins("v012", &route("<filter app>\n@type mark\n</filter>\n", &sink));
    let code = text(&agent, "plugin/filter_mark.rb");
    agent.write("in.log", "a\n");
    agent.start();
    sink.wait_for(1);
    agent.write("plugin/filter_mark.rb", code.clone() + "end\n");
    assert!(!agent.reload());
    agent.append("in.log", "b\n");
    sink.wait_for(2);
    agent.write("plugin/filter_mark.rb", code.replace("first", "second"));
    assert!(agent.reload());
    agent.append("in.log", "c\n");
    stop_after(&mut agent, &sink, &["a first", "b first", "c second"]);
}

fn a_constant_from_embedded_ruby_is_there_after_the_child_was_killed() {
    let sink = Sink::start();
    let filter =
        "<filter app>\n@type mark\n@id ruby\nconstant \"#{Object.const_set(:SITE, 'oslo'); 'SITE'}\"\n</filter>\n";
    let mut agent = with_plugins("v012", &route(filter, &sink));
    agent.write("in.log", "a\n");
    agent.start();
    sink.wait_for(1);
    signal_child(&agent, Signal::KILL);
    agent.wait_for_log("it is started again");
    agent.append("in.log", "b\n");
    stop_after(&mut agent, &sink, &["a oslo", "b oslo"]);
}

fn events_from_stop_and_shutdown_are_delivered() {
    let sink = Sink::start();
    let config = [
        "<source>\n@type parting\n@label @OUT\n</source>\n",
        "<filter app>\n@type parting\n</filter>\n",
        "<match app>\n@type parting\n@label @OUT\n</match>\n",
        "<match from.filter>\n@type relabel\n@label @OUT\n</match>\n",
        &format!("<label @OUT>\n{}</label>\n", forward("**", sink.port, "")),
    ];
    let mut agent = with_plugins("v1", &config.concat());
    agent.start();
    assert_eq!((sink.count(), agent.stop()), (0, Some(0)));
    sink.drain();
    let mut events = Vec::from_iter(sink.events().into_iter().map(|event| event.tag).zip(received(&sink)));
    events.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = ["filter", "input", "output"]
        .map(|kind| ["stop", "shutdown"].map(|phase| (format!("from.{kind}"), phase.to_owned())));
    assert_eq!(events, expected.concat());
}

fn start_direct_output_in_outage(more: &str) -> Agent {
    let output = format!("<match app>\n@type direct\npath out\ndown_file {DOWN}\n</match>\n");
    let mut agent = with_plugins("v1", &(tail("format none") + &output + more));
    agent.write("in.log", "a\nb\n");
    agent.write(DOWN, "");
    agent.start();
    wait_for_refusal(&agent);
    agent
}

fn a_batch_on_which_process_raises_goes_to_the_error_label() {
    let errors = Sink::start();
    let mut agent =
        start_direct_output_in_outage(&format!("<label @ERROR>\n{}</label>", forward("**", errors.port, "")));
    fs::remove_file(agent.path(DOWN)).unwrap();
    errors.wait_for(2);
    agent.append("in.log", "c\n");
    stop_after_files(&mut agent, &[("out", "c\n")]);
    assert_eq!(received(&errors), ["a", "b"]);
}

fn without_an_error_label_a_batch_on_which_process_raises_is_retried() {
    let mut agent = start_direct_output_in_outage("");
    agent.wait_for_log("the destination is down");
    fs::remove_file(agent.path(DOWN)).unwrap();
    agent.append("in.log", "c\n");
    // A failed batch is tried event by event, so one event overtakes another if the outage ends between the two.
    let sorted = |agent: &Agent| {
        let mut lines = Vec::from_iter(text(agent, "out").lines().map(String::from));
        lines.sort();
        lines
    };
    wait_until("three lines are written", || sorted(&agent).len() >= 3);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(sorted(&agent), ["a", "b", "c"]);
    assert_holds(&agent.log(), &["RuntimeError: the destination is down"]);
    assert_eq!(dead_letters(&agent), [""; 0]);
}

fn a_ruby_secondary_gets_the_chunks_of_a_built_in_or_ruby_primary() {
    let store = |primary: &str, path: &str| {
        format!(
            "<store>\n{primary}\n<buffer tag>\nflush_mode immediate\nretry_wait 0.05\nretry_max_times 2\n</buffer>\n\
             <secondary>\n@type records\npath {path}.${{tag}}\n</secondary>\n</store>\n"
        )
    };
    let port = free_port();
    let built_in = store(&format!("@type forward\n<server>\nhost 127.0.0.1\nport {port}\n</server>"), "built-in");
    let ruby = store(&format!("@type records\npath out\ndown_file {DOWN}"), "ruby");
    let config = format!("{}<match app>\n@type copy\n{built_in}{ruby}</match>\n", tail("format none"));
    let mut agent = with_plugins("v1", &config);
    agent.write("in.log", "a\nb\n");
    agent.write(DOWN, "");
    agent.start();
    stop_after_files(&mut agent, &[("built-in.app", "a\nb\n"), ("ruby.app", "a\nb\n"), ("out", "")]);
}

fn a_gzip_chunk_is_read_as_events_as_text_and_as_it_is() {
    let store = |kind: &str, path: &str| {
        let buffer = format!("<buffer>\n@type file\npath {path}.buffer\ncompress gzip\nflush_interval 1h\n</buffer>");
        format!("<store>\n@type {kind}\n@id {path}\npath {path}\n{buffer}\n</store>\n")
    };
    let stores = [store("records", "events"), store("lines", "text"), store("lines\nkeep_gzip true", "packed")];
    let mut agent =
        with_plugins("v1", &format!("{}<match app>\n@type copy\n{}</match>\n", tail("format none"), stores.concat()));
    agent.write("in.log", "a\n");
    agent.start();
    // Each batch is compressed by itself, so a chunk has several members.
    agent.wait_for_events("packed", 1);
    agent.append("in.log", "b\n");
    agent.wait_for_events("packed", 2);
    wait_until("the chunks are written", || {
        agent.signal(Signal::USR1);
        agent.report("packed")["events"]["delivered"] == 2
    });
    stop_after_files(&mut agent, &[("events", "a\nb\n"), ("text", "app|a\napp|b\n")]);
    let mut unpacked = String::new();
    flate2::read::MultiGzDecoder::new(&agent.read("packed")[..]).read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, "app|a\napp|b\n");
}

fn a_record_on_which_format_raises_is_a_dead_letter() {
    let output = "<match app>\n@type lines\npath out\n<buffer>\nflush_mode immediate\n</buffer>\n</match>\n";
    let mut agent = with_plugins("v1", &(tail("format none") + output));
    agent.write("in.log", "a\nb\nwith|bar\nc\nd\n");
    agent.start();
    stop_after_files(&mut agent, &[("out", "app|a\napp|b\napp|c\napp|d\n")]);
    assert_eq!(dead_letters(&agent), ["with|bar"]);
}
