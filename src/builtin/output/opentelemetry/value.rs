//! Writes a record's values as OTLP's `AnyValue` and `KeyValue`.

use crate::event::{EventTime, Raw, Record, Value, json, scan};
use crate::net::otlp::wire::{self, OpenField, WireType};
use crate::ruby;

/// A level of a map is three levels of messages, and protobuf's libraries refuse more than 100 of those.
const MAX_NESTING: usize = 30;

/// Appends a `KeyValue` as the field `field`.
#[inline(always)]
pub fn write_pair(field: u32, key: Raw<'_>, value: Raw<'_>, depth: usize, out: &mut Vec<u8>) {
    if write_short_pair(field, key, value, out).is_none() {
        write_any_pair(field, key, value, depth, out);
    }
}

/// The fast path for a string in a pair of at most 127 bytes, in which every length is one byte.
#[inline(always)]
pub fn write_short_pair(field: u32, key: Raw<'_>, value: Raw<'_>, out: &mut Vec<u8>) -> Option<()> {
    let ([0xa0..=0xbf, key @ ..], [0xa0..=0xbf, text @ ..] | [0xd9, _, text @ ..]) = (key.bytes(), value.bytes())
    else {
        return None;
    };
    let length = i8::try_from(key.len() + text.len() + 6).ok().filter(|_| is_utf8(key) && is_utf8(text))?;
    let tag = |field: u32| (field as u8) << 3 | WireType::Delimited as u8;
    out.extend_from_slice(&[tag(field), length as u8, tag(1), key.len() as u8]);
    out.extend_from_slice(key);
    out.extend_from_slice(&[tag(2), text.len() as u8 + 2, tag(1), text.len() as u8]);
    out.extend_from_slice(text);
    Some(())
}

pub fn write_any_pair(field: u32, key: Raw<'_>, value: Raw<'_>, depth: usize, out: &mut Vec<u8>) {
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
    let value = raw.value();
    match value {
        Value::Text(text) => return write_text(field, text, out),
        Value::Map(record) if depth < MAX_NESTING => return write_map(field, record, depth, out),
        _ => {}
    }
    let any = OpenField::new(out, field);
    match value {
        Value::Nil => {}
        Value::Bool(flag) => wire::number_field(out, 2, WireType::Varint, flag.into()),
        Value::Int(number) => wire::number_field(out, 3, WireType::Varint, number as u64),
        Value::Float(number) => wire::number_field(out, 4, WireType::Fixed64, number.to_bits()),
        Value::Array(items) if depth < MAX_NESTING => {
            let array = OpenField::new(out, 5);
            items.iter().for_each(|item| write(1, item, depth + 1, out));
            array.close(out);
        }
        Value::Ext(_, bytes) => match EventTime::from_value(value) {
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

fn write_map(field: u32, record: Record<'_>, depth: usize, out: &mut Vec<u8>) {
    let any = OpenField::<2>::with_room(out, field);
    let list = OpenField::<2>::with_room(out, 6);
    for (key, value) in record.fields() {
        write_pair(1, key, value, depth + 1, out);
    }
    list.close(out);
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
#[inline(always)]
fn write_string(field: u32, text: &[u8], out: &mut Vec<u8>) {
    if is_utf8(text) {
        wire::bytes_field(out, field, text);
    } else {
        wire::bytes_field(out, field, String::from_utf8_lossy(text).as_bytes());
    }
}

#[inline(always)]
pub fn is_utf8(text: &[u8]) -> bool {
    scan::find(text, 0, |block| block) == text.len() || simdutf8::basic::from_utf8(text).is_ok()
}
