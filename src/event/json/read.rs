//! Turns JSON text into msgpack in one pass.
//!
//! The reader accepts the same extensions as Oj, Fluentd's default: comments, `NaN` and `Infinity`, control characters
//! in strings, and unknown escapes. Values that msgpack cannot represent are converted: an integer beyond 64 bits
//! becomes a string, half a surrogate pair U+FFFD, and a string that is not UTF-8 a `bin`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use super::flat::Progress;
use super::lines::KeyPredictor;
use crate::event::encode::{self, OpenHeader};
use crate::event::keys::{self, Keys};
use crate::event::{MAX_DEPTH, Text, scan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text is valid so far, and more bytes could complete it.
    #[error("the JSON text ends inside a value")]
    Incomplete,
    #[error("the text is not JSON")]
    Broken,
    #[error("JSON values nest deeper than {MAX_DEPTH} levels")]
    TooDeep,
}

/// Appends the one value that `text` holds. After an error nothing is appended.
pub fn read(text: Text<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
    read_whole(text, None, out)
}

/// Like `read`, for one of a log's many lines. If it is an object, `lines` learns its keys and picks its field.
#[inline]
pub fn read_line(text: Text<'_>, lines: &mut KeyPredictor, out: &mut Vec<u8>) -> Result<(), Error> {
    lines.picked.clear();
    read_whole(text, Some(lines), out)
}

#[inline]
fn read_whole(text: Text<'_>, lines: Option<&mut KeyPredictor>, out: &mut Vec<u8>) -> Result<(), Error> {
    let reader = JsonReader::new(text);
    let start = out.len();
    let end = match (lines, reader.token(0)?) {
        (Some(lines), (b'{', at)) => reader.line_object(at + 1, lines, out),
        (_, (_, at)) => reader.value(at, 0, out),
    };
    let whole = end.and_then(|end| match end == reader.bytes.len() || reader.skip_blanks(end)? == reader.bytes.len() {
        true => Ok(()),
        false => Err(Error::Broken),
    });
    whole.inspect_err(|_| out.truncate(start))
}

/// Appends the value that starts at `at`, inside `depth` arrays or objects. Returns the index after it.
pub(super) fn read_value(text: Text<'_>, at: usize, depth: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
    JsonReader::new(text).value(at, depth, out)
}

/// The index after the white space and comments at `at`.
pub(super) fn skip_blanks(bytes: &[u8], at: usize) -> Result<usize, Error> {
    JsonReader { bytes, is_utf8: false }.skip_blanks(at)
}

/// Each method takes the index at which to read, and returns the index after what it read.
struct JsonReader<'a> {
    bytes: &'a [u8],
    /// Whether the bytes are known to be UTF-8.
    is_utf8: bool,
}

impl<'a> JsonReader<'a> {
    #[inline(always)]
    fn new(text: Text<'a>) -> Self {
        Self { bytes: text.bytes(), is_utf8: text.is_utf8() }
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> Result<u8, Error> {
        self.bytes.get(at).copied().ok_or(Error::Incomplete)
    }

    /// The next byte that is not white space or in a comment, and its index.
    #[inline(always)]
    fn token(&self, at: usize) -> Result<(u8, usize), Error> {
        match self.byte(at)? {
            byte @ (b'"' | b',' | b'0'..) => Ok((byte, at)),
            b' ' if let Some(&byte @ (b'"' | b'0'..)) = self.bytes.get(at + 1) => Ok((byte, at + 1)),
            _ => self.skip_blanks(at).and_then(|at| Ok((self.byte(at)?, at))),
        }
    }

    /// Skips `wanted`, which must be the next token.
    #[inline(always)]
    fn expect(&self, wanted: u8, at: usize) -> Result<usize, Error> {
        if self.bytes.get(at) == Some(&wanted) {
            return Ok(at + 1);
        }
        let (byte, at) = self.token(at)?;
        if byte == wanted { Ok(at + 1) } else { Err(Error::Broken) }
    }

    #[inline(never)]
    fn skip_blanks(&self, mut at: usize) -> Result<usize, Error> {
        loop {
            at += match &self.bytes[at..] {
                [b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', ..] => 1,
                [b'/', b'/', rest @ ..] => 2 + memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [b'/', b'*', rest @ ..] => 4 + memchr::memmem::find(rest, b"*/").ok_or(Error::Incomplete)?,
                [b'/'] => return Err(Error::Incomplete),
                _ => return Ok(at),
            }
        }
    }

    /// `depth` counts the arrays and objects around the value.
    #[inline(always)]
    fn value(&self, at: usize, depth: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let (byte, at) = self.token(at)?;
        match byte {
            b'"' => self.string(at + 1, out),
            b'0'..=b'9' | b'-' | b'N' | b'I' => self.number(at, out),
            b'{' | b'[' if depth == MAX_DEPTH => Err(Error::TooDeep),
            b'{' => self.object(at + 1, depth + 1, out),
            b'[' => self.array(at + 1, depth + 1, out),
            b't' => self.word(b"true", at).inspect(|_| encode::bool(out, true)),
            b'f' => self.word(b"false", at).inspect(|_| encode::bool(out, false)),
            b'n' => self.word(b"null", at).inspect(|_| encode::nil(out)),
            _ => Err(Error::Broken),
        }
    }

    #[inline(always)]
    fn word(&self, word: &[u8], at: usize) -> Result<usize, Error> {
        match &self.bytes[at..] {
            rest if rest.starts_with(word) => Ok(at + word.len()),
            rest if word.starts_with(rest) => Err(Error::Incomplete),
            _ => Err(Error::Broken),
        }
    }

    /// Skips past the opening quote of an object's next key (`Continue`), or past the object's end (`Break`).
    #[inline(always)]
    fn next_field(&self, at: usize, is_first: bool) -> Result<ControlFlow<usize, usize>, Error> {
        match self.token(at)? {
            (b'}', at) => Ok(Break(at + 1)),
            (b'"', at) if is_first => Ok(Continue(at + 1)),
            (b',', at) if !is_first => self.expect(b'"', at + 1).map(Continue),
            _ => Err(Error::Broken),
        }
    }

    #[inline(never)]
    fn object(&self, mut at: usize, depth: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let mut keys = Keys::open(out);
        loop {
            let (key_end, fingerprint) = match self.next_field(at, keys.count() == 0)? {
                Continue(at) => self.key(at, out)?,
                Break(end) => {
                    let fields = keys.count();
                    keys.close(fields, out);
                    return Ok(end);
                }
            };
            keys.add(fingerprint);
            at = self.value(self.expect(b':', key_end)?, depth, out)?;
        }
    }

    /// Like `object`, but copies the keys that `lines` expects without parsing them.
    #[inline(never)]
    fn line_object(&self, mut at: usize, lines: &mut KeyPredictor, out: &mut Vec<u8>) -> Result<usize, Error> {
        let mut keys = Keys::open(out);
        let mut index = 0;
        let mut dropped = 0;
        let is_loaded = self.is_utf8 && lines.flat.load(self.bytes);
        loop {
            if is_loaded {
                let mut progress = Progress { at, index, dropped };
                lines.flat.read(&lines.expected, &mut progress, (&mut lines.picked, lines.keeps_picked), out);
                Progress { at, index, dropped } = progress;
            }
            let key_start = out.len();
            let is_picked = match lines.expected.get(index) {
                Some(key) if let Some(length) = key.length_in(&self.bytes[at..]) => {
                    key.write(out);
                    at += length;
                    key.is_picked
                }
                _ => {
                    let (key_end, fingerprint) = match self.next_field(at, index == 0)? {
                        Continue(at) => self.key(at, out)?,
                        Break(end) => {
                            keys.close(index - dropped, out);
                            return Ok(end);
                        }
                    };
                    let colon_end = self.expect(b':', key_end)?;
                    let lead = at..colon_end + usize::from(self.bytes.get(colon_end) == Some(&b' '));
                    at = lead.end;
                    lines.learn(index, &self.bytes[lead], &out[key_start..], fingerprint, &mut keys)
                }
            };
            let value_start = out.len();
            at = self.value(at, 1, out)?;
            if is_picked {
                lines.picked.clear();
                lines.picked.extend_from_slice(&out[value_start..]);
                if !lines.keeps_picked {
                    out.truncate(key_start);
                    dropped += 1;
                }
            }
            index += 1;
        }
    }

    #[inline(never)]
    fn array(&self, at: usize, depth: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let header = OpenHeader::new(out);
        let mut count = 0;
        let (mut byte, mut at) = self.token(at)?;
        while byte != b']' {
            (byte, at) = self.token(self.value(at, depth, out)?)?;
            count += 1;
            match byte {
                b',' => at += 1,
                b']' => {}
                _ => return Err(Error::Broken),
            }
        }
        header.close_array(out, count);
        Ok(at + 1)
    }

    /// Reads a key, and also returns its fingerprint.
    #[inline(always)]
    fn key(&self, at: usize, out: &mut Vec<u8>) -> Result<(usize, u64), Error> {
        let stop = self.string_stop(at);
        if self.byte(stop)? == b'"' {
            self.copy_string(at..stop, out);
            return Ok((stop + 1, keys::fingerprint(&self.bytes[at..stop])));
        }
        let (end, length) = self.unescape_string(at, stop, out)?;
        Ok((end, keys::fingerprint(&out[out.len() - length..])))
    }

    #[inline(always)]
    fn string(&self, at: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let stop = self.string_stop(at);
        if self.byte(stop)? == b'"' {
            self.copy_string(at..stop, out);
            return Ok(stop + 1);
        }
        Ok(self.unescape_string(at, stop, out)?.0)
    }

    #[inline(always)]
    fn string_stop(&self, at: usize) -> usize {
        scan::find(self.bytes, at, scan::quote_or_backslash)
    }

    #[inline(always)]
    fn copy_string(&self, range: Range<usize>, out: &mut Vec<u8>) {
        let length = range.end - range.start;
        // A copy of a fixed size is two instructions, and no call. The opening quote makes room for the header.
        match self.bytes[range.start - 1..].first_chunk::<32>() {
            Some(block) if length < 32 && self.is_utf8 => {
                let start = out.len();
                out.extend_from_slice(block);
                out[start] = 0xa0 | length as u8;
                out.truncate(start + 1 + length);
            }
            _ => self.copy_any_string(range, out),
        }
    }

    #[inline(never)]
    fn copy_any_string(&self, range: Range<usize>, out: &mut Vec<u8>) {
        encode::text(out, Text::part_of(self.bytes, self.is_utf8, range));
    }

    /// Reads a string whose first escape is at `stop`. Also returns its length without escapes.
    #[inline(never)]
    fn unescape_string(&self, mut at: usize, mut stop: usize, out: &mut Vec<u8>) -> Result<(usize, usize), Error> {
        // The header for 32 to 255 bytes of UTF-8, which is the likeliest to fit.
        out.extend_from_slice(&[0xd9, 0]);
        let start = out.len();
        loop {
            out.extend_from_slice(&self.bytes[at..stop]);
            if self.byte(stop)? == b'"' {
                break;
            }
            at = self.escape(stop + 1, out)?;
            stop = self.string_stop(at);
        }
        let length = out.len() - start;
        let is_utf8 = self.is_utf8 || Text::new(&out[start..]).is_utf8();
        if is_utf8 && (32..256).contains(&length) {
            out[start - 1] = length as u8;
        } else {
            let mut header = [0; 5];
            let mut room = &mut header[..];
            let write_header = if is_utf8 { rmp::encode::write_str_len } else { rmp::encode::write_bin_len };
            write_header(&mut room, length as u32).map_err(|_| Error::Broken)?;
            let size = 5 - room.len();
            out.splice(start - 2..start, header[..size].iter().copied());
        }
        Ok((stop + 1, length))
    }

    /// Reads the escape sequence that follows a backslash.
    #[inline]
    fn escape(&self, at: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let byte = match self.byte(at)? {
            b'u' => return self.unicode_escape(at + 1, out),
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => b'\x08',
            b'f' => b'\x0c',
            other @ (b'"' | b'\\' | b'/' | b'\'') => other,
            // No escape was meant, as in `C:\dir`.
            other => {
                out.extend([b'\\', other]);
                return Ok(at + 1);
            }
        };
        out.push(byte);
        Ok(at + 1)
    }

    fn unicode_escape(&self, at: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        let unit = |at: usize| {
            (at..at + 4)
                .try_fold(0, |unit, at| Ok(unit << 4 | char::from(self.byte(at)?).to_digit(16).ok_or(Error::Broken)?))
        };
        let mut code = unit(at)?;
        let mut end = at + 4;
        if (0xd800..0xdc00).contains(&code)
            && self.bytes[end..].starts_with(b"\\u")
            && let low @ 0xdc00..0xe000 = unit(end + 2)?
        {
            code = 0x10000 + ((code & 0x3ff) << 10 | low & 0x3ff);
            end += 6;
        }
        let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        Ok(end)
    }

    /// Appends the digits at `at` to `number`, which wraps. There must be at least one.
    #[inline(always)]
    fn digits(&self, start: usize, number: &mut u64) -> Result<usize, Error> {
        let mut at = start;
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(at) {
            *number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            at += 1;
        }
        if at > start { Ok(at) } else { self.byte(at).and(Err(Error::Broken)) }
    }

    #[inline(always)]
    fn number(&self, start: usize, out: &mut Vec<u8>) -> Result<usize, Error> {
        /// Up to this many digits, a number and its power of ten are exact as floats, so their quotient is correctly
        /// rounded.
        const EXACT: usize = 15;
        const POWERS: [f64; EXACT] = [1., 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];

        let is_negative = self.bytes[start] == b'-';
        let first = start + usize::from(is_negative);
        let mut number = 0;
        let Ok(point) = self.digits(first, &mut number) else { return self.named_number(first, is_negative, out) };
        if self.bytes[first] == b'0' && point > first + 1 {
            return Err(Error::Broken);
        }
        let mut end = point;
        if self.bytes.get(end) == Some(&b'.') {
            end = self.digits(end + 1, &mut number)?;
        }
        if let Some(b'e' | b'E') = self.bytes.get(end) {
            end = self.digits(end + 1 + usize::from(matches!(self.byte(end + 1)?, b'+' | b'-')), &mut 0)?;
            long_number(&self.bytes[start..end], out)?;
        } else if end - first > EXACT + 1 {
            long_number(&self.bytes[start..end], out)?;
        } else if end > point {
            let size = number as i64 as f64 / POWERS[end - point - 1];
            encode::float(out, if is_negative { -size } else { size });
        } else {
            encode::int(out, if is_negative { -(number as i64) } else { number as i64 });
        }
        Ok(end)
    }

    #[cold]
    fn named_number(&self, at: usize, is_negative: bool, out: &mut Vec<u8>) -> Result<usize, Error> {
        let (name, number): (&[u8], _) = match self.byte(at)? {
            b'N' => (b"NaN", f64::NAN),
            _ => (b"Infinity", if is_negative { f64::NEG_INFINITY } else { f64::INFINITY }),
        };
        self.word(name, at).inspect(|_| encode::float(out, number))
    }
}

#[inline(never)]
fn long_number(text: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    let text = str::from_utf8(text).map_err(|_| Error::Broken)?;
    if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        encode::float(out, text.parse().map_err(|_| Error::Broken)?);
    } else if text.parse().ok().and_then(|number| encode::wide_int(out, number)).is_none() {
        encode::str(out, text);
    }
    Ok(())
}
