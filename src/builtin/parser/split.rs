//! Splits text as Ruby's `String#split` does. Quotes have no special meaning.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::config::{self, SectionReader};

/// The text between fields. It is never empty.
#[derive(Clone)]
pub struct Delimiter(Finder<'static>);

impl Delimiter {
    /// `text` is the value of the parameter `name`.
    pub fn new(text: &str, name: &str, section: SectionReader<'_>) -> Result<Self, config::Error> {
        if text.is_empty() {
            return Err(section.error_at(name, format!("`{name}` is empty; white space and `#` need quotes")));
        }
        Ok(Self(Finder::new(text).into_owned()))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.needle()
    }

    /// The first occurrence of the delimiter at or after `start`.
    #[inline]
    pub fn find(&self, text: &[u8], start: usize) -> Option<Range<usize>> {
        let found = start + self.0.find(&text[start..])?;
        Some(found..found + self.bytes().len())
    }

    /// Splits into at most `limit` pieces, and the last piece takes the rest. A delimiter of one space matches any run
    /// of white space, and white space at the start is skipped.
    #[inline]
    pub fn split<'a>(&'a self, text: &'a [u8], mut limit: usize) -> impl Iterator<Item = Range<usize>> + 'a {
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\t'..=b'\r');
        let past_spaces = move |at: usize| at + text[at..].iter().take_while(|byte| is_space(byte)).count();
        let by_spaces = self.bytes() == b" ";
        let mut next = (!text.is_empty()).then(|| if by_spaces && limit > 1 { past_spaces(0) } else { 0 });
        std::iter::from_fn(move || {
            let start = next?;
            limit = limit.checked_sub(1)?;
            let gap = match limit {
                0 => None,
                _ if by_spaces => text[start..].iter().position(is_space).map(|at| start + at..past_spaces(start + at)),
                _ => self.find(text, start),
            };
            next = gap.as_ref().map(|gap| gap.end);
            Some(start..gap.map_or(text.len(), |gap| gap.start))
        })
    }
}
