//! Both filters, driven through their configuration.

use serde_json::{Value as Json, json};

use crate::config;
use crate::event::{EventTime, Guarantee, MAX_DEPTH, Receipt};
use crate::plugin::{Filter, Filtered, Plugin, Setup};
use crate::testing::{NOW, Rig, TAG, entries, filter, records};

fn section(kind: &str, params: &str, record: &str) -> String {
    format!("@type record_{kind}\n{params}\n<record>\n{record}\n</record>")
}

/// As text, since the order of the fields counts.
fn edited(kind: &str, params: &str, record: &str, input: Json) -> String {
    let (passed, rejected) = filter(&section(kind, params, record), &[input]);
    assert!(rejected.is_empty(), "{record}");
    passed[0].to_string()
}

fn run(filter: &mut dyn Filter, tag: &str, input: &[Json]) -> Filtered {
    let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
    filter.filter(&tag.into(), &entries(input), &mut out);
    out
}

#[test]
fn merging_agrees_with_an_ordered_map_on_random_records() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut names = |most| (0..random.usize(..most)).map(|_| format!("k{}", random.u8(..30))).collect::<Vec<_>>();
        let (set, removed) = (names(6), names(4));
        let input: Vec<Json> = (0..5).map(|n| names(40).into_iter().map(|name| (name, json!([n]))).collect()).collect();
        let lines: String = set.iter().map(|name| format!("{name} new\n")).collect();
        let output = filter(&section("transformer", &format!("remove_keys {}", json!(removed)), &lines), &input).0;
        assert_eq!(output.len(), input.len());
        for (record, output) in input.iter().zip(output) {
            let mut expected = record.as_object().unwrap().clone();
            expected.extend(set.iter().map(|name| (name.clone(), json!("new"))));
            expected.retain(|name, _| !removed.contains(name));
            assert_eq!(output.to_string(), Json::from(expected).to_string());
        }
    }
}

#[test]
fn the_transformer_sees_the_record_as_it_came() {
    for (params, record, expected) in [
        ("", "a new\nc ${record[\"a\"]}", r#"{"a":"new","b":{"x":2},"c":1}"#),
        ("auto_typecast false\nremove_keys $.b.x", "a ${record[\"a\"]}", r#"{"a":"1","b":{}}"#),
        ("renew_record\nkeep_keys b,z,a,b", "c [\"${tag}\",1]", r#"{"b":{"x":2},"a":1,"c":["test.tag",1]}"#),
        ("renew_record", "k1 first\nz 0\nk${record[\"a\"]} last", r#"{"k1":"last","z":"0"}"#),
        ("enable_ruby", "c ${record.delete('a') + record['b'].delete('x')}", r#"{"a":1,"b":{},"c":3}"#),
        ("renew_record", "c \"#{use_nil}\"", r#"{"c":null}"#),
    ] {
        assert_eq!(edited("transformer", params, record, json!({"a": 1, "b": {"x": 2}})), expected);
    }
}

#[test]
fn a_change_to_a_string_shows_wherever_the_record_holds_it() {
    for (record, expected) in [
        ("b ${record['a']}\nc ${record['a'].upcase!.size}", r#"{"a":"NÉ","b":"NÉ","c":2}"#),
        ("b ${record['a'].dup << '!'}", r#"{"a":"né","b":"né!"}"#),
        ("b ${record['a'].force_encoding('ISO-8859-1').size}", r#"{"a":"nÃ©","b":3}"#),
        ("b ${record['a'].encode('ISO-8859-1')}", r#"{"a":"né","b":"né"}"#),
        ("b ${record['a'].encode('ISO-8859-1').b}", r#"{"a":"né","b":{"hex":"6ee9"}}"#),
        ("b ${tag_parts.pop}\nc ${tag_parts.last + record['a']}", r#"{"a":"né","b":"tag","c":"testné"}"#),
        ("b ${2**64}", r#"{"a":"né","b":"18446744073709551616"}"#),
    ] {
        let (passed, _) =
            filter(&section("transformer", "enable_ruby", record), &[json!({"a": "né"}), json!({"a": "né"})]);
        assert_eq!(passed.iter().map(Json::to_string).collect::<Vec<_>>(), [expected; 2], "{record}");
    }
}

#[test]
fn the_modifier_sees_the_record_as_it_grows() {
    let replace = "<replace>\nkey b\nexpression /(x)/\nreplace <\\1>\n</replace>";
    for (params, record, expected) in [
        ("", "a new\nc ${record['a']}", r#"{"a":"new","b":"xéx","c":"new"}"#),
        ("remove_keys b", "c ${record.delete('a')}", r#"{"c":1}"#),
        ("whitelist_keys d, b", "c [1]\nd ${tag_parts[0]}", r#"{"d":"test","b":"xéx","c":"[1]"}"#),
        ("prepare_value @n = [5, 6]", "b ${@n[record['a']]}", r#"{"a":1,"b":6}"#),
        (replace, "", r#"{"a":1,"b":"<x>é<x>"}"#),
        ("char_encoding utf-8:iso-8859-1\nkeep_encoded true", "c 日", r#"{"a":1,"b":{"hex":"78e978"},"c":"?"}"#),
        ("char_encoding utf-8:shift_jis\nkeep_encoded true", "c 日〜", r#"{"a":1,"b":"x?x","c":{"hex":"93fa8160"}}"#),
        ("char_encoding utf-8:shift_jis", "c 日〜", r#"{"a":1,"b":"x?x","c":"日〜"}"#),
    ] {
        assert_eq!(edited("modifier", params, record, json!({"a": 1, "b": "xéx"})), expected);
    }
}

#[test]
fn char_encoding_converts_a_string_to_utf_8_only_once() {
    let cases: [(&str, &[u8], &str); 13] = [
        ("Windows-31J", b"\x8d\xdd\x8c\xc9", "在庫"),
        ("cp932:euc-jp", b"\x8d\xdd\x87\x40", "在?"),
        ("utf-16le:utf-8", b"a\0B0", "aあ"),
        ("iso-2022-jp", b"\x1b$BF|\x1b(B", "日"),
        // Already converted, and also valid in the named encoding.
        ("cp932:utf-8", "こん".as_bytes(), "こん"),
        ("iso-8859-1", "café".as_bytes(), "café"),
        ("cp932", "あ".as_bytes(), "あ"),
        // Valid UTF-8 by chance.
        ("euc-jp", b"\xc2\xbe", "他"),
        ("gb18030:utf-8", b"\xd7\xb4\xcc\xac", "状态"),
        ("euc-jp:utf-8", b"\xc3\xb1", "単"),
        ("gbk:utf-8", b"32\xce\xbb", "32位"),
        ("gbk", b"\xd0\xa1\xd0\xb4", "小写"),
        ("cp866", b"\xe0\xa0\xa4", "рад"),
    ];
    for (names, bytes, text) in cases {
        let mut record = Vec::new();
        super::recode::Recoding::new(names, false)
            .unwrap()
            .unwrap()
            .write(crate::event::Raw::new(&[&[0xc4, bytes.len() as u8], bytes].concat()), &mut record);
        assert_eq!(record, crate::event::encode::encoded_str(text), "{names}");
    }
}

#[test]
fn values_follow_the_tag_and_a_failure_costs_only_its_record() {
    let body = section("transformer", "enable_ruby", "n ${10 / record['n']}\nt ${tag_parts[1].upcase}");
    let mut filter = Rig::new().build::<Box<dyn Filter>>(&body).unwrap();
    let input = [json!({"n": 0}), json!({"n": 5}), json!({"n": 0}), json!({"n": 2})];
    for (tag, part) in [("a.b", Some("B")), ("short", None), ("a.c", Some("C"))] {
        let out = run(&mut *filter, tag, &input);
        let expected = part.map_or(vec![], |part| vec![json!({"n": 2, "t": part}), json!({"n": 5, "t": part})]);
        assert_eq!(records(&out.entries), expected);
        assert_eq!(out.rejected.unwrap().0.count(), input.len() - expected.len());
    }
}

#[test]
fn a_record_may_not_grow_too_deep() {
    let nested = |depth| (1..depth).fold(json!({"a": 1}), |inner, _| json!({"a": inner}));
    for kind in ["transformer", "modifier"] {
        let mut filter =
            Rig::new().build::<Box<dyn Filter>>(&section(kind, "enable_ruby", "b ${[record['a']]}")).unwrap();
        let out = run(&mut *filter, TAG, &[nested(MAX_DEPTH - 1), nested(MAX_DEPTH)]);
        assert_eq!((out.entries.count(), out.rejected.unwrap().0.count()), (1, 1));
    }
}

#[test]
fn the_time_is_renewed_before_its_field_is_removed() {
    let body = section("transformer", "enable_ruby\nrenew_time_key at\nremove_keys at", "at ${record['at'] || time}");
    let input = [json!({"at": 5}), json!({"at": "6.5"}), json!({}), json!({"at": [1]})];
    let out = run(&mut *Rig::new().build::<Box<dyn Filter>>(&body).unwrap(), TAG, &input);
    let times: Vec<_> = out.entries.iter().map(|event| event.time).collect();
    assert_eq!(times, [EventTime::new(5, 0), EventTime::new(6, 500_000_000), NOW]);
    assert_eq!(records(&out.entries), vec![json!({}); 3]);
    assert_eq!(records(&out.rejected.unwrap().0), input[3..]);
}

#[test]
fn yaml_values_keep_their_types() {
    let yaml = "config:\n- filter:\n    record: {n: 1, text: '1', flag: yes, none: null, list: [2, a]}";
    let root = config::parse(yaml, "test.yaml").unwrap();
    let rig = Rig::new();
    let setup = Setup::new(root.children[0].untracked(), &rig);
    let transformer = setup.section().parse::<super::transformer::Params>().unwrap().build(&setup);
    let modifier = setup.section().parse::<super::modifier::Params>().unwrap().build(&setup);
    for filter in [transformer, modifier] {
        let output = records(&run(&mut *filter.unwrap(), TAG, &[json!({})]).entries);
        assert_eq!(output, [json!({"n": 1, "text": "1", "flag": true, "none": null, "list": [2, "a"]})]);
    }
}

#[test]
fn refuses_contradictions_and_warns_of_unknown_placeholders() {
    for (body, reason) in [
        (section("transformer", "keep_keys a", ""), "renew_record"),
        (section("modifier", "remove_keys a\nwhitelist_keys b", ""), "cannot be used together"),
        (section("modifier", "char_encoding utf-8:klingon", ""), "klingon"),
        (section("modifier", "", "a ${record.frobnicate}"), "frobnicate"),
    ] {
        let refusal = Rig::new().refusal::<Box<dyn Filter>>(&body);
        assert!(refusal.contains(reason), "{refusal}");
    }
    let rig = Rig::new();
    rig.build::<Box<dyn Filter>>(&section("transformer", "", "a ${message}")).unwrap();
    assert!(rig.warnings()[0].contains("${message}"));
}
