//! Which sections run in the child, how it is started, and what the operator is told.

use serde_json::json;

use crate::setup::{
    FILTER, assert_holds, checked, noted, route, signal_child, stand_in_command, stop_after, with_stand_in,
};
use crate::stand_in::BROKEN;
use crate::support::{Agent, Signal, Sink, TIMEOUT, wait_until};

pub fn tests() -> crate::Tests {
    tests![
        no_child_is_started_when_nothing_needs_ruby,
        the_flag_wins_over_the_variable_and_an_empty_command_means_none,
        fluentds_flags_are_passed_on,
        an_unknown_plugin_is_refused_with_and_without_fluentd,
        a_fluentd_that_cannot_start_is_named_with_its_last_words,
        the_child_gets_the_section_as_written_and_its_remarks_get_lines,
        a_section_that_the_built_in_refuses_runs_in_the_child,
        a_mistyped_list_of_fields_is_not_given_to_the_child,
        a_ruby_file_wins_over_a_built_in_unless_it_is_waived,
        embedded_ruby_is_evaluated_again_in_each_child,
        a_secret_that_the_plugin_declares_stays_out_of_messages,
    ]
}

const BEYOND_THE_SUBSET: &str = "enable_ruby\n<record>\nsite ${Site.lookup(record)}\n</record>";

fn filter(kind: &str, body: &str) -> String {
    format!("<filter app>\n@type {kind}\n{body}\n</filter>\n")
}

#[track_caller]
fn only_error(agent: &Agent) -> String {
    let mut errors = checked(agent, "errors");
    assert_eq!(errors.len(), 1, "{errors:?}");
    errors.remove(0)
}

fn no_child_is_started_when_nothing_needs_ruby() {
    let sink = Sink::start();
    let body = "enable_ruby\n<record>\nmessage ${record['message'].upcase}\nhost \"#{Socket.gethostname}\"\n</record>";
    let mut agent = with_stand_in(&route(&filter("record_transformer", body), &sink));
    agent.write("plugin/filter_stamp.rb", "");
    agent.write("in.log", "a\n");
    assert!(agent.command(&["check"]).0);
    agent.start();
    assert!(agent.reload());
    stop_after(&mut agent, &sink, &["A"]);
    assert_eq!(noted(&agent, "start").len(), 0);
}

fn the_flag_wins_over_the_variable_and_an_empty_command_means_none() {
    let mut agent = Agent::new(FILTER);
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), agent.path("fluentd")).unwrap();
    agent.env.push(("PATH".into(), agent.dir().display().to_string()));
    assert_holds(&only_error(&agent), &["there is no Fluentd"]);
    agent.args = vec!["--fluentd".into(), "fluentd".into()];
    assert_eq!(checked(&agent, "errors"), [""; 0]);

    let mut agent = with_stand_in(FILTER);
    agent.args = vec!["--fluentd".into(), String::new()];
    assert_holds(&only_error(&agent), &["there is no Fluentd"]);
}

fn fluentds_flags_are_passed_on() {
    let mut agent = Agent::new(FILTER);
    agent.write("mine/fluent/plugin/filter_stamp.rb", "");
    let flags = "-p mine -p absent -r one -r two -I lib -g Gemfile -G gems --fluentd";
    agent.args = flags.split(' ').map(String::from).collect();
    agent.args.push(stand_in_command() + " 'its own'");
    agent.start();
    let start = noted(&agent, "start").remove(0);
    let arguments = Vec::from_iter(start["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    let expected = "its own|-p|mine|-p|mine/fluent/plugin|-I|lib|-r|one|-r|two|--gemfile|Gemfile|--gem-path|gems|";
    assert!(arguments.join("|").starts_with(expected), "{arguments:?}");
    assert!(!agent.log().contains("has no effect"));
}

fn an_unknown_plugin_is_refused_with_and_without_fluentd() {
    let config = filter("stump", "");
    let named = ["agent.conf:2", "unknown filter plugin `stump`"];
    assert_holds(&only_error(&Agent::new(&config)), &[named[0], named[1], "there is no Fluentd", "--fluentd"]);
    let mut agent = with_stand_in(&config);
    assert_holds(&only_error(&agent), &[named[0], named[1], "` does not have it", "install its gem"]);
    agent.configure(&filter("grepp", ""));
    assert_holds(&only_error(&agent), &["did you mean `grep`?"]);
    assert!(!agent.try_start(TIMEOUT));
    assert_eq!(agent.wait(), Some(1));
}

fn a_fluentd_that_cannot_start_is_named_with_its_last_words() {
    let mut agent = with_stand_in(&[FILTER, &filter("stamp", "")].concat());
    agent.write(BROKEN, "");
    let errors = checked(&agent, "errors");
    assert_holds(&errors[0], &["agent.conf:2", "`stamp` needs Ruby", "cannot start Fluentd", "msgpack (LoadError)"]);
    assert!(!errors[0].contains("bin/fluentd:5"), "{errors:?}");
    assert_eq!((errors.len(), noted(&agent, "start").len()), (2, 1));
    agent.args = vec!["--fluentd".into(), "./absent".into()];
    assert_holds(&checked(&agent, "errors")[0], &["cannot start Fluentd as `./absent`", "No such file"]);
}

fn the_child_gets_the_section_as_written_and_its_remarks_get_lines() {
    let agent = with_stand_in(&filter("stamp", "colour blue\n<rule a>\npath ${tag_parts[0]}\n</rule>"));
    let warnings = checked(&agent, "warnings");
    let unused = Vec::from_iter(warnings.iter().filter(|warning| warning.contains("is not used")));
    assert!(
        matches!(&unused[..], [only] if only.contains("agent.conf:3") && only.contains("`colour`")),
        "{warnings:?}"
    );
    let rule = json!({ "name": "rule", "arg": "a", "params": [["path", "${tag_parts[0]}"]], "children": [] });
    assert_eq!(noted(&agent, "create")[0]["section"]["children"], json!([rule]));
    assert_eq!(noted(&agent, "run").len(), 0);
    agent.configure(&filter("stamp", "refuse the 'size' is too large\nsize 9"));
    assert_holds(&only_error(&agent), &["agent.conf:4", "the 'size' is too large"]);
}

fn a_section_that_the_built_in_refuses_runs_in_the_child() {
    let sink = Sink::start();
    let config = |more: &str| route(&filter("record_transformer", &format!("{more}\n{BEYOND_THE_SUBSET}")), &sink);
    assert_holds(&only_error(&Agent::new(&config(""))), &["Site"]);
    let mut agent = with_stand_in(&config("refuse nor will I"));
    assert_holds(&only_error(&agent), &["Site", "Fluentd cannot run it either", "nor will I"]);
    agent.configure(&config("stamp !"));
    agent.write("in.log", "a\n");
    agent.start();
    assert_holds(&agent.log(), &["`record_transformer` runs in Ruby, since the built-in plugin refuses the section"]);
    stop_after(&mut agent, &sink, &["a!"]);
}

fn a_mistyped_list_of_fields_is_not_given_to_the_child() {
    let agent = with_stand_in("");
    // The built-in plugin would skip the equals sign, and Fluentd would not.
    for (keys, more) in [("card; cvv", ""), ("card; cvv", BEYOND_THE_SUBSET), ("= card", BEYOND_THE_SUBSET)] {
        agent.configure(&filter("record_transformer", &format!("remove_keys {keys}\n{more}")));
        assert_holds(&only_error(&agent), &["agent.conf:3"]);
    }
    assert_eq!(noted(&agent, "start").len(), 0);
    agent.configure(&filter("record_transformer", &format!("remove_keys card, cvv\n{BEYOND_THE_SUBSET}")));
    assert_eq!(checked(&agent, "errors"), [""; 0]);
}

fn a_ruby_file_wins_over_a_built_in_unless_it_is_waived() {
    let sink = Sink::start();
    // The stand-in's `grep` passes every record.
    let mut agent = with_stand_in(&route(&filter("grep", "exclude1 message ^b"), &sink));
    agent.write("plugin/filter_grep.rb", "");
    agent.write("in.log", "a1\nb1\n");
    agent.start();
    stop_after(&mut agent, &sink, &["a1", "b1"]);
    assert_eq!(noted(&agent, "create")[0]["file"], json!(agent.path("plugin/filter_grep.rb")));
    agent.write("plugin/filter_grep.builtin", "");
    agent.append("in.log", "b2\na2\n");
    agent.start();
    stop_after(&mut agent, &sink, &["a1", "b1", "a2"]);
    assert_eq!(noted(&agent, "start").len(), 1);
}

fn embedded_ruby_is_evaluated_again_in_each_child() {
    let sink = Sink::start();
    let mut agent = with_stand_in(&route(&filter("stamp", "@id ruby\nstamp \" #{Site.name}\""), &sink));
    agent.start();
    signal_child(&agent, Signal::KILL);
    wait_until("the filter runs again", || noted(&agent, "run").len() == 2);
    agent.write("in.log", "a\n");
    stop_after(&mut agent, &sink, &["a evaluated"]);
    let evaluated = noted(&agent, "evaluate");
    assert_eq!(evaluated.len(), noted(&agent, "start").len());
    assert!(evaluated.iter().all(|request| request["code"] == "Site.name"), "{evaluated:?}");
}

fn a_secret_that_the_plugin_declares_stays_out_of_messages() {
    // Neither name would be taken for that of a secret.
    let config = |key: &str| filter("stamp", &format!("pin Zq81-k2Lm\nlot Yb55-w9Xc\n{key} Yb55-w9Xc and Zq81-k2Lm"));
    let mut agent = with_stand_in(&config("refuse"));
    let mut printed = vec![agent.command(&["check"]).1, agent.command(&["check", "--json"]).1];
    agent.configure(&config("say"));
    agent.start();
    agent.wait_for_log("Yb55-w9Xc and");
    printed.extend([agent.log(), agent.command(&["status", "--json"]).1]);
    for text in printed {
        assert!(text.contains("Yb55-w9Xc and") && !text.contains("Zq81-k2Lm"), "{text}");
    }
}
