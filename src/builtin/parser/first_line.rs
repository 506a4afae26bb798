//! The regex that finds the first line of a record.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::event::Text;
use crate::text::{BacktrackLimit, Matcher, Regex};

#[derive(Clone)]
pub struct FirstLine {
    pub matcher: Matcher,
    /// For each byte, whether a first line may start with it. That rules out most other lines.
    starts: [bool; 256],
    /// Shared with forks, since one of them may parse a record whose start another has found.
    has_hit_backtrack_limit: Arc<AtomicBool>,
}

impl FirstLine {
    pub fn new(regex: Regex) -> Self {
        Self { matcher: regex.matcher(), starts: regex.line_starts(), has_hit_backtrack_limit: Arc::default() }
    }

    /// If the regex exceeds its backtracking limit on a line, that line starts a new record, so that it is not appended
    /// to the previous, valid record. `check` then rejects the new record.
    #[inline]
    pub fn starts_record(&mut self, line: Text<'_>) -> bool {
        if line.bytes().first().is_some_and(|&byte| !self.starts[usize::from(byte)]) {
            return false;
        }
        self.matcher
            .is_match(line.bytes())
            .inspect_err(|_| self.has_hit_backtrack_limit.store(true, Relaxed))
            .unwrap_or(true)
    }

    #[inline]
    pub fn check(&mut self, record: Text<'_>) -> Result<(), BacktrackLimit> {
        if self.has_hit_backtrack_limit.load(Relaxed) {
            self.matcher.is_match(record.bytes().split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default())?;
        }
        Ok(())
    }
}
