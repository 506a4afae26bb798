//! A set of bytes, and the search for the end of a run of its members.

use wide::u8x16;

use crate::event::scan;

const MAX_RANGES: usize = 4;

pub enum ByteSet {
    All,
    AllBut(u8),
    /// The first byte of each range and its distance from the last, in every lane. A set of fewer ranges repeats one.
    Ranges(Box<[[u8x16; 2]; MAX_RANGES]>),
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
        fits.then(|| {
            Self::Ranges(Box::new(std::array::from_fn(|index| ranges[index % ranges.len()].map(u8x16::splat))))
        })
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.end_of_run(&[byte], 0) == 1
    }

    /// The index of the first byte from `at` on that is not a member, or else the length of `bytes`.
    #[inline(always)]
    pub fn end_of_run(&self, bytes: &[u8], at: usize) -> usize {
        match *self {
            Self::All => bytes.len(),
            Self::AllBut(stop) => scan::find_byte(bytes, at, stop),
            Self::Ranges(ref ranges) => scan::find(bytes, at, |block| {
                let beyond = |[first, span]: [u8x16; 2]| (block - first).saturating_sub(span);
                !scan::byte(beyond(ranges[0]).min(beyond(ranges[1])).min(beyond(ranges[2]).min(beyond(ranges[3]))), 0)
            }),
        }
    }
}
