//! Cuts a program's output into the texts of records, in whatever pieces it arrives. No byte is looked at twice.

use crate::event::decode::{self, Malformed};

pub const MAX_RECORD: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Lines,
    /// Values that may share a line or span several. What is no JSON costs its own line or value.
    Json,
    Msgpack,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cut<'a> {
    Record(&'a [u8]),
    /// The start of a record that is over the limit.
    TooLong(&'a [u8]),
    /// More of that record.
    Rest(&'a [u8]),
}

pub struct Records {
    syntax: Syntax,
    /// Starts with a record.
    pending: Vec<u8>,
    scan: Scan,
    is_skipping: bool,
}

/// How far the present record has been looked at.
#[derive(Default)]
struct Scan {
    length: usize,
    /// In JSON the open brackets, and in msgpack the values still to come.
    open: usize,
    in_string: bool,
    is_escaped: bool,
    /// The last byte outside a string that was no white space.
    last: u8,
}

impl Records {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, pending: Vec::new(), scan: Scan::default(), is_skipping: false }
    }

    /// Fails if msgpack is broken or too long, since it has no mark at which to go on.
    pub fn push(&mut self, mut bytes: &[u8], mut take: impl FnMut(Cut<'_>)) -> Result<(), String> {
        if self.is_skipping {
            let end = memchr::memchr(b'\n', bytes);
            take(Cut::Rest(&bytes[..end.unwrap_or(bytes.len())]));
            let Some(end) = end else { return Ok(()) };
            (bytes, self.is_skipping) = (&bytes[end + 1..], false);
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
            self.syntax.hand_on(&rest[..length], &mut take);
            (start, self.scan) = (start + length, Scan::default());
        }
        self.pending.drain(..start);
        if self.pending.len() > MAX_RECORD {
            take(Cut::TooLong(&self.pending));
            *self = Self { is_skipping: true, ..Self::new(self.syntax) };
        }
        Ok(())
    }

    /// Hands on a last record that has no end, and starts afresh.
    pub fn finish(&mut self, mut take: impl FnMut(Cut<'_>)) {
        let Self { syntax, pending, .. } = std::mem::replace(self, Self::new(self.syntax));
        if !pending.is_empty() {
            syntax.hand_on(&pending, &mut take);
        }
    }
}

impl Syntax {
    fn hand_on(self, bytes: &[u8], take: &mut impl FnMut(Cut<'_>)) {
        match self {
            _ if bytes.len() > MAX_RECORD => take(Cut::TooLong(bytes)),
            Self::Lines => take(Cut::Record(chomp(bytes))),
            Self::Json if bytes.trim_ascii().is_empty() => {}
            Self::Json => take(Cut::Record(bytes.trim_ascii())),
            Self::Msgpack => take(Cut::Record(bytes)),
        }
    }
}

/// Each method is given the record's bytes so far and what follows, and returns its length once that is known.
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
                _ if self.in_string => (self.in_string, self.is_escaped) = (byte != b'"', byte == b'\\'),
                _ if byte.is_ascii_whitespace() => {}
                // No value can stand here, so the one before was cut short.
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

/// Without one LF, CRLF or CR at the end.
pub fn chomp(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(syntax: Syntax, bytes: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, String> {
        let (mut records, mut found) = (Records::new(syntax), Vec::new());
        let mut take = |cut: Cut<'_>| match cut {
            Cut::Record(text) => found.push(text.to_vec()),
            Cut::TooLong(_) => found.push(b"too long".to_vec()),
            Cut::Rest(_) => {}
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
