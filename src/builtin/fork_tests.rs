//! A fork of each built-in parser and filter gives the results of its original.

use serde_json::json;

use crate::event::{Guarantee, Receipt, Text};
use crate::plugin::{Filter, Filtered, Parsed, Parser, Reading};
use crate::testing::{NOW, Rig, TAG, entries, records};

const ACCESS: &str = r#"192.0.2.1 - é [05/Mar/2024:19:00:00 +0900] "GET /a HTTP/1.1" 200 51 "-" "b""#;

/// The outcome, and the encoded events by tag.
fn parsed(parser: &mut dyn Parser, text: &[u8]) -> (bool, Vec<(String, Vec<u8>)>) {
    let mut out = Parsed::new(TAG.into(), NOW);
    let is_parsed = parser.parse(Text::new(text), &mut out).is_ok();
    (is_parsed, out.into_parts().map(|(tag, entries)| (tag.to_string(), entries.bytes().to_vec())).collect())
}

#[test]
fn a_fork_of_a_parser_gives_the_same_events() {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("s.json"), r#"{"s": {"fields": ["a", "b"], "logstore": "x"}}"#).unwrap();
    for (body, sample) in [
        ("apache", ACCESS.as_bytes()),
        ("apache2", ACCESS.as_bytes()),
        ("apache_error", b"[Tue Mar 05 19:00:01.000200 2024] [a:error] [pid 8] [client c] b"),
        ("csv\nkeys a,b\ntypes a:integer", b"1,\"x\"\"y\""),
        ("grok\ngrok_pattern ^(?<a>.)%{GREEDYDATA:b}\ngrok_name_key name", "é日".as_bytes()),
        ("json\nnull_value_pattern ^-$", br#"{"time": 1700000000.5, "a": "-"}"#),
        ("ltsv\ndelimiter_pattern /;./", "a:1;éb:2".as_bytes()),
        ("msgpack", b"\x81\xa1a\x01"),
        (
            "multi_format\nformat_key f\n<pattern>\nformat json\n</pattern>\n<pattern>\nformat /^(?<a>..)/\n</pattern>",
            "é日".as_bytes(),
        ),
        ("multiline\nformat_firstline /^a/\nformat1 /^a=(?<a>.)/", "a=é\nrest\n".as_bytes()),
        ("multiline_grok\nmultiline_start_regexp /^a/\ngrok_pattern %{GREEDYDATA:a}", b"a\nb"),
        ("nginx\ntypes code:integer", ACCESS.as_bytes()),
        ("none", b"a"),
        ("none_with_hostname\nhostname h", b"a"),
        ("psv_schema\nschema_path {DIR}/s.json", b"s|1|2"),
        ("regexp\nexpression /(?<a>.)/", "é".as_bytes()),
        ("syslog\nwith_priority true", b"<13>Mar  5 10:00:00 h i[1]: hi"),
        ("tsv\nkeys a,b", b"1\t2"),
    ] {
        for is_adapted in [false, true] {
            let mut original: Box<dyn Parser> = rig.build(&format!("@type {body}")).unwrap();
            original.adapt(Reading {
                by_byte: is_adapted,
                keeps_unmatched: is_adapted,
                keeps_tag: is_adapted,
                ..Reading::default()
            });
            let mut fork = original.fork().and_then(|fork| fork.fork()).expect(body);
            assert_eq!(fork.framing(), original.framing(), "{body}");
            assert!(parsed(&mut *fork, sample).0, "{body}");
            for text in [sample, b"?", sample] {
                assert_eq!(parsed(&mut *fork, text), parsed(&mut *original, text), "{body}");
            }
        }
    }
}

#[test]
fn a_fork_of_a_filter_passes_and_rejects_the_same_events() {
    let rig = Rig::new();
    let input = entries(&[json!({"a": "x=1", "n": 2}), json!({"a": "y", "n": 0}), json!({"n": 1})]);
    let filtered = |filter: &mut dyn Filter, tag: &str| {
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        filter.filter(&tag.into(), &input, &mut out);
        (records(&out.entries), out.rejected.map(|(entries, reason)| (records(&entries), reason)))
    };
    for body in [
        "grep\n<regexp>\nkey a\npattern /x/\n</regexp>",
        "parser\nkey_name a\ninject_key_prefix p\n<parse>\n@type regexp\nexpression /=(?<v>.)/\n</parse>",
        "record_transformer\nenable_ruby\nremove_keys n\n<record>\nt ${tag}\nq ${4 / record['n']}\n</record>",
        "record_modifier\nprepare_value @seen = []\n<record>\ns ${(@seen + [tag]).size}\n</record>\n\
         <replace>\nkey a\nexpression /x/\nreplace z\n</replace>",
    ] {
        let mut original: Box<dyn Filter> = rig.build(&format!("@type {body}")).unwrap();
        let first = filtered(&mut *original, "one");
        assert!(!first.0.is_empty() && first.0 != records(&input), "{body}");
        let mut fork = original.fork().expect(body);
        assert_eq!(filtered(&mut *fork, "two"), filtered(&mut *original, "two"), "{body}");
        assert_eq!(filtered(&mut *fork, "one"), first, "{body}");
    }
}

#[test]
fn a_filter_that_holds_events_or_prints_them_has_no_forks() {
    let rig = Rig::new();
    let waiting = "parser\nkey_name a\n<parse>\n@type psv_schema\nschema_path {DIR}/missing.json\n</parse>";
    for body in ["concat\nkey a\nn_lines 2", "stdout", "throttle", waiting] {
        assert!(rig.build::<Box<dyn Filter>>(&format!("@type {body}")).unwrap().fork().is_none(), "{body}");
    }
}
