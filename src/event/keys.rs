//! Detects duplicate keys in a map, at almost no cost for maps that have none.

use indexmap::IndexMap;

use super::encode::{self, OpenHeader};
use super::{Raw, Record, Value};

const MAX_TRACKED_KEYS: usize = 64;

/// Equal keys have equal fingerprints.
#[inline(always)]
pub fn fingerprint(key: &[u8]) -> u64 {
    let bits = if key.len() > 16 {
        twox_hash::XxHash3_64::oneshot(key)
    } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        u64::from_le_bytes(*first) ^ u64::from_le_bytes(*last).rotate_left(29)
    } else if let (Some(first), Some(last)) = (key.first_chunk(), key.last_chunk()) {
        u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
    } else {
        key.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    };
    (bits ^ (key.len() as u64) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A map that is being written, and its keys so far.
pub struct Keys {
    start: usize,
    header: OpenHeader,
    /// A Bloom filter of the keys, with which most keys skip the search through `fingerprints`.
    bloom: u64,
    fingerprints: [u16; MAX_TRACKED_KEYS],
    count: usize,
    may_repeat: bool,
}

impl Keys {
    #[inline(always)]
    pub fn open(out: &mut Vec<u8>) -> Self {
        let start = out.len();
        Self {
            start,
            header: OpenHeader::new(out),
            bloom: 0,
            fingerprints: [0; MAX_TRACKED_KEYS],
            count: 0,
            may_repeat: false,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// If this is false, no key was added twice.
    pub fn may_repeat(&self) -> bool {
        self.may_repeat
    }

    #[inline(always)]
    pub fn add(&mut self, fingerprint: u64) {
        let bit = 1 << (fingerprint >> 58);
        let short_fingerprint = (fingerprint >> 42) as u16;
        if self.count < MAX_TRACKED_KEYS {
            self.may_repeat |= self.bloom & bit != 0 && self.fingerprints[..self.count].contains(&short_fingerprint);
            self.fingerprints[self.count] = short_fingerprint;
        } else {
            self.may_repeat = true;
        }
        self.bloom |= bit;
        self.count += 1;
    }

    /// Ends the map. The caller counts the `fields`, since it need not `add` keys that it knows to be distinct.
    #[inline(always)]
    pub fn close(self, fields: usize, out: &mut Vec<u8>) {
        self.header.close_map(out, fields);
        if self.may_repeat {
            merge_repeated(out, self.start);
        }
    }
}

/// What makes two keys the same. msgpack has several encodings for one string or number.
#[derive(PartialEq, Eq, Hash)]
pub enum KeyIdentity<'a> {
    Text(&'a [u8]),
    Int(i64),
    FloatBits(u64),
    Encoded(&'a [u8]),
}

impl<'a> KeyIdentity<'a> {
    pub fn of(key: Raw<'a>) -> Self {
        match key.value() {
            Value::Text(text) => Self::Text(text),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::FloatBits(number.to_bits()),
            _ => Self::Encoded(key.bytes()),
        }
    }
}

/// Leaves each key once in the map at `out[start..]`, as a Ruby hash does: in its first place, with its last value.
#[cold]
fn merge_repeated(out: &mut Vec<u8>, start: usize) {
    let map = out.split_off(start);
    let record = Record::new(&map);
    let mut fields = IndexMap::new();
    for (key, value) in record.fields() {
        fields.entry(KeyIdentity::of(key)).or_insert((key, value)).1 = value;
    }
    encode::map_header(out, fields.len());
    for (key, value) in fields.into_values() {
        out.extend_from_slice(key.bytes());
        out.extend_from_slice(value.bytes());
    }
}
