//! Bytes that know whether they are UTF-8.

use std::ops::Range;

/// A log line or a part of one. Knowing that the whole is UTF-8 spares its parts the check, so a reader validates
/// each block once, and not each line and field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a> {
    bytes: &'a [u8],
    is_utf8: Flag,
}

/// A `bool` as wide as a word. A `Text` is copied by words, and reading one of which a byte was just written stalls the CPU.
type Flag = usize;

impl<'a> Text<'a> {
    pub(crate) const EMPTY: Self = Self { bytes: &[], is_utf8: 1 };

    /// Checks whether the bytes are UTF-8.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, is_utf8: simdutf8::basic::from_utf8(bytes).is_ok().into() }
    }

    /// The bytes, as they came.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Whether they are UTF-8.
    #[inline]
    pub fn is_utf8(self) -> bool {
        self.is_utf8 != 0
    }

    #[inline]
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        let bytes = &self.bytes[range.clone()];
        if self.stays_utf8(range) { Self { bytes, is_utf8: 1 } } else { Self::new(bytes) }
    }

    pub(crate) fn is_blank(self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// Without a last `\n`, `\r\n` or `\r`.
    #[inline]
    pub(crate) fn chomp(self) -> Self {
        let bytes = self.bytes.strip_suffix(b"\n").unwrap_or(self.bytes);
        Self { bytes: bytes.strip_suffix(b"\r").unwrap_or(bytes), ..self }
    }

    /// Whether a part is sure to be UTF-8 because the whole is.
    #[inline(always)]
    pub(crate) fn stays_utf8(self, range: Range<usize>) -> bool {
        let is_boundary = |at: usize| self.bytes.get(at).is_none_or(|&byte| byte & 0xc0 != 0x80);
        self.is_utf8() && is_boundary(range.start) && is_boundary(range.end)
    }
}

impl<'a> From<&'a str> for Text<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self { bytes: text.as_bytes(), is_utf8: 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slice_knows_what_a_fresh_check_would_find() {
        for whole in ["aé日🙂z".as_bytes(), b"a\xff\xc3\xa9"] {
            for start in 0..=whole.len() {
                for end in start..=whole.len() {
                    assert_eq!(Text::new(whole).slice(start..end), Text::new(&whole[start..end]));
                }
            }
        }
    }
}
