//! Runs a regex on one subject after another, with a bound on the work for each.
//!
//! A short subject first meets the plain program, under a count of steps that costs nothing. A long one, or one that
//! used up those steps, meets the metered program, which is slower but knows how much work it has really done.

use std::ops::Range;
use std::sync::OnceLock;

use super::Regex;
use super::engine::{CALLOUT_COST, GaveUp, Limit, Program, Scratch, Search};
use super::translate::CALLOUT;

/// The longest subject for the plain program, where each step may pass over the whole of it.
const MAX_PLAIN_BYTES: usize = 4096;
/// The plain program's steps, to be shared among all places where a match may start.
const PLAIN_STEPS: u32 = 1 << 24;
/// The metered program's budget: this many steps, and more for each byte of the subject.
const METERED_STEPS: u64 = 4_000_000;
const METERED_STEPS_PER_BYTE: u64 = 32;
/// All searches in one subject together may spend this many budgets.
const BUDGETS_PER_SUBJECT: u64 = 8;
/// Stands in for a byte that is not UTF-8. It is one byte long, so offsets hold, and is no letter, digit or space.
const SUBSTITUTE: char = '\x1a';

/// One translation's programs, each compiled when it is first needed.
pub struct Programs<const UNICODE: bool> {
    pattern: String,
    plain: OnceLock<Option<Program<UNICODE>>>,
    metered: OnceLock<Option<Program<UNICODE>>>,
}

impl<const UNICODE: bool> Programs<UNICODE> {
    pub fn new(pattern: String) -> Result<Self, String> {
        Program::<UNICODE>::compile(&pattern)?;
        Ok(Self { pattern, plain: OnceLock::new(), metered: OnceLock::new() })
    }

    /// Gives the programs to `search` in turn, until one has an answer.
    #[inline]
    fn run<'a>(
        &'a self,
        length: usize,
        mut search: impl FnMut(&'a Program<UNICODE>, Limit) -> Result<bool, GaveUp>,
    ) -> Result<bool, GaveUp> {
        let compile = |pattern: &str| Program::compile(pattern).ok().map(Program::with_machine_code);
        if length <= MAX_PLAIN_BYTES
            && let Some(plain) = self.plain.get_or_init(|| compile(&self.pattern.replace(CALLOUT, "")))
            && let Ok(found) = search(plain, Limit::Steps(PLAIN_STEPS >> (length | 64).ilog2()))
        {
            return Ok(found);
        }
        let metered = self.metered.get_or_init(|| compile(&self.pattern)).as_ref().ok_or(GaveUp)?;
        search(metered, Limit::Work)
    }
}

/// A regex with the memory to run it. A subject that takes too much work counts as unmatched.
pub struct Matcher {
    regex: Regex,
    prefers_bytes: bool,
    scratch: Scratch,
    repaired: String,
}

impl Matcher {
    pub(super) fn new(regex: Regex, prefers_bytes: bool) -> Self {
        Self { scratch: Scratch::new(regex.0.slots), regex, prefers_bytes, repaired: String::new() }
    }

    /// Matches by byte, as Ruby does on a line that was tailed with no `encoding`. A regex that itself goes beyond
    /// ASCII still matches by character.
    pub fn match_by_byte(&mut self, by_byte: bool) {
        self.prefers_bytes = by_byte;
    }

    pub fn regex(&self) -> &Regex {
        &self.regex
    }

    #[inline]
    pub fn is_match(&mut self, subject: &[u8]) -> bool {
        self.search(subject, 0)
    }

    #[inline]
    pub fn captures(&mut self, subject: &[u8]) -> Option<Captures<'_>> {
        self.captures_at(subject, 0)
    }

    /// The first match from `start` on. Anchors and look-behind still see what comes before it.
    #[inline]
    pub fn captures_at(&mut self, subject: &[u8], start: usize) -> Option<Captures<'_>> {
        self.search(subject, start).then(|| Captures { regex: &self.regex, offsets: self.scratch.offsets() })
    }

    fn search(&mut self, subject: &[u8], start: usize) -> bool {
        let mut is_found = false;
        self.each_match(subject, start, |_| {
            is_found = true;
            None
        });
        is_found
    }

    /// Gives matches to `visit`, which says where to search next, if anywhere. The subject is examined only once.
    #[inline]
    pub fn each_match(&mut self, subject: &[u8], start: usize, mut visit: impl FnMut(Captures<'_>) -> Option<usize>) {
        let Self { regex, prefers_bytes, scratch, repaired } = self;
        let compiled = &regex.0;
        let wants_bytes = compiled.bytes.is_some() && (*prefers_bytes || subject.is_ascii());
        let text = if wants_bytes { None } else { simdutf8::basic::from_utf8(subject).ok() };
        let byte_programs = compiled.bytes.as_ref().filter(|_| text.is_none());
        let text = if byte_programs.is_some() { "" } else { text.unwrap_or_else(|| repair(subject, repaired)) };
        let budget = (METERED_STEPS + METERED_STEPS_PER_BYTE * subject.len() as u64) * CALLOUT_COST;
        let (mut next, mut reserve) = (Some(start), budget * BUDGETS_PER_SUBJECT);
        while let Some(start) = next {
            scratch.budget = budget.min(reserve);
            reserve -= scratch.budget;
            let result = match byte_programs {
                Some(programs) => programs
                    .run(subject.len(), |program, limit| scratch.search(Search::Bytes(program, subject), start, limit)),
                None => compiled
                    .unicode
                    .run(text.len(), |program, limit| scratch.search(Search::Unicode(program, text), start, limit)),
            };
            reserve += scratch.budget;
            let is_found = result.unwrap_or_else(|GaveUp| {
                tracing::warn!(
                    regex = compiled.source,
                    bytes = subject.len(),
                    "a regex backtracks too much on a text, which counts as unmatched"
                );
                false
            });
            next = if is_found { visit(Captures { regex, offsets: scratch.offsets() }) } else { None };
        }
    }
}

fn repair<'a>(subject: &[u8], text: &'a mut String) -> &'a str {
    text.clear();
    for chunk in subject.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
    }
    text
}

impl Clone for Matcher {
    fn clone(&self) -> Self {
        Self::new(self.regex.clone(), self.prefers_bytes)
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

    /// The group at this index of `Regex::names`. Of several with one name, it is the last that took part.
    #[inline]
    pub fn named(&self, index: usize) -> Option<Range<usize>> {
        self.last_set(self.regex.0.slots_by_name.get(index)?)
    }

    #[inline]
    fn last_set(&self, slots: &[usize]) -> Option<Range<usize>> {
        slots
            .iter()
            .rev()
            .map(|&slot| self.offsets[slot])
            .find(|&[start, _]| start != usize::MAX)
            .map(|[start, end]| start..end)
    }
}
