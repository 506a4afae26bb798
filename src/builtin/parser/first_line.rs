//! The regex that finds the first line of a record.

use crate::event::Text;
use crate::text::{GaveUp, Matcher, Regex};

pub struct FirstLine {
    pub matcher: Matcher,
    has_given_up: bool,
}

impl FirstLine {
    pub fn new(regex: Regex) -> Self {
        Self { matcher: regex.matcher(), has_given_up: false }
    }

    /// A line on which the regex gives up starts a record, which `check` then refuses. So it joins no valid record.
    #[inline]
    pub fn starts_record(&mut self, line: Text<'_>) -> bool {
        self.matcher.is_match(line.bytes()).inspect_err(|_| self.has_given_up = true).unwrap_or(true)
    }

    #[inline]
    pub fn check(&mut self, record: Text<'_>) -> Result<(), GaveUp> {
        if self.has_given_up {
            self.matcher.is_match(record.bytes().split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default())?;
        }
        Ok(())
    }
}
