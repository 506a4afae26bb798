//! Turns msgpack into JSON text, formatted as Ruby formats it.

use std::io::Write;

use crate::event::{EventTime, Raw, Value, scan};
use crate::metrics::{excerpt, warn_throttled};

/// Appends a value, always as UTF-8. As in Fluentd's `json` format, `NaN` and `Infinity` are written by name, an
/// EventTime as its seconds, and every key as a string.
pub fn write(value: Raw<'_>, out: &mut Vec<u8>) {
    match value.value() {
        Value::Text(text) => write_string(text, out),
        Value::Nil => out.extend_from_slice(b"null"),
        Value::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Value::Int(number) => write_integer(number, out),
        Value::BigInt(number) => write_integer(number, out),
        Value::Float(number) => write_float(number, out),
        Value::Array(items) => write_list(*b"[]", items.iter(), out, write),
        Value::Map(record) => {
            write_list(*b"{}", record.fields(), out, |(key, value), out| write_field(key, value, out))
        }
        value @ Value::Ext(_, payload) => match EventTime::from_value(value) {
            Some(time) => write_integer(time.seconds(), out),
            None => write_string(payload, out),
        },
    }
}

#[inline]
pub fn write_field(key: Raw<'_>, value: Raw<'_>, out: &mut Vec<u8>) {
    match key.as_text() {
        Some(key) => write_string(key, out),
        None => write_non_string_key(key, out),
    }
    out.push(b':');
    write(value, out);
}

#[inline]
fn write_list<T>(ends: [u8; 2], items: impl Iterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(ends[0]);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(ends[1]);
}

#[cold]
fn write_non_string_key(key: Raw<'_>, out: &mut Vec<u8>) {
    // Keys within the key stay unquoted, since each level of quoting would double the backslashes.
    fn write_unquoted(value: Raw<'_>, out: &mut Vec<u8>) {
        match value.value() {
            Value::Array(items) => write_list(*b"[]", items.iter(), out, write_unquoted),
            Value::Map(record) => write_list(*b"{}", record.fields(), out, |(key, value), out| {
                write_unquoted(key, out);
                out.extend_from_slice(b"=>");
                write_unquoted(value, out);
            }),
            _ => write(value, out),
        }
    }
    let mut text = Vec::new();
    if key.value() != Value::Nil {
        write_unquoted(key, &mut text);
    }
    write_string(&text, out);
}

#[inline]
pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Ruby's `Float#to_s`, the shortest digits that read back the same: `1.0`, `1.0e+15`, `1.0e-05`, `NaN`, `-Infinity`.
pub fn write_float(number: f64, out: &mut Vec<u8>) {
    let size = number.abs();
    if number.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if number.is_infinite() {
        out.extend_from_slice(if number < 0.0 { b"-Infinity" } else { b"Infinity" });
    } else if (1e-4..1e15).contains(&size) || size == 0.0 || (size > 1.0 && size.fract() != 0.0) {
        let _ = serde_json::to_writer(out, &number);
    } else {
        let text = format!("{number:e}");
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        let point = if digits.contains('.') { "" } else { ".0" };
        let _ = write!(out, "{digits}{point}e{:+03}", exponent.parse::<i32>().unwrap_or_default());
    }
}

/// Appends a quoted string. Bytes that are not UTF-8 become U+FFFD, with a rate-limited warning.
#[inline]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let (plain, rest) = text.split_at(scan::find(text, 0, |block| scan::needs_escape(block) | block));
    out.extend_from_slice(plain);
    if !rest.is_empty() {
        if simdutf8::basic::from_utf8(rest).is_ok() {
            write_escaped(rest, out);
        } else {
            warn_throttled!((); "bytes that are not UTF-8 were replaced, since JSON cannot hold them; name the log's encoding in `from_encoding`: {:?}", excerpt(text));
            write_escaped(String::from_utf8_lossy(rest).as_bytes(), out);
        }
    }
    out.push(b'"');
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let mut at = 0;
    loop {
        let stop = scan::find(text, at, scan::needs_escape);
        out.extend_from_slice(&text[at..stop]);
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        match text.get(stop) {
            None => return,
            Some(&byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
            Some(&byte @ (8..=10 | 12 | 13)) => out.extend_from_slice(&[b'\\', b"btn fr"[usize::from(byte - 8)]]),
            Some(&byte) => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
        at = stop + 1;
    }
}
