//! A matcher for Lua's string patterns that counts its steps. Lua's own matcher can take polynomial time, and the
//! instruction hook cannot interrupt it.

#[cfg(test)]
mod fuzz;
mod library;
mod syntax;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use library::install;

const MAX_CAPTURES: usize = 32;
const REMEMBERED_RUNS: usize = 8;
/// A step scans one byte. This many steps cost one instruction, as does each attempt at the rest of a pattern.
const STEPS_PER_INSTRUCTION: u64 = 8;

struct Pattern {
    is_anchored: bool,
    items: Vec<Item>,
    /// For each capture, whether it is a position.
    positions: Vec<bool>,
}

enum Item {
    One(ByteSet),
    /// Matches as many bytes as possible, up to `max`.
    Greedy {
        set: ByteSet,
        max: usize,
    },
    Lazy(ByteSet),
    Open(usize),
    Close(usize),
    BackReference(usize),
    Balanced(u8, u8),
    Frontier(ByteSet),
    End,
}

#[derive(Clone, Copy, Default)]
struct ByteSet([u64; 4]);

impl ByteSet {
    fn add(&mut self, bytes: impl IntoIterator<Item = u8>) {
        bytes.into_iter().for_each(|byte| self.0[usize::from(byte >> 6)] |= 1 << (byte & 63));
    }

    #[inline]
    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte >> 6)] >> (byte & 63) & 1 == 1
    }
}

/// Patterns have no alternatives, so a match passes every capture once, and backtracking need not undo any.
struct Search<'a> {
    subject: &'a [u8],
    captures: [(usize, usize); MAX_CAPTURES],
    steps: u64,
    /// Once `steps` exceeds this, every attempt fails.
    max_steps: u64,
    /// The offsets at which the items after a repetition are known to fail, indexed by the number of those items.
    /// Without this, `%w+@` would scan a long word again from each of its letters.
    failed_runs: [(usize, Range<usize>); REMEMBERED_RUNS],
}

impl Search<'_> {
    /// The first match from `start` on. A match that ends at `previous_end` is skipped.
    fn find(&mut self, pattern: &Pattern, start: usize, previous_end: Option<usize>) -> Option<Range<usize>> {
        let last = if pattern.is_anchored { start.min(self.subject.len()) } else { self.subject.len() };
        for at in start..=last {
            match self.attempt(&pattern.items, at) {
                Some(end) if Some(end) != previous_end => return Some(at..end),
                _ if self.steps > self.max_steps => break,
                _ => {}
            }
        }
        None
    }

    /// Where a match of `items` at `at` ends.
    fn attempt(&mut self, items: &[Item], mut at: usize) -> Option<usize> {
        self.steps += STEPS_PER_INSTRUCTION;
        for (index, item) in items.iter().enumerate() {
            let rest = &self.subject[at..];
            let later = &items[index + 1..];
            self.steps += 1;
            match *item {
                Item::One(ref set) => at += rest.first().filter(|&&byte| set.has(byte)).map(|_| 1)?,
                Item::Greedy { .. } | Item::Lazy(_) if self.failed_run(later).contains(&at) => return None,
                Item::Greedy { ref set, max } => {
                    let failed = self.failed_run(later);
                    let untried = failed.start.checked_sub(at + 1).unwrap_or(usize::MAX);
                    let run = rest.iter().take(max.min(untried)).take_while(|&&byte| set.has(byte)).count();
                    self.steps += run as u64;
                    let end = self.first_of((at..=at + run).rev(), later);
                    if end.is_none() && max == usize::MAX {
                        self.note_failure(later, at..if run == untried { failed.end } else { at + run + 1 });
                    }
                    return end;
                }
                Item::Lazy(ref set) => {
                    let further = rest.iter().take_while(|&&byte| set.has(byte)).zip(at + 1..).map(|(_, end)| end);
                    let mut last = at;
                    let end = self.first_of(std::iter::once(at).chain(further.inspect(|&end| last = end)), later);
                    if end.is_none() {
                        self.note_failure(later, at..last + 1);
                    }
                    return end;
                }
                Item::Open(capture) => self.captures[capture].0 = at,
                Item::Close(capture) => self.captures[capture].1 = at,
                Item::BackReference(capture) => {
                    let earlier = &self.subject[self.captures[capture].0..self.captures[capture].1];
                    self.steps += earlier.len() as u64 / 8;
                    at += rest.starts_with(earlier).then_some(earlier.len())?;
                }
                Item::Balanced(open, close) => at += self.balanced(rest, open, close)?,
                Item::Frontier(ref set) => {
                    let [before, after] = [self.subject[..at].last(), rest.first()].map(|byte| *byte.unwrap_or(&0));
                    (!set.has(before) && set.has(after)).then_some(())?;
                }
                Item::End => rest.is_empty().then_some(())?,
            }
        }
        Some(at)
    }

    /// Failures are not remembered for items with a back-reference, whose result depends on where the match started.
    fn note_failure(&mut self, items: &[Item], starts: Range<usize>) {
        if starts.len() > 1 && !items.iter().any(|item| matches!(item, Item::BackReference(_))) {
            self.failed_runs[items.len() % REMEMBERED_RUNS] = (items.len(), starts);
        }
    }

    fn failed_run(&self, items: &[Item]) -> Range<usize> {
        let (length, starts) = &self.failed_runs[items.len() % REMEMBERED_RUNS];
        if *length == items.len() { starts.clone() } else { 0..0 }
    }

    fn first_of(&mut self, starts: impl Iterator<Item = usize>, items: &[Item]) -> Option<usize> {
        for start in starts {
            if self.steps > self.max_steps {
                break;
            }
            if let Some(end) = self.attempt(items, start) {
                return Some(end);
            }
        }
        None
    }

    fn balanced(&mut self, text: &[u8], open: u8, close: u8) -> Option<usize> {
        let mut depth = 1usize;
        let closing = text.strip_prefix(&[open])?.iter().position(|&byte| {
            depth = if byte == close { depth - 1 } else { depth + usize::from(byte == open) };
            depth == 0
        });
        self.steps += closing.unwrap_or(text.len()) as u64;
        closing.map(|place| place + 2)
    }
}
