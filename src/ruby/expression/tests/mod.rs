//! Expressions against Ruby's own results, and what is refused or stopped.

mod against_ruby;
mod differences;
mod direct;
mod fuzz;
mod samples;

use super::*;
use crate::event::{Event, Record, Text, json};
use crate::testing::NOW;

const RECORD: &str = r#"{"s":"Hello, World","n":7,"none":null,"list":[3,1,2,1],"h":{"a":1,"b":null,"c":{"d":"x"}}}"#;

/// Each line of code with what Ruby made of it.
fn results() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("results.txt")
        .lines()
        .chain(include_str!("sampled.txt").lines())
        .filter_map(|line| line.split_once("  #=> "))
}

fn compile(code: &str) -> Result<Expression, ExpressionError> {
    Grammar::new(code, Scope::Record(&Prepared::default())).program()
}

/// Runs the code on the one event of these tests, and gives the result's `inspect`.
fn run(expression: &Expression, time_as: TimeAs) -> Result<String, Fault> {
    let mut packed = Vec::new();
    let mut workspace = Workspace::default();
    json::read(Text::new(RECORD.as_bytes()), &mut packed).unwrap();
    let event = Event { time: NOW, record: Record::new(&packed), bytes: &[] };
    let machine = workspace.start("a.b.c", event, time_as, expression.traits.mutates);
    let result = machine.run(expression)?;
    let text = machine.for_record(machine.inspect(result)?)?;
    packed_is_whole(machine, result);
    Ok(String::from_utf8_lossy(text).replace('\n', "\\n"))
}

fn packed_is_whole<'a>(machine: &Machine<'a>, result: object::Object<'a>) {
    let mut packed = Vec::new();
    if machine.encode(result, &mut packed).is_ok() {
        assert_eq!(crate::event::decode::value_length(&packed).ok(), Some(packed.len()));
    }
}

fn outcome(code: &str, time_as: TimeAs) -> String {
    match compile(code).map(|expression| run(&expression, time_as)) {
        Ok(Ok(text)) => text,
        Ok(Err(Fault::Raised(class, _))) => format!("raises {}", class.name()),
        Ok(Err(fault)) => format!("stopped: {fault}"),
        Err(error) => format!("refused: {error}"),
    }
}

#[test]
fn results_are_those_of_ruby() {
    let differences: Vec<_> = results()
        .map(|(code, wanted)| (code, wanted, outcome(code, TimeAs::Time)))
        .filter(|(_, wanted, found)| wanted != found)
        .map(|(code, wanted, found)| format!("{code}\n  Ruby: {wanted}\n  here: {found}"))
        .collect();
    assert!(results().count() > 200 && differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn an_event_time_passes_for_its_seconds() {
    let code = "[time.to_s, time + 1, time * 1000, time > 5, time.sec, time.nsec, Time.at(time).utc.iso8601(3)]";
    let wanted =
        r#"["1750000000", 1750000001, 1750000000000, true, 1750000000, 123456789, "2025-06-15T15:06:40.123Z"]"#;
    assert_eq!(outcome(code, TimeAs::EventTime), wanted);
}

#[test]
fn an_event_time_is_exact_as_a_rational_and_has_the_methods_of_its_seconds() {
    let code =
        "[(time.to_r * 1000).to_i, 1 + time, time.round(-9), time == 1750000000, time.to_json, time.getutc.year]";
    assert_eq!(
        outcome(code, TimeAs::EventTime),
        r#"[1750000000123, 1750000001, 2000000000, true, "1750000000", 2025]"#
    );
}

#[test]
fn appending_costs_by_what_is_appended() {
    let code = "(1..100_000).each_with_object('') { |_, out| out << ',' unless out.empty?; out << 'abcdefghi' }.size";
    assert_eq!(outcome(code, TimeAs::Time), "999999");
}

#[test]
fn a_computed_regex_is_compiled_once() {
    assert_eq!(outcome("(1..20_000).count { |n| n.to_s =~ /\\A#{n % 2}/ }", TimeAs::Time), "5556");
}

#[test]
fn the_hosts_file_names_loopback() {
    let code = "[Resolv.getname('127.0.0.1').start_with?('localhost'), Resolv.getaddress('127.0.0.1')]";
    assert_eq!(outcome(code, TimeAs::Time), r#"[true, "127.0.0.1"]"#);
    assert_eq!(outcome("Resolv.getname('no address')", TimeAs::Time), "raises Resolv::ResolvError");
}

#[test]
fn a_prepared_value_keeps_its_class() {
    let prepared =
        Prepared::new("@nets = %w[10.0.0.0/8].map { |net| IPAddr.new(net) }; @all = {a: [/l+/, 1..2]}; @s = 'x'")
            .unwrap();
    let code =
        "[@nets.any? { |net| net.include?('10.1.2.3') }, record['s'][@all[:a][0]], @all[:a].last, @s.dup << 'y']";
    let expression = Grammar::new(code, Scope::Record(&prepared)).program().unwrap();
    assert_eq!(run(&expression, TimeAs::EventTime).unwrap(), r#"[true, "ll", 1..2, "xy"]"#);
}

#[test]
fn a_prepared_value_cannot_change_or_lose_its_default() {
    let prepared = Prepared::new("@seen = {'a' => ['x']}").unwrap();
    for code in [
        "@seen['b'] = 1",
        "@seen['a'] << tag",
        "all = @seen; all['a'].first.upcase!",
        "@seen.values.first << 1",
        "all = @seen || {}; all['n'] = 1",
    ] {
        let refusal = Grammar::new(code, Scope::Record(&prepared)).program().err().unwrap();
        assert!(refusal.to_string().contains("changing a value"), "{code}: {refusal}");
    }
    assert!(Prepared::new("@counts = [Hash.new(0)]").is_err());
}

#[test]
fn a_refusal_names_the_construct() {
    for (code, named) in [
        ("tag.frobnicate", "`frobnicate` is outside the supported Ruby (at character 5"),
        ("tag.upcase(1, 2, 3)", "`upcase` with 3 argument(s)"),
        ("record.select", "no block"),
        ("eval(record['s'])", "`eval`"),
        ("system('true')", "`system`"),
        ("tag.send(:size)", "`send`"),
        ("`true`", "load"),
        ("while true do end", "`while`"),
        ("File.write('a', 'b')", "`File.write`"),
        ("File.read(record['s'])", "computed for each record"),
        ("File.open(\"a#{tag}\")", "computed for each record"),
        ("ENV['A'] = 'b'", "`=`"),
        ("use_nil", "`use_nil`"),
        ("[1, 2", "`]` is missing"),
        ("require 'openssl'", "built in"),
        ("tag.encode('UTF-7')", "`UTF-7`"),
        ("tag.force_encoding(Encoding::EMACS_MULE)", "`Encoding::EMACS_MULE`"),
        ("tag.encode('ASCII', xml: :text)", "`xml:`"),
        ("2.5.round(half: :even)", "`half:`"),
        ("JSON.parse(tag, max_nesting: 1)", "`max_nesting:`"),
        ("format('%a', 1.0)", "`%a`"),
        ("tag.match('(')", "invalid regex"),
        ("u = URI(tag); u.merge('a')", "`merge` of URI"),
        ("(1..9) % 2", "`%` of Range"),
        ("begin; 1; rescue Timeout::Error; 2; end", "`Timeout::Error`"),
        ("tag.split *['.']", "`*`"),
        ("tag_parts.each_with_index.map { |part| part }", "one parameter"),
        ("tag.encoding", "`encoding`"),
        ("next 1", "`next`"),
        ("tag_parts.each_slice(2).with_index { 1 }", "`with_index`"),
    ] {
        let found = outcome(code, TimeAs::Time);
        assert!(found.starts_with("refused") && found.contains(named), "{code}: {found}");
    }
}

#[test]
fn deep_code_is_refused() {
    for (open, close) in [("(", ")"), ("[", "]"), ("!", ""), ("\"#{", "}\""), ("", ".to_s"), ("", "+1"), ("a=", "")] {
        let nested = |depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
        assert!(compile(&nested(20)).is_ok(), "{open}{close}");
        assert!(outcome(&nested(100_000), TimeAs::Time).contains("nests deeper"), "{open}{close}");
    }
}

#[test]
fn no_rescue_gets_past_a_limit() {
    for (code, limit) in [
        ("'ab' * 10**12", "too much"),
        ("'a'.ljust(10**12)", "too much"),
        ("(1..10**12).to_a", "too much"),
        ("[][10**12] = 1", "too much"),
        ("time.iso8601(10**12)", "too much"),
        ("SecureRandom.hex(10**12)", "too much"),
        ("(1..64).inject('a') { |s, _| s + s }", "too much"),
        ("(1..64).each_with_object('a') { |_, s| s << s }", "too much"),
        ("(1..2000).map { |n| /a#{n}/ }", "too much"),
        ("3 ** 5000", "4,096 bits"),
        ("('9' * 5000).to_i", "4,096 bits"),
        ("'1e999999999'.to_r", "4,096 bits"),
        ("a = []; a << a; a.flatten", "too deep"),
        ("a = []; a << a; a.join", "too deep"),
        ("record['r'] = record; record.to_json", "too deep"),
    ] {
        let found = outcome(&format!("begin; {code}; rescue; 0; end"), TimeAs::Time);
        assert!(found.starts_with("stopped") && found.contains(limit), "{code}: {found}");
    }
}

#[test]
fn only_regular_files_of_a_bounded_size_are_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("two"), "a\nb\n").unwrap();
    std::fs::File::create(folder.path().join("large")).unwrap().set_len((16 << 20) + 1).unwrap();
    let load = |code: &str| {
        let code = code.replace("DIR", folder.path().to_str().unwrap());
        evaluate_at_load(&code, &mut |_| unreachable!()).map_err(|error| error.to_string())
    };
    let lines = load("File.open('DIR/two') { |f| [f.readline, f.read, f.gets] }");
    assert_eq!(lines, Ok(Loaded::Text(r#"["a\n", "b\n", nil]"#.into())));
    assert!(load("File.read('DIR/large')").unwrap_err().contains("larger than 16 MiB"));
    assert!(load("File.read('DIR')").unwrap_err().contains("not a regular file"));
    assert!(load("File.open('DIR/two', 'w')").unwrap_err().contains("only to read"));
}

fn evaluate_at_load(
    source: &str,
    run_command: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<Loaded, ExpressionError> {
    evaluate_in_worker(source, 0, run_command)
}
