//! Bytes that may or may not be UTF-8: checking them once, and repairing them.

use std::ops::Range;

/// A log line or a part of one: bytes, together with whether they are valid UTF-8. Parts of a valid `Text` need no new
/// check, so a reader validates each block once, and not each line and field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a> {
    bytes: &'a [u8],
    is_utf8: Flag,
}

/// A word-sized `bool`. A `Text` is copied by words, and reading a word right after a write to one byte stalls the CPU.
type Flag = usize;

impl<'a> Text<'a> {
    pub(crate) const EMPTY: Self = Self { bytes: &[], is_utf8: 1 };

    /// Wraps the bytes, and checks whether they are valid UTF-8.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        // Most names and short values are ASCII, which takes no call to find out.
        let is_utf8 = (bytes.len() <= 16 && bytes.is_ascii()) || simdutf8::basic::from_utf8(bytes).is_ok();
        Self { bytes, is_utf8: is_utf8.into() }
    }

    /// The bytes, unchanged.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Whether the bytes are valid UTF-8.
    #[inline]
    pub fn is_utf8(self) -> bool {
        self.is_utf8 != 0
    }

    #[inline]
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        let bytes = &self.bytes[range.clone()];
        if self.stays_utf8(range) { Self { bytes, is_utf8: 1 } } else { Self::new(bytes) }
    }

    /// Like `slice`, for a text that was taken apart.
    #[inline]
    pub(super) fn part_of(bytes: &'a [u8], is_utf8: bool, range: Range<usize>) -> Self {
        Self { bytes, is_utf8: is_utf8.into() }.slice(range)
    }

    pub(crate) fn is_blank(self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// The text without a trailing `\n`, `\r\n` or `\r`.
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

/// The pieces of `bytes`, in which `replace` supplies the text for each invalid UTF-8 sequence of one to three bytes.
pub(crate) fn repair_utf8<'a, T: ?Sized + 'a>(
    bytes: &'a [u8],
    replace: impl Fn(&[u8]) -> &'a T,
) -> impl Iterator<Item = &'a T>
where
    str: AsRef<T>,
{
    bytes.utf8_chunks().flat_map(move |chunk| {
        let replacement = (!chunk.invalid().is_empty()).then(|| replace(chunk.invalid()));
        std::iter::once(chunk.valid().as_ref()).chain(replacement)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repair_replaces_the_sequences_that_the_standard_library_replaces() {
        for bytes in [&b""[..], "aé".as_bytes(), b"\xffa\xe3\x81", b"a\xf0\x9f\x99z\xff\xff"] {
            assert_eq!(String::from_iter(repair_utf8(bytes, |_| "\u{fffd}")), String::from_utf8_lossy(bytes));
        }
    }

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
