//! A fast path for the fields of a line that have an expected key and a plain string, a short number or a word as
//! their value. It stops before any other field, which the general reader then takes.
//!
//! A field cannot be read until the end of the one before it is known, so the time to find that end bounds the speed.
//! All quotes of the line are therefore found first, into a bitmap. Blocks of a fixed size are copied, and the next
//! write overwrites the excess.

use wide::u8x16;

use super::expected::Expected;
use crate::event::encode;
use crate::event::scan::{self, LANES};

const MAX_LINE_BYTES: usize = 2048;
/// A string up to this length is copied in one step.
const BLOCK: usize = 48;
/// The bits that are left of a word of the bitmap, wherever in a byte it starts.
const WORD_BITS: usize = 56;
/// The most bytes that a key or a value takes in either buffer, with its padding.
const ITEM_ROOM: usize = 2 + 256;
/// The room after the last field's start is fixed, so that the compiler leaves out the checks of bounds within it.
const ROOM: usize = MAX_LINE_BYTES + 2 * ITEM_ROOM;

type Item = [u8; ITEM_ROOM];

#[derive(Clone)]
pub struct FlatReader {
    /// A copy of the line, then zeros that end any key or value, then the remains of earlier lines.
    line: [u8; ROOM],
    /// A bit for each byte of the line, which is set for a quote, for a backslash, and after the end.
    stops: [u8; ROOM / 8],
    fields: [u8; ROOM],
}

/// How far the reader has come in a line.
#[derive(Clone, Copy)]
pub struct Progress {
    pub at: usize,
    /// The number of fields that were read.
    pub index: usize,
    /// The number of those that were left out of the record.
    pub dropped: usize,
}

impl FlatReader {
    pub fn new() -> Box<Self> {
        Box::new(Self { line: [0; _], stops: [0; _], fields: [0; _] })
    }

    /// `line` must be UTF-8. Returns whether its length suits this path.
    #[inline]
    pub fn load(&mut self, line: &[u8]) -> bool {
        let Some(last) = line.last_chunk().filter(|_| line.len() < MAX_LINE_BYTES) else { return false };
        self.line[..line.len()].copy_from_slice(line);
        self.line[line.len()..][..Expected::MAX_BYTES].fill(0);
        let marks = |block: &[u8; LANES]| scan::quote_or_backslash(u8x16::from_array(*block)).to_bitmask();
        let (blocks, rest) = line.as_chunks();
        let (stops, _) = self.stops.as_chunks_mut();
        for (stops, block) in stops.iter_mut().zip(blocks) {
            *stops = (marks(block) as u16).to_le_bytes();
        }
        stops[blocks.len()] = (((marks(last) | 1 << LANES) >> (LANES - rest.len())) as u16).to_le_bytes();
        true
    }

    /// Appends as many fields of the loaded line as it can. The value of a picked field replaces `picked`.
    #[inline(never)]
    pub fn read(
        &mut self,
        expected: &[Expected],
        progress: &mut Progress,
        (picked, keeps_picked): (&mut Vec<u8>, bool),
        out: &mut Vec<u8>,
    ) {
        let mut keys = expected.get(progress.index..).unwrap_or_default();
        let mut at = progress.at;
        let mut written = 0;
        while let [key, later @ ..] = keys
            && let Some((next, [start, end])) = self.field(key, at, written)
        {
            at = next;
            keys = later;
            if key.is_picked {
                self.fields[start..end].clone_into(picked);
                if !keeps_picked {
                    progress.dropped += 1;
                    continue;
                }
            }
            written = end;
        }
        out.extend_from_slice(&self.fields[..written]);
        progress.at = at;
        progress.index = progress.index.max(expected.len() - keys.len());
    }

    /// Returns the index in the line after the field, and where its value was written.
    #[inline(always)]
    fn field(&mut self, key: &Expected, at: usize, written: usize) -> Option<(usize, [usize; 2])> {
        (at < MAX_LINE_BYTES && written < MAX_LINE_BYTES).then_some(())?;
        let (read, length) = key.copy(self.line[at..].first_chunk()?, self.fields[written..].first_chunk_mut()?)?;
        let at = at + usize::from(read);
        let start = written + usize::from(length);
        let text: &Item = self.line[at..].first_chunk()?;
        let room: &mut Item = self.fields[start..].first_chunk_mut()?;
        let (read, length) = match text[0] {
            b'"' => string(text, distance_to_stop(&self.stops, at + 1)?.try_into().ok()?, room)?,
            b'0'..=b'9' => number(text, room)?,
            _ => word(text, room)?,
        };
        Some((at + read, [start, start + length]))
    }
}

#[inline(always)]
fn distance_to_stop(stops: &[u8; ROOM / 8], start: usize) -> Option<usize> {
    let word = |at: usize| Some(u64::from_le_bytes(*stops.get(at / 8..)?.first_chunk()?) >> (at % 8));
    let mut distance = 0;
    let mut found = word(start)?;
    while found == 0 {
        distance += WORD_BITS;
        found = word(start + distance)?;
    }
    Some(distance + found.trailing_zeros() as usize)
}

/// Like `number` and `word`, returns how many bytes were read and how many were written.
#[inline(always)]
fn string(text: &Item, short_length: u8, room: &mut Item) -> Option<(usize, usize)> {
    let length = usize::from(short_length);
    (text[1 + length] == b'"').then_some(())?;
    room[..2].copy_from_slice(&[if length < 32 { 0xa0 | short_length } else { 0xd9 }, short_length]);
    let header = 1 + usize::from(length >= 32);
    room[header..][..BLOCK].copy_from_slice(&text[1..][..BLOCK]);
    if length > BLOCK {
        room[2..][..length].copy_from_slice(&text[1..][..length]);
    }
    Some((length + 2, header + length))
}

/// Takes up to fifteen digits. They and their power of ten are exact as floats, so the quotient is correctly rounded.
#[inline(always)]
fn number(text: &Item, room: &mut Item) -> Option<(usize, usize)> {
    const POWERS: [u32; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let (mut whole, mut point) = digits(text)?;
    if point == 8 {
        let (more, count) = digits(&text[8..]).filter(|&(_, count)| count < 8)?;
        whole = whole * u64::from(POWERS[count]) + more;
        point += count;
    }
    if text[0] == b'0' && point > 1 || text[point] | 0x20 == b'e' {
        return None;
    }
    if text[point] != b'.' {
        let (bytes, length) = encode::uint_bytes(whole);
        *room.first_chunk_mut()? = bytes;
        return Some((point, length));
    }
    let (fraction, count) = digits(&text[point + 1..])?;
    let end = point + 1 + count;
    if !(1..8).contains(&count) || point + count > 15 || text[end] | 0x20 == b'e' {
        return None;
    }
    let float = (whole * u64::from(POWERS[count]) + fraction) as i64 as f64 / f64::from(POWERS[count]);
    room[0] = 0xcb;
    *room[1..].first_chunk_mut()? = float.to_be_bytes();
    Some((end, 9))
}

/// The value and the number of the digits among the first eight bytes. The CPU cannot predict where a number ends, so
/// this has no branch on that.
#[inline(always)]
fn digits(text: &[u8]) -> Option<(u64, usize)> {
    let values = u64::from_le_bytes(*text.first_chunk()?) ^ 0x3030_3030_3030_3030;
    // A carry reaches only the bytes after the first one that is not a digit.
    let others = (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080;
    let count = others.trailing_zeros() / 8;
    let values = values.unbounded_shl(64 - 8 * count);
    let pairs = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

#[inline(always)]
fn word(text: &Item, room: &mut Item) -> Option<(usize, usize)> {
    let length;
    (length, room[0]) = match text {
        [b'n', b'u', b'l', b'l', ..] => (4, 0xc0),
        [b'f', b'a', b'l', b's', b'e', ..] => (5, 0xc2),
        [b't', b'r', b'u', b'e', ..] => (4, 0xc3),
        _ => return None,
    };
    Some((length, 1))
}
