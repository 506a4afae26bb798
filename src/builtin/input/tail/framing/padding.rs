//! Detects padding: the NULs at the end of a file whose writer has allocated space in advance. They are not text.

use std::io;
use std::ops::Range;

use crate::disk::File;

/// This many NULs at the start of a file are the hole that copytruncate leaves if the writer does not use `O_APPEND`.
/// At the end of a file they are padding.
pub const MIN_NULS: usize = 8;
const BLOCK: usize = 64 << 10;

/// Caches the extent of one run of NULs, so that the run is read once and not after each write.
#[derive(Default)]
pub struct Padding {
    nuls: Range<u64>,
    /// The run is followed by text.
    is_hole: bool,
}

pub fn trailing_nuls(bytes: &[u8]) -> usize {
    bytes.iter().rev().take_while(|&&byte| byte == 0).count()
}

impl Padding {
    /// Whether the file has only NULs from `offset` on. This assumes that a writer fills its space from the front.
    pub fn reaches_end_from(&mut self, offset: u64, file: &dyn File, is_compressed: bool) -> io::Result<bool> {
        if !(self.nuls.start..=self.nuls.end).contains(&offset) {
            *self = Self { nuls: offset..offset, is_hole: false };
        }
        if !is_compressed && !ends_in_nul(file)? {
            return Ok(false);
        }
        let mut block = vec![0; BLOCK];
        while !self.is_hole {
            let length = file.read_at(&mut block, self.nuls.end)?;
            let text = first_text(&block[..length]);
            self.nuls.end += text.unwrap_or(length) as u64;
            self.is_hole = text.is_some();
            if length < BLOCK {
                break;
            }
        }
        Ok(!self.is_hole)
    }
}

fn first_text(bytes: &[u8]) -> Option<usize> {
    // Without an early exit, the common case is vectorised.
    let has_text = bytes.iter().fold(0, |all, byte| all | byte) != 0;
    has_text.then(|| bytes.iter().position(|&byte| byte != 0)).flatten()
}

fn ends_in_nul(file: &dyn File) -> io::Result<bool> {
    let mut last = [1];
    file.read_at(&mut last, file.stat()?.length.saturating_sub(1))?;
    Ok(last == [0])
}
