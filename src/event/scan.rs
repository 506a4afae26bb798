//! Finds the next byte that matches a condition, sixteen bytes at a time.
//!
//! Most strings are so short that a call to `memchr` would cost more than the search.

use wide::u8x16;

const LANES: usize = 16;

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
    while let Some(block) = bytes[at..].first_chunk() {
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
