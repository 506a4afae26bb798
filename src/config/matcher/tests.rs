//! The language of `message_matcher`.

use serde_json::json;

use super::*;
use crate::testing::{TAG, entries, records};

fn build(source: &str) -> Result<MessageMatcher, config::Error> {
    let root = config::parse(&format!("message_matcher {source}"), "test.conf")?;
    MessageMatcher::read(root.untracked()).map(Option::unwrap)
}

#[track_caller]
fn assert_verdicts(expected: bool, sources: &[&str]) {
    let event = entries(&[json!({
        "type": "test", "severity": 6, "code": "503", "took": 1.5, "ok": true, "word": "true", "none": null,
        "tag": "own", "big": u64::MAX, "a.b": 1, "odd key": "it's \\ \"so\"", "path": "/API/v1", "名": 1,
        "user": {"roles": ["guest", "admin"], "0": "zero", "name": "é"}, "Pid": 1, "pid": 2, "dash": "-",
    })]);
    for source in sources {
        assert_eq!(build(source).unwrap().matches(TAG, event.iter().next().unwrap()), Ok(expected), "{source}");
    }
}

#[test]
fn numbers_compare_with_numbers_and_numeric_text() {
    assert_verdicts(true, &["severity==6", "severity == 6.0", "code >= 500", "code < 1e3", "severity == '6'"]);
    assert_verdicts(true, &["took > -1", "took <= 1.5", "big == 18446744073709551615", "dash != 0", "code > '1000'"]);
    assert_verdicts(false, &["big == 18446744073709551614", "dash < 1", "dash >= 0", "code == '503.0'", "ok == 1"]);
}

#[test]
fn a_missing_or_null_field_is_nil_and_nothing_else() {
    assert_verdicts(true, &["gone == NIL", "none == nil", "type != NIL", "user[roles][2] == NIL"]);
    assert_verdicts(false, &["gone != 1", "gone != 'a'", "none !~ /a/", "gone =~ //", "gone != TRUE", "none != NIL"]);
}

#[test]
fn names_find_their_fields() {
    assert_verdicts(true, &["Type == 'test'", "SEVERITY == 6", "Pid == 1", "fields[tag] == 'own'", "a.b == 1"]);
    assert_verdicts(true, &["user.name == 'é'", "user.roles[-1] == 'admin'", "Fields[user][0] == 'zero'", "名 == 1"]);
    assert_verdicts(true, &["Fields[type][0][0] == 'test'", r#"Fields[ odd key ] == 'it\'s \\ "so"'"#]);
    assert_verdicts(true, &[r#"Fields["odd key"] == "it's \ \"so\"""#]);
    assert_verdicts(false, &["Code != NIL", "Fields[Type] != NIL", "Fields[type][1] != NIL"]);
}

#[test]
fn keywords_patterns_and_precedence() {
    assert_verdicts(true, &["TRUE", "tag == 'test.tag'", "ok == true", "word != TRUE", r"path =~ /^\/api/i"]);
    assert_verdicts(true, &["severity =~ /^6$/", "TRUE || FALSE && FALSE", "type !~ /x/ &&\t( ok == False || TRUE )"]);
    assert_verdicts(false, &["false", "word == TRUE", "(TRUE || FALSE) && FALSE", "path =~ /api/"]);
}

#[test]
fn the_time_compares_to_the_nanosecond() {
    assert_verdicts(true, &["Timestamp == 1750000000123456789", "timestamp > '2025-06-15T17:06:40.123456788+02:00'"]);
    assert_verdicts(false, &["Timestamp > 1750000000123456789", "Timestamp < '2025-06-15T15:06:40Z'"]);
}

#[test]
fn a_mistake_is_named_with_its_spot() {
    for (source, expected) in [
        ("", "expected a field's name, which goes on the left of a comparison, at its end"),
        ("severity >= && x", "TRUE, FALSE or NIL, at `&& x`"),
        ("type == test", "text in quotes, TRUE, FALSE or NIL, at `test`"),
        ("a = 1", "=~ !~, at `= 1`"),
        ("500 <= code", "on the left of a comparison, at `500 <= code`"),
        ("a == 1 and b == 2", "or the end, at `and b == 2`"),
        ("(a == 1", "expected `)`, at its end"),
        ("a == 'x", "never closed, at `'x`"),
        ("Fields[a == 1", "expected `]`"),
        ("a =~ 'x'", "between slashes"),
        ("a =~ /(/", "invalid regex"),
        ("a =~ /a/b/", "a slash inside it"),
        ("a < NIL", "only == and !="),
        ("Timestamp > 'noon'", "nanoseconds since 1970"),
        (&"(".repeat(100_000), "deeper than 64"),
    ] {
        let message = build(source).err().unwrap().to_string();
        assert!(message.contains(expected), "{source}: {message}");
    }
    let shown = build("é >= && x").err().unwrap().render();
    let column = |mark: &str| shown.lines().rev().find_map(|line| Some(line[..line.find(mark)?].chars().count()));
    assert_eq!(column("^"), column("&& x"), "{shown}");
    assert!(shown.contains("| message_matcher "), "{shown}");
}

#[test]
fn extracting_parts_a_batch_and_keeps_the_order() {
    for bits in 0..32 {
        let all: Vec<_> = (0..5).map(|n| json!({"n": n, "hit": bits >> n & 1})).collect();
        let mut rest = entries(&all);
        let taken = build("hit == 1").unwrap().extract(TAG, &mut rest, &mut Entries::default());
        assert_eq!((records(&taken), records(&rest)), all.into_iter().partition(|record| record["hit"] == 1));
    }
}

#[test]
fn no_expression_panics() {
    let words = "( ) && || == != < >= =~ !~ a Fields [ ] 0 -1 ' \" / \\ é TRUE NIL Tag Timestamp a==1 1e999 .";
    let (words, mut random) = (Vec::from_iter(words.split(' ').chain([" "])), fastrand::Rng::with_seed(7));
    let (event, mut accepted) = (entries(&[json!({"a": [1, {"a": "x"}]})]), 0);
    for _ in 0..20_000 {
        let source: String = (0..random.usize(1..8)).map(|_| words[random.usize(..words.len())]).collect();
        match build(&source) {
            Ok(mut matcher) => {
                accepted += 1 + matcher.extract(TAG, &mut event.clone(), &mut Entries::default()).count()
            }
            Err(error) => assert!(!error.render().is_empty()),
        }
    }
    assert!(accepted > 100);
}
