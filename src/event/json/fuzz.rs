//! Mutated JSON: the reader agrees with `serde_json`, the fast path with the general one, and writing with reading.

use serde_json::Value as Json;

use super::tests::{packed, written};
use super::*;
use crate::event::{Accessor, Raw, Text, Value, repeated};
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};

const SAMPLES: [&str; 4] = [
    r#"{"time":1700000000.125,"n":12345678901234,"f":0.0625,"ok":true,"no":null,"text":"a string of more than forty-eight bytes, with é"}"#,
    r#"{"a key of more than sixteen bytes": "x\n\u00e9\ud83d\ude80", "time": "noon", "b": false, "c": 99999999, "d": ""}"#,
    r#"{"a":{"time":[1,-2e3,{}],"a":18446744073709551616},"b":-0.5E-7,"\u0061":[[]],"time":1,"c":1234567.12345678}"#,
    "[NaN, -Infinity, /* a */ \"C:\\dir\", {\"k\": -9223372036854775808}] // b",
];

/// `serde_json` reads floats inexactly, and makes a float of an integer that the reader keeps as a string.
fn is_same(ours: &Json, theirs: &Json) -> bool {
    match (ours, theirs) {
        (Json::Array(ours), Json::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_same(ours, theirs))
        }
        (Json::Object(ours), Json::Object(theirs)) => {
            ours.keys().eq(theirs.keys()) && ours.iter().all(|(key, ours)| is_same(ours, &theirs[key]))
        }
        _ if let Some(theirs) = theirs.as_f64().filter(|_| theirs.is_f64()) => {
            let ours = ours.as_f64().or_else(|| ours.as_str()?.parse().ok());
            ours.is_some_and(|ours| (ours - theirs).abs() <= theirs.abs() * 1e-14 + f64::MIN_POSITIVE)
        }
        _ => ours == theirs,
    }
}

fn check_line(input: &[u8], whole: &Result<Vec<u8>, Error>, lines: &mut KeyPredictor) {
    let mut expected = whole.clone();
    let mut picked = None;
    if let (Ok(whole), Ok(expected)) = (whole, &mut expected)
        && let Value::Map(record) = Raw::new(whole).value()
    {
        picked = record.get(b"time");
        if !lines.keeps_picked {
            expected.clear();
            Accessor::of_name("time").write_without(record, expected);
        }
    }
    // The first time the keys of an earlier line are expected, and the second time those of this line.
    for _ in 0..2 {
        let mut out = Vec::new();
        assert_eq!(read_line(Text::new(input), lines, &mut out).map(|()| out), expected);
        assert!(whole.is_err() || lines.picked() == picked);
    }
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let mut predictors = SAMPLES.map(|_| [true, false].map(|keeps| KeyPredictor::new("time", keeps)));
    check_mutations(seed, go_on, &SAMPLES, |index, input, _| {
        let whole = packed(input);
        predictors[index].iter_mut().for_each(|lines| check_line(input, &whole, lines));
        if let Ok(theirs) = serde_json::from_slice(input) {
            let ours = written(whole.as_ref().unwrap());
            assert!(is_same(&serde_json::from_str(&ours).unwrap(), &theirs), "{ours}");
        }
        let Ok(whole) = whole else { return false };
        let checked = repeated::check(&whole).unwrap();
        assert_eq!((checked.length, checked.has_repeats), (whole.len(), false));
        let text = written(&whole);
        assert!(!Text::new(input).is_utf8() || written(&packed(&text).unwrap()) == text, "{text}");
        true
    })
}

#[test]
fn every_way_to_read_mutated_json_agrees() {
    run_briefly(fuzz, 3000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
