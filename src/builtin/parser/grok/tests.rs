//! Patterns, their expansion and their fields.

use serde_json::json;

use super::*;
use crate::testing::{NOW, Rig, TAG, parse, records};

#[test]
fn every_standard_pattern_runs_on_the_engine() {
    let library = PatternLibrary::standard();
    let patterns = standard::patterns();
    let refused = patterns.iter().filter_map(|(name, pattern)| {
        let compiled = library
            .expand(pattern)
            .and_then(|expansion| Regex::new(&expansion.source, Flags::default()).map_err(|error| error.reason));
        Some((name, compiled.err()?))
    });
    assert_eq!(Vec::from_iter(refused), []);
}

#[test]
fn an_access_log_gives_logstashs_fields() {
    let line = r#"192.0.2.1 - ann [05/Mar/2024:19:00:00 +0900] "GET /é HTTP/1.1" 200 51 "-" "curl""#;
    let body = "@type grok\ngrok_pattern %{COMBINEDAPACHELOG}\ntime_key timestamp\ntime_format %d/%b/%Y:%H:%M:%S %z\ntypes bytes:integer";
    let record = json!({"clientip": "192.0.2.1", "ident": "-", "auth": "ann", "verb": "GET", "request": "/é",
        "httpversion": "1.1", "response": "200", "bytes": 51, "referrer": "\"-\"", "agent": "\"curl\""});
    assert_eq!(parse(body, line), Ok(vec![(EventTime::new(1_709_632_800, 0), record)]));
}

#[test]
fn patterns_are_tried_in_turn_with_their_own_types_and_times() {
    let body = "@type grok\ngrok_name_key by\ngrok_failure_key failure\ntime_format %s\n\
                <grok>\nname sizes\npattern ^%{INT:[a][n]:int} %{NOTSPACE:list:array:;} %{WORD:a:b}$\n</grok>\n\
                <grok>\npattern ^at %{INT:when}%{,2}\ntime_key when\n</grok>";
    let event = |time, record| Ok(vec![(time, record)]);
    assert_eq!(parse(body, "7 a;b c"), event(NOW, json!({"a.n": 7, "list": ["a", "b"], "a:b": "c", "by": "sizes"})));
    assert_eq!(parse(body, "at 9%%"), event(EventTime::new(9, 0), json!({"by": 1})));
    assert_eq!(parse(body, "?"), event(NOW, json!({"message": "?", "failure": "No grok pattern matched"})));
}

#[test]
fn custom_patterns_are_read_however_they_were_saved() {
    let rig = Rig::new();
    std::fs::write(
        rig.folder.path().join("own"),
        "\u{feff}ID\t[a-z]%{INT}\r\n\r\n# why\r\n  ENTRY %{ID:id} %{GREEDYDATA:rest}\r\n",
    )
    .unwrap();
    let body = "@type multiline_grok\ncustom_pattern_path {DIR}\ngrok_pattern %{ENTRY}\nmultiline_start_regexp /^\\w/";
    let (mut parser, mut out) = (rig.build::<Box<dyn Parser>>(body).unwrap(), Parsed::new(TAG.into(), NOW));
    assert_eq!((parser.framing(), parser.starts_record(" b".into())), (Framing::FirstLine, false));
    parser.parse("a1 x\n b".into(), &mut out).unwrap();
    assert_eq!(records(&out.entries), [json!({"id": "a1", "rest": "x\n b"})]);
}

#[test]
fn a_blank_at_the_end_of_a_pattern_counts_and_is_pointed_out() {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("own"), "A a\rB b \r").unwrap();
    let body = "@type grok\ncustom_pattern_path {DIR}/own\ngrok_pattern %{A:a}%{B:b}";
    assert_eq!(rig.parse(body, "ab c").unwrap()[0].1, json!({"a": "a", "b": "b "}));
    assert!(matches!(&rig.warnings()[..], [only] if only.contains("own:2: `B` ends with white space")));
}

#[test]
fn what_cannot_be_expanded_is_refused_with_its_cause() {
    let rig = Rig::new();
    let doubling = String::from_iter((0..60).map(|n| format!("P{n} %{{P{0}}}%{{P{0}}}\n", n + 1)));
    std::fs::write(rig.folder.path().join("own"), doubling + "P60 a\nLOOP %{LOOP}\n").unwrap();
    for (more, cause) in [
        ("grok_pattern %{NUMBR:a}", "no grok pattern `NUMBR`; did you mean `NUMBER`"),
        ("grok_pattern %{LOOP:a}", "refers to itself"),
        ("grok_pattern %{P0:a}", "beyond 1 MiB"),
        ("grok_pattern (%{INT:a}", "invalid pattern"),
        ("grok_pattern %{INT:a}\ngrok_pattern_series ecs-v1", "`grok_pattern_series` is not supported"),
        ("", "needs a `grok_pattern`"),
    ] {
        let refusal = rig.refusal::<Box<dyn Parser>>(&format!("@type grok\ncustom_pattern_path {{DIR}}/own\n{more}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

/// Each line of the file has a pattern's name, a generated text, and the record that the gem made of it.
#[test]
fn the_standard_patterns_give_the_records_of_the_gem() {
    let rig = Rig::new();
    let differences = include_str!("../../../../tests/fixtures/grok.jsonl").lines().filter_map(|line| {
        let (name, text, expected): (String, String, serde_json::Value) = serde_json::from_str(line).unwrap();
        let events = rig.parse(&format!("@type grok\ngrok_pattern ^%{{{name}:all}}$\ntime_key none"), &text).unwrap();
        let mut record = events[0].1.clone();
        record.as_object_mut().unwrap().shift_remove("all");
        // The text of a record shows the order of its fields too.
        let [record, expected] = [record, expected].map(|record| record.to_string());
        (record != expected).then(|| format!("{name}: {record}, not {expected}"))
    });
    assert_eq!(Vec::from_iter(differences), [""; 0]);
}
