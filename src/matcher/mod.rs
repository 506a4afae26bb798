//! `message_matcher`: selects events by their content, which it reads in place. `docs/routing.md` has the language.

mod grammar;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use crate::config::{self, Section};
use crate::event::{Entries, Event, EventTime, Number, Raw, Record, Value};
use crate::ruby;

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
        matcher: Box<ruby::Matcher>,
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
    pub fn matches(&mut self, tag: &str, event: Event<'_>) -> bool {
        self.condition.holds(tag, event, &mut self.printed)
    }

    /// Takes out the events that match. Both parts keep their order, and nothing is copied if one of them is empty.
    pub fn extract(&mut self, tag: &str, entries: &mut Entries) -> Entries {
        let mut events = entries.iter().map(|event| (self.matches(tag, event), event));
        let Some((first_matches, _)) = events.next() else { return Entries::default() };
        let Some((alike, (_, other))) = events.by_ref().enumerate().find(|(_, (matches, _))| *matches != first_matches)
        else {
            return if first_matches { std::mem::take(entries) } else { Entries::default() };
        };
        let mut parts = [(); 2].map(|()| Entries::with_capacity(entries.bytes().len()));
        entries.iter().take(1 + alike).for_each(|event| parts[usize::from(first_matches)].push_event(event));
        parts[usize::from(!first_matches)].push_event(other);
        events.for_each(|(matches, event)| parts[usize::from(matches)].push_event(event));
        let [rest, taken] = parts;
        *entries = rest;
        taken
    }
}

impl Condition {
    fn holds(&mut self, tag: &str, event: Event<'_>, printed: &mut Vec<u8>) -> bool {
        match self {
            Self::Always(answer) => *answer,
            Self::All(parts) => parts.iter_mut().all(|part| part.holds(tag, event, printed)),
            Self::Any(parts) => parts.iter_mut().any(|part| part.holds(tag, event, printed)),
            Self::Holds(Subject::Tag, test) => test.passes(Value::Text(tag.as_bytes()), printed),
            Self::Holds(Subject::Field(ways), test) => test.passes(find(ways, event.record), printed),
            Self::Time(relation, limit) => relation.holds(nanoseconds(event.time).partial_cmp(limit)),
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
    fn passes(&mut self, value: Value<'_>, printed: &mut Vec<u8>) -> bool {
        match (self, value) {
            (Self::IsNil(expected), _) => matches!(value, Value::Nil) == *expected,
            (_, Value::Nil) => false,
            (Self::Bool(relation, expected), Value::Bool(found)) => relation.holds(found.partial_cmp(expected)),
            (Self::Text(relation, text, _), Value::Text(found)) => relation.holds(found.partial_cmp(text.as_bytes())),
            (Self::Number(relation, number) | Self::Text(relation, _, Some(number)), _) => {
                relation.holds(Number::of(value).and_then(|found| found.partial_cmp(number)))
            }
            (Self::Bool(relation, _) | Self::Text(relation, ..), _) => relation.holds(None),
            (Self::Pattern { matcher, must_match }, _) => matcher.is_match(ruby::to_s(value, printed)) == *must_match,
        }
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
