//! Reads and writes protobuf's wire format, without a schema.

use super::error::Error;

/// How a value is laid out, which is the low three bits of its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

#[inline]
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

#[inline]
pub fn tag(out: &mut Vec<u8>, field: u32, wire_type: WireType) {
    varint(out, u64::from(field) << 3 | wire_type as u64);
}

/// Appends a number without a tag. A double is given as its bits, and a negative integer with its sign extended.
#[inline]
pub fn number(out: &mut Vec<u8>, wire_type: WireType, bits: u64) {
    match wire_type {
        WireType::Fixed64 => out.extend_from_slice(&bits.to_le_bytes()),
        WireType::Fixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
        WireType::Varint | WireType::Delimited => varint(out, bits),
    }
}

/// Appends a tag and a [`number`]. For `Delimited`, the number is the length of what the caller appends next.
#[inline]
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

/// A delimited field whose length is not known yet. Its content is what is appended until `close`.
#[must_use]
pub struct OpenField {
    start: usize,
}

impl OpenField {
    #[inline]
    pub fn new(out: &mut Vec<u8>, field: u32) -> Self {
        number_field(out, field, WireType::Delimited, 0);
        Self { start: out.len() }
    }

    /// Content of more than 127 bytes is moved to make room for its length.
    #[inline]
    pub fn close(self, out: &mut Vec<u8>) {
        let end = out.len();
        let length = end - self.start;
        let extra = varint_length(length as u64) - 1;
        if extra > 0 {
            out.resize(end + extra, 0);
            out.copy_within(self.start..end, self.start + extra);
        }
        for (index, byte) in out[self.start - 1..][..=extra].iter_mut().enumerate() {
            *byte = (length >> (7 * index)) as u8 & 0x7f | if index < extra { 0x80 } else { 0 };
        }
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
