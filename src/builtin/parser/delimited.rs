//! Splits a line at a delimiter into cells, which may be in double quotes as in CSV.

use std::ops::Range;

use memchr::{memchr, memchr_iter};
use wide::u8x16;

use super::split::Delimiter;
use crate::config::{self, SectionReader};
use crate::event::Text;
use crate::plugin::ParseError;

/// Where a value lies in its line.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// There is nothing between two delimiters, not even quotes.
    Empty,
    Plain(Range<usize>),
    /// The value contains doubled quotes, and each pair is an escaped quote.
    Escaped(Range<usize>),
}

impl Cell {
    #[inline]
    fn unquoted(range: Range<usize>) -> Self {
        if range.is_empty() { Self::Empty } else { Self::Plain(range) }
    }

    /// `scratch` is a buffer for a value that must be unescaped.
    #[inline(always)]
    pub fn text<'a>(&self, line: Text<'a>, scratch: &'a mut Vec<u8>) -> Option<Text<'a>> {
        match self {
            Self::Empty => None,
            Self::Plain(range) => Some(line.slice(range.clone())),
            Self::Escaped(range) => Some(unescape(&line.bytes()[range.clone()], scratch)),
        }
    }
}

fn unescape<'a>(mut rest: &[u8], scratch: &'a mut Vec<u8>) -> Text<'a> {
    scratch.clear();
    while let Some(at) = memchr(b'"', rest) {
        scratch.extend_from_slice(&rest[..=at]);
        rest = &rest[at + 1..];
        rest = rest.strip_prefix(b"\"").unwrap_or(rest);
    }
    scratch.extend_from_slice(rest);
    Text::new(scratch)
}

/// Finds the delimiters of 64 bytes at a time. `None` if the line has a quote, or fewer than 16 bytes.
#[inline]
fn split_unquoted(line: &[u8], delimiter: u8, max_cells: usize, cells: &mut Vec<Cell>) -> Option<()> {
    let last = line.len().checked_sub(16)?;
    let mut start = 0;
    for base in (0..line.len()).step_by(64) {
        let mut delimiters = 0u64;
        let mut quotes = u8x16::ZERO;
        for offset in [0, 16, 32, 48] {
            // At the line's end the blocks overlap, and what was seen before is shifted out.
            let at = last.min(base + offset);
            let block = u8x16::from_array(*line[at..].first_chunk()?);
            let marks = u64::from(block.simd_eq(u8x16::splat(delimiter)).to_bitmask());
            delimiters |= marks >> (base + offset - at).min(16) << offset;
            quotes |= block.simd_eq(u8x16::splat(b'"'));
        }
        if quotes.any() {
            return None;
        }
        while delimiters != 0 && cells.len() < max_cells {
            let end = base + delimiters.trailing_zeros() as usize;
            cells.push(Cell::unquoted(start..end));
            start = end + 1;
            delimiters &= delimiters - 1;
        }
    }
    if cells.len() < max_cells {
        cells.push(Cell::unquoted(start..line.len()));
    }
    Some(())
}

/// How to handle a stray quote: one that neither encloses a cell nor is doubled inside a cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StrayQuotes {
    Refuse,
    Tolerate,
    /// The quote is plain text, unless it opens a cell and makes the end of that cell ambiguous.
    Keep,
    /// Every quote is text, so no cell is quoted.
    Ignore,
}

#[derive(Clone)]
pub struct Delimited {
    delimiter: Delimiter,
    pub stray_quotes: StrayQuotes,
}

impl Delimited {
    pub fn new(delimiter: &str, stray_quotes: StrayQuotes, section: SectionReader<'_>) -> Result<Self, config::Error> {
        if delimiter.contains('"') {
            return Err(section.error_at("delimiter", "`delimiter` must not contain a double quote"));
        }
        Ok(Self { delimiter: Delimiter::new(delimiter, "delimiter", section)?, stray_quotes })
    }

    /// Replaces `cells` with the line's cells, up to `max_cells` of them. An empty line has no cells.
    pub fn split(&self, line: &[u8], max_cells: usize, cells: &mut Vec<Cell>) -> Result<(), ParseError> {
        cells.clear();
        // A field that is parsed again, such as a container's `log`, still has its line end.
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if let [delimiter] = *self.delimiter.bytes()
            && split_unquoted(line, delimiter, max_cells, cells).is_some()
        {
            return Ok(());
        }
        cells.clear();
        self.split_any(line, max_cells, cells)
    }

    fn split_any(&self, line: &[u8], max_cells: usize, cells: &mut Vec<Cell>) -> Result<(), ParseError> {
        let mut start = 0;
        let mut next_quote = memchr(b'"', line).filter(|_| self.stray_quotes != StrayQuotes::Ignore);
        while !line.is_empty() && start <= line.len() && cells.len() < max_cells {
            let mut end = self.end_of_piece(line, start);
            if next_quote.is_some_and(|quote| quote < end) {
                let cell;
                (cell, end) = match self.quoted(line, start) {
                    Some(found) => found,
                    None if self.stray_quotes == StrayQuotes::Tolerate => self.guessed(line, start..end),
                    None if self.stray_quotes == StrayQuotes::Keep
                        && (end == line.len() || !is_open(&line[start..end])) =>
                    {
                        (Cell::Plain(start..end), end)
                    }
                    None => return Err(ParseError::Invalid("a quote is out of place or never closed".into())),
                };
                cells.push(cell);
                next_quote = memchr(b'"', &line[end..]).map(|at| end + at);
            } else {
                cells.push(Cell::unquoted(start..end));
            }
            start = end + self.delimiter.bytes().len();
        }
        Ok(())
    }

    #[inline]
    fn end_of_piece(&self, line: &[u8], start: usize) -> usize {
        self.delimiter.find(line, start).map_or(line.len(), |gap| gap.start)
    }

    /// The well-formed cell in quotes at `start`, and where it ends.
    fn quoted(&self, line: &[u8], start: usize) -> Option<(Cell, usize)> {
        let mut rest = line[start..].strip_prefix(b"\"")?;
        let mut cell: fn(Range<usize>) -> Cell = Cell::Plain;
        loop {
            rest = &rest[memchr(b'"', rest)? + 1..];
            let Some(after_pair) = rest.strip_prefix(b"\"") else { break };
            rest = after_pair;
            cell = Cell::Escaped;
        }
        let end = line.len() - rest.len();
        (rest.is_empty() || rest.starts_with(self.delimiter.bytes())).then(|| (cell(start + 1..end - 1), end))
    }

    /// Reads a piece with stray quotes as Fluentd's fast parser does, which decides by the number of quotes.
    #[cold]
    fn guessed(&self, line: &[u8], piece: Range<usize>) -> (Cell, usize) {
        let Range { start, mut end } = piece;
        let is_opened = line[start] == b'"';
        match memchr_iter(b'"', &line[piece.clone()]).count() {
            1 if is_opened => {
                while end < line.len() {
                    end = self.end_of_piece(line, end + self.delimiter.bytes().len());
                    if line[end - 1] == b'"' {
                        return (Cell::Plain(start + 1..end - 1), end);
                    }
                }
                (Cell::Plain(start + 1..end), end)
            }
            0..=2 => (Cell::Plain(piece), end),
            _ if is_opened && line[end - 1] == b'"' => (Cell::Escaped(start + 1..end - 1), end),
            _ => (Cell::Escaped(piece), end),
        }
    }
}

/// Whether the piece starts with a quote that it does not close.
fn is_open(piece: &[u8]) -> bool {
    piece.starts_with(b"\"") && memchr_iter(b'"', piece).count() % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::decode;
    use crate::plugin::{Parsed, Parser};
    use crate::testing::{NOW, Rig, TAG};

    #[test]
    fn any_bytes_give_sound_entries_in_each_parser_of_separate_values() {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
        let alphabet = b"\"\"\",,,\t\t  ::ab1\r\n\xc3\xa9\x80\x81\x91\xa1";
        for body in [
            "csv\nkeys a,b,a",
            "csv\nkeys a,b\nparser_type fast",
            "csv\nkeys a,b\nparser_type fast\ndelimiter ,,\ntime_key b\ntime_type float",
            "tsv\nkeys a,b,c\ndelimiter ' '",
            "tsv\nkeys a,b\ndelimiter é",
            "ltsv",
            "ltsv\ndelimiter_pattern /,*/\nlabel_delimiter ' '",
            "msgpack",
        ] {
            let mut parser: Box<dyn Parser> = rig.build(&format!("@type {body}\ntypes a:array,b:integer")).unwrap();
            let mut out = Parsed::new(TAG.into(), NOW);
            for _ in 0..5000 {
                let length = random.usize(..16);
                let byte =
                    |_| if random.u8(..10) == 0 { random.u8(..) } else { alphabet[random.usize(..alphabet.len())] };
                let _ = parser.parse(Text::new(&(0..length).map(byte).collect::<Vec<_>>()), &mut out);
            }
            let prefix = decode::valid_prefix(out.entries.bytes());
            assert_eq!((prefix.count, prefix.flaw), (out.entries.count(), None), "{body}");
            assert!(prefix.count > 100, "{body}");
        }
    }

    #[test]
    fn the_quick_way_finds_the_same_cells() {
        let syntax =
            Delimited::new("|", StrayQuotes::Keep, config::Section::new("", "", Default::default()).untracked())
                .unwrap();
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let bytes = [&b"ab|"[..], b"abcdefghijklmnopq\xff|", b"abcdefghijklmnopq|||\""][random.usize(..3)];
            let line = Vec::from_iter((0..random.usize(..200)).map(|_| *random.choice(bytes).unwrap()));
            let (max_cells, mut quick, mut plain) = (random.usize(..60), Vec::new(), Vec::new());
            assert_eq!(syntax.split(&line, max_cells, &mut quick), syntax.split_any(&line, max_cells, &mut plain));
            assert_eq!(quick, plain, "{}", line.escape_ascii());
        }
    }
}
