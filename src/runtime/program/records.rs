//! Splits a program's output into records, in whatever pieces it arrives. No byte is scanned twice.

use crate::event::decode::{self, Malformed};

pub const MAX_RECORD: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Lines,
    /// Values may share a line or span several. Invalid JSON affects only its own line or value.
    Json,
    Msgpack,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RecordPiece<'a> {
    Record(&'a [u8]),
    /// The start of a record that is over the limit.
    TooLong(&'a [u8]),
    /// More of that record.
    Rest(&'a [u8]),
}

pub struct RecordSplitter {
    syntax: Syntax,
    /// The unconsumed bytes, which begin at the start of a record.
    pending: Vec<u8>,
    scan: Scan,
    is_skipping: bool,
}

/// How far the current record has been scanned.
#[derive(Default)]
struct Scan {
    length: usize,
    /// In JSON the number of open brackets, and in msgpack the number of values still to come.
    open: usize,
    in_string: bool,
    is_escaped: bool,
    /// The last byte outside a string that was not white space.
    last: u8,
}

impl RecordSplitter {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, pending: Vec::new(), scan: Scan::default(), is_skipping: false }
    }

    /// Fails if msgpack is invalid or too long, since msgpack has no delimiter at which to resume.
    pub fn push(&mut self, mut bytes: &[u8], mut take: impl FnMut(RecordPiece<'_>)) -> Result<(), String> {
        if self.is_skipping {
            let end = memchr::memchr(b'\n', bytes);
            take(RecordPiece::Rest(&bytes[..end.unwrap_or(bytes.len())]));
            let Some(end) = end else { return Ok(()) };
            bytes = &bytes[end + 1..];
            self.is_skipping = false;
        }
        self.pending.extend_from_slice(bytes);
        let mut start = 0;
        loop {
            let rest = &self.pending[start..];
            let length = match self.syntax {
                Syntax::Lines => self.scan.line(rest),
                Syntax::Json => self.scan.json(rest),
                Syntax::Msgpack => self.scan.msgpack(rest)?,
            };
            let Some(length) = length else { break };
            self.syntax.pass_on(&rest[..length], &mut take);
            start += length;
            self.scan = Scan::default();
        }
        self.pending.drain(..start);
        if self.pending.len() > MAX_RECORD {
            take(RecordPiece::TooLong(&self.pending));
            *self = Self { is_skipping: true, ..Self::new(self.syntax) };
        }
        Ok(())
    }

    /// Passes on an unterminated last record, and resets the state.
    pub fn finish(&mut self, mut take: impl FnMut(RecordPiece<'_>)) {
        let Self { syntax, pending, .. } = std::mem::replace(self, Self::new(self.syntax));
        if !pending.is_empty() {
            syntax.pass_on(&pending, &mut take);
        }
    }
}

impl Syntax {
    fn pass_on(self, bytes: &[u8], take: &mut impl FnMut(RecordPiece<'_>)) {
        match self {
            _ if bytes.len() > MAX_RECORD => take(RecordPiece::TooLong(bytes)),
            Self::Lines => take(RecordPiece::Record(chomp(bytes))),
            Self::Json if bytes.trim_ascii().is_empty() => {}
            Self::Json => take(RecordPiece::Record(bytes.trim_ascii())),
            Self::Msgpack => take(RecordPiece::Record(bytes)),
        }
    }
}

/// Each method gets the bytes from the record's start on, and returns the record's length once that is known.
impl Scan {
    fn line(&mut self, bytes: &[u8]) -> Option<usize> {
        let from = std::mem::replace(&mut self.length, bytes.len());
        memchr::memchr(b'\n', &bytes[from..]).map(|at| from + at + 1)
    }

    fn json(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in (self.length..).zip(&bytes[self.length..]) {
            let is_stray_text = self.open == 0 && self.last != 0;
            match byte {
                b'\n' if self.in_string || self.open == 0 => return Some(at + 1),
                _ if is_stray_text => {}
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.in_string => self.is_escaped = true,
                _ if self.in_string => self.in_string = byte != b'"',
                _ if byte.is_ascii_whitespace() => {}
                // No value is allowed at this position, so the previous value was truncated.
                b'{' if self.open > 0 && bytes[at - 1] == b'\n' && !b"[,:".contains(&self.last) => return Some(at),
                b'}' | b']' if self.open == 1 => return Some(at + 1),
                _ => {
                    match byte {
                        b'{' | b'[' => self.open += 1,
                        b'}' | b']' => self.open = self.open.saturating_sub(1),
                        b'"' => self.in_string = true,
                        _ => {}
                    }
                    self.last = byte;
                }
            }
        }
        self.length = bytes.len();
        None
    }

    fn msgpack(&mut self, bytes: &[u8]) -> Result<Option<usize>, String> {
        if self.length == 0 {
            self.open = 1;
        }
        while self.open > 0 {
            let head = match decode::head(bytes.get(self.length..).unwrap_or_default()) {
                Ok(head) => head,
                Err(Malformed::Incomplete) => return Ok(None),
                Err(flaw) => return Err(flaw.to_string()),
            };
            self.length += head.size + head.payload;
            self.open = self.open - 1 + head.children;
            if self.length + self.open > MAX_RECORD {
                return Err(format!("a msgpack value is longer than {MAX_RECORD} bytes"));
            }
        }
        Ok((self.length <= bytes.len()).then_some(self.length))
    }
}

/// Removes one trailing LF, CRLF or CR.
pub fn chomp(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(syntax: Syntax, bytes: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, String> {
        let (mut records, mut found) = (RecordSplitter::new(syntax), Vec::new());
        let mut take = |cut: RecordPiece<'_>| match cut {
            RecordPiece::Record(text) => found.push(text.to_vec()),
            RecordPiece::TooLong(_) => found.push(b"too long".to_vec()),
            RecordPiece::Rest(_) => {}
        };
        bytes.chunks(piece).try_for_each(|piece| records.push(piece, &mut take))?;
        records.finish(take);
        Ok(found)
    }

    fn assert_cut(syntax: Syntax, bytes: &[u8], expected: &[&[u8]]) {
        (1..=bytes.len()).for_each(|piece| assert_eq!(cut(syntax, bytes, piece).unwrap(), expected, "by {piece}"));
    }

    #[test]
    fn records_are_the_same_in_pieces_of_any_size() {
        assert_cut(Syntax::Lines, b"a\r\n\n b \nlast", &[b"a", b"", b" b ", b"last"]);
        assert_cut(
            Syntax::Json,
            b"{\"a\":\"}\\\"\"}{\"b\":\n{\n}}\r\n\n [\n{},\n{}]",
            &[b"{\"a\":\"}\\\"\"}", b"{\"b\":\n{\n}}", b"[\n{},\n{}]"],
        );
        assert_cut(
            Syntax::Msgpack,
            b"\x81\xa1a\xd9\x02\n\n\x80\x91\x80",
            &[b"\x81\xa1a\xd9\x02\n\n", b"\x80", b"\x91\x80"],
        );
    }

    #[test]
    fn what_is_no_json_spares_the_values_after_it() {
        assert_cut(
            Syntax::Json,
            b"warning: { odd\n{\"a\":\"torn\n{\"b\":1\n{}\n}\n{}",
            &[b"warning: { odd", b"{\"a\":\"torn", b"{\"b\":1", b"{}", b"}", b"{}"],
        );
    }

    #[test]
    fn a_record_past_the_limit_is_skipped() {
        let bytes = [&vec![b'x'; MAX_RECORD + 200_000][..], b"\nnext\n"].concat();
        assert_eq!(cut(Syntax::Lines, &bytes, 65_536).unwrap(), [&b"too long"[..], b"next"]);
        assert!(cut(Syntax::Msgpack, b"\xdb\xff\xff\xff\xff", 9).unwrap_err().contains("longer"));
        assert!(cut(Syntax::Msgpack, b"\xc1", 9).unwrap_err().contains("not msgpack"));
    }
}
