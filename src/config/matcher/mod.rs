//! `message_matcher`: selects events by their content, which it reads in place. `docs/routing.md` has the language.

mod condition;
mod grammar;
#[cfg(test)]
mod tests;

use self::condition::Condition;
use crate::config::{self, SectionReader};
use crate::event::{Entries, Event};
use crate::text::BacktrackLimit;

const PARAMETER: &str = "message_matcher";

pub struct MessageMatcher {
    condition: Condition,
    /// A buffer for the text of a value that is no string.
    printed: Vec<u8>,
}

impl MessageMatcher {
    /// `None` if the section takes every event.
    pub fn read(section: SectionReader<'_>) -> Result<Option<Self>, config::Error> {
        let Some(source) = section.get(PARAMETER) else { return Ok(None) };
        let condition = grammar::parse(source).map_err(|error| {
            section.error_at(PARAMETER, format!("`{PARAMETER}` is wrong: {error}")).pointing_at(source, error.rest)
        })?;
        Ok(Some(Self { condition, printed: Vec::new() }))
    }

    #[inline]
    pub fn matches(&mut self, tag: &str, event: Event<'_>) -> Result<bool, BacktrackLimit> {
        self.condition.holds(tag, event, &mut self.printed)
    }

    /// Takes out the events that match, and moves those on which a regex gives up to `undecided`. All keep their order,
    /// and nothing is copied if all go the same way.
    pub fn extract(&mut self, tag: &str, entries: &mut Entries, undecided: &mut Entries) -> Entries {
        let mut events = entries.iter().map(|event| (self.matches(tag, event), event)).peekable();
        let usual = events.peek().is_some_and(|(verdict, _)| *verdict == Ok(true));
        let alike = std::iter::from_fn(|| events.next_if(|(verdict, _)| *verdict == Ok(usual))).count();
        if events.peek().is_none() {
            drop(events);
            return if usual { std::mem::take(entries) } else { Entries::default() };
        }
        let mut parts = [(); 2].map(|()| Entries::with_capacity(entries.bytes().len()));
        entries.iter().take(alike).for_each(|event| parts[usize::from(usual)].push_event(event));
        for (verdict, event) in events {
            verdict.map_or(&mut *undecided, |matches| &mut parts[usize::from(matches)]).push_event(event);
        }
        let [rest, taken] = parts;
        *entries = rest;
        taken
    }
}
