//! A parsed `message_matcher`, and its evaluation on an event.

use std::cmp::Ordering;

use crate::event::{Event, EventTime, Number, Raw, Record, Value};
use crate::ruby;
use crate::text::{BacktrackLimit, Matcher};

#[derive(Clone)]
pub enum Condition {
    Always(bool),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Holds(Subject, Test),
    Time(Relation, Number),
}

#[derive(Clone)]
pub enum Subject {
    Tag,
    /// The first of these paths that leads to a value is used.
    Field(Vec<Vec<PathStep>>),
}

/// A key of a map or, if it is a number, also an index into an array.
#[derive(Clone)]
pub struct PathStep {
    pub key: String,
    pub index: Option<i64>,
}

#[derive(Clone)]
pub enum Test {
    IsNil(bool),
    Bool(Relation, bool),
    Number(Relation, Number),
    /// A quoted operand, with its numeric value if it parses as a number.
    Text(Relation, String, Option<Number>),
    Pattern {
        matcher: Box<Matcher>,
        must_match: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Condition {
    pub fn holds(&mut self, tag: &str, event: Event<'_>, scratch: &mut Vec<u8>) -> Result<bool, BacktrackLimit> {
        let mut short_circuit = |parts: &mut [Self], neutral| {
            let mut verdicts = parts.iter_mut().map(|part| part.holds(tag, event, scratch));
            verdicts.find(|verdict| *verdict != Ok(neutral)).unwrap_or(Ok(neutral))
        };
        match self {
            Self::Always(answer) => Ok(*answer),
            Self::All(parts) => short_circuit(parts, true),
            Self::Any(parts) => short_circuit(parts, false),
            Self::Holds(Subject::Tag, test) => test.passes(Value::Text(tag.as_bytes()), scratch),
            Self::Holds(Subject::Field(paths), test) => test.passes(find(paths, event.record), scratch),
            Self::Time(relation, limit) => Ok(relation.holds(nanoseconds(event.time).partial_cmp(limit))),
        }
    }
}

fn nanoseconds(time: EventTime) -> Number {
    Number::Whole(i128::from(time.seconds()) * 1_000_000_000 + i128::from(time.nanos()))
}

#[inline]
fn find<'a>(paths: &[Vec<PathStep>], record: Record<'a>) -> Value<'a> {
    let follow = |path: &Vec<PathStep>| path.iter().try_fold(record.raw(), |inside, step| step.take(inside));
    paths.iter().find_map(follow).map_or(Value::Nil, Raw::value)
}

impl PathStep {
    pub fn new(key: &str) -> Self {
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
    fn passes(&mut self, value: Value<'_>, scratch: &mut Vec<u8>) -> Result<bool, BacktrackLimit> {
        Ok(match (self, value) {
            (Self::IsNil(expected), _) => matches!(value, Value::Nil) == *expected,
            (_, Value::Nil) => false,
            (Self::Bool(relation, expected), Value::Bool(found)) => relation.holds(found.partial_cmp(expected)),
            (Self::Text(relation, text, _), Value::Text(found)) => relation.holds(found.partial_cmp(text.as_bytes())),
            (Self::Number(relation, number) | Self::Text(relation, _, Some(number)), _) => {
                relation.holds(Number::of(value).and_then(|found| found.partial_cmp(number)))
            }
            (Self::Bool(relation, _) | Self::Text(relation, ..), _) => relation.holds(None),
            (Self::Pattern { matcher, must_match }, _) => matcher.is_match(ruby::to_s(value, scratch))? == *must_match,
        })
    }
}

impl Relation {
    /// Values that cannot be compared satisfy only `!=`.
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
