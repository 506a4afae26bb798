//! Reads and changes one field of a small encoded map, for `quick`.

use crate::event::{Raw, Record, Text, Value, decode, encode};

/// Each change copies the whole map, so a larger one has its changes noted instead.
pub const MAX_BYTES: usize = 4 << 10;

/// What the general way has to deal with: a large map, a key that is no text, or one that is there twice.
pub struct Unusual;

#[inline]
pub fn get<'a>(map: &'a [u8], name: &[u8]) -> Result<Option<Raw<'a>>, Unusual> {
    if map.len() > MAX_BYTES {
        return Err(Unusual);
    }
    for (key, value) in Record::new(map).fields() {
        if key.as_text().ok_or(Unusual)? == name {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// Writes `map` to `out` with the field set to a scalar, or removed. Returns false, and writes nothing, if that
/// changes nothing.
#[inline]
pub fn set(map: &[u8], name: &[u8], new: Option<Value<'_>>, out: &mut Vec<u8>) -> Result<bool, Unusual> {
    let new_length = if let Some(Value::Text(text)) = new { text.len() } else { 0 };
    let head = decode::head(map).ok().filter(|_| map.len() + name.len() + new_length <= MAX_BYTES).ok_or(Unusual)?;
    let (mut at, mut found) = (head.size, None);
    for (key, value) in Record::new(map).fields() {
        let (start, middle) = (at, at + key.bytes().len());
        at = middle + value.bytes().len();
        if key.as_text().ok_or(Unusual)? == name && found.replace((start, middle, at)).is_some() {
            return Err(Unusual);
        }
    }
    let count = head.children / 2;
    let (count, kept_to, resumed_at) = match (found, new) {
        (None, None) => return Ok(false),
        (Some((_, middle, end)), Some(new)) if is_same(Raw::new(&map[middle..end]).value(), new) => return Ok(false),
        (Some((_, middle, end)), Some(_)) => (count, middle, end),
        (Some((start, _, end)), None) => (count - 1, start, end),
        (None, Some(_)) => (count + 1, at, at),
    };
    encode::map_header(out, count);
    out.extend_from_slice(&map[head.size..kept_to]);
    if found.is_none() {
        encode::text(out, Text::new(name));
    }
    match new {
        None => {}
        Some(Value::Bool(value)) => encode::bool(out, value),
        Some(Value::Int(number)) => encode::int(out, number),
        Some(Value::Float(number)) => encode::float(out, number),
        Some(Value::Text(text)) => encode::text(out, Text::new(text)),
        Some(_) => return Err(Unusual),
    }
    out.extend_from_slice(&map[resumed_at..]);
    Ok(true)
}

/// Msgpack has several encodings for one value.
#[inline]
pub fn is_same(old: Value<'_>, new: Value<'_>) -> bool {
    match (old, new) {
        (Value::Float(old), Value::Float(new)) => old.to_bits() == new.to_bits(),
        _ => old == new,
    }
}
