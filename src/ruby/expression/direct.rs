//! A fast path for the expressions that only pick, compare and cut fields, as most in `<record>` do.
//!
//! Their methods are resolved at load, and their values borrow from the record. Nothing here has an effect or raises:
//! for any value that is not the usual one the result is `None`, and the interpreter runs the expression instead.

use std::cmp::Ordering;

use super::tree::{CallSite, Expression, Node, Predefined};
use crate::event::{Raw, Record, Text, Value, encode};

#[derive(Clone)]
pub struct DirectExpression(Term);

#[derive(Clone)]
enum Term {
    Constant(Value<'static>),
    Str(Vec<u8>),
    Field(Vec<u8>),
    Not(Box<Term>),
    /// `&&` stops at the first operand whose truth is false, and `||` at the first whose truth is true.
    Logic {
        operands: Vec<Term>,
        stops_at: bool,
    },
    Branches(Vec<(Term, Term)>, Box<Term>),
    Call {
        receiver: Box<Term>,
        method: Method,
        skips_nil: bool,
    },
}

#[derive(Clone)]
enum Method {
    Key(Vec<u8>),
    Index(i64),
    /// `split` at one ASCII character, and then `[]`.
    Piece {
        separator: u8,
        index: i64,
    },
    Equals(Box<Term>),
    Order(Box<Term>, fn(Ordering) -> bool),
    /// A test of a string against an ASCII literal.
    Test(Vec<u8>, fn(&[u8], &[u8]) -> bool),
    IsNil,
    ToS,
    ToI,
}

impl DirectExpression {
    /// `None` if the expression needs the interpreter for every event.
    pub fn of(expression: &Expression) -> Option<Self> {
        Term::of(&expression.root).map(Self)
    }

    /// Appends the result as msgpack, or returns `None` and appends nothing.
    #[inline]
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
        match self.0.value(record)? {
            Value::Nil => encode::nil(out),
            Value::Bool(value) => encode::bool(out, value),
            Value::Int(number) => encode::int(out, number),
            Value::Float(number) => encode::float(out, number),
            Value::Text(text) => encode::text(out, Text::new(text)),
            _ => return None,
        }
        Some(())
    }
}

impl Term {
    fn of(node: &Node) -> Option<Self> {
        let all = |nodes: &[Node]| nodes.iter().map(Self::of).collect::<Option<_>>();
        Some(match node {
            Node::Nil => Self::Constant(Value::Nil),
            Node::Bool(value) => Self::Constant(Value::Bool(*value)),
            Node::Int(number) => Self::Constant(Value::Int((*number).try_into().ok()?)),
            Node::Float(number) => Self::Constant(Value::Float(*number)),
            Node::Str(text) => Self::Str(text.clone()),
            Node::Field(name) => Self::Field(name.clone()),
            Node::Not(operand) => Self::Not(Self::of(operand)?.into()),
            Node::And(operands) => Self::Logic { operands: all(operands)?, stops_at: false },
            Node::Or(operands) => Self::Logic { operands: all(operands)?, stops_at: true },
            Node::Sequence(statements) if let [only] = &statements[..] => Self::of(only)?,
            Node::Branches(branches, otherwise) => {
                let branches = branches.iter().map(|(condition, result)| Self::of(condition).zip(Self::of(result)));
                Self::Branches(branches.collect::<Option<_>>()?, Self::of(otherwise)?.into())
            }
            Node::Call(site) => Self::of_call(site)?,
            _ => return None,
        })
    }

    fn of_call(site: &CallSite) -> Option<Self> {
        let order = |other, holds| Some(Method::Order(Self::of(other)?.into(), holds));
        let test = |text: &Vec<u8>, holds| text.is_ascii().then(|| Method::Test(text.clone(), holds));
        let method = match plain_call(site)? {
            ("dig", [first, rest @ ..]) => {
                let start = match (&site.receiver, first) {
                    (Node::Predefined(Predefined::Record), Node::Str(name)) => Self::Field(name.clone()),
                    (receiver, _) => Self::of(receiver)?.call(Method::of_key(first)?, site.skips_nil),
                };
                return rest.iter().try_fold(start, |inner, key| Some(inner.call(Method::of_key(key)?, true)));
            }
            ("[]", [key]) => Method::of_key(key)?,
            ("first", []) => Method::Index(0),
            ("last", []) => Method::Index(-1),
            ("==", [other]) => Method::Equals(Self::of(other)?.into()),
            ("<", [other]) => order(other, Ordering::is_lt)?,
            ("<=", [other]) => order(other, Ordering::is_le)?,
            (">", [other]) => order(other, Ordering::is_gt)?,
            (">=", [other]) => order(other, Ordering::is_ge)?,
            ("start_with?", [Node::Str(part)]) => test(part, <[u8]>::starts_with)?,
            ("end_with?", [Node::Str(part)]) => test(part, <[u8]>::ends_with)?,
            ("include?", [Node::Str(part)]) => test(part, |text, part| memchr::memmem::find(text, part).is_some())?,
            ("empty?", []) => test(&Vec::new(), |text, _| text.is_empty())?,
            ("nil?", []) => Method::IsNil,
            ("to_s", []) => Method::ToS,
            ("to_i", []) => Method::ToI,
            _ => return None,
        };
        if let (&Method::Index(index), Node::Call(split)) = (&method, &site.receiver)
            && let Some(("split", [Node::Str(separator)])) = plain_call(split)
            && let [separator @ 0..0x80] = separator[..]
            && separator != b' '
        {
            let skips_nil = split.skips_nil && site.skips_nil;
            return Some(Self::of(&split.receiver)?.call(Method::Piece { separator, index }, skips_nil));
        }
        Some(Self::of(&site.receiver)?.call(method, site.skips_nil))
    }

    fn call(self, method: Method, skips_nil: bool) -> Self {
        Self::Call { receiver: self.into(), method, skips_nil }
    }

    /// The commonest terms take no call.
    #[inline(always)]
    fn value<'a>(&'a self, record: Record<'a>) -> Option<Value<'a>> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Field(name) => Some(or_nil(record.get(name))),
            _ => self.any_value(record),
        }
    }

    fn any_value<'a>(&'a self, record: Record<'a>) -> Option<Value<'a>> {
        match self {
            Self::Constant(_) | Self::Field(_) => self.value(record),
            Self::Str(text) => Some(Value::Text(text)),
            Self::Not(operand) => Some(Value::Bool(!is_truthy(operand.value(record)?))),
            Self::Logic { operands, stops_at } => {
                let (last, earlier) = operands.split_last()?;
                let mut values = earlier.iter().map(|operand| operand.value(record));
                values
                    .find(|value| value.is_none_or(|value| is_truthy(value) == *stops_at))
                    .unwrap_or_else(|| last.value(record))
            }
            Self::Branches(branches, otherwise) => {
                for (condition, result) in branches {
                    if is_truthy(condition.value(record)?) {
                        return result.value(record);
                    }
                }
                otherwise.value(record)
            }
            Self::Call { receiver, method, skips_nil } => match receiver.value(record)? {
                Value::Nil if *skips_nil => Some(Value::Nil),
                this => method.run(this, record),
            },
        }
    }
}

impl Method {
    fn of_key(key: &Node) -> Option<Self> {
        match key {
            Node::Str(name) => Some(Self::Key(name.clone())),
            Node::Int(index) => Some(Self::Index(i32::try_from(*index).ok()?.into())),
            _ => None,
        }
    }

    #[inline(always)]
    fn run<'a>(&'a self, this: Value<'a>, record: Record<'a>) -> Option<Value<'a>> {
        Some(match (self, this) {
            (Self::Key(name), Value::Map(map)) => or_nil(map.get(name)),
            (&Self::Index(index), Value::Array(items)) => or_nil(items.get(index)),
            (&Self::Piece { separator, index }, Value::Text(text)) => {
                piece(text, separator, index).map_or(Value::Nil, Value::Text)
            }
            (Self::Equals(other), _) => Value::Bool(match (this, other.value(record)?) {
                (
                    Value::Nil | Value::Bool(_) | Value::Text(_),
                    other @ (Value::Nil | Value::Bool(_) | Value::Text(_)),
                ) => this == other,
                (_, other) => exact_float(this)? == exact_float(other)?,
            }),
            (Self::Order(other, holds), _) => {
                Value::Bool(holds(exact_float(this)?.partial_cmp(&exact_float(other.value(record)?)?)?))
            }
            (Self::Test(part, holds), Value::Text(text)) => Value::Bool(holds(text, part)),
            (Self::IsNil, _) => Value::Bool(matches!(this, Value::Nil)),
            (Self::ToS, Value::Nil) => Value::Text(b""),
            (Self::ToS, Value::Text(_)) | (Self::ToI, Value::Int(_)) => this,
            (Self::ToI, Value::Text(text)) => Value::Int(str::from_utf8(text).ok()?.parse().ok()?),
            _ => return None,
        })
    }
}

/// The name and the arguments of a call that has no block and no keywords.
fn plain_call(site: &CallSite) -> Option<(&str, &[Node])> {
    (site.block.is_none() && site.keywords.is_empty()).then_some((&site.name, &site.arguments))
}

#[inline(always)]
fn or_nil(found: Option<Raw<'_>>) -> Value<'_> {
    found.map_or(Value::Nil, Raw::value)
}

fn is_truthy(value: Value<'_>) -> bool {
    !matches!(value, Value::Nil | Value::Bool(false))
}

#[inline(always)]
fn exact_float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Int(number) if number.unsigned_abs() <= 1 << 53 => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

/// Ruby's `split` leaves out the empty pieces at the end.
#[inline]
fn piece(text: &[u8], separator: u8, index: i64) -> Option<&[u8]> {
    let last = text.iter().rposition(|&byte| byte != separator)?;
    let mut pieces = text[..=last].split(|&byte| byte == separator);
    if index < 0 { pieces.nth_back(!index as usize) } else { pieces.nth(index as usize) }
}
