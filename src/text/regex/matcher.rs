//! Runs a regex on one subject after another, with a bound on the work for each.

use std::ops::Range;

use super::Regex;
use super::engine::{BacktrackLimit, Scratch, Search};
use super::programs::SearchStage;
use crate::event::repair_utf8;

/// One of these replaces each byte of an invalid sequence, so offsets stay the same. It is not a letter, digit or
/// space.
const SUBSTITUTES: &str = "\x1a\x1a\x1a";

/// A regex with the memory to run it.
pub struct Matcher {
    regex: Regex,
    prefers_bytes: bool,
    scratch: Scratch,
    repaired: String,
}

impl Regex {
    /// The matcher reads UTF-8 by character, and treats each invalid byte as one character.
    pub fn matcher(&self) -> Matcher {
        let scratch = Scratch::new(self.0.slots);
        Matcher { regex: self.clone(), prefers_bytes: false, scratch, repaired: String::new() }
    }
}

impl Matcher {
    /// Matches by byte, as Ruby does on a line that was tailed with no `encoding`. A regex that mentions non-ASCII
    /// characters still matches by character.
    pub fn match_by_byte(&mut self, by_byte: bool) {
        self.prefers_bytes = by_byte;
    }

    pub fn regex(&self) -> &Regex {
        &self.regex
    }

    #[inline]
    pub fn is_match(&mut self, subject: &[u8]) -> Result<bool, BacktrackLimit> {
        let decided = self.regex.0.one_pass().and_then(|one_pass| one_pass.run(subject, self.scratch.offsets_mut()));
        decided.map_or_else(|| self.search(subject), Ok)
    }

    #[inline(never)]
    fn search(&mut self, subject: &[u8]) -> Result<bool, BacktrackLimit> {
        let mut is_found = false;
        self.each_match(subject, 0, |_| {
            is_found = true;
            None
        })?;
        Ok(is_found)
    }

    #[inline]
    pub fn captures(&mut self, subject: &[u8]) -> Result<Option<Captures<'_>>, BacktrackLimit> {
        Ok(self.is_match(subject)?.then(|| Captures { regex: &self.regex, offsets: self.scratch.offsets() }))
    }

    /// Calls `visit` for each match from `start`. `visit` returns the offset of the next search, or `None` to stop.
    /// Anchors and look-behind see the whole subject, which is examined only once.
    #[inline]
    pub fn each_match(
        &mut self,
        subject: &[u8],
        start: usize,
        visit: impl FnMut(Captures<'_>) -> Option<usize>,
    ) -> Result<(), BacktrackLimit> {
        self.search_each::<false>(subject, start, visit)
    }

    /// Like `each_match`, but each search sees only the rest of the subject from its offset, and the offsets of its
    /// groups count from there. Unlike a call of `captures` for each rest, this takes linear time in total.
    pub fn each_match_of_rest(
        &mut self,
        subject: &[u8],
        start: usize,
        visit: impl FnMut(Captures<'_>) -> Option<usize>,
    ) -> Result<(), BacktrackLimit> {
        self.search_each::<true>(subject, start, visit)
    }

    #[inline]
    fn search_each<const SEES_ONLY_REST: bool>(
        &mut self,
        subject: &[u8],
        start: usize,
        mut visit: impl FnMut(Captures<'_>) -> Option<usize>,
    ) -> Result<(), BacktrackLimit> {
        let Self { regex, prefers_bytes, scratch, repaired } = self;
        let compiled = &*regex.0;
        let wants_bytes = compiled.bytes.is_some() && (*prefers_bytes || subject.is_ascii());
        let text = if wants_bytes { None } else { simdutf8::basic::from_utf8(subject).ok() };
        let byte_programs = compiled.bytes.as_ref().filter(|_| text.is_none());
        let text = if byte_programs.is_some() { "" } else { text.unwrap_or_else(|| repair(subject, repaired)) };
        let mut stage = SearchStage::begin(subject.len(), scratch);
        let mut next = Some(start);
        while let Some(start) = next {
            let (subject, text, start) = match SEES_ONLY_REST {
                true => (&subject[start..], text.get(start..).unwrap_or_default(), 0),
                false => (subject, text, start),
            };
            let on_bytes = (|program| Search::Bytes(program, subject), subject.len());
            let on_text = (|program| Search::Unicode(program, text), text.len());
            let is_found = match byte_programs {
                Some(programs) => programs.search(compiled, on_bytes, start, &mut stage, scratch)?,
                None => compiled.unicode.search(compiled, on_text, start, &mut stage, scratch)?,
            };
            // A memo holds for one rest only, and a new one for each would take quadratic time.
            if SEES_ONLY_REST && let SearchStage::Hard(memo) = &mut stage {
                *memo = None;
            }
            next = if is_found { visit(Captures { regex, offsets: scratch.offsets() }) } else { None };
        }
        Ok(())
    }
}

fn repair<'a>(subject: &[u8], text: &'a mut String) -> &'a str {
    text.clear();
    text.extend(repair_utf8(subject, |invalid| &SUBSTITUTES[..invalid.len()]));
    text
}

impl Clone for Matcher {
    fn clone(&self) -> Self {
        Self { prefers_bytes: self.prefers_bytes, ..self.regex.matcher() }
    }
}

/// Where a match and its groups lie in the subject.
#[derive(Clone, Copy)]
pub struct Captures<'a> {
    regex: &'a Regex,
    offsets: &'a [[usize; 2]],
}

impl Captures<'_> {
    pub fn names(&self) -> &[String] {
        self.regex.names()
    }

    #[inline]
    pub fn whole(&self) -> Range<usize> {
        self.offsets[0][0]..self.offsets[0][1]
    }

    /// Ruby's `$1` and so on, with 0 for the whole match. Where there are named groups, only they have numbers.
    #[inline]
    pub fn get(&self, number: usize) -> Option<Range<usize>> {
        self.last_set(self.regex.0.slots_by_number.get(number)?)
    }

    /// The group at this index of `Regex::names`. If groups share the name, the last one that matched is used.
    #[inline]
    pub fn named(&self, index: usize) -> Option<Range<usize>> {
        self.last_set(self.regex.0.slots_by_name.get(index)?)
    }

    #[inline]
    fn last_set(&self, slots: &[usize]) -> Option<Range<usize>> {
        let is_set = |&&[start, _]: &&[usize; 2]| start != usize::MAX;
        let &[start, end] = match *slots {
            [slot] => self.offsets.get(slot).filter(is_set),
            _ => slots.iter().rev().filter_map(|&slot| self.offsets.get(slot)).find(is_set),
        }?;
        Some(start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Matcher {
        /// As `each_match` from the start, but with the memoized program at once. `None` if the regex has none.
        pub fn each_memoized_match(
            &mut self,
            text: &str,
            mut visit: impl FnMut(Captures<'_>) -> Option<usize>,
        ) -> Option<()> {
            let Self { regex, scratch, .. } = self;
            let programs = &regex.0.unicode;
            let mut stage = Some(programs.hard_stage(&regex.0, text.len(), scratch))
                .filter(|stage| matches!(stage, SearchStage::Hard(Some(_))))?;
            let on_text = (|program| Search::Unicode(program, text), text.len());
            let mut next = Some(0);
            while let Some(start) =
                next.filter(|&at| programs.search(&regex.0, on_text, at, &mut stage, scratch).unwrap())
            {
                next = visit(Captures { regex, offsets: scratch.offsets() }).filter(|&next| next > start);
            }
            Some(())
        }
    }
}
