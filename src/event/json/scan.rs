//! Finds the next byte of a kind, sixteen bytes at a time.
//!
//! Most strings are so short that a call to `memchr` would cost more than the search.

const LANES: usize = 16;

/// The index of the first wanted byte, or `LANES`. Compiles to vector compares if `is_wanted` has no branch.
#[inline(always)]
fn first_in(block: &[u8; LANES], is_wanted: impl Fn(u8) -> bool) -> usize {
    let mut marks = [0; LANES];
    for (mark, &byte) in marks.iter_mut().zip(block) {
        *mark = if is_wanted(byte) { 0xff } else { 0 };
    }
    u128::from_le_bytes(marks).trailing_zeros() as usize / 8
}

/// The index of the first wanted byte from `at` on, or the length of `bytes`.
#[inline(always)]
pub fn find(bytes: &[u8], mut at: usize, is_wanted: impl Fn(u8) -> bool + Copy) -> usize {
    while let Some(block) = bytes[at..].first_chunk() {
        let index = first_in(block, is_wanted);
        if index < LANES {
            return at + index;
        }
        at += LANES;
    }
    at + bytes[at..].iter().take_while(|&&byte| !is_wanted(byte)).count()
}
