//! Splits bytes into the characters of an encoding, each valid or invalid.

use super::list::{Encoding, Order, Scheme};

impl Order {
    pub(super) fn read(self, unit: &[u8]) -> u32 {
        let append = |value, &byte| value << 8 | u32::from(byte);
        if self == Self::Big { unit.iter().fold(0, append) } else { unit.iter().rev().fold(0, append) }
    }
}

impl Encoding {
    /// `String#chars`. An invalid character is one code unit, which in most encodings is one byte.
    pub fn characters(self, bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], &[u8]>> {
        split(bytes, move |rest| self.first_length(rest).map_err(|_| self.unit().min(rest.len())))
    }

    /// The valid characters, and the invalid sequences that `String#scrub` replaces one by one. The bytes of a
    /// character that is cut short are one sequence.
    pub fn sequences(self, bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], &[u8]>> {
        split(bytes, move |rest| self.first_length(rest))
    }

    /// `String#valid_encoding?`
    pub fn is_valid(self, bytes: &[u8]) -> bool {
        match self.scheme() {
            Scheme::Utf8 => simdutf8::basic::from_utf8(bytes).is_ok(),
            _ => self.sequences(bytes).all(|sequence| sequence.is_ok()),
        }
    }

    /// The bytes in a code unit.
    pub(super) fn unit(self) -> usize {
        match self {
            Self::UTF_16BE | Self::UTF_16LE => 2,
            Self::UTF_32BE | Self::UTF_32LE => 4,
            _ => 1,
        }
    }

    /// The length of the character or the invalid sequence at the start of `bytes`, which is not empty.
    fn first_length(self, bytes: &[u8]) -> Result<usize, usize> {
        match self.scheme() {
            Scheme::Utf8 | Scheme::Ascii | Scheme::Multi(_) if bytes[0].is_ascii() => Ok(1),
            Scheme::Ascii => Err(1),
            Scheme::Binary | Scheme::Single(_) | Scheme::Marked(_) | Scheme::Iso2022Jp => Ok(1),
            Scheme::Multi(encoding) => encoding.first_length(bytes),
            Scheme::Utf8 => {
                let chunk = bytes[..bytes.len().min(4)].utf8_chunks().next().ok_or(1usize)?;
                chunk.valid().chars().next().map(char::len_utf8).ok_or(chunk.invalid().len())
            }
            Scheme::Utf16(order) => match bytes.get(..2).map(|unit| order.read(unit)) {
                None => Err(1),
                Some(0xd800..=0xdbff) => match bytes.get(2..4).map(|unit| order.read(unit)) {
                    Some(0xdc00..=0xdfff) => Ok(4),
                    None if matches!((order, bytes), (Order::Little, [_, _, _]) | (_, [_, _, 0xdc..=0xdf])) => Err(3),
                    _ => Err(2),
                },
                Some(0xdc00..=0xdfff) => Err(2),
                Some(_) => Ok(2),
            },
            Scheme::Utf32(order) => {
                bytes.get(..4).and_then(|unit| char::from_u32(order.read(unit))).map(|_| 4).ok_or(bytes.len().min(4))
            }
        }
    }
}

fn split(
    mut rest: &[u8],
    first_length: impl Fn(&[u8]) -> Result<usize, usize>,
) -> impl Iterator<Item = Result<&[u8], &[u8]>> {
    std::iter::from_fn(move || {
        let found = (!rest.is_empty()).then(|| first_length(rest))?;
        let (Ok(length) | Err(length)) = found;
        let first = rest.split_off(..length)?;
        Some(found.map(|_| first).map_err(|_| first))
    })
}
