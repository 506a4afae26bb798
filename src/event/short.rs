//! A fast path for writing a record of a few short strings, with few calls to `memcpy`.
//!
//! Blocks of a fixed size are copied, and the next write overwrites the excess. Each method returns `None` if the
//! record does not fit this path, and the caller then starts again with `encode`.

use std::ops::Range;

use super::Text;

pub struct ShortRecord<'a> {
    room: &'a mut [u8; ShortRecord::ROOM],
    length: usize,
}

impl<'a> ShortRecord<'a> {
    pub const ROOM: usize = 2048;
    /// A value of up to this size is copied in one step, if its source slice is at least this long.
    pub const BLOCK: usize = 32;

    #[inline(always)]
    pub fn new(room: &'a mut [u8; ShortRecord::ROOM]) -> Self {
        Self { room, length: 1 }
    }

    /// Appends fields that are encoded already.
    #[inline]
    pub fn copy(&mut self, fields: &[u8]) -> Option<()> {
        self.room.get_mut(self.length..)?.get_mut(..fields.len())?.copy_from_slice(fields);
        self.length += fields.len();
        Some(())
    }

    /// Appends a field. Its key is the first `key_length` bytes of `key`, which are encoded already. Its value is a part
    /// of a line.
    #[inline(always)]
    pub fn field(&mut self, (key, key_length): (&[u8], usize), line: Text<'_>, part: Range<usize>) -> Option<()> {
        const BLOCK: usize = ShortRecord::BLOCK;
        let room: &mut [u8; 2 * BLOCK + 2] = self.room.get_mut(self.length..)?.first_chunk_mut()?;
        let Some(padded_key) = key.first_chunk().filter(|_| key_length <= BLOCK) else {
            self.copy(key.get(..key_length)?)?;
            return write_any_text(self.room, self.length, line, part).map(|end| self.length = end);
        };
        *room.first_chunk_mut::<BLOCK>()? = *padded_key;
        let length = part.end.wrapping_sub(part.start);
        let rest = line.bytes().get(part.start..)?;
        if let Some(block) = rest.first_chunk::<BLOCK>()
            && length < BLOCK
        {
            let is_boundary = |byte: u8| byte & 0xc0 != 0x80;
            (line.is_utf8() && is_boundary(block[0]) && is_boundary(block[length])).then_some(())?;
            room[key_length] = 0xa0 | length as u8;
            *room[key_length + 1..].first_chunk_mut()? = *block;
            self.length += key_length + 1 + length;
            return Some(());
        }
        self.length = write_any_text(self.room, self.length + key_length, line, part)?;
        Some(())
    }

    /// Appends the record to `out`.
    #[inline(always)]
    pub fn finish(self, fields: usize, out: &mut Vec<u8>) -> Option<()> {
        self.room[0] = 0x80 | u8::try_from(fields).ok().filter(|&fields| fields < 16)?;
        out.extend_from_slice(self.room.get(..self.length)?);
        Some(())
    }
}

/// Writes a part of a line as a string at `at`, and returns its end.
#[inline(never)]
fn write_any_text(room: &mut [u8; ShortRecord::ROOM], at: usize, line: Text<'_>, part: Range<usize>) -> Option<usize> {
    let text = line.bytes().get(part.clone()).filter(|_| line.stays_utf8(part))?;
    let [high, low] = u16::try_from(text.len()).ok()?.to_be_bytes();
    let header_length = 1 + usize::from(text.len() >= 32) + usize::from(high > 0);
    let header = if high > 0 { [0xda, high, low] } else { [if low < 32 { 0xa0 | low } else { 0xd9 }, low, 0] };
    *room.get_mut(at..)?.first_chunk_mut()? = header;
    let start = at + header_length;
    room.get_mut(start..start + text.len())?.copy_from_slice(text);
    Some(start + text.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::encode;

    #[test]
    fn it_writes_what_encode_writes_or_nothing() {
        let (mut random, mut room, mut written) = (fastrand::Rng::with_seed(1), [0; ShortRecord::ROOM], 0);
        for _ in 0..5000 {
            let pieces: [&[u8]; 4] =
                [b"a", b"bcdefghij", "é日".as_bytes(), if random.u8(..9) == 0 { b"\xff" } else { b"" }];
            let line: Vec<u8> = (0..random.usize(..90)).flat_map(|_| pieces[random.usize(..4)]).copied().collect();
            let (text, fields) = (Text::new(&line), random.usize(..18));
            let (mut record, mut plain, mut fits) = (ShortRecord::new(&mut room), Vec::new(), Some(()));
            encode::map_header(&mut plain, fields);
            for _ in 0..fields {
                let key = encode::encoded_str(&"k".repeat(random.usize(..40)));
                let start = random.usize(..=line.len());
                let part = start..random.usize(start..=line.len());
                plain.extend(&key);
                encode::text(&mut plain, Text::new(&line[part.clone()]));
                let padded = [key.clone(), vec![0; random.usize(..40)]].concat();
                fits = fits.and_then(|()| record.field((&padded, key.len()), text, part));
            }
            let mut out = Vec::new();
            match fits.and_then(|()| record.finish(fields, &mut out)) {
                Some(()) => assert_eq!(out, plain),
                None => assert!(out.is_empty()),
            }
            written += usize::from(fields > 0 && !out.is_empty());
        }
        assert!(written > 300, "{written}");
    }
}
