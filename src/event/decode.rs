//! Finds and validates the `[time, record]` entries in msgpack bytes, and deserializes unchecked msgpack.

pub use super::length::{Malformed, head, short_length, value_length};
use super::{EventTime, Raw};

/// The first `[time, record]` entry in `bytes`: its time, and where its record starts and ends.
#[inline]
pub fn entry(bytes: &[u8]) -> Result<(EventTime, std::ops::Range<usize>), Malformed> {
    let (time, start) = entry_start(bytes)?;
    match bytes.get(start) {
        Some(0x80..=0x8f | 0xde | 0xdf) => Ok((time, start..start + value_length(&bytes[start..])?)),
        Some(_) => Err(Malformed::NotAnEntry),
        None => Err(Malformed::Incomplete),
    }
}

/// The time of the first entry, and where its record starts.
#[inline(always)]
pub fn entry_start(bytes: &[u8]) -> Result<(EventTime, usize), Malformed> {
    Ok(match *bytes {
        [0x92, 0xd7, 0, a, b, c, d, e, f, g, h, ..] => {
            (EventTime::new(u32::from_be_bytes([a, b, c, d]).into(), u32::from_be_bytes([e, f, g, h])), 11)
        }
        [0x92, 0xce, a, b, c, d, ..] => (EventTime::new(u32::from_be_bytes([a, b, c, d]).into(), 0), 6),
        [0x92, ref rest @ ..] => any_time(rest)?,
        [] => return Err(Malformed::Incomplete),
        _ => return Err(Malformed::NotAnEntry),
    })
}

#[inline(never)]
fn any_time(after_marker: &[u8]) -> Result<(EventTime, usize), Malformed> {
    let time = &after_marker[..value_length(after_marker)?];
    Ok((EventTime::from_value(Raw::new(time).value()).ok_or(Malformed::NotAnEntry)?, 1 + time.len()))
}

/// The valid entries at the start of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    pub length: usize,
    pub count: usize,
    /// Why the bytes after them, if there are any, are not an entry.
    pub flaw: Option<Malformed>,
}

pub fn valid_prefix(bytes: &[u8]) -> Prefix {
    valid_prefix_with(bytes, |_| {})
}

/// Also calls `note` with the length of each entry.
#[inline]
pub fn valid_prefix_with(bytes: &[u8], mut note: impl FnMut(usize)) -> Prefix {
    let mut prefix = Prefix { length: 0, count: 0, flaw: None };
    while prefix.length < bytes.len() {
        match entry(&bytes[prefix.length..]) {
            Ok((_, record)) => {
                note(record.end);
                prefix.length += record.end;
            }
            Err(error) => return Prefix { flaw: Some(error), ..prefix },
        }
        prefix.count += 1;
    }
    prefix
}

/// Deserializes the first value in `bytes`, which may be damaged. `rmp_serde` alone skips an unknown field by recursing
/// up to 1024 levels deep, which can overflow a thread's stack.
pub fn deserialize<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    value_length(bytes).map_err(<rmp_serde::decode::Error as serde::de::Error>::custom)?;
    rmp_serde::from_slice(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::MAX_DEPTH;

    #[test]
    fn deserializing_has_the_nesting_limit_of_a_record() {
        let nested = |depth| deserialize::<serde::de::IgnoredAny>(&[vec![0x91; depth], vec![1]].concat());
        assert!(nested(MAX_DEPTH).is_ok());
        assert!(nested(MAX_DEPTH + 1).is_err() && nested(100_000).is_err());
    }

    #[test]
    fn a_prefix_ends_at_the_first_error() {
        let prefix = |rest: &[u8]| valid_prefix(&[b"\x92\x01\x80", rest].concat());
        assert_eq!(prefix(b"\x92\x02\x80"), Prefix { length: 6, count: 2, flaw: None });
        assert_eq!(prefix(b"\x92\x02\x81\xa1k"), Prefix { length: 3, count: 1, flaw: Some(Malformed::Incomplete) });
        assert_eq!(prefix(b"\0\0\0").flaw, Some(Malformed::NotAnEntry));
        assert_eq!(prefix(b"\x92\x02\x07").flaw, Some(Malformed::NotAnEntry));
    }
}
