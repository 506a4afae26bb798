//! Reading a stream in an encoding: its byte order mark, its line ends, and its lines as UTF-8.

use std::borrow::Cow;

use super::list::{Encoding, Scheme};

const MARKS: [(Encoding, &[u8]); 5] = [
    (Encoding::UTF_8, b"\xef\xbb\xbf"),
    (Encoding::UTF_32BE, b"\0\0\xfe\xff"),
    (Encoding::UTF_32LE, b"\xff\xfe\0\0"),
    (Encoding::UTF_16BE, b"\xfe\xff"),
    (Encoding::UTF_16LE, b"\xff\xfe"),
];

impl Encoding {
    /// The encoding that a byte order mark at the start of these bytes names.
    pub fn marked(bytes: &[u8]) -> Option<Self> {
        // Padding after the mark of UTF-16LE looks like the mark of UTF-32LE.
        let bytes = if bytes.starts_with(b"\xff\xfe\0\0\0\0\0\0") { &bytes[..2] } else { bytes };
        MARKS.iter().find(|(_, mark)| bytes.starts_with(mark)).map(|&(encoding, _)| encoding)
    }

    /// The length of the byte order mark with which these bytes start.
    pub fn bom_length(self, bytes: &[u8]) -> usize {
        MARKS.iter().find(|(own, mark)| *own == self && bytes.starts_with(mark)).map_or(0, |(_, mark)| mark.len())
    }

    pub fn newline(self) -> &'static [u8] {
        match self {
            Self::UTF_16LE => b"\n\0",
            Self::UTF_16BE => b"\0\n",
            Self::UTF_32LE => b"\n\0\0\0",
            Self::UTF_32BE => b"\0\0\0\n",
            _ => b"\n",
        }
    }

    /// `length` rounded down to whole code units.
    pub fn aligned(self, length: u64) -> u64 {
        length - length % self.unit() as u64
    }

    /// `length` rounded up to whole code units.
    pub fn aligned_up(self, length: u64) -> u64 {
        length.next_multiple_of(self.unit() as u64)
    }

    /// The offset after each newline. `bytes` must start at a code unit.
    pub fn line_ends(self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
        let newline = self.newline();
        memchr::memchr_iter(b'\n', bytes).filter_map(move |at| {
            let start = at & !(newline.len() - 1);
            (newline.len() == 1 || bytes[start..].starts_with(newline)).then_some(start + newline.len())
        })
    }

    /// Converts to UTF-8, with U+FFFD for invalid bytes. `None` if the encoding needs no conversion.
    ///
    /// Unlike `transcode`, this also reads the characters that vendors have added to an encoding.
    #[inline]
    pub fn decode(self, line: &[u8]) -> Option<Cow<'_, str>> {
        (!matches!(self, Self::UTF_8 | Self::US_ASCII | Self::BINARY)).then(|| self.converted(line))
    }

    fn converted(self, line: &[u8]) -> Cow<'_, str> {
        match self.scheme() {
            Scheme::Single(table) => table.decode(line),
            Scheme::Multi(table) => table.decode(line).unwrap_or_else(|| self.by_character(line)),
            Scheme::Iso2022Jp => encoding_rs::ISO_2022_JP.decode_without_bom_handling(line).0,
            _ if self == Self::UTF_16BE => encoding_rs::UTF_16BE.decode_without_bom_handling(line).0,
            _ if self == Self::UTF_16LE => encoding_rs::UTF_16LE.decode_without_bom_handling(line).0,
            _ => self.by_character(line),
        }
    }

    fn by_character(self, line: &[u8]) -> Cow<'static, str> {
        let read = |sequence: Result<&[u8], _>| sequence.ok().and_then(|character| self.to_unicode(character));
        self.sequences(line).map(|sequence| read(sequence).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
