//! Holds reading and writing equal to `serde_json`, and to Fluentd where the two differ.

use fastrand::Rng;
use serde_json::Value as Json;

use super::*;
use crate::event::{MAX_DEPTH, Raw, Text, decode};

pub(super) fn packed(text: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    let result = read(Text::new(text.as_ref()), &mut out);
    assert_eq!(result.is_err(), out.is_empty());
    result.map(|()| out)
}

pub(super) fn written(packed: &[u8]) -> String {
    let mut out = Vec::new();
    write(Raw::new(packed), &mut out);
    String::from_utf8(out).unwrap()
}

fn random_string(random: &mut Rng) -> String {
    const PIECES: [&str; 12] =
        ["a", "é", "日", "🙂", "\\n", "\\\"", "\\\\", "\\/", "\\u0061", "\\u001F", "\\ud83d\\ude80", "0123456789abcde"];
    let (longest, kinds) = ([2, 2, 8, 90][random.usize(..4)], [4, PIECES.len()][random.usize(..2)]);
    format!("\"{}\"", (0..random.usize(..=longest)).map(|_| PIECES[random.usize(..kinds)]).collect::<String>())
}

fn random_text(random: &mut Rng, depth: usize) -> String {
    let blank = ["", "", "", " ", "\t\r\n "][random.usize(..5)];
    let largest = if depth == 1 && random.u8(..8) == 0 { 80 } else { 5 };
    let size = random.usize(..largest);
    let text = match random.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => ["true", "false", "null"][random.usize(..3)].into(),
        1 => (random.i64(..) >> random.u8(..64)).to_string(),
        2 => (random.u64(..) >> random.u8(..64)).to_string(),
        3 => format!("{}.{}", random.i16(..), random.u32(..) >> random.u8(..32)),
        4 | 5 => random_string(random),
        6 => format!("[{}{blank}]", (0..size).map(|_| random_text(random, depth - 1)).collect::<Vec<_>>().join(",")),
        _ => {
            let field = |_| format!("{blank}{}{blank}:{}", random_string(random), random_text(random, depth - 1));
            format!("{{{}{blank}}}", (0..size).map(field).collect::<Vec<_>>().join(","))
        }
    };
    format!("{blank}{text}{blank}")
}

#[test]
fn agrees_with_serde_json_in_both_directions() {
    let mut random = Rng::with_seed(1);
    for _ in 0..2000 {
        let text = random_text(&mut random, 3);
        let expected: Json = serde_json::from_str(&text).unwrap();
        let bytes = packed(&text).unwrap();
        assert_eq!(bytes, rmp_serde::to_vec(&expected).unwrap(), "{text}");
        assert_eq!(written(&bytes), expected.to_string());
    }
}

#[test]
fn floats_are_read_to_the_nearest_and_written_to_read_back() {
    let mut random = Rng::with_seed(2);
    for _ in 0..20_000 {
        let digits = |random: &mut Rng| random.u64(..) >> random.u8(10..64);
        let decimal = format!("-{}.{}", digits(&mut random), digits(&mut random));
        for text in [decimal, format!("{:e}", f64::from_bits(random.u64(..0x7ff << 52)))] {
            let bytes = packed(&text).unwrap();
            assert_eq!(bytes, rmp_serde::to_vec(&text.parse::<f64>().unwrap()).unwrap(), "{text}");
            assert_eq!(packed(written(&bytes)).unwrap(), bytes, "{text}");
        }
    }
}

#[test]
fn a_text_is_incomplete_until_its_value_ends() {
    let mut random = Rng::with_seed(3);
    let odd = r#"[NaN, /* c */ -Infinity, // d
        1.5e+3]"#;
    for text in (0..60).map(|_| format!("[{}]", random_text(&mut random, 1))).chain([odd.into()]) {
        let read_to = |end| read(Text::new(&text.as_bytes()[..end]), &mut Vec::new());
        for end in 0..text.len() {
            assert_eq!(read_to(end), Err(Error::Incomplete), "{text} to {end}");
        }
        assert_eq!(read_to(text.len()), Ok(()));
    }
}

#[test]
fn damaged_text_is_refused_or_gives_sound_msgpack() {
    let mut random = Rng::with_seed(4);
    for _ in 0..10_000 {
        let mut text = random_text(&mut random, 2).into_bytes();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..text.len());
            text[at] = if random.bool() { random.u8(..) } else { *random.choice(b"\"\\{}[],:-.eu0/*").unwrap() };
        }
        match packed(&text) {
            Ok(bytes) => {
                assert_eq!(decode::value_length(&bytes), Ok(bytes.len()));
                assert!(packed(written(&bytes)).is_ok());
            }
            Err(_) => assert!(serde_json::from_slice::<Json>(&text).is_err()),
        }
    }
}

#[test]
fn reads_and_spells_values_as_fluentd_does() {
    for (text, expected) in [
        ("[1e3,1e15,1e20,1e-7,0.0001,-0.0,-0]", "[1000.0,1.0e+15,1.0e+20,1.0e-07,0.0001,-0.0,0]"),
        ("[1234567890123456.5,1234567890123456.0]", "[1234567890123456.5,1.234567890123456e+15]"),
        ("[NaN,Infinity,-Infinity,1e999]", "[NaN,Infinity,-Infinity,Infinity]"),
        ("[18446744073709551616,-9223372036854775809]", r#"["18446744073709551616","-9223372036854775809"]"#),
        ("\"a\tb\x1b\\/\\b\\f\x7f\"", "\"a\\tb\\u001b/\\b\\f\x7f\""),
        (r#""\ud83dx\ude80\ud83d\u0041""#, "\"\u{fffd}x\u{fffd}\u{fffd}A\""),
        (r#"/* c */ {"a":1,"b":2,"\u0061":3} // d"#, r#"{"a":3,"b":2}"#),
    ] {
        assert_eq!(written(&packed(text).unwrap()), expected);
    }
    for text in ["01", "1.x", ".5", "+1", "[1,]", "{\"a\":1,}", "{'a':1}", "{a:1}", "\"\\u12\"x", "{} x", "nul1", "-x"]
    {
        assert_eq!(packed(text), Err(Error::Broken), "{text}");
    }
}

#[test]
fn bytes_that_are_not_utf8_pass_when_read_and_are_replaced_when_written() {
    let bytes = packed(b"[\"caf\xe9\",\"\\n\xff\",\"\xc3\xa9\"]").unwrap();
    assert_eq!(bytes, b"\x93\xc4\x04caf\xe9\xc4\x02\n\xff\xa2\xc3\xa9");
    assert_eq!(written(&bytes), "[\"caf\u{fffd}\",\"\\n\u{fffd}\",\"é\"]");
}

#[test]
fn nesting_has_the_limit_of_every_record() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested = |depth| packed(format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert!(decode::value_length(&nested(MAX_DEPTH).unwrap()).is_ok());
        assert_eq!(nested(MAX_DEPTH + 1), Err(Error::TooDeep));
    }
}

#[test]
fn what_only_msgpack_has_becomes_json() {
    assert_eq!(
        written(b"\x83\x01\xd7\0\0\0\0\x09\0\0\0\x01\xc0\xd4\x05x\x91\x01\xc2"),
        r#"{"1":9,"":"x","[1]":false}"#
    );
    let keys_within_keys = [vec![0x81; 200], vec![1; 201]].concat();
    assert!(written(&keys_within_keys).len() < 2000);
}

#[test]
fn the_last_such_field_of_the_outermost_object_is_picked() {
    for (keep, expected) in [(false, r#"{"a":{"t":0}}"#), (true, r#"{"t":2,"a":{"t":0}}"#)] {
        let mut lines = KeyPredictor::new("t", keep);
        for _ in 0..2 {
            let mut out = Vec::new();
            read_line(r#"{"t":1,"a":{"t":0},"\u0074":2}"#.into(), &mut lines, &mut out).unwrap();
            assert_eq!((written(&out).as_str(), lines.picked()), (expected, Some(Raw::new(&[2]))));
        }
        read_line("{}".into(), &mut lines, &mut Vec::new()).unwrap();
        assert_eq!(lines.picked(), None);
    }
}

#[test]
fn earlier_lines_change_nothing_in_what_a_line_gives() {
    let keys = ["a", "t", "ab", "\\u0061", "", "fifteen_letters", "a key that is too long to be expected", "é", "b"];
    let (mut random, mut lines, mut chosen) = (Rng::with_seed(5), KeyPredictor::new("t", true), Vec::new());
    for _ in 0..20_000 {
        // Mostly a line starts as the one before it.
        chosen.resize_with(random.usize(chosen.len() / 2..7), || keys[random.usize(..keys.len())]);
        if random.u8(..4) == 0 && !chosen.is_empty() {
            let at = random.usize(..chosen.len());
            chosen[at] = keys[random.usize(..keys.len())];
        }
        let fields: Vec<_> = chosen.iter().map(|key| format!("\"{key}\":{}", random.u16(..))).collect();
        let mut text = format!("{{{}}}", fields.join(if random.u8(..9) == 0 { ", " } else { "," })).into_bytes();
        if random.u8(..9) == 0 {
            text.remove(random.usize(..text.len()));
        }
        let mut out = Vec::new();
        assert_eq!(read_line(Text::new(&text), &mut lines, &mut out).map(|()| out), packed(&text));
    }
}

#[test]
fn the_values_of_expected_keys_are_read_as_any_others() {
    let mut random = Rng::with_seed(28);
    let mut lines = KeyPredictor::new("t", true);
    let mut accepted = 0;
    let value = |random: &mut Rng| {
        let digits = |random: &mut Rng| {
            String::from_iter((0..random.usize(..11) * random.usize(1..3)).map(|_| random.digit(10)))
        };
        match random.u8(..9) {
            0..3 => {
                let end = random.choice(["", "", "", "é", "\\n", "\\\"", "\0"]).unwrap();
                format!("\"{}{end}\"", "x".repeat(random.usize(..300) >> random.u32(..4)))
            }
            3..5 => format!("7{}", digits(random)),
            5..7 => {
                format!("{}{}{}", digits(random), random.choice([".", ".", ".", "e", ".5E"]).unwrap(), digits(random))
            }
            _ => random.choice(["true", "false", "null", "nul", "0", "-3", " 4", "[1]", "{}", "\"cut"]).unwrap().into(),
        }
    };
    for _ in 0..20_000 {
        let keys = ["a", "t", "a key of more than sixteen bytes"]
            .map(String::from)
            .into_iter()
            .chain((0..).map(|n| format!("k{n}")));
        let count = if random.u8(..20) == 0 { 40 } else { 4 };
        let long = |random: &mut Rng| format!("\"{}\"", "y".repeat(random.usize(..90)));
        let fields = keys
            .take(count)
            .map(|key| format!("\"{key}\": {}", if count > 4 { long(&mut random) } else { value(&mut random) }));
        let mut text = format!("{{{}}}", Vec::from_iter(fields).join(",")).into_bytes();
        if random.u8(..9) == 0 {
            text.truncate(random.usize(..text.len()));
        }
        let mut out = Vec::new();
        let read = read_line(Text::new(&text), &mut lines, &mut out).map(|()| out);
        assert_eq!(read, packed(&text), "{}", text.escape_ascii());
        if let Ok(record) = read {
            assert_eq!(lines.picked(), crate::event::Record::new(&record).get(b"t"));
            accepted += 1;
        }
    }
    assert!(accepted > 8000, "{accepted}");
}

#[test]
fn a_backslash_that_begins_no_escape_is_kept() {
    assert_eq!(written(&packed(r#""C:\dir\x \'""#).unwrap()), r#""C:\\dir\\x '""#);
}
