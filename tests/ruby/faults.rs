//! Plugins that fail or misbehave, in a real Fluentd.

use std::fs;

use crate::real::{text, with_plugins};
use crate::setup::{assert_holds, checked, dead_letters, route, signal_child, stop_after};
use crate::support::{Agent, Signal, Sink, forward, tail, wait_until};

pub fn tests() -> crate::Tests {
    tests![
        refusals_that_protect_events_stay_refusals,
        a_password_that_the_plugin_does_not_declare_stays_out_of_its_error,
        a_record_on_which_process_raises_does_not_hold_up_later_ones,
        lines_that_kill_a_parser_are_kept_even_if_invalid_ones_are_not,
        a_stopped_child_costs_no_line_at_a_shutdown,
        a_filter_gets_the_event_that_it_emits_as_it_starts,
        events_from_format_are_emitted_once_if_another_record_raises,
        outputs_that_a_plugin_makes_later_are_flushed_at_a_shutdown,
        a_plugin_that_cannot_be_configured_after_a_restart_is_tried_again,
    ]
}

/// An agent with a plugin of the type `own`, whose class has this body.
fn with_own(kind: &str, body: &str, config: &str) -> Agent {
    let agent = with_plugins("v1", config);
    let prefix = if kind == "Output" { "out".into() } else { kind.to_lowercase() };
    let register = format!("Fluent::Plugin.register_{}('own', self)", kind.to_lowercase());
    agent.write(
        &format!("plugin/{prefix}_own.rb"),
        format!("class Own < Fluent::Plugin::{kind}\n{register}\n{body}\nend\n"),
    );
    agent
}

const FILTER: &str = "<filter app>\n@type own\n@id ruby\n</filter>\n";
const PARSE: &str = "def parse(text); exit! if text == 'fatal'; yield Fluent::Engine.now, { 'message' => text }; end";

fn refusals_that_protect_events_stay_refusals() {
    let security = "self_hostname a\nshared_key";
    let verifier = "<transport tls>\ninsecure true\nensure_fips false\ncert_verifier verify.rb\n</transport>";
    let record = "enable_ruby\n<record>\nn ${Zlib.crc32('a')}\n</record>";
    let agent = with_plugins("v1", "");
    agent.write("verify.rb", "proc { true }");
    for (config, cause) in [
        (format!("<source>\n@type forward\n<security>\n{security} ''\n</security>\n</source>"), "is empty"),
        (
            format!("<source>\n@type forward\n{verifier}\n<securty>\n{security} key\n</securty>\n</source>"),
            "`security`?",
        ),
        (format!("<filter>\n@type record_transformer\nremove_key card\n{record}\n</filter>"), "`remove_keys`?"),
        (forward("**", 1, "tls_verify_hostname true"), "nothing is encrypted"),
    ] {
        agent.configure(&config);
        assert_holds(&checked(&agent, "errors").concat(), &[cause]);
    }
}

fn a_password_that_the_plugin_does_not_declare_stays_out_of_its_error() {
    let body = "def configure(conf); raise \"no login with #{conf['password']}\"; end\ndef filter(*); end";
    let agent = with_own("Filter", body, "<filter>\n@type own\npassword Tr0ub4dor-3\n</filter>");
    let errors = checked(&agent, "errors").concat();
    assert!(errors.contains("no login with") && !errors.contains("Tr0ub4dor"), "{errors}");
}

fn a_record_on_which_process_raises_does_not_hold_up_later_ones() {
    let body = "def process(_, events)
        events.each { |_, record| record['message'] == 'bad' ? raise('no') : File.write('out', record['message'], mode: 'a') }
    end";
    let mut agent = with_own("Output", body, &(tail("format none") + "<match app>\n@type own\n</match>"));
    agent.write("in.log", "bad\na\nb\n");
    agent.start();
    wait_until("the others are written", || text(&agent, "out").len() >= 2);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!((text(&agent, "out"), dead_letters(&agent)), ("ab".into(), vec!["bad".to_owned()]));
}

fn lines_that_kill_a_parser_are_kept_even_if_invalid_ones_are_not() {
    let sink = Sink::start();
    let filter =
        "<filter app>\n@type parser\nkey_name message\nemit_invalid_record_to_error false\nformat own\n</filter>\n";
    let mut agent = with_own("Parser", PARSE, &route(filter, &sink));
    agent.write("in.log", "a\nfatal\n");
    agent.start();
    wait_until("the batch is given up", || agent.log().contains("has ended 3 times"));
    agent.append("in.log", "b\n");
    stop_after(&mut agent, &sink, &["b"]);
    assert_eq!(dead_letters(&agent), ["a", "fatal"]);
}

fn a_stopped_child_costs_no_line_at_a_shutdown() {
    let sink = Sink::start();
    let source = tail("format own").replace("@id in", "@id ruby");
    let mut agent = with_own("Parser", PARSE, &(source + &forward("**", sink.port, "")));
    agent.write("in.log", "a\n");
    agent.start();
    sink.wait_for(1);
    signal_child(&agent, Signal::STOP);
    agent.append("in.log", "b\n");
    assert_eq!(agent.stop(), Some(0));
    agent.start();
    stop_after(&mut agent, &sink, &["a", "b"]);
    assert_eq!(dead_letters(&agent), [""; 0]);
}

fn a_filter_gets_the_event_that_it_emits_as_it_starts() {
    let sink = Sink::start();
    let body = "def start; super; router.emit('app', Fluent::Engine.now, 'message' => 'hello'); end
        def filter(_, _, record); { 'message' => record['message'].upcase }; end";
    let mut agent = with_own("Filter", body, &route(FILTER, &sink));
    agent.start();
    stop_after(&mut agent, &sink, &["HELLO"]);
}

fn events_from_format_are_emitted_once_if_another_record_raises() {
    let sink = Sink::start();
    let body = "helpers :event_emitter
        def format(_, time, record); raise 'no' if record['message'] == 'bad'; router.emit('side', time, record); ''; end
        def write(_); end";
    let mut agent = with_own("Output", body, &route("<match app>\n@type own\n</match>\n", &sink));
    agent.write("in.log", "a\nb\nbad\nc\n");
    agent.start();
    stop_after(&mut agent, &sink, &["a", "b", "c"]);
}

fn outputs_that_a_plugin_makes_later_are_flushed_at_a_shutdown() {
    let body = "def process(tag, events)
        @output ||= Fluent::Plugin.new_output('lines').tap do |output|
          output.configure(Fluent::Config::Element.new('match', '', { 'path' => 'out' }, []))
          output.start
          output.after_start
        end
        @output.emit_events(tag, events)
        File.write('taken', '')
    end";
    let mut agent = with_own("Output", body, &(tail("format none") + "<match app>\n@type own\n</match>"));
    agent.write("in.log", "a\n");
    agent.start();
    wait_until("the line is in Fluentd's buffer", || agent.path("taken").exists());
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(text(&agent, "out"), "app|a\n");
}

fn a_plugin_that_cannot_be_configured_after_a_restart_is_tried_again() {
    let sink = Sink::start();
    let body = "def configure(_); super; File.read('table'); end\ndef filter(_, _, record); record; end";
    let mut agent = with_own("Filter", body, &route(FILTER, &sink));
    agent.write("table", "");
    agent.start();
    fs::remove_file(agent.path("table")).unwrap();
    signal_child(&agent, Signal::KILL);
    wait_until("the plugin has failed", || agent.log().contains("cannot start: Errno::ENOENT"));
    agent.write("in.log", "a\n");
    agent.write("table", "");
    stop_after(&mut agent, &sink, &["a"]);
}
