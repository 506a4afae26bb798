//! Ruby's `to_s` and `inspect`, as they are up to Ruby 3.3, which td-agent and fluent-package 5 run on.

use std::io::Write;

use crate::event::json::{write_float, write_integer};
use crate::event::{EventTime, Value};
use crate::text::{Strftime, Zone};

/// Writes a value as string interpolation does: text as it is, and nil as nothing.
#[inline]
pub fn write_to_s(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Text(text) => out.extend_from_slice(text),
        Value::Nil => {}
        Value::Ext(..) if let Some(time) = EventTime::from_value(value) => write_integer(time.seconds(), out),
        _ => write_inspect(value, out),
    }
}

/// Like `write_to_s`, but returns the text. `scratch` is the buffer for a value that is not a string.
#[inline]
pub fn to_s<'a>(value: Value<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if let Value::Text(text) = value {
        return text;
    }
    scratch.clear();
    write_to_s(value, scratch);
    scratch
}

/// Writes a value as Ruby source, such as `{"a"=>[1, nil]}`. The result is always UTF-8.
pub fn write_inspect(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Nil => out.extend_from_slice(b"nil"),
        Value::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Value::Int(number) => write_integer(number, out),
        Value::BigInt(number) => write_integer(number, out),
        Value::Float(number) => write_float(number, out),
        Value::Text(text) => write_quoted(text, out),
        Value::Array(items) => write_list(*b"[]", items.iter(), out, |item, out| write_inspect(item.value(), out)),
        Value::Map(record) => write_list(*b"{}", record.fields(), out, |(key, value), out| {
            write_inspect(key.value(), out);
            out.extend_from_slice(b"=>");
            write_inspect(value.value(), out);
        }),
        Value::Ext(..) if let Some(time) = EventTime::from_value(value) => {
            Strftime::new("%F %T.%N %z").write(time, &Zone::local(), out);
        }
        Value::Ext(kind, payload) => {
            let _ = write!(out, "#<struct MessagePack::ExtensionValue type={kind}, payload=");
            write_quoted(payload, out);
            out.push(b'>');
        }
    }
}

fn write_list<T>(brackets: [u8; 2], items: impl Iterator<Item = T>, out: &mut Vec<u8>, write: fn(T, &mut Vec<u8>)) {
    out.push(brackets[0]);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in text.utf8_chunks() {
        let valid = chunk.valid().as_bytes();
        for (at, character) in chunk.valid().char_indices() {
            match character {
                '"' | '\\' => out.extend([b'\\', valid[at]]),
                '#' if matches!(valid.get(at + 1), Some(b'{' | b'$' | b'@')) => out.extend(b"\\#"),
                ' '..='~' => out.push(valid[at]),
                '\x07'..='\r' => out.extend([b'\\', b"abtnvfr"[usize::from(valid[at] - 7)]]),
                '\x1b' => out.extend(b"\\e"),
                '\0'..='\u{84}' | '\u{86}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                    let _ = write!(out, "\\u{:04X}", u32::from(character));
                }
                _ => out.extend_from_slice(&valid[at..at + character.len_utf8()]),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02X}");
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::Raw;

    fn scratch(write: fn(Value<'_>, &mut Vec<u8>), value: Value<'_>) -> String {
        let mut out = Vec::new();
        write(value, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats() {
        for (number, expected) in [
            (1.0, "1.0"),
            (-0.0, "-0.0"),
            (0.1 + 0.2, "0.30000000000000004"),
            (1e15, "1.0e+15"),
            (1e16, "1.0e+16"),
            (0.0001, "0.0001"),
            (-0.000015, "-1.5e-05"),
            (5e-324, "5.0e-324"),
            (f64::NAN, "NaN"),
            (f64::NEG_INFINITY, "-Infinity"),
        ] {
            assert_eq!(scratch(write_to_s, Value::Float(number)), expected);
        }
    }

    #[test]
    fn to_s_inspects_only_what_is_nested() {
        let bytes = rmp_serde::to_vec(&json!({"a": [1, null, "x", {}], "b": true})).unwrap();
        assert_eq!(scratch(write_to_s, Raw::new(&bytes).value()), r#"{"a"=>[1, nil, "x", {}], "b"=>true}"#);
        assert_eq!(scratch(write_to_s, Value::Nil), "");
        assert_eq!(scratch(write_to_s, Value::Text(b"\"")), "\"");
        assert_eq!(scratch(write_to_s, Value::Ext(0, &[0, 0, 0, 9, 0, 0, 0, 1])), "9");
    }

    #[test]
    fn inspect_escapes_text() {
        let text = b"\"\\ \t\n\x1b\0 #{a} #a \xc3\xa9 \xc2\x86 \xff\xe3\x81";
        assert_eq!(scratch(write_inspect, Value::Text(text)), r#""\"\\ \t\n\e\u0000 \#{a} #a é \u0086 \xFF\xE3\x81""#);
    }
}
