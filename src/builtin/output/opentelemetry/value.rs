//! Writes a record's values as OTLP's `AnyValue` and `KeyValue`.

use crate::event::{EventTime, Raw, Value, json};
use crate::net::otlp::wire::{self, OpenField, WireType};
use crate::ruby;

/// A level of a map is three levels of messages, and protobuf's libraries refuse more than 100 of those.
const MAX_NESTING: usize = 30;

/// Appends a `KeyValue` as the field `field`.
#[inline]
pub fn write_pair(field: u32, key: Raw<'_>, value: Raw<'_>, depth: usize, out: &mut Vec<u8>) {
    let pair = OpenField::new(out, field);
    match key.as_text() {
        Some(key) => write_string(1, key, out),
        None => write_string(1, ruby::to_s(key.value(), &mut Vec::new()), out),
    }
    write(2, value, depth, out);
    pair.close(out);
}

/// Appends a `KeyValue` whose value `write_value` appends as the field 2.
pub fn write_named(field: u32, name: &str, out: &mut Vec<u8>, write_value: impl FnOnce(&mut Vec<u8>)) {
    let pair = OpenField::new(out, field);
    wire::bytes_field(out, 1, name.as_bytes());
    write_value(out);
    pair.close(out);
}

/// Appends an `AnyValue` as the field `field`. What nests too deep becomes JSON text.
#[inline]
pub fn write(field: u32, raw: Raw<'_>, depth: usize, out: &mut Vec<u8>) {
    if let Some(text) = raw.as_text() {
        return write_text(field, text, out);
    }
    let any = OpenField::new(out, field);
    match raw.value() {
        Value::Nil => {}
        Value::Bool(flag) => wire::number_field(out, 2, WireType::Varint, flag.into()),
        Value::Int(number) => wire::number_field(out, 3, WireType::Varint, number as u64),
        Value::Float(number) => wire::number_field(out, 4, WireType::Fixed64, number.to_bits()),
        Value::Array(items) if depth < MAX_NESTING => {
            let array = OpenField::new(out, 5);
            items.iter().for_each(|item| write(1, item, depth + 1, out));
            array.close(out);
        }
        Value::Map(record) if depth < MAX_NESTING => {
            let list = OpenField::new(out, 6);
            record.fields().for_each(|(key, value)| write_pair(1, key, value, depth + 1, out));
            list.close(out);
        }
        value @ Value::Ext(_, bytes) => match EventTime::from_value(value) {
            Some(time) => wire::number_field(out, 3, WireType::Varint, time.seconds() as u64),
            None => wire::bytes_field(out, 7, bytes),
        },
        Value::BigInt(_) | Value::Array(_) | Value::Map(_) | Value::Text(_) => {
            let text = OpenField::new(out, 1);
            json::write(raw, out);
            text.close(out);
        }
    }
    any.close(out);
}

/// Appends an `AnyValue`: a string, or bytes if the text is not UTF-8, for which a server would refuse the whole request.
#[inline]
pub fn write_text(field: u32, text: &[u8], out: &mut Vec<u8>) {
    let length = 1 + wire::varint_length(text.len() as u64) + text.len();
    wire::number_field(out, field, WireType::Delimited, length as u64);
    wire::bytes_field(out, if is_utf8(text) { 1 } else { 7 }, text);
}

/// Appends a field of the type `string`.
#[inline]
pub fn write_string(field: u32, text: &[u8], out: &mut Vec<u8>) {
    if is_utf8(text) {
        wire::bytes_field(out, field, text);
    } else {
        wire::bytes_field(out, field, String::from_utf8_lossy(text).as_bytes());
    }
}

#[inline]
fn is_utf8(text: &[u8]) -> bool {
    text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok()
}
