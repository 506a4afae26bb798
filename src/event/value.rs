//! Borrowed views of msgpack values.
//!
//! The bytes were validated on input. If they are invalid anyway, a view shows nil or ends early, and never panics.

use std::collections::HashMap;

use super::encode::OpenHeader;
use super::length::{self, Head};

/// One value that is still encoded as msgpack. [`Self::value`] decodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw<'a>(&'a [u8]);

/// A decoded value of a record. Strings, arrays and maps borrow the record's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// Null.
    Nil,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// An integer above `i64::MAX`. Smaller ones are always `Int`.
    BigInt(u64),
    /// A floating-point number.
    Float(f64),
    /// A string: a msgpack `str` or `bin`. Senders use the two alike, and neither is guaranteed to be UTF-8.
    Text(&'a [u8]),
    /// A list of values.
    Array(Items<'a>),
    /// Nested fields.
    Map(Record<'a>),
    /// A msgpack extension: its type and its bytes.
    Ext(i8, &'a [u8]),
}

impl<'a> Raw<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Decodes the value. The contents of an array or a map stay encoded.
    #[inline(always)]
    pub fn value(self) -> Value<'a> {
        match self.0 {
            [marker @ 0xa0..=0xbf, text @ ..] => text.get(..usize::from(marker & 31)).map_or(Value::Nil, Value::Text),
            _ => self.any_value(),
        }
    }

    fn any_value(self) -> Value<'a> {
        let Ok(Head { size, payload, children }) = length::head(self.0) else { return Value::Nil };
        let Some(body) = self.0[size..].get(..payload) else { return Value::Nil };
        let number = || body.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        match self.0[0] {
            0xa0..=0xbf | 0xc4..=0xc6 | 0xd9..=0xdb => Value::Text(body),
            marker @ (0x00..=0x7f | 0xe0..=0xff) => Value::Int((marker as i8).into()),
            0x80..=0x8f | 0xde | 0xdf => Value::Map(Record(self.0)),
            0x90..=0x9f | 0xdc | 0xdd => Value::Array(Items { rest: &self.0[size..], left: children }),
            0xc0 | 0xc1 => Value::Nil,
            marker @ (0xc2 | 0xc3) => Value::Bool(marker == 0xc3),
            0xca => Value::Float(f32::from_bits(number() as u32).into()),
            0xcb => Value::Float(f64::from_bits(number())),
            0xcc..=0xcf => i64::try_from(number()).map_or(Value::BigInt(number()), Value::Int),
            0xd0..=0xd3 => {
                let unused_bits = 64 - 8 * payload;
                Value::Int((number() << unused_bits) as i64 >> unused_bits)
            }
            0xc7..=0xc9 | 0xd4..=0xd8 => Value::Ext(body[0] as i8, &body[1..]),
        }
    }

    /// The bytes of a string, or `None` for any other value.
    #[inline(always)]
    pub fn as_text(self) -> Option<&'a [u8]> {
        #[inline(never)]
        fn any_text(raw: Raw<'_>) -> Option<&[u8]> {
            if let Value::Text(text) = raw.value() { Some(text) } else { None }
        }
        match self.0 {
            [marker @ 0xa0..=0xbf, text @ ..] => text.get(..usize::from(marker & 31)),
            _ => any_text(self),
        }
    }
}

/// Compares two names. Most are so short that a call to `memcmp` would cost more than the comparison.
#[inline(always)]
pub(crate) fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
        Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
    }
    left.len() == right.len()
        && match left.len() {
            4..8 => ends::<4>(left) == ends(right),
            8..16 => ends::<8>(left) == ends(right),
            16..=32 => ends::<16>(left) == ends(right),
            _ => left == right,
        }
}

/// The items of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Items<'a> {
    pub(crate) fn len(self) -> usize {
        self.left
    }

    /// Iterates over the items in order.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = Raw<'a>> {
        std::iter::from_fn(move || self.take_first())
    }

    /// The item at `index`, if there is one. A negative index counts from the end.
    #[inline]
    pub fn get(self, index: i64) -> Option<Raw<'a>> {
        self.iter().nth(position(index, self.left)?)
    }

    #[inline(always)]
    fn take_first(&mut self) -> Option<Raw<'a>> {
        #[inline(never)]
        fn other_length(bytes: &[u8]) -> Option<usize> {
            length::value_length(bytes).ok()
        }
        self.left = self.left.checked_sub(1)?;
        let length = length::short_length(self.rest).or_else(|| other_length(self.rest))?;
        let item;
        (item, self.rest) = self.rest.split_at_checked(length)?;
        Some(Raw(item))
    }
}

/// The position that an index means. A negative index counts from the end, and the result may be past the end.
pub(crate) fn position(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok()
}

/// An encoded map: an event's record, or a map inside one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a>(&'a [u8]);

#[derive(Clone)]
struct Fields<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (Raw<'a>, Raw<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let (key_length, length) = short_field(self.rest).unwrap_or_else(|| any_field(self.rest));
        let (key, value) = self.rest.split_off(..length)?.split_at_checked(key_length)?;
        Some((Raw(key), Raw(value)))
    }
}

/// The lengths of the first field's key and of the whole field, if it has a short name and a scalar, as most have.
#[inline(always)]
fn short_field(bytes: &[u8]) -> Option<(usize, usize)> {
    let &[marker @ 0xa0..=0xbf, ..] = bytes else { return None };
    let key_length = usize::from(marker) - 0x9f;
    Some((key_length, key_length + length::short_length(bytes.get(key_length..)?)?))
}

/// An invalid field gets a length that no slice has.
#[inline(never)]
fn any_field(bytes: &[u8]) -> (usize, usize) {
    let lengths = length::value_length(bytes).and_then(|key| Ok((key, key + length::value_length(&bytes[key..])?)));
    lengths.unwrap_or((0, usize::MAX))
}

impl<'a> Record<'a> {
    /// `bytes` must be exactly one encoded map.
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub(crate) fn raw(self) -> Raw<'a> {
        Raw(self.0)
    }

    /// Iterates over the keys and values in order.
    #[inline(always)]
    pub fn fields(self) -> impl Iterator<Item = (Raw<'a>, Raw<'a>)> + Clone {
        if let [marker @ 0x80..=0x8f, rest @ ..] = self.0 {
            return Fields { rest, left: usize::from(marker & 15) };
        }
        let head = length::head(self.0).unwrap_or(Head { size: 0, payload: 0, children: 0 });
        Fields { rest: &self.0[head.size..], left: head.children / 2 }
    }

    /// The value of the first field with this key, if there is one. The search is linear.
    #[inline]
    pub fn get(self, key: &[u8]) -> Option<Raw<'a>> {
        for (name, value) in self.fields() {
            // The last byte rules out most names before they are decoded.
            if key.last().is_none_or(|last| name.0.last() == Some(last))
                && name.as_text().is_some_and(|name| same_bytes(name, key))
            {
                return Some(value);
            }
        }
        None
    }

    /// Writes this record followed by the fields of `other`, which must have none of its keys.
    #[inline]
    pub(crate) fn write_extended(self, other: Record<'_>, out: &mut Vec<u8>) {
        let split = |record: Record<'_>| length::head(record.0).map_or((0, 0), |head| (head.children / 2, head.size));
        let ((count, start), (other_count, other_start)) = (split(self), split(other));
        super::encode::map_header(out, count + other_count);
        out.extend_from_slice(&self.0[start..]);
        out.extend_from_slice(&other.0[other_start..]);
    }

    /// Like `write_with` for the fields of another record, in linear time however many both have.
    pub(crate) fn write_merged(self, other: Record<'_>, out: &mut Vec<u8>) {
        const MAX_LINEAR_SEARCH: usize = 32;
        let count = |record: Record<'_>| length::head(record.0).map_or(0, |head| head.children / 2);
        if count(self).min(count(other)) <= MAX_LINEAR_SEARCH {
            return self.write_with(other.fields(), out);
        }
        let mut added: HashMap<_, _> = other.fields().map(|(key, value)| (key.as_text(), value)).collect();
        let header = OpenHeader::new(out);
        let mut written = count(self);
        for (key, value) in self.fields() {
            out.extend_from_slice(key.0);
            out.extend_from_slice(added.remove(&key.as_text()).map_or(value.0, |value| value.0));
        }
        for (key, value) in other.fields().filter(|(key, _)| added.contains_key(&key.as_text())) {
            out.extend_from_slice(key.0);
            out.extend_from_slice(value.0);
            written += 1;
        }
        header.close_map(out, written);
    }

    /// Writes this record with the given fields set, as Ruby's `merge` does: a key that is already there keeps its
    /// place, and the others follow in their order. The given keys must be distinct strings.
    pub(crate) fn write_with<'b>(self, fields: impl Iterator<Item = (Raw<'b>, Raw<'b>)> + Clone, out: &mut Vec<u8>) {
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut replaced_any = false;
        for (key, value) in self.fields() {
            let replacement = fields.clone().find(|(name, _)| name.as_text() == key.as_text());
            replaced_any |= replacement.is_some();
            out.extend_from_slice(key.0);
            out.extend_from_slice(replacement.map_or(value.0, |(_, value)| value.0));
            count += 1;
        }
        for (key, value) in fields {
            if !replaced_any || key.as_text().and_then(|key| self.get(key)).is_none() {
                out.extend_from_slice(key.0);
                out.extend_from_slice(value.0);
                count += 1;
            }
        }
        header.close_map(out, count);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::encode;

    #[test]
    fn integers_of_every_width_read_back() {
        for shift in 0..63 {
            for number in [1i64 << shift, -(1 << shift), -(1 << shift) - 1, i64::MIN] {
                let mut bytes = Vec::new();
                encode::int(&mut bytes, number);
                assert_eq!(Raw::new(&bytes).value(), Value::Int(number));
            }
        }
        assert_eq!(Raw::new(b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff").value(), Value::BigInt(u64::MAX));
    }

    #[test]
    fn names_that_differ_in_any_byte_are_not_the_same() {
        for length in 0..40 {
            let name = vec![b'a'; length];
            assert!(same_bytes(&name, &name.clone()) && !same_bytes(&name, &vec![b'a'; length + 1]));
            for at in 0..length {
                let mut other = name.clone();
                other[at] = b'b';
                assert!(!same_bytes(&name, &other), "{at} of {length}");
            }
        }
    }

    #[test]
    fn a_key_is_found_as_str_or_bin() {
        let record = Record::new(b"\x82\xa1a\x92\x01\x02\xc4\x01b\xc3");
        assert_eq!(record.get(b"b").map(Raw::value), Some(Value::Bool(true)));
        assert_eq!(record.get(b"c"), None);
    }

    #[test]
    fn set_fields_keep_their_place_or_follow() {
        let pack = |value| rmp_serde::to_vec(&value).unwrap();
        let (record, fields) = (pack(json!({"a": 1, "b": 2})), pack(json!({"z": 9, "a": [0]})));
        let fields: Vec<_> = Record::new(&fields).fields().collect();
        let mut out = Vec::new();
        Record::new(&record).write_with(fields.iter().copied(), &mut out);
        assert_eq!(out, pack(json!({"a": [0], "b": 2, "z": 9})));
    }
}
