//! Record accessors: `key`, `$.a.b[0]` and `$['a b'][-1]`.

use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_until};
use nom::character::complete::{char, i64 as integer};
use nom::combinator::{all_consuming, opt};
use nom::multi::many1;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};
use schemars::JsonSchema;
use serde::Deserialize;

use super::encode::OpenHeader;
use super::{Raw, Record, Value, position};

/// The path to a value in a record.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Accessor {
    source: String,
    #[schemars(skip)]
    steps: Vec<PathStep>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathStep {
    Key(String),
    /// A negative index counts from the end.
    Index(i64),
}

impl Accessor {
    /// The path to a top-level field, even if its name looks like a path.
    pub fn of_name(name: &str) -> Self {
        Self { source: name.into(), steps: vec![PathStep::Key(name.into())] }
    }

    /// The path that `a.b` names, where each part is a key.
    pub fn of_dotted(source: &str) -> Self {
        Self { source: source.into(), steps: source.split('.').map(|key| PathStep::Key(key.into())).collect() }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The path as one name, such as `a.b.0`.
    pub fn dotted(&self) -> String {
        let names = self.steps.iter().map(|step| match step {
            PathStep::Key(key) => key.clone(),
            PathStep::Index(index) => index.to_string(),
        });
        names.collect::<Vec<_>>().join(".")
    }

    /// The field's name, if the path leads to a top-level field.
    pub fn top_level_name(&self) -> Option<&str> {
        if let [PathStep::Key(name)] = &self.steps[..] { Some(name) } else { None }
    }

    #[inline]
    pub fn get<'a>(&self, record: Record<'a>) -> Option<Raw<'a>> {
        match &self.steps[..] {
            [PathStep::Key(name)] => record.get(name.as_bytes()),
            steps => steps.iter().try_fold(record.raw(), |inside, step| step.take(inside)),
        }
    }

    /// Whether the path leads into a value that is not a container, where Ruby's `dig` fails instead of giving nil.
    pub fn is_blocked(&self, record: Record<'_>) -> bool {
        let mut inside = record.raw();
        for step in &self.steps {
            match (step, inside.value()) {
                (_, Value::Nil | Value::Map(_)) | (PathStep::Index(_), Value::Array(_)) => {}
                _ => return true,
            }
            let Some(next) = step.take(inside) else { break };
            inside = next;
        }
        false
    }

    /// Appends the record without the value at this path. A record that lacks the value is copied unchanged.
    pub fn write_without(&self, record: Record<'_>, out: &mut Vec<u8>) {
        write_without(&self.steps, record.raw(), out);
    }

    /// The record without the values at these paths. It is put together in `scratch` if it has any of them.
    pub fn without_all<'a>(paths: &[Self], record: Record<'a>, scratch: &'a mut [Vec<u8>; 2]) -> Record<'a> {
        let [rest, next] = scratch;
        rest.clear();
        for path in paths {
            let current = if rest.is_empty() { record } else { Record::new(rest) };
            if path.get(current).is_some() {
                next.clear();
                path.write_without(current, next);
                std::mem::swap(rest, next);
            }
        }
        if rest.is_empty() { record } else { Record::new(rest) }
    }
}

impl PathStep {
    #[inline]
    fn take<'a>(&self, inside: Raw<'a>) -> Option<Raw<'a>> {
        match (self, inside.value()) {
            (Self::Key(key), Value::Map(map)) => map.get(key.as_bytes()),
            (&Self::Index(index), Value::Array(items)) => items.get(index),
            _ => None,
        }
    }
}

fn write_without(steps: &[PathStep], inside: Raw<'_>, out: &mut Vec<u8>) {
    let Some((step, rest)) = steps.split_first() else { return };
    let mut count = 0;
    let mut write = |key: &[u8], value: Raw<'_>, is_on_path: bool, out: &mut Vec<u8>| {
        if is_on_path && rest.is_empty() {
            return;
        }
        out.extend_from_slice(key);
        if is_on_path {
            write_without(rest, value, out)
        } else {
            out.extend_from_slice(value.bytes())
        }
        count += 1;
    };
    match (step, inside.value()) {
        (PathStep::Key(name), Value::Map(map)) => {
            let header = OpenHeader::new(out);
            map.fields()
                .for_each(|(key, value)| write(key.bytes(), value, key.as_text() == Some(name.as_bytes()), out));
            header.close_map(out, count);
        }
        (&PathStep::Index(index), Value::Array(items)) => {
            let header = OpenHeader::new(out);
            let wanted = position(index, items.len());
            items.iter().enumerate().for_each(|(at, item)| write(&[], item, Some(at) == wanted, out));
            header.close_array(out, count);
        }
        _ => out.extend_from_slice(inside.bytes()),
    }
}

impl FromStr for Accessor {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if !source.starts_with("$.") && !source.starts_with("$[") {
            return Ok(Self::of_name(source));
        }
        match all_consuming(many1(step)).parse(&source[1..]) {
            Ok((_, steps)) => Ok(Self { source: source.into(), steps }),
            Err(_) => Err(format!("`{source}` is not a record accessor such as $.a.b[0] or $['a b'][0]")),
        }
    }
}

impl TryFrom<String> for Accessor {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        source.parse()
    }
}

fn step(input: &str) -> IResult<&str, PathStep> {
    let key = alt((
        preceded(char('.'), is_not(".[ \t")),
        delimited(tag("['"), take_until("']"), tag("']")),
        delimited(tag("[\""), take_until("\"]"), tag("\"]")),
    ));
    let index = delimited((opt(char('.')), char('[')), integer, char(']'));
    alt((key.map(|key: &str| PathStep::Key(key.into())), index.map(PathStep::Index))).parse(input)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_values_in_both_notations() {
        let record = rmp_serde::to_vec(&json!({"a": {"b": [1, 2, 3], "c d": 4}, "a.b": 5})).unwrap();
        let get = |source: &str| source.parse::<Accessor>().unwrap().get(Record::new(&record)).map(Raw::value);
        for (source, number) in [("a.b", 5), ("$.a.b[0]", 1), ("$.a.b[-1]", 3), ("$['a'][\"c d\"]", 4), ("$['a.b']", 5)]
        {
            assert_eq!(get(source), Some(Value::Int(number)), "{source}");
        }
        for source in ["b", "$.a.b[3]", "$.a.b[-4]", "$.a[0]", "$.a.b.c"] {
            assert_eq!(get(source), None, "{source}");
        }
    }

    #[test]
    fn removes_the_value_and_nothing_else() {
        let whole = json!({"a": {"b": [1, {"c": 2}]}, "z": 3});
        for (source, expected) in [
            ("a", json!({"z": 3})),
            ("$.a.b", json!({"a": {}, "z": 3})),
            ("$.a.b[0]", json!({"a": {"b": [{"c": 2}]}, "z": 3})),
            ("$.a.b[-1].c", json!({"a": {"b": [1, {}]}, "z": 3})),
            ("$.a.b[2]", whole.clone()),
            ("$.z.y", whole.clone()),
        ] {
            let mut out = Vec::new();
            source
                .parse::<Accessor>()
                .unwrap()
                .write_without(Record::new(&rmp_serde::to_vec(&whole).unwrap()), &mut out);
            assert_eq!(out, rmp_serde::to_vec(&expected).unwrap(), "{source}");
        }
    }

    #[test]
    fn refuses_broken_notation() {
        for source in ["$.", "$.a b", "$.a[", "$.a[]", "$['a\"]", "$['a']b"] {
            assert!(source.parse::<Accessor>().unwrap_err().contains(source));
        }
    }
}
