//! Ruby's values, and how they compare. All are `Copy`: larger data lives in the record or in the arena.

use std::cell::Cell;
use std::cmp::Ordering;

use super::collections::{Dict, List};
use super::machine::{Fault, Machine, Outcome, STEP};
use super::methods::{MatchData, RubyTime};
use super::tree::RegexCell;
use crate::event::{MAX_DEPTH, Raw};

/// The classes that code may name.
#[rustfmt::skip]
pub const CLASSES: [&str; 14] = [
    "Array", "FalseClass", "Float", "Hash", "Integer", "NilClass", "Numeric", "Object", "Range", "Regexp", "String",
    "Symbol", "Time", "TrueClass",
];

#[derive(Clone, Copy)]
pub enum Object<'a> {
    Nil,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// Strings never change.
    Str(&'a [u8]),
    Symbol(&'a [u8]),
    Array(&'a List<'a>),
    Hash(&'a Dict<'a>),
    Range(&'a RubyRange<'a>),
    Regex(&'a RegexCell),
    Match(&'a MatchData<'a>),
    Time(&'a Cell<RubyTime>),
    Class(&'static str),
    /// An open file, as the part of its contents that has not been read yet.
    File(&'a Cell<&'a [u8]>),
    Uri(&'a [u8]),
    /// A msgpack extension, which can only be passed on.
    Ext(Raw<'a>),
}

/// A range. An end that is open is nil.
pub struct RubyRange<'a> {
    pub start: Object<'a>,
    pub end: Object<'a>,
    pub is_exclusive: bool,
}

impl<'a> Object<'a> {
    #[inline]
    pub fn is_truthy(self) -> bool {
        !matches!(self, Self::Nil | Self::Bool(false))
    }

    pub fn is_nil(self) -> bool {
        matches!(self, Self::Nil)
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Nil => "NilClass",
            Self::Bool(true) => "TrueClass",
            Self::Bool(false) => "FalseClass",
            Self::Int(_) => "Integer",
            Self::Float(_) => "Float",
            Self::Str(_) => "String",
            Self::Symbol(_) => "Symbol",
            Self::Array(_) => "Array",
            Self::Hash(_) => "Hash",
            Self::Range(_) => "Range",
            Self::Regex(_) => "Regexp",
            Self::Match(_) => "MatchData",
            Self::Time(moment) => moment.get().class(),
            Self::Class(_) => "Class",
            Self::File(_) => "File",
            Self::Uri(_) => "URI",
            Self::Ext(_) => "MessagePack::ExtensionValue",
        }
    }

    pub fn is_a(self, class: &str) -> bool {
        class == self.class() || class == "Object" || class == "Numeric" && self.float().is_ok()
    }

    #[cold]
    pub fn is_not(self, wanted: &str) -> Fault {
        Fault::Raised(format!("expected {wanted}, not {}", self.class()))
    }

    pub fn text(self) -> Outcome<&'a [u8]> {
        if let Self::Str(text) = self { Ok(text) } else { Err(self.is_not("a String")) }
    }

    pub fn utf8(self) -> Outcome<&'a str> {
        str::from_utf8(self.text()?).map_err(|_| Fault::raised("invalid byte sequence in UTF-8"))
    }

    /// Converts to an integer for use as an index or a count.
    pub fn int(self) -> Outcome<i64> {
        match self {
            Self::Int(number) => number.try_into().map_err(|_| Fault::raised("the integer is too large")),
            Self::Float(number) if number.abs() < 9e18 => Ok(number as i64),
            _ => Err(self.is_not("an Integer")),
        }
    }

    pub fn count(self) -> Outcome<usize> {
        self.int()?.try_into().map_err(|_| Fault::raised("negative argument"))
    }

    pub fn float(self) -> Outcome<f64> {
        match self {
            Self::Int(number) => Ok(number as f64),
            Self::Float(number) => Ok(number),
            _ => Err(self.is_not("a number")),
        }
    }

    pub fn list(self) -> Outcome<&'a List<'a>> {
        if let Self::Array(list) = self { Ok(list) } else { Err(self.is_not("an Array")) }
    }

    pub fn dict(self) -> Outcome<&'a Dict<'a>> {
        if let Self::Hash(dict) = self { Ok(dict) } else { Err(self.is_not("a Hash")) }
    }
}

macro_rules! object_from {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Object<'a> {
            fn from(value: $type) -> Self {
                ($convert)(value)
            }
        }
    )*};
}

object_from! {
    bool => Object::Bool,
    f64 => Object::Float,
    i64 => |number: i64| Object::Int(number.into()),
    usize => |number: usize| Object::Int(number as i128),
    &'a [u8] => Object::Str,
}

impl<'a, T: Into<Object<'a>>> From<Option<T>> for Object<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

/// The depth of a container's items. A container may hold itself, so every recursion is bounded by this check.
pub fn inside(depth: usize) -> Outcome<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Fault::TOO_DEEP) }
}

impl<'a> Machine<'a> {
    /// Ruby's `==`.
    pub(super) fn equal(&self, left: Object<'a>, right: Object<'a>) -> Outcome<bool> {
        self.equal_at(left, right, 0)
    }

    /// Ruby's `eql?`, which compares hash keys: 1 is not 1.0.
    pub(super) fn same(&self, left: Object<'a>, right: Object<'a>) -> Outcome<bool> {
        Ok(std::mem::discriminant(&left) == std::mem::discriminant(&right) && self.equal(left, right)?)
    }

    fn equal_at(&self, left: Object<'a>, right: Object<'a>, depth: usize) -> Outcome<bool> {
        use Object::*;
        self.spend(STEP / 4)?;
        Ok(match (left, right) {
            (Nil, Nil) => true,
            (Bool(left), Bool(right)) => left == right,
            (Str(left), Str(right)) | (Symbol(left), Symbol(right)) | (Uri(left), Uri(right)) => {
                left.len() == right.len() && self.read(left)? == right
            }
            (Class(left), Class(right)) => left == right,
            (Ext(left), Ext(right)) => left == right,
            (Regex(left), Regex(right)) => {
                let [left, right] = [left, right].map(|pattern| pattern.borrow().regex().clone());
                (left.source(), left.flags()) == (right.source(), right.flags())
            }
            (Range(left), Range(right)) => {
                left.is_exclusive == right.is_exclusive
                    && self.equal_at(left.start, right.start, inside(depth)?)?
                    && self.equal_at(left.end, right.end, inside(depth)?)?
            }
            (Array(left), Array(right)) if left.len() == right.len() => {
                for (&left, &right) in left.items(self)?.iter().zip(right.items(self)?) {
                    if !self.equal_at(left, right, inside(depth)?)? {
                        return Ok(false);
                    }
                }
                true
            }
            (Hash(left), Hash(right)) if left.len() == right.len() => {
                for &(key, value) in left.pairs(self)? {
                    match right.get(self, key)? {
                        Some(other) if self.equal_at(value, other, inside(depth)?)? => {}
                        _ => return Ok(false),
                    }
                }
                true
            }
            (Int(_) | Float(_) | Time(_), _) => self.compare(left, right)? == Some(Ordering::Equal),
            _ => false,
        })
    }

    /// Ruby's `<=>`.
    pub(super) fn compare(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Option<Ordering>> {
        self.compare_at(left, right, 0)
    }

    /// Like `compare`, but fails if the two are not comparable.
    pub(super) fn order(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Ordering> {
        self.compare(left, right)?
            .ok_or_else(|| Fault::Raised(format!("comparison of {} with {} failed", left.class(), right.class())))
    }

    fn compare_at(&self, left: Object<'a>, right: Object<'a>, depth: usize) -> Outcome<Option<Ordering>> {
        use Object::*;
        self.spend(STEP / 4)?;
        Ok(match (left, right) {
            (Nil, Nil) | (Bool(true), Bool(true)) | (Bool(false), Bool(false)) => Some(Ordering::Equal),
            (Int(left), Int(right)) => Some(left.cmp(&right)),
            (Int(_) | Float(_), Int(_) | Float(_)) => left.float()?.partial_cmp(&right.float()?),
            (Str(left), Str(right)) | (Symbol(left), Symbol(right)) => Some(self.read(left)?.cmp(right)),
            (Time(left), Time(right)) => Some(left.get().time.cmp(&right.get().time)),
            (Array(left), Array(right)) => {
                for (&left, &right) in left.items(self)?.iter().zip(right.items(self)?) {
                    match self.compare_at(left, right, inside(depth)?)? {
                        Some(Ordering::Equal) => {}
                        decided => return Ok(decided),
                    }
                }
                Some(left.len().cmp(&right.len()))
            }
            _ => None,
        })
    }

    /// Ruby's `===`, which `when` uses.
    pub(super) fn covers(&self, test: Object<'a>, value: Object<'a>) -> Outcome<bool> {
        Ok(match (test, value) {
            (Object::Class(class), _) => value.is_a(class),
            (Object::Regex(_), Object::Str(text) | Object::Symbol(text)) => self.search(test, text, 0)?.is_some(),
            (Object::Range(span), _) => {
                let before_end = if span.is_exclusive { Ordering::is_lt } else { Ordering::is_le };
                (span.start.is_nil() || self.compare(span.start, value)?.is_some_and(Ordering::is_le))
                    && (span.end.is_nil() || self.compare(value, span.end)?.is_some_and(before_end))
            }
            _ => self.equal(test, value)?,
        })
    }
}
