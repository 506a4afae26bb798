//! Finds where a value ends in bytes that arrive in pieces. No byte is looked at twice, and nesting takes no memory.

use std::ops::Range;

use super::error::Error;
use crate::event::decode::{self, Malformed};

/// A message has at most this many meaningful elements.
const FIELDS: usize = 4;

#[derive(Clone, Copy)]
pub struct MsgpackScan {
    /// The offset of the next value's header. It lies beyond the received bytes while a payload is arriving.
    at: usize,
    /// The number of values, at any depth, that a header has declared and that have not begun.
    pending: usize,
    /// How many of the `pending` values are elements of the outermost value.
    outer: usize,
    starts: [usize; FIELDS + 1],
    started: usize,
}

impl MsgpackScan {
    pub const START: Self = Self { at: 0, pending: 1, outer: 0, starts: [0; FIELDS + 1], started: 0 };

    /// `bytes` is the value so far, without its first `discarded` bytes. Returns whether the value is complete.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8], discarded: usize) -> Result<bool, Error> {
        let mut at = self.at;
        let mut pending = self.pending;
        while pending > 0 {
            let head = match bytes.get(at - discarded..).map(decode::head) {
                Some(Ok(head)) => head,
                None | Some(Err(Malformed::Incomplete)) => break,
                Some(Err(_)) => return Err(Error::NotForward),
            };
            if at == 0 {
                self.outer = head.children;
            } else if pending == self.outer && self.started <= FIELDS {
                self.starts[self.started] = at;
                self.started += 1;
                self.outer -= 1;
            }
            at = at.saturating_add(head.size).saturating_add(head.payload);
            pending = (pending - 1).saturating_add(head.children);
        }
        (self.at, self.pending) = (at, pending);
        Ok(pending == 0 && at - discarded <= bytes.len())
    }

    /// Scans the first value in `bytes`. Returns `None` if it is incomplete or invalid.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let mut scan = Self::START;
        scan.advance(bytes, 0).ok()?.then_some(scan)
    }

    /// The number of bytes scanned, including a payload that has not fully arrived.
    pub fn scanned(&self) -> usize {
        self.at
    }

    /// A lower bound on the value's length, from the headers seen so far.
    pub fn min_length(&self) -> usize {
        self.at.saturating_add(self.pending)
    }

    /// The first elements of a complete array. A missing element is an empty slice.
    #[inline]
    pub fn fields<'a>(&self, bytes: &'a [u8]) -> [&'a [u8]; FIELDS] {
        self.field_ranges().map(|range| &bytes[range])
    }

    #[inline]
    pub fn field_ranges(&self) -> [Range<usize>; FIELDS] {
        let start = |index: usize| if index < self.started { self.starts[index] } else { self.at };
        std::array::from_fn(|index| start(index)..start(index + 1))
    }
}

/// Pairs the brackets of a JSON array or object. The JSON is validated later, when it is parsed.
#[derive(Clone, Copy, Default)]
pub struct JsonScan {
    at: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl JsonScan {
    /// Works like `MsgpackScan::advance`. The value must start with a bracket.
    pub fn advance(&mut self, bytes: &[u8], discarded: usize) -> bool {
        bytes[self.at - discarded..].iter().any(|&byte| self.step(byte) == Some(0))
    }

    /// Scans one byte. Returns the depth after it, unless it is in a string.
    #[inline]
    pub fn step(&mut self, byte: u8) -> Option<usize> {
        self.at += 1;
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth -= 1,
            _ => {}
        }
        (!self.is_in_string).then_some(self.depth)
    }

    pub fn scanned(&self) -> usize {
        self.at
    }
}
