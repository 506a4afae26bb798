//! A window on a stream of bytes, which holds little more than the item that is being read.

use std::borrow::Cow;

use super::error::DecodeError;
use super::storage::MAX_IN_MEMORY;

/// About the most bytes that a source appends in one call.
pub const CHUNK_SIZE: usize = 64 << 10;

/// What one attempt to decode a request may use.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The most bytes to decompress, and the most bytes of events to produce.
    pub work: usize,
    /// The most bytes of an item that cannot be split.
    pub item: usize,
    /// The request has the oversize permit.
    pub is_oversize: bool,
}

/// Appends the next bytes, and returns whether more may follow.
type Source<'a> = Box<dyn FnMut(&mut Vec<u8>) -> Result<bool, DecodeError> + 'a>;

pub struct Window<'a> {
    buffer: Cow<'a, [u8]>,
    /// How many bytes of `buffer` are consumed.
    start: usize,
    /// `None` once `buffer` reaches the end of the stream.
    source: Option<Source<'a>>,
    largest_item: usize,
}

impl<'a> Window<'a> {
    pub fn new(allowance: Allowance, source: impl FnMut(&mut Vec<u8>) -> Result<bool, DecodeError> + 'a) -> Self {
        Self { buffer: Cow::default(), start: 0, source: Some(Box::new(source)), largest_item: allowance.item }
    }

    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { buffer: bytes.into(), start: 0, source: None, largest_item: usize::MAX }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Whether the stream ends where `bytes` ends.
    pub fn is_complete(&self) -> bool {
        self.source.is_none()
    }

    /// Frees the memory of a large item.
    pub fn consume(&mut self, count: usize) {
        drop(self.take(count));
    }

    /// Consumes an item. A large one is moved out, so that its taker can free it before making a further copy.
    #[inline]
    pub fn take(&mut self, count: usize) -> Cow<'_, [u8]> {
        let start = self.start;
        self.start += count;
        if count > MAX_IN_MEMORY
            && let Cow::Owned(buffer) = &mut self.buffer
        {
            let rest = buffer.split_off(std::mem::take(&mut self.start));
            buffer.drain(..start);
            return Cow::Owned(std::mem::replace(buffer, rest));
        }
        Cow::Borrowed(&self.buffer[start..self.start])
    }

    /// Reads on, for a caller that has found only the start of an item. The window doubles, so that searching it again
    /// takes linear time in total. Returns false if the stream had already ended.
    pub fn grow(&mut self) -> Result<bool, DecodeError> {
        let Some(source) = &mut self.source else { return Ok(false) };
        let buffer = self.buffer.to_mut();
        buffer.drain(..std::mem::take(&mut self.start));
        if buffer.len() > self.largest_item {
            return Err(DecodeError::NeedsMemory);
        }
        let wanted = (2 * buffer.len()).min(self.largest_item) + 1;
        if wanted > CHUNK_SIZE {
            buffer.reserve_exact(wanted + 2 * CHUNK_SIZE - buffer.len());
        }
        while buffer.len() < wanted {
            if !source(buffer)? {
                self.source = None;
                break;
            }
        }
        Ok(true)
    }

    /// Reads on until the window has `count` bytes, or the stream has ended.
    pub fn fill(&mut self, count: usize) -> Result<&[u8], DecodeError> {
        while self.bytes().len() < count && self.grow()? {}
        Ok(self.bytes())
    }

    /// Discards `count` bytes, or all that are left.
    pub fn skip(&mut self, mut count: usize) -> Result<(), DecodeError> {
        while count > 0 && !self.fill(1)?.is_empty() {
            let part = count.min(self.bytes().len());
            self.consume(part);
            count -= part;
        }
        Ok(())
    }
}
