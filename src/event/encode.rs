//! Appends msgpack values to a buffer, each in its shortest form.
//!
//! `rmp` does the rare cases. Writing to a `Vec` cannot fail, which is why its results are dropped.

use super::{Text, length};

#[inline]
pub fn nil(out: &mut Vec<u8>) {
    out.push(0xc0);
}

#[inline]
pub fn bool(out: &mut Vec<u8>, value: bool) {
    out.push(0xc2 | u8::from(value));
}

#[inline]
pub fn int(out: &mut Vec<u8>, value: i64) {
    match u64::try_from(value) {
        Ok(value) => uint(out, value),
        Err(_) => drop(rmp::encode::write_sint(out, value)),
    }
}

#[inline]
pub fn uint(out: &mut Vec<u8>, value: u64) {
    let (bytes, length) = uint_bytes(value);
    let end = out.len() + length;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

/// A number's encoding with padding after it, and its length. The sizes of a log's numbers are hard to predict, so the
/// width is computed and not branched on.
#[inline(always)]
pub fn uint_bytes(value: u64) -> ([u8; 9], usize) {
    let mut bytes = [0xcf; 9];
    if value > u32::MAX.into() {
        bytes[1..].copy_from_slice(&value.to_be_bytes());
        return (bytes, 9);
    }
    let class = u32::from(value > 0x7f) + u32::from(value > 0xff) + u32::from(value > 0xffff);
    let width = (1 << class) >> 1;
    let marker = if class == 0 { 0 } else { 0xcb + u64::from(class) };
    bytes[..8].copy_from_slice(&((marker << (8 * width) | value) << (56 - 8 * width)).to_be_bytes());
    (bytes, 1 + width)
}

/// Returns `None` beyond 64 bits, for which msgpack has no integer.
#[inline]
pub fn wide_int(out: &mut Vec<u8>, value: i128) -> Option<()> {
    match value.try_into() {
        Ok(signed) => int(out, signed),
        Err(_) => uint(out, value.try_into().ok()?),
    }
    Some(())
}

#[inline]
pub fn float(out: &mut Vec<u8>, value: f64) {
    out.push(0xcb);
    out.extend_from_slice(&value.to_be_bytes());
}

#[inline]
pub fn str(out: &mut Vec<u8>, value: &str) {
    text(out, value.into());
}

/// UTF-8 becomes a `str`, and anything else a `bin` of the same bytes.
#[inline(always)]
pub fn text(out: &mut Vec<u8>, value: Text<'_>) {
    let length = value.bytes().len();
    match (value.is_utf8(), length) {
        (true, 0..32) => out.push(0xa0 | length as u8),
        (true, 32..256) => out.extend_from_slice(&[0xd9, length as u8]),
        (is_utf8, _) => text_header(out, is_utf8, length),
    }
    out.extend_from_slice(value.bytes());
}

#[inline(never)]
fn text_header(out: &mut Vec<u8>, is_utf8: bool, length: usize) {
    let length = length as u32;
    let _ = if is_utf8 { rmp::encode::write_str_len(out, length) } else { rmp::encode::write_bin_len(out, length) };
}

/// Appends `prefix` and `rest` as one string.
#[inline]
pub fn joined_text(out: &mut Vec<u8>, prefix: &str, rest: Text<'_>) {
    text_header(out, rest.is_utf8(), prefix.len() + rest.bytes().len());
    out.extend_from_slice(prefix.as_bytes());
    out.extend_from_slice(rest.bytes());
}

#[inline]
pub fn array_header(out: &mut Vec<u8>, items: usize) {
    let _ = rmp::encode::write_array_len(out, items as u32);
}

#[inline]
pub fn map_header(out: &mut Vec<u8>, fields: usize) {
    let _ = rmp::encode::write_map_len(out, fields as u32);
}

/// Appends a field's value: `bytes` unchanged if they are one msgpack value, and otherwise as a string.
pub fn value_or_text(out: &mut Vec<u8>, bytes: &[u8]) {
    // The record around it takes one level of nesting.
    let nested = [&[0x91], bytes].concat();
    if length::value_length(&nested) == Ok(nested.len()) {
        out.extend_from_slice(bytes)
    } else {
        text(out, Text::new(bytes))
    }
}

/// A string in its encoded form, for a key or value that is written again and again.
pub fn encoded_str(value: &str) -> Vec<u8> {
    let mut out = Vec::new();
    str(&mut out, value);
    out
}

/// The header of an array or map whose size is known only once it is written.
#[must_use]
pub struct OpenHeader(usize);

impl OpenHeader {
    #[inline]
    pub fn new(out: &mut Vec<u8>) -> Self {
        out.push(0);
        Self(out.len() - 1)
    }

    #[inline]
    pub fn close_array(self, out: &mut Vec<u8>, items: usize) {
        self.close(out, items, 0x90, array_header);
    }

    #[inline]
    pub fn close_map(self, out: &mut Vec<u8>, fields: usize) {
        self.close(out, fields, 0x80, map_header);
    }

    #[inline]
    fn close(self, out: &mut Vec<u8>, size: usize, short_marker: u8, write_header: fn(&mut Vec<u8>, usize)) {
        if size < 16 {
            out[self.0] = short_marker | size as u8;
            return;
        }
        let end = out.len();
        write_header(out, size);
        let mut header = [0; 5];
        let header = &mut header[..out.len() - end];
        header.copy_from_slice(&out[end..]);
        out.truncate(end);
        out.splice(self.0..=self.0, header.iter().copied());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_header_ends_as_the_one_written_in_advance() {
        for items in [0, 15, 16, 70_000] {
            let (mut late, mut early) = (vec![1], vec![1]);
            let header = OpenHeader::new(&mut late);
            array_header(&mut early, items);
            for out in [&mut late, &mut early] {
                (0..items).for_each(|item| uint(out, item as u64));
            }
            header.close_array(&mut late, items);
            assert_eq!(late, early);
        }
    }

    #[test]
    fn integers_are_written_as_rmp_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = (0..63).flat_map(|bits| [1 << bits, (1 << bits) - 1, -(1 << bits), -(1 << bits) - 1]);
        for value in edges.chain((0..2000).map(|_| random.i64(..) >> random.u32(..64))) {
            let (mut ours, mut plain) = (vec![7], vec![7]);
            int(&mut ours, value);
            rmp::encode::write_sint(&mut plain, value).unwrap();
            assert_eq!(ours, plain, "{value}");
        }
    }

    #[test]
    fn text_is_str_or_bin_with_its_bytes_unchanged() {
        let mut out = Vec::new();
        text(&mut out, Text::new(b"ok"));
        text(&mut out, Text::new(b"\x82\xa0"));
        assert_eq!(out, b"\xa2ok\xc4\x02\x82\xa0");
    }
}
