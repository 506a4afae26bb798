//! Tests of the conversions, with fixed samples and with seeded requests that are generated from the schema.

use super::error::MAX_DEPTH;
use super::schema::{Field, Kind, Label, MAX_FIELDS};
use super::wire::{OpenField, WireType};
use super::*;

fn protobuf(signal: Signal, json: &str) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    to_protobuf(signal, json.as_bytes(), &mut out).map(|()| out)
}

fn otlp_json(signal: Signal, protobuf: &[u8]) -> Result<String, Error> {
    let mut out = Vec::new();
    to_json(signal, protobuf, usize::MAX, &mut out).map(|()| String::from_utf8(out).unwrap())
}

fn record_message(signal: Signal, encoding: Encoding, body: &[u8]) -> String {
    let mut out = Vec::new();
    to_record_message(signal, encoding, body, usize::MAX, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn logs(record: &str) -> String {
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{record}]}}]}}]}}"#)
}

/// Puts `bytes` into nested fields, of which the first is the outermost.
fn nested(fields: &[u32], bytes: &[u8]) -> Vec<u8> {
    fields.iter().rfold(bytes.to_vec(), |inner, &field| {
        let mut out = Vec::new();
        wire::bytes_field(&mut out, field, &inner);
        out
    })
}

#[test]
fn ids_and_enums_are_spelled_as_each_dialect_has_them() {
    let hex = r#""traceId":"5b8efff798038103d269b633813fc60c","spanId":"eee19b7ec3c1b174""#;
    let base64 = r#""traceId":"W47/95gDgQPSabYzgT/GDA==","spanId":"7uGbfsPBsXQ=""#;
    let sent = logs(&format!(r#"{{"severityNumber":9,{hex}}}"#));
    let named = |ids| logs(&format!(r#"{{"severityNumber":"SEVERITY_NUMBER_INFO",{ids}}}"#));
    let record = b"\x10\x09\x4a\x10\x5b\x8e\xff\xf7\x98\x03\x81\x03\xd2\x69\xb6\x33\x81\x3f\xc6\x0c\
        \x52\x08\xee\xe1\x9b\x7e\xc3\xc1\xb1\x74";
    let bytes = nested(&[1, 2, 2], record);
    let loose = r#"{"severity_number":"9","trace_id":"W47_95gDgQPSabYzgT_GDA","span_id":"EEE19B7EC3C1B174"}"#;
    for json in [&sent, &named(hex), &named(base64), &logs(loose)] {
        assert_eq!(protobuf(Signal::Logs, json).unwrap(), bytes, "{json}");
    }
    assert_eq!(otlp_json(Signal::Logs, &bytes).unwrap(), sent);
    assert_eq!(record_message(Signal::Logs, Encoding::Protobuf, &bytes), named(base64));
    assert_eq!(record_message(Signal::Logs, Encoding::Json, sent.as_bytes()), named(hex));
}

#[test]
fn json_is_normalised() {
    let double = |text: &str| format!(r#"{{"body":{{"doubleValue":{text}}}}}"#);
    for (sent, expected) in [
        (r#"{"eventName":"e","timeUnixNano":1e3}"#.into(), r#"{"timeUnixNano":"1000","eventName":"e"}"#.into()),
        (r#"{"new":[1],"flags":0,"body":null,"attributes":[],"severityNumber":"LOUD"}"#.into(), "{}".into()),
        (
            r#"{"severityNumber":-1,"body":{"intValue":0}}"#.into(),
            r#"{"severityNumber":-1,"body":{"intValue":"0"}}"#.into(),
        ),
        (r#"{"spanId":"abd"}"#.into(), r#"{"spanId":"abc="}"#.into()),
        (double("2.0"), double("2")),
        (double("100"), double("100")),
        (double("\"0.1\""), double("0.1")),
        (double("0.30000000000000004"), double("0.30000000000000004")),
        (double("1e15"), double("1e+15")),
        (double("-0.000015"), double("-1.5e-05")),
        (double("\"-Infinity\""), double("\"-Infinity\"")),
        (double("\"NaN\""), double("\"NaN\"")),
    ] {
        assert_eq!(record_message(Signal::Logs, Encoding::Json, logs(&sent).as_bytes()), logs(&expected));
    }
}

#[test]
fn a_whole_double_keeps_its_point_in_otlp_json() {
    let request = logs(r#"{"body":{"doubleValue":245.0}}"#);
    assert_eq!(otlp_json(Signal::Logs, &protobuf(Signal::Logs, &request).unwrap()).unwrap(), request);
}

#[test]
fn a_value_that_does_not_fit_its_field_is_an_error() {
    for (name, value) in [
        ("timeUnixNano", "-1"),
        ("timeUnixNano", "\"18446744073709551616\""),
        ("flags", "4294967296"),
        ("flags", "1.5"),
        ("severityText", "1"),
        ("traceId", "\"not an id\""),
        ("body", "\"text\""),
        ("attributes", "{}"),
        ("attributes", "[null]"),
    ] {
        assert_eq!(protobuf(Signal::Logs, &logs(&format!(r#"{{"{name}":{value}}}"#))), Err(Error::InvalidField(name)));
    }
    assert_eq!(protobuf(Signal::Logs, "[]"), Err(Error::NotAnObject));
}

#[test]
fn protobuf_is_read_in_any_valid_layout() {
    let read = |record: &[u8]| otlp_json(Signal::Logs, &nested(&[1, 2, 2], record)).unwrap();
    assert_eq!(read(b"\x32\0\x10\x01\xf8\x07\x01\x32\0\x10\x02"), logs(r#"{"severityNumber":2,"attributes":[{},{}]}"#));
    assert_eq!(read(b"\x2a\x05\x0a\x01a\x10\x01"), logs(r#"{"body":{"boolValue":true}}"#));
    assert_eq!(read(b"\x1a\x02a\xff"), logs("{\"severityText\":\"a\u{fffd}\"}"));
    let two_parts = nested(&[5, 5, 1], b"").repeat(2);
    assert_eq!(read(&two_parts), logs(r#"{"body":{"arrayValue":{"values":[{},{}]}}}"#));
    let buckets =
        otlp_json(Signal::Metrics, &nested(&[1, 2, 2, 10, 1, 8], b"\x10\x01\x08\x03\x12\x02\x02\x03")).unwrap();
    assert!(buckets.contains(r#"{"positive":{"offset":-2,"bucketCounts":["1","2","3"]}}"#), "{buckets}");
    for broken in [&b"\x0a\x05ab"[..], b"\x0a", b"\0\0", b"\x0b", b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"] {
        assert_eq!(otlp_json(Signal::Logs, broken), Err(Error::Malformed));
    }
}

#[test]
fn depth_and_size_are_limited() {
    let arrays = |count| nested(&[&[1, 2, 2, 5][..], &[5, 1].repeat(count)].concat(), b"");
    let deepest = otlp_json(Signal::Logs, &arrays(MAX_DEPTH / 2 - 2)).unwrap();
    assert_eq!(protobuf(Signal::Logs, &deepest).unwrap(), arrays(MAX_DEPTH / 2 - 2));
    assert_eq!(otlp_json(Signal::Logs, &arrays(MAX_DEPTH / 2 - 1)), Err(Error::TooDeep));
    assert_eq!(protobuf(Signal::Logs, &deepest.replace("{}", r#"{"arrayValue":{}}"#)), Err(Error::TooDeep));

    let bytes = nested(&[1, 3], b"\0\nab");
    let length = otlp_json(Signal::Logs, &bytes).unwrap().len();
    let mut out = b"kept".to_vec();
    assert_eq!(to_json(Signal::Logs, &bytes, length - 1, &mut out), Err(Error::TooLarge));
    assert_eq!(out, b"kept");
    assert_eq!(to_json(Signal::Logs, &bytes, length, &mut out), Ok(()));
}

/// Appends a message in the one layout that `to_protobuf` gives.
pub(super) fn generate(message: Message, depth: usize, random: &mut fastrand::Rng, out: &mut Vec<u8>) {
    let fields = message.fields();
    assert!(fields.len() <= MAX_FIELDS && fields.is_sorted_by_key(|field| field.0));
    let chosen = random.usize(..fields.len());
    for (index, &Field(number, _, label, kind)) in fields.iter().enumerate() {
        if depth > 10 || random.u8(..5) == 0 || (label == Label::OneOf && index != chosen) {
            continue;
        }
        let count = if label == Label::Repeated { random.usize(1..3) } else { 1 };
        let is_packed = label == Label::Repeated && kind.wire_type() != WireType::Delimited;
        let packed = is_packed.then(|| OpenField::new(out, number));
        for _ in 0..count {
            if kind.wire_type() == WireType::Delimited {
                let field = OpenField::new(out, number);
                match kind {
                    Kind::Nested(message) => generate(message, depth + 1, random, out),
                    Kind::Text => out.extend(format!("{}\"\n\0{}", random.char(..), random.u8(..)).bytes()),
                    Kind::Id => out.extend(&random.u128(..).to_le_bytes()[..8 * random.usize(1..3)]),
                    _ => out.extend(&random.u128(..).to_le_bytes()[..random.usize(..16)]),
                }
                field.close(out);
                continue;
            }
            if !is_packed {
                wire::tag(out, number, kind.wire_type());
            }
            let bits = match kind {
                Kind::Bool => 1,
                Kind::Enum(_) => random.u64(1..30),
                Kind::Sint32 | Kind::Uint32 | Kind::Fixed32 => random.u32(1..).into(),
                Kind::Double => random.u64(1..f64::INFINITY.to_bits()) | random.u64(..2) << 63,
                _ => (random.u64(..) >> random.u8(..64)).max(1),
            };
            wire::number(out, kind.wire_type(), bits);
        }
        packed.into_iter().for_each(|packed| packed.close(out));
    }
}

#[test]
fn any_request_comes_back_from_either_dialect_and_damage_never_panics() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let signal = Signal::ALL[seed as usize % 3];
        let mut bytes = Vec::new();
        generate(Message::Request(signal), 0, &mut random, &mut bytes);
        let json = otlp_json(signal, &bytes).unwrap();
        serde_json::from_str::<serde::de::IgnoredAny>(&json).unwrap();
        let of_protobuf = record_message(signal, Encoding::Protobuf, &bytes);
        let of_json = record_message(signal, Encoding::Json, json.as_bytes());
        for text in [&json, &of_protobuf, &of_json] {
            assert!(protobuf(signal, text).unwrap() == bytes, "seed {seed}: {text}");
        }
        for (encoding, mut body) in [(Encoding::Protobuf, bytes), (Encoding::Json, json.into_bytes())] {
            for _ in 0..body.len().min(4) {
                let at = random.usize(..body.len());
                body[at] = random.u8(..);
                let mut out = Vec::new();
                match to_record_message(signal, encoding, &body, usize::MAX, &mut out) {
                    Ok(()) => to_protobuf(signal, &out, &mut Vec::new()).unwrap(),
                    Err(_) => assert!(out.is_empty()),
                }
            }
        }
    }
}

#[test]
fn responses_are_read_in_both_encodings() {
    let partial = |rejected, message: &str| Some(PartialSuccess { rejected, message: message.into() });
    let json = |body: &str| PartialSuccess::read(Encoding::Json, body.as_bytes());
    assert_eq!(PartialSuccess::read(Encoding::Protobuf, b"\x0a\x07\x08\x02\x12\x03old"), partial(2, "old"));
    assert_eq!(PartialSuccess::read(Encoding::Protobuf, b"\x0a\0"), None);
    assert_eq!(json(r#"{"partialSuccess":{"rejectedSpans":"3"}}"#), partial(3, ""));
    assert_eq!(json(r#"{"partial_success":{"rejected_log_records":0,"error_message":"slow"}}"#), partial(0, "slow"));
    assert_eq!([json(r#"{"partialSuccess":{}}"#), json("")], [None, None]);
    assert_eq!(status_message(Encoding::Protobuf, b"\x08\x03\x12\x03bad").unwrap(), "bad");
    for encoding in [Encoding::Protobuf, Encoding::Json] {
        assert_eq!(status_message(encoding, &status_body(encoding, "a \"reason\"")).unwrap(), "a \"reason\"");
        assert_eq!(status_message(encoding, b"<html>Bad Gateway</html>"), None);
    }
}

#[test]
fn an_open_field_gets_the_shortest_length_whatever_room_it_had() {
    fn closed<const ROOM: usize>(content: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        let field = super::wire::OpenField::<ROOM>::with_room(&mut out, 3);
        out.extend(content);
        field.close(&mut out);
        out
    }
    for length in [0, 1, 127, 128, 16_383, 16_384] {
        let content = Vec::from_iter((0..length).map(|at| at as u8));
        let mut expected = Vec::new();
        super::wire::bytes_field(&mut expected, 3, &content);
        assert!(closed::<1>(&content) == expected && closed::<2>(&content) == expected, "{length}");
    }
}
