//! A set of bytes, and the search for the end of a run of its members.

use wide::u8x16;

use crate::event::scan;

const MAX_RANGES: usize = 4;

#[derive(Clone, Copy)]
pub enum ByteSet {
    All,
    AllBut(u8),
    /// The first byte of each range, and its distance from the last. A set of fewer ranges repeats one.
    Ranges([[u8; 2]; MAX_RANGES]),
}

impl ByteSet {
    /// `None` if the set is empty, or has too many gaps.
    pub fn new(contains: impl FnMut(u8) -> bool) -> Option<Self> {
        let members: Vec<bool> = (0..=u8::MAX).map(contains).collect();
        let mut others = (0..=u8::MAX).filter(|&byte| !members[usize::from(byte)]);
        match (others.next(), others.next()) {
            (None, _) => return Some(Self::All),
            (Some(only), None) => return Some(Self::AllBut(only)),
            _ => {}
        }
        let mut ranges = Vec::new();
        let mut start = 0;
        for run in members.chunk_by(bool::eq) {
            ranges.extend(run[0].then_some([start as u8, (run.len() - 1) as u8]));
            start += run.len();
        }
        let fits = (1..=MAX_RANGES).contains(&ranges.len());
        fits.then(|| Self::Ranges(std::array::from_fn(|index| ranges[index % ranges.len()])))
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.end_of_run(&[byte], 0) == 1
    }

    /// Whether it has the bytes beyond ASCII. A set that is written in ASCII has all of them or none.
    #[inline]
    pub fn has_high_bytes(&self) -> bool {
        !matches!(self, Self::Ranges(ranges) if ranges.iter().all(|[first, span]| (first + span).is_ascii()))
    }

    /// The index of the first byte from `at` on that is not a member, or else the length of `bytes`.
    #[inline(always)]
    pub fn end_of_run(&self, bytes: &[u8], at: usize) -> usize {
        match *self {
            Self::All => bytes.len(),
            Self::AllBut(stop) => scan::find_byte(bytes, at, stop),
            Self::Ranges(ref ranges) => scan::find(bytes, at, |block| {
                let within = |[first, span]: [u8; 2]| {
                    let distance = block - u8x16::splat(first);
                    distance.min(u8x16::splat(span)).simd_eq(distance)
                };
                !(within(ranges[0]) | within(ranges[1]) | within(ranges[2]) | within(ranges[3]))
            }),
        }
    }
}
