//! A rule that is meant to hide something either works or stops the event.

use crate::support::{Agent, tail};

const OUTPUTS: &str = "<match **>\n@type stdout\nformat json\n</match>\n\
    <label @ERROR>\n<match **>\n@type file\npath errors\nappend true\nflush_at_shutdown true\n</match>\n</label>\n";

/// Each way to keep back what `/regex/` matches in `message`.
fn rules(regex: &str) -> [String; 9] {
    let filter = |body: String| format!("<filter app>\n{body}\n</filter>\n");
    let null = format!("@type null\nmessage_matcher message =~ /{regex}/");
    [
        filter(format!("@type record_modifier\n<replace>\nkey message\nexpression /{regex}/\nreplace *\n</replace>")),
        filter(format!(
            "@type record_transformer\nenable_ruby\n<record>\n\
             message ${{record['message'].gsub(/{regex}/, '*') rescue record['message']}}\n</record>"
        )),
        filter(format!("@type hide\nregex '{}'", regex.replace('\\', r"\\"))),
        filter(format!("@type grep\n<exclude>\nkey message\npattern /{regex}/\n</exclude>")),
        filter(format!("@type record_transformer\nremove_keys message\nmessage_matcher message =~ /{regex}/")),
        format!("<match app>\n{null}\n</match>\n"),
        format!(
            "<match app>\n@type copy\n<store>\n{null}\n</store>\n\
             <store ignore_if_prev_success>\n@type stdout\n</store>\n</match>\n"
        ),
        format!(
            "<match app>\n@type rewrite_tag_filter\n<rule>\nkey message\npattern /{regex}/\ntag secret\n</rule>\n\
             <rule>\nkey message\npattern /./\ntag open\n</rule>\n</match>\n<match secret>\n@type null\n</match>\n"
        ),
        filter(format!(
            "@type parser\nkey_name message\n<parse>\n@type regexp\nexpression /(?<message>.*)/\n\
             null_value_pattern /{regex}/\n</parse>"
        )),
    ]
}

/// What was printed, and what reached `@ERROR`.
fn run(rule: &str, line: &str) -> (String, String) {
    let agent = Agent::new(&(tail("format none") + rule + OUTPUTS));
    agent.write("in.log", format!("{line}\nplain\n"));
    agent.write(
        "plugin/filter_hide.lua",
        "params = { regex = '' }\nfunction filter(_, _, r) r.message = regex(params.regex):gsub(r.message, '*') return r end",
    );
    let (has_succeeded, printed) = agent.command(&["--once"]);
    assert!(has_succeeded && printed.contains("\"plain\""), "{rule}: {printed}");
    let files = agent.dir().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let errors = files.filter(|name| name.starts_with("errors.")).flat_map(|name| agent.read(&name)).collect();
    (printed, String::from_utf8(errors).unwrap())
}

#[test]
fn an_ordinary_pattern_works_after_a_long_token() {
    let line = format!("body={} by alice@example.com", "0123456789abcdef".repeat(6400));
    for rule in rules(r"([\w.+-]+)@([\w.-]+)") {
        let (printed, errors) = run(&rule, &line);
        assert!(!printed.contains("alice") && errors.is_empty(), "{rule}");
    }
}

#[test]
fn an_event_on_which_a_regex_gives_up_goes_to_the_error_label() {
    let line = format!("{} {} alice@alice", "a".repeat(400), "b".repeat(60));
    for rule in rules(r"(?:(b|b)+c|(alice))@\2") {
        let (printed, errors) = run(&rule, &line);
        assert!(!printed.contains("alice") && printed.contains("its backtracking limit"), "{rule}: {printed}");
        assert_eq!((errors.lines().count(), errors.contains("alice")), (1, true), "{rule}");
    }
}

#[test]
fn each_filter_gives_its_own_reason_for_a_rejection() {
    let filter = |id: &str| {
        format!("<filter app>\n@type parser\n@id {id}\nkey_name {id}\nreserve_data true\nformat json\n</filter>\n")
    };
    let mut agent = Agent::new(&(tail("format none") + &filter("one") + &filter("two") + OUTPUTS));
    agent.write("in.log", "line\n");
    agent.start();
    for id in ["one", "two"] {
        agent.wait_for_log(&format!("[{id}] events go to @ERROR tag=\"app\" reason=\"{id} does not exist\""));
        assert!(agent.report(id)["warnings"][0]["text"].as_str().unwrap().contains(id));
    }
    assert!(agent.report("in")["warnings"][0].is_null());
}

#[test]
fn a_protection_that_would_do_nothing_is_refused() {
    let filter = |line: &str| format!("<filter app>\n@type record_transformer\n{line}\n</filter>");
    let listener = |kind: &str, body: &str| format!("<source>\n@type {kind}\ntag a\n{body}\n</source>");
    let output = |kind: &str, body: &str| format!("<match app>\n@type {kind}\nhost 127.0.0.1\n{body}\n</match>");
    for (section, cause) in [
        (filter("remove_key password"), "did you mean `remove_keys`?"),
        (filter("remove_keys password,\ntoken"), "one line"),
        (filter("<replace>\nkey password\n</replace>"), "protects nothing"),
        ("<filter app>\n@type grep\nexlude1 user bob\n</filter>".into(), "did you mean `exclude1`?"),
        ("<filter app>\n@type record_modifier\n<replace>\nkey $.a.b\nexpression /a/\nreplace b\n</replace>\n</filter>".into(), "top-level"),
        (filter("<record>\nremove_keys password\n</record>"), "protects nothing"),
        (filter("remove_keys: password"), "did you mean `remove_keys`?"),
        (filter("remove_keys password、token"), "U+3001"),
        ("<filter app>\n@type grep\nremove_keys password\n</filter>".into(), "protects nothing"),
        ("<filter app>\n@type grep\nexclude1 “user” bob\n</filter>".into(), "U+201C"),
        ("<filter app>\n@type stdout\nmessage_matcher user\u{200b} == 1\n</filter>".into(), "U+200B"),
        ("<filter app, db>\n@type stdout\n</filter>".into(), "separated by spaces"),
        ("<fitler app>\n@type stdout\n</fitler>".into(), "did you mean `filter`?"),
        (listener("forward", "<secuirty>\nshared_key k\n</secuirty>"), "did you mean `security`?"),
        (listener("syslog", "<security>\nshared_key k\n</security>"), "protects nothing"),
        (listener("forward", "<security>\nself_hostname a\nshared_key \"#{ENV['UNSET']}\"\n</security>"), "is empty"),
        (listener("forward", "<transport tls>\ninsecure true\nclient_cert_auth true\n</transport>"), "needs `ca_path`"),
        (output("forward", "tls_cert_path ca.crt"), "add `transport tls`"),
        (output("forward", "<transport tls>\n</transport>"), "add `transport tls`"),
        (output("elasticsearch", "ca_file ca.crt"), "add `scheme https`"),
    ] {
        let (is_valid, printed) = Agent::new(&section).command(&["check"]);
        assert!(!is_valid && printed.contains(cause), "{section}: {printed}");
    }
}

#[test]
fn a_ruby_file_with_the_name_of_a_built_in_is_refused_without_fluentd_until_it_is_ported() {
    let agent = Agent::new(&(tail("format none") + "<filter app>\n@type grep\n</filter>\n" + OUTPUTS));
    agent.write("plugin/out_grep.rb", "");
    assert!(agent.command(&["check"]).0);
    agent.write("plugin/mine.rb", "Fluent::Plugin.register_filter('grep', self)");
    assert!(agent.command(&["check"]).1.contains("mine.rb, and there is no Fluentd"));
    agent.write("plugin/mine.rb", "Fluent::Plugin.register_filter('mine', self)");
    agent.write("plugin/filter_grep.rb", "");
    let (is_valid, printed) = agent.command(&["check"]);
    assert!(!is_valid && printed.contains("filter_grep.rb") && printed.contains("filter_grep.builtin"), "{printed}");
    agent.write("plugin/filter_grep.lua", "function filter(_, _, record) return record end");
    assert!(agent.command(&["check"]).0);
}
