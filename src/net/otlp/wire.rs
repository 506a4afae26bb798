//! Reads and writes protobuf's wire format, without a schema.

use std::ops::Range;

use super::error::Error;

/// How a value is laid out, which is the low three bits of its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

#[inline(always)]
pub fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn varint_length(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub fn tag(out: &mut Vec<u8>, field: u32, wire_type: WireType) {
    varint(out, u64::from(field) << 3 | wire_type as u64);
}

/// Appends a number without a tag. A double is given as its bits, and a negative integer with its sign extended.
#[inline(always)]
pub fn number(out: &mut Vec<u8>, wire_type: WireType, bits: u64) {
    match wire_type {
        WireType::Fixed64 => out.extend_from_slice(&bits.to_le_bytes()),
        WireType::Fixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
        WireType::Varint | WireType::Delimited => varint(out, bits),
    }
}

/// Appends a tag and a [`number`]. For `Delimited`, the number is the length of what the caller appends next.
#[inline(always)]
pub fn number_field(out: &mut Vec<u8>, field: u32, wire_type: WireType, bits: u64) {
    tag(out, field, wire_type);
    number(out, wire_type, bits);
}

/// Appends a string, bytes or an encoded message.
#[inline]
pub fn bytes_field(out: &mut Vec<u8>, field: u32, bytes: &[u8]) {
    number_field(out, field, WireType::Delimited, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// A delimited field whose length is not known yet. Its content is what is appended until `close`. `ROOM` is how many
/// bytes that length is likely to take: one up to 127, and two up to 16,383.
#[must_use]
pub struct OpenField<const ROOM: usize = 1> {
    start: usize,
}

impl OpenField {
    #[inline(always)]
    pub fn new(out: &mut Vec<u8>, field: u32) -> Self {
        Self::with_room(out, field)
    }
}

impl<const ROOM: usize> OpenField<ROOM> {
    #[inline(always)]
    pub fn with_room(out: &mut Vec<u8>, field: u32) -> Self {
        tag(out, field, WireType::Delimited);
        out.extend_from_slice(&[0; ROOM]);
        Self { start: out.len() }
    }

    /// The content is moved if its length takes another number of bytes.
    #[inline(always)]
    pub fn close(self, out: &mut Vec<u8>) {
        let length = out.len() - self.start;
        let place = self.start - ROOM..self.start;
        match length {
            ..0x80 if ROOM == 1 => out[place.start] = length as u8,
            0x80..0x4000 if ROOM == 2 => out[place].copy_from_slice(&[length as u8 | 0x80, (length >> 7) as u8]),
            _ => replace_with_varint(out, place, length),
        }
    }
}

fn replace_with_varint(out: &mut Vec<u8>, place: Range<usize>, number: usize) {
    let size = varint_length(number as u64);
    let end = out.len();
    out.resize(end + size, 0);
    out.copy_within(place.end..end, place.start + size);
    out.truncate(end + size - place.len());
    for (index, byte) in out[place.start..][..size].iter_mut().enumerate() {
        *byte = (number >> (7 * index)) as u8 & 0x7f | if index + 1 < size { 0x80 } else { 0 };
    }
}

/// One field of a message as it was read.
#[derive(Clone, Copy)]
pub struct WireField<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// The value, unless it is delimited.
    pub bits: u64,
    /// The value, if it is delimited.
    pub bytes: &'a [u8],
}

/// The bytes of a message that are not read yet. As an iterator it gives the fields, and ends after an error.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Reads what [`number`] writes.
    pub fn number(&mut self, wire_type: WireType) -> Result<u64, Error> {
        let little_endian = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        match wire_type {
            WireType::Fixed64 => self.take(8).map(little_endian),
            WireType::Fixed32 => self.take(4).map(little_endian),
            WireType::Varint | WireType::Delimited => {
                let last = self.0.iter().take(10).position(|&byte| byte < 0x80).ok_or(Error::Malformed)?;
                Ok(self.take(last as u64 + 1)?.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
            }
        }
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8], Error> {
        usize::try_from(count).ok().and_then(|count| self.0.split_off(..count)).ok_or(Error::Malformed)
    }

    fn field(&mut self) -> Result<WireField<'a>, Error> {
        let tag = self.number(WireType::Varint)?;
        let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0).ok_or(Error::Malformed)?;
        let wire_type = match tag & 7 {
            0 => WireType::Varint,
            1 => WireType::Fixed64,
            2 => WireType::Delimited,
            5 => WireType::Fixed32,
            _ => return Err(Error::Malformed),
        };
        let bits = self.number(wire_type)?;
        let bytes = if wire_type == WireType::Delimited { self.take(bits)? } else { &[] };
        Ok(WireField { number, wire_type, bits, bytes })
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<WireField<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.field().inspect_err(|_| self.0 = &[]))
    }
}
