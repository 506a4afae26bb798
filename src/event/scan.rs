//! Finds the next byte that matches a condition, sixteen bytes at a time.
//!
//! Most strings are so short that a call to `memchr` would cost more than the search.

use wide::u8x16;

pub const LANES: usize = 16;

#[inline(always)]
pub fn byte(block: u8x16, wanted: u8) -> u8x16 {
    block.simd_eq(u8x16::splat(wanted))
}

#[inline(always)]
pub fn space_or_control(block: u8x16) -> u8x16 {
    block.min(u8x16::splat(b' ')).simd_eq(block)
}

#[inline(always)]
pub fn quote_or_backslash(block: u8x16) -> u8x16 {
    byte(block, b'"') | byte(block, b'\\')
}

#[inline(always)]
pub fn needs_escape(block: u8x16) -> u8x16 {
    quote_or_backslash(block) | block.min(u8x16::splat(0x1f)).simd_eq(block)
}

/// The index of the first byte from `at` on for which `mark` sets the top bit, or else the length of `bytes`.
#[inline(always)]
pub fn find(bytes: &[u8], mut at: usize, mark: impl Fn(u8x16) -> u8x16) -> usize {
    let marks = |block: &[u8; LANES]| mark(u8x16::from_array(*block)).to_bitmask();
    while let Some(block) = bytes.get(at..at.wrapping_add(LANES)).and_then(<[u8]>::first_chunk) {
        match marks(block) {
            0 => at += LANES,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    let rest = bytes.len() - at;
    let found = match bytes.last_chunk() {
        Some(block) => marks(block) >> (LANES - rest),
        None => marks(&padded(&bytes[at..])),
    };
    at + rest.min(found.trailing_zeros() as usize)
}

/// Like `find` for one byte. A search that is not over after one block goes on with wider ones.
#[inline(always)]
pub fn find_byte(bytes: &[u8], at: usize, wanted: u8) -> usize {
    #[inline(never)]
    fn find_far(bytes: &[u8], at: usize, wanted: u8) -> usize {
        match bytes[at..].len() {
            ..64 => find(bytes, at, |block| byte(block, wanted)),
            _ => memchr::memchr(wanted, &bytes[at..]).map_or(bytes.len(), |found| at + found),
        }
    }
    match bytes[at..].first_chunk().map(|block| byte(u8x16::from_array(*block), wanted).to_bitmask()) {
        Some(0) => find_far(bytes, at + LANES, wanted),
        Some(found) => at + found.trailing_zeros() as usize,
        None => find_far(bytes, at, wanted),
    }
}

/// The index after each newline.
///
/// The CPU cannot predict where a line ends. So the ends are collected ahead, without a branch on each block.
pub struct LineEnds<'a> {
    bytes: &'a [u8],
    searched: usize,
    ends: [usize; 2 * LineEnds::BLOCK],
    pending: std::ops::Range<usize>,
}

impl<'a> LineEnds<'a> {
    const BLOCK: usize = 4 * LANES;

    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, searched: 0, ends: [0; _], pending: 0..0 }
    }

    #[inline(never)]
    fn collect(&mut self) {
        let mut count = 0;
        let mut at = self.searched;
        while count < Self::BLOCK && at < self.bytes.len() {
            let rest = &self.bytes[at..];
            let mut found = match rest.first_chunk::<{ LineEnds::BLOCK }>() {
                Some(block) => block.as_chunks().0.iter().rev().fold(0, |found, lanes| {
                    found << LANES | u64::from(byte(u8x16::from_array(*lanes), b'\n').to_bitmask())
                }),
                None => rest.iter().rev().fold(0, |found, &byte| found << 1 | u64::from(byte == b'\n')),
            };
            let mut take_first = |found: u64| {
                self.ends[count % (2 * Self::BLOCK)] = at + 1 + found.trailing_zeros() as usize;
                count += usize::from(found != 0);
                found & found.wrapping_sub(1)
            };
            found = take_first(found);
            while found != 0 {
                found = take_first(found);
            }
            at += Self::BLOCK;
        }
        self.searched = at;
        self.pending = 0..count;
    }
}

impl Iterator for LineEnds<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.pending.is_empty() {
            self.collect();
        }
        self.pending.next().map(|index| self.ends[index])
    }
}

/// Pads fewer than sixteen bytes with zeros. Two loads that overlap are faster than a copy of unknown size.
#[inline(always)]
fn padded(bytes: &[u8]) -> [u8; LANES] {
    let bits = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*first)) | u128::from(u64::from_le_bytes(*last)) << (8 * (bytes.len() - 8))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (bytes.len() - 4))).into()
    } else {
        bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)).into()
    };
    bits.to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newlines_are_found_where_memchr_finds_them() {
        let mut random = fastrand::Rng::with_seed(28);
        for _ in 0..2000 {
            let rarity = 1 << random.u32(..9);
            let any_byte = |_| if random.u32(..rarity) == 0 { b'\n' } else { 0x8a };
            let bytes = Vec::from_iter((0..2000).map(any_byte));
            let bytes = &bytes[random.usize(..=bytes.len())..];
            assert!(LineEnds::new(bytes).eq(memchr::memchr_iter(b'\n', bytes).map(|at| at + 1)));
            let at = random.usize(..=bytes.len());
            let expected = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |found| at + found);
            assert_eq!(find_byte(bytes, at, b'\n'), expected);
        }
    }
}
