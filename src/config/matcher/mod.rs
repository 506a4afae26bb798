//! `message_matcher`: selects events by their content, which it reads in place. `docs/routing.md` has the language.

mod grammar;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use crate::config::{self, Section};
use crate::event::{Entries, Event, EventTime, Number, Raw, Record, Value};
use crate::ruby;
use crate::text::GaveUp;

const PARAMETER: &str = "message_matcher";

pub struct MessageMatcher {
    condition: Condition,
    /// Room for the text of a value that is no string.
    printed: Vec<u8>,
}

enum Condition {
    Always(bool),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Holds(Subject, Test),
    Time(Relation, Number),
}

enum Subject {
    Tag,
    /// The first of these ways that leads to a value counts.
    Field(Vec<Vec<Step>>),
}

/// A key of a map or, if it is a number, also a place in an array.
#[derive(Clone)]
struct Step {
    key: String,
    index: Option<i64>,
}

enum Test {
    IsNil(bool),
    Bool(Relation, bool),
    Number(Relation, Number),
    /// With the number that the text spells, if any.
    Text(Relation, String, Option<Number>),
    Pattern {
        matcher: Box<crate::text::Matcher>,
        must_match: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl MessageMatcher {
    /// `None` if the section takes every event.
    pub fn read(section: &Section) -> Result<Option<Self>, config::Error> {
        let Some(source) = section.get(PARAMETER) else { return Ok(None) };
        let condition = grammar::parse(source).map_err(|mistake| {
            section.error_at(PARAMETER, format!("`{PARAMETER}` is wrong: {mistake}")).pointing_at(source, mistake.rest)
        })?;
        Ok(Some(Self { condition, printed: Vec::new() }))
    }

    #[inline]
    pub fn matches(&mut self, tag: &str, event: Event<'_>) -> Result<bool, GaveUp> {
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

impl Condition {
    fn holds(&mut self, tag: &str, event: Event<'_>, printed: &mut Vec<u8>) -> Result<bool, GaveUp> {
        let mut first_other = |parts: &mut [Self], usual| {
            let mut verdicts = parts.iter_mut().map(|part| part.holds(tag, event, printed));
            verdicts.find(|verdict| *verdict != Ok(usual)).unwrap_or(Ok(usual))
        };
        match self {
            Self::Always(answer) => Ok(*answer),
            Self::All(parts) => first_other(parts, true),
            Self::Any(parts) => first_other(parts, false),
            Self::Holds(Subject::Tag, test) => test.passes(Value::Text(tag.as_bytes()), printed),
            Self::Holds(Subject::Field(ways), test) => test.passes(find(ways, event.record), printed),
            Self::Time(relation, limit) => Ok(relation.holds(nanoseconds(event.time).partial_cmp(limit))),
        }
    }
}

fn nanoseconds(time: EventTime) -> Number {
    Number::Whole(i128::from(time.seconds()) * 1_000_000_000 + i128::from(time.nanos()))
}

#[inline]
fn find<'a>(ways: &[Vec<Step>], record: Record<'a>) -> Value<'a> {
    let follow = |way: &Vec<Step>| way.iter().try_fold(record.raw(), |inside, step| step.take(inside));
    ways.iter().find_map(follow).map_or(Value::Nil, Raw::value)
}

impl Step {
    fn new(key: &str) -> Self {
        Self { key: key.into(), index: key.parse().ok() }
    }

    #[inline]
    fn take<'a>(&self, inside: Raw<'a>) -> Option<Raw<'a>> {
        match inside.value() {
            Value::Map(map) => map.get(self.key.as_bytes()),
            Value::Array(items) => items.get(self.index?),
            // To Heka every field is a list, so its `Fields[name][0][0]` is the plain value.
            _ => (self.index == Some(0)).then_some(inside),
        }
    }
}

impl Test {
    #[inline]
    fn passes(&mut self, value: Value<'_>, printed: &mut Vec<u8>) -> Result<bool, GaveUp> {
        Ok(match (self, value) {
            (Self::IsNil(expected), _) => matches!(value, Value::Nil) == *expected,
            (_, Value::Nil) => false,
            (Self::Bool(relation, expected), Value::Bool(found)) => relation.holds(found.partial_cmp(expected)),
            (Self::Text(relation, text, _), Value::Text(found)) => relation.holds(found.partial_cmp(text.as_bytes())),
            (Self::Number(relation, number) | Self::Text(relation, _, Some(number)), _) => {
                relation.holds(Number::of(value).and_then(|found| found.partial_cmp(number)))
            }
            (Self::Bool(relation, _) | Self::Text(relation, ..), _) => relation.holds(None),
            (Self::Pattern { matcher, must_match }, _) => matcher.is_match(ruby::to_s(value, printed))? == *must_match,
        })
    }
}

impl Relation {
    /// Values that have no order are unequal, and nothing else.
    #[inline]
    fn holds(self, order: Option<Ordering>) -> bool {
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }
}
