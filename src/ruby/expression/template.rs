//! Values with `${…}` in them, as the record filters take them.

use std::cell::RefCell;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag};
use nom::character::complete::{char, i32 as integer};
use nom::combinator::{all_consuming, recognize};
use nom::{IResult, Parser};
use serde_json::Value as Json;

use super::grammar::{Grammar, Scope};
use super::tree::{Expression, Node, Predefined, Traits};
use super::{ExpressionError, Prepared, interpolation_length};
use crate::text::Regex;

impl Expression {
    pub fn constant(text: &str) -> Self {
        Self::of(Node::Str(text.into()), Traits::default())
    }

    /// Text with Ruby in each `${…}`. With `keeps_type`, a lone `${…}` gives its value and not a string.
    pub fn with_ruby(text: &str, keeps_type: bool, prepared: &Prepared) -> Result<Self, ExpressionError> {
        let scope = Scope::Record(prepared);
        let alone = text.strip_prefix("${").filter(|rest| keeps_type && !rest.contains("${"));
        let Some(code) = alone.and_then(|rest| rest.strip_suffix('}')) else {
            return Grammar::new(&text.replace("${", "#{"), scope).text();
        };
        Grammar::new(code, scope).program().or_else(|error| match interpolation_length(&text[2..]) {
            // The last brace belongs to the text after the code.
            Some(length) if length < code.len() => Self::with_ruby(text, false, prepared).or(Err(error)),
            _ => Err(error),
        })
    }

    /// Text with the few placeholders that need no `enable_ruby`. Others are nil, and are passed to `unknown`.
    pub fn with_placeholders(text: &str, keeps_type: bool, unknown: &mut dyn FnMut(&str)) -> Self {
        let mut parts = Vec::new();
        let mut traits = Traits::default();
        let mut rest = text;
        while let Some((before, name, after)) = next_placeholder(rest) {
            let part = Self::placeholder(name).unwrap_or_else(|| {
                unknown(name);
                Self::of(Node::Nil, Traits::default())
            });
            if keeps_type && name.len() == text.len() {
                return part;
            }
            traits = traits.and(part.traits);
            parts.extend([Node::Str(before.into()), part.root]);
            rest = after;
        }
        parts.push(Node::Str(rest.into()));
        Self::of(Node::Interpolation(parts), traits)
    }

    fn placeholder(name: &str) -> Option<Self> {
        let code = name.strip_prefix("${")?.strip_suffix('}')?;
        let varies = Traits { varies: true, ..Traits::default() };
        if let Some(key) = code.strip_prefix("record[\"").and_then(|rest| rest.strip_suffix("\"]")) {
            return Some(Self::of(Node::Field(key.into()), Traits { reads_record: true, ..varies }));
        }
        if code == "time" {
            return Some(Self::of(Node::Interpolation(vec![Node::Predefined(Predefined::Time)]), varies));
        }
        let part = (alt((tag("tag_parts"), tag("tag_prefix"), tag("tag_suffix"))), char('['), integer, char(']'));
        let known: IResult<_, _, ()> = all_consuming(alt((recognize(part), tag("tag"), tag("hostname")))).parse(code);
        known.ok().and_then(|_| Grammar::new(code, Scope::Record(&Prepared::default())).program().ok())
    }

    /// A JSON value in which `compile` reads each string. Its second argument says whether the string is a key.
    pub fn from_json<E>(json: &Json, compile: &mut dyn FnMut(&str, bool) -> Result<Self, E>) -> Result<Self, E> {
        let mut traits = Traits::default();
        let mut nest = |inner: Self| {
            traits = traits.and(inner.traits);
            Node::Nested(Box::new(inner))
        };
        let root = match json {
            Json::String(text) => return compile(text, false),
            Json::Null => Node::Nil,
            Json::Bool(value) => Node::Bool(*value),
            Json::Number(number) => {
                number.as_i128().map_or_else(|| Node::Float(number.as_f64().unwrap_or_default()), Node::Int)
            }
            Json::Array(items) => Node::Array(
                items.iter().map(|item| Self::from_json(item, compile).map(&mut nest)).collect::<Result<_, E>>()?,
            ),
            Json::Object(fields) => {
                let pair = |(key, value): (&String, _)| {
                    Ok((nest(compile(key, true)?), nest(Self::from_json(value, compile)?)))
                };
                Node::Hash(fields.iter().map(pair).collect::<Result<_, E>>()?)
            }
        };
        Ok(Self::of(root, traits))
    }

    /// `record[name].gsub(regex, replacement)`, where the record has a string of that name.
    pub fn replacement(name: &str, regex: &Regex, replacement: &str) -> Result<Self, ExpressionError> {
        let packed = |text| Node::Packed(crate::event::encode::encoded_str(text));
        let constants = [
            ("@name", packed(name)),
            ("@to", packed(replacement)),
            ("@regex", Node::Regex(Box::new(RefCell::new(regex.matcher())))),
        ];
        let prepared = Prepared(constants.map(|(name, constant)| (name.into(), constant)).into());
        let code = "record[@name] = record[@name].gsub(@regex, @to) unless record[@name].nil?";
        Grammar::new(code, Scope::Record(&prepared)).program()
    }

    fn of(root: Node, traits: Traits) -> Self {
        Self { root, slots: 0, traits }
    }
}

/// Splits at the first `${…}` or `__NAME__`. Fluentd treats the latter as a placeholder too, though it defines none.
fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(['$', '_']).find_map(|(start, _)| {
        let rest = &text[start..];
        let braced: IResult<_, _, ()> = recognize((tag("${"), is_not("}"), char('}'))).parse(rest);
        let length = braced.ok().map(|(_, name)| name.len()).or_else(|| {
            let name = rest.strip_prefix("__")?;
            let letters = name.bytes().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'_')).count();
            name[..letters].rfind("__").filter(|&end| end > 0).map(|end| end + 4)
        })?;
        Some((&text[..start], &rest[..length], &rest[length..]))
    })
}
