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

use super::{Raw, Record, Value};

/// The way to a value in a record.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Accessor {
    source: String,
    #[schemars(skip)]
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i64),
}

impl Accessor {
    pub fn source(&self) -> &str {
        &self.source
    }

    #[inline]
    pub fn get<'a>(&self, record: Record<'a>) -> Option<Raw<'a>> {
        self.steps.iter().try_fold(record.raw(), |inside, step| match (step, inside.value()) {
            (Step::Key(key), Value::Map(map)) => map.get(key.as_bytes()),
            (&Step::Index(index), Value::Array(items)) => {
                let from_start = if index < 0 { index + items.len() as i64 } else { index };
                items.iter().nth(from_start.try_into().ok()?)
            }
            _ => None,
        })
    }
}

impl FromStr for Accessor {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if !source.starts_with("$.") && !source.starts_with("$[") {
            return Ok(Self { source: source.into(), steps: vec![Step::Key(source.into())] });
        }
        match all_consuming(many1(step)).parse(&source[1..]) {
            Ok((_, steps)) => Ok(Self { source: source.into(), steps }),
            Err(_) => Err(format!("`{source}` is no record accessor such as $.a.b[0] or $['a b'][0]")),
        }
    }
}

impl TryFrom<String> for Accessor {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        source.parse()
    }
}

fn step(input: &str) -> IResult<&str, Step> {
    let key = alt((
        preceded(char('.'), is_not(".[ \t")),
        delimited(tag("['"), take_until("']"), tag("']")),
        delimited(tag("[\""), take_until("\"]"), tag("\"]")),
    ));
    let index = delimited((opt(char('.')), char('[')), integer, char(']'));
    alt((key.map(|key: &str| Step::Key(key.into())), index.map(Step::Index))).parse(input)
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
    fn refuses_broken_notation() {
        for source in ["$.", "$.a b", "$.a[", "$.a[]", "$['a\"]", "$['a']b"] {
            assert!(source.parse::<Accessor>().unwrap_err().contains(source));
        }
    }
}
