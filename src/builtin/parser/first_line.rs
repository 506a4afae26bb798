//! The regex that finds the first line of a record.

use crate::event::Text;
use crate::text::{BacktrackLimit, Matcher, Regex};

pub struct FirstLine {
    pub matcher: Matcher,
    has_hit_backtrack_limit: bool,
}

impl FirstLine {
    pub fn new(regex: Regex) -> Self {
        Self { matcher: regex.matcher(), has_hit_backtrack_limit: false }
    }

    /// If the regex exceeds its backtracking limit on a line, that line starts a new record, so that it is not appended
    /// to the previous, valid record. `check` then rejects the new record.
    #[inline]
    pub fn starts_record(&mut self, line: Text<'_>) -> bool {
        self.matcher.is_match(line.bytes()).inspect_err(|_| self.has_hit_backtrack_limit = true).unwrap_or(true)
    }

    #[inline]
    pub fn check(&mut self, record: Text<'_>) -> Result<(), BacktrackLimit> {
        if self.has_hit_backtrack_limit {
            self.matcher.is_match(record.bytes().split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default())?;
        }
        Ok(())
    }
}
