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

    /// Appends the first `length` bytes of `from`, which are encoded already.
    #[inline(always)]
    pub fn copy(&mut self, from: &[u8], length: usize) -> Option<()> {
        let target = self.room.get_mut(self.length..)?;
        match (from.first_chunk::<{ ShortRecord::BLOCK }>(), target.first_chunk_mut()) {
            (Some(block), Some(target)) if length <= Self::BLOCK => *target = *block,
            _ => target.get_mut(..length)?.copy_from_slice(from.get(..length)?),
        }
        self.length += length;
        Some(())
    }

    /// Appends a part of a line as a string.
    #[inline(always)]
    pub fn text(&mut self, line: Text<'_>, part: Range<usize>) -> Option<()> {
        let length = u16::try_from(part.end - part.start).ok().filter(|_| line.stays_utf8(part.clone()))?;
        let [high, low] = length.to_be_bytes();
        let header = self.room.get_mut(self.length..)?.first_chunk_mut::<3>()?;
        if high == 0 {
            header[..2].copy_from_slice(&[if low < 32 { 0xa0 | low } else { 0xd9 }, low]);
            self.length += 1 + usize::from(low >= 32);
        } else {
            *header = [0xda, high, low];
            self.length += 3;
        }
        self.copy(line.bytes().get(part.start..)?, length.into())
    }

    /// Appends the record to `out`.
    #[inline(always)]
    pub fn finish(self, fields: usize, out: &mut Vec<u8>) -> Option<()> {
        self.room[0] = 0x80 | u8::try_from(fields).ok().filter(|&fields| fields < 16)?;
        out.extend_from_slice(self.room.get(..self.length)?);
        Some(())
    }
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
                fits = fits.and_then(|()| record.copy(&padded, key.len())).and_then(|()| record.text(text, part));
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
