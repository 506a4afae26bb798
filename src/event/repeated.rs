//! Finds and merges the repeated keys in msgpack from outside, so that all other code can take keys to be distinct.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::keys::{KeyIdentity, Keys, fingerprint};
use super::length::{Malformed, head, short_length, value_length};
use super::{MAX_DEPTH, Raw};

/// The sizes of the table of one map's keys. It is cleared for each map, so a small map gets a small one.
const SMALL_TABLE: usize = 64;
const LARGE_TABLE: usize = 512;

pub struct Checked {
    pub length: usize,
    /// A map at some depth has a key twice, so the value must go through `write_merged`.
    pub has_repeats: bool,
}

/// Validates the first value in `bytes` as `value_length` does. Nearly always, the same walk shows that no key repeats.
#[inline]
pub fn check(bytes: &[u8]) -> Result<Checked, Malformed> {
    match end_of_any(bytes, 0, MAX_DEPTH) {
        Some(length) if length <= bytes.len() => Ok(Checked { length, has_repeats: false }),
        _ => check_by_hashes(bytes),
    }
}

/// The end of the value at `at`, which may lie beyond `bytes`. `None` if the value is invalid or may repeat a key.
#[inline(always)]
fn end_if_distinct(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match short_length(bytes.get(at..)?) {
        Some(length) => Some(at + length),
        None => end_of_any(bytes, at, depth),
    }
}

/// Like `end_if_distinct`, for a value of any kind.
fn end_of_any(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    let value = bytes.get(at..)?;
    let head = head(value).ok()?;
    let at = at.saturating_add(head.size).saturating_add(head.payload);
    if head.children == 0 {
        return Some(at);
    }
    let depth = depth.checked_sub(1)?;
    let fields = head.children / 2;
    if fields == 1 || !is_map(value) {
        (0..head.children).try_fold(at, |at, _| end_if_distinct(bytes, at, depth))
    } else if fields <= SMALL_TABLE / 4 {
        end_of_fields::<SMALL_TABLE>(bytes, at, fields, depth)
    } else if fields <= LARGE_TABLE / 2 {
        end_of_fields::<LARGE_TABLE>(bytes, at, fields, depth)
    } else {
        None
    }
}

/// The keys go into a hash table with linear probing. It holds 15 bits of each hash, and has more slots than `fields`.
#[inline(never)]
fn end_of_fields<const SLOTS: usize>(bytes: &[u8], mut at: usize, fields: usize, depth: usize) -> Option<usize> {
    let mut table = [0u16; SLOTS];
    for _ in 0..fields {
        let (hash, key_end) = match bytes.get(at..)?.first_chunk::<9>() {
            Some(&[marker @ 0xa1..=0xa8, ref text @ ..]) => {
                let length = usize::from(marker & 31);
                (hash_of_short(*text, length), at + 1 + length)
            }
            _ => hash_of_any(bytes, at, depth)?,
        };
        let mark = (hash >> 40) as u16 | 1;
        let mut slot = (hash >> (64 - SLOTS.ilog2())) as usize;
        while table[slot] != 0 {
            if table[slot] == mark {
                return None;
            }
            slot = (slot + 1) % SLOTS;
        }
        table[slot] = mark;
        at = end_if_distinct(bytes, key_end, depth)?;
    }
    Some(at)
}

/// Hashes the first `length` bytes of `text`, which are one to eight.
#[inline(always)]
fn hash_of_short(text: [u8; 8], length: usize) -> u64 {
    (u64::from_be_bytes(text) >> (64 - 8 * length)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The hash and the end of the key at `at`. Keys that are not strings are rare, and share one hash.
#[inline(always)]
fn hash_of_any(bytes: &[u8], at: usize, depth: usize) -> Option<(u64, usize)> {
    if let [marker @ 0xa9..=0xbf, text @ ..] = &bytes[at..] {
        let text = text.get(..usize::from(marker & 31))?;
        return Some((fingerprint(text), at + 1 + text.len()));
    }
    let end = end_if_distinct(bytes, at, depth)?;
    Some((hash_of_encoded(bytes.get(at..end)?), end))
}

/// Gives a string the same hash in each of its encodings.
#[inline(never)]
fn hash_of_encoded(key: &[u8]) -> u64 {
    match Raw::new(key).as_text() {
        Some(text) if (1..=8).contains(&text.len()) => {
            hash_of_short(std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)), text.len())
        }
        text => text.map_or(0, fingerprint),
    }
}

fn is_map(value: &[u8]) -> bool {
    matches!(value, [0x80..=0x8f | 0xde | 0xdf, ..])
}

/// Decides for a huge map, or after the table has found a likely repeat. Takes eight bytes for each key.
/// A collision of two hashes only causes a needless copy.
#[cold]
fn check_by_hashes(bytes: &[u8]) -> Result<Checked, Malformed> {
    let length = value_length(bytes)?;
    let mut hashes = Vec::new();
    hash_keys(bytes, 0, &RandomState::default(), &mut hashes)?;
    hashes.sort_unstable();
    Ok(Checked { length, has_repeats: hashes.windows(2).any(|pair| pair[0] == pair[1]) })
}

/// Hashes each key together with the offset of its map. The value at `start` must be valid. Returns its end.
fn hash_keys(bytes: &[u8], start: usize, hasher: &RandomState, hashes: &mut Vec<u64>) -> Result<usize, Malformed> {
    let value = &bytes[start..];
    let head = head(value)?;
    (0..head.children).try_fold(start + head.size + head.payload, |at, index| {
        let end = hash_keys(bytes, at, hasher, hashes)?;
        if index % 2 == 0 && is_map(value) {
            hashes.push(hasher.hash_one((start, KeyIdentity::of(Raw::new(&bytes[at..end])))));
        }
        Ok(end)
    })
}

/// Copies the first value in `bytes`, which `check` must have accepted. Each key is left once in its map: in its first
/// place, with its last value. Returns the length of the original.
pub fn write_merged(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    let Ok(head) = head(bytes) else { return 0 };
    let mut at = head.size + head.payload;
    if !is_map(bytes) {
        out.extend_from_slice(&bytes[..at]);
        return (0..head.children).fold(at, |at, _| at + write_merged(&bytes[at..], out));
    }
    let fields = head.children / 2;
    let mut keys = Keys::open(out);
    for _ in 0..fields {
        keys.add(hash_of_encoded(&bytes[at..]));
        at += write_merged(&bytes[at..], out);
        at += write_merged(&bytes[at..], out);
    }
    keys.close(fields, out);
    at
}

/// Like `write_merged`, into a new buffer.
#[cold]
pub fn merged(value: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(value.len());
    write_merged(value, &mut out);
    out
}

#[cfg(test)]
mod tests {
    use rmpv::Value;

    use super::*;

    fn pack(value: &Value) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, value).unwrap();
        bytes
    }

    fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let size = if random.u8(..10) == 0 { random.usize(..100) } else { random.usize(..6) };
        let names = size * size + 1;
        let key = |number: usize| match number % 8 {
            0 => Value::from(number),
            length => Value::from(format!("{number:0width$}", width = length * length)),
        };
        match random.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => Value::from(random.u32(..)),
            1 => Value::from("x".repeat(3 * size)),
            2 => Value::Array((0..size).map(|_| random_value(random, depth - 1)).collect()),
            _ => Value::Map((0..size).map(|_| (key(random.usize(..names)), random_value(random, depth - 1))).collect()),
        }
    }

    fn as_ruby_reads(value: &Value) -> Value {
        match value {
            Value::Array(items) => Value::Array(items.iter().map(as_ruby_reads).collect()),
            Value::Map(fields) => {
                let mut hash: Vec<(Value, Value)> = Vec::new();
                for (key, value) in fields {
                    match hash.iter_mut().find(|(known, _)| known == key) {
                        Some(field) => field.1 = as_ruby_reads(value),
                        None => hash.push((key.clone(), as_ruby_reads(value))),
                    }
                }
                Value::Map(hash)
            }
            other => other.clone(),
        }
    }

    #[test]
    fn a_key_keeps_its_first_place_and_its_last_value_at_any_depth() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut with_repeats = 0;
        for _ in 0..1000 {
            let value = random_value(&mut random, 3);
            let bytes = pack(&value);
            let expected = pack(&as_ruby_reads(&value));
            let checked = check(&[&bytes[..], b"\xc1"].concat()).unwrap();
            assert_eq!((checked.length, checked.has_repeats), (bytes.len(), bytes != expected), "{value}");
            assert_eq!(merged(&bytes), expected, "{value}");
            with_repeats += usize::from(checked.has_repeats);
        }
        assert!((100..900).contains(&with_repeats), "{with_repeats}");
    }

    #[test]
    fn keys_are_compared_by_value_and_not_by_encoding() {
        for (first, second, is_same) in [
            (&b"\xa1k"[..], &b"\xd9\x01k"[..], true),
            (b"\xa1k", b"\xda\0\x01k", true),
            (b"\xc4\x01k", b"\xa1k", true),
            (b"\x01", b"\xd1\0\x01", true),
            (b"\xca\x3f\x80\0\0", b"\xcb\x3f\xf0\0\0\0\0\0\0", true),
            (b"\xc0", b"\xc0", true),
            (b"\x01", b"\xa11", false),
            (b"\x01", b"\xca\x3f\x80\0\0", false),
            (b"\xa0", b"\xc0", false),
        ] {
            let map = [b"\x82", first, b"\x07", second, b"\x08"].concat();
            assert_eq!(check(&map).unwrap().has_repeats, is_same, "{map:02x?}");
            assert_eq!(merged(&map), if is_same { [b"\x81", first, b"\x08"].concat() } else { map });
        }
    }

    #[test]
    fn a_huge_map_is_checked_and_merged() {
        let map = |fields: &[(u32, u32)]| {
            pack(&Value::Map(fields.iter().map(|&(key, value)| (format!("k{key}").into(), value.into())).collect()))
        };
        let mut fields = Vec::from_iter((0..100_000).map(|key| (key, 0)));
        assert!(!check(&map(&fields)).unwrap().has_repeats);
        let repeating = map(&[&fields[..], &[(70_000, 1)]].concat());
        fields[70_000].1 = 1;
        assert!(check(&repeating).unwrap().has_repeats);
        assert!(merged(&repeating) == map(&fields));
    }

    #[test]
    fn it_accepts_and_refuses_what_value_length_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut byte = move || if random.bool() { random.u8(..3) } else { random.u8(0x80..0xe0) };
        let noise = (0..20_000).map(|round| Vec::from_iter((0..round % 40).map(|_| byte())));
        let nested = [&b"\x91"[..], b"\x81\xa1k", b"\x82\x01\x01\x01"].into_iter().flat_map(|level| {
            [MAX_DEPTH, MAX_DEPTH + 1, 100_000].map(|depth| [level.repeat(depth), vec![0x80]].concat())
        });
        for bytes in noise.chain(nested) {
            let length = check(&bytes).map(|checked| checked.length);
            assert_eq!(length, value_length(&bytes), "{bytes:02x?}");
            assert!(length.is_err() || !check(&merged(&bytes)).unwrap().has_repeats, "{bytes:02x?}");
        }
    }
}
