//! Ruby's values. All are `Copy`: larger data lives in the record or in the arena.

use std::cell::Cell;

use super::class::Class;
use super::collections::{Dict, List};
use super::exact::{BigInteger, Fraction};
use super::fault::{Fault, Outcome};
use super::machine::Machine;
use super::methods::{Addrinfo, IpAddress, MatchData, OpenFile, RubyDate, RubyTime};
use super::strings::{Encoded, RubyString};
use super::tree::RegexCell;
use crate::event::{EventTime, MAX_DEPTH, Raw};
use crate::text::Encoding;

#[derive(Clone, Copy)]
pub enum Object<'a> {
    Nil,
    Bool(bool),
    Int(i128),
    /// An integer that `Int` cannot hold.
    BigInt(BigInteger<'a>),
    Rational(&'a Fraction<'a>),
    Float(f64),
    Str(&'a RubyString<'a>),
    Symbol(&'a [u8]),
    Array(&'a List<'a>),
    Hash(&'a Dict<'a>),
    Range(&'a RubyRange<'a>),
    Regex(&'a RegexCell),
    Match(&'a MatchData<'a>),
    Time(&'a Cell<RubyTime>),
    EventTime(EventTime),
    Date(RubyDate),
    Class(Class),
    Exception(Class, &'a [u8]),
    Encoding(Encoding),
    File(&'a OpenFile<'a>),
    Uri(&'a [u8]),
    IpAddr(&'a IpAddress<'a>),
    Addrinfo(&'a Addrinfo<'a>),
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

    /// `None` for nil, which many methods take for an argument that is left out.
    pub fn non_nil(self) -> Option<Self> {
        (!self.is_nil()).then_some(self)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int(_) | Self::BigInt(_) | Self::Rational(_) | Self::Float(_))
    }

    #[inline]
    pub fn class(self) -> Class {
        match self {
            Self::Nil => Class::Nil,
            Self::Bool(true) => Class::True,
            Self::Bool(false) => Class::False,
            Self::Int(_) | Self::BigInt(_) => Class::Integer,
            Self::Rational(_) => Class::Rational,
            Self::Float(_) => Class::Float,
            Self::Str(_) => Class::String,
            Self::Symbol(_) => Class::Symbol,
            Self::Array(_) => Class::Array,
            Self::Hash(_) => Class::Hash,
            Self::Range(_) => Class::Range,
            Self::Regex(_) => Class::Regexp,
            Self::Match(_) => Class::MatchData,
            Self::Time(_) => Class::Time,
            Self::EventTime(_) => Class::EventTime,
            Self::Date(date) => date.class(),
            Self::Class(_) => Class::OfClasses,
            Self::Exception(class, _) => class,
            Self::Encoding(_) => Class::Encoding,
            Self::File(_) => Class::File,
            Self::Uri(_) => Class::Uri,
            Self::IpAddr(_) => Class::IpAddr,
            Self::Addrinfo(_) => Class::Addrinfo,
            Self::Ext(_) => Class::Extension,
        }
    }

    /// The flag that `freeze` sets, in an object that can be changed.
    pub fn frozen_flag(self) -> Option<&'a Cell<bool>> {
        match self {
            Self::Str(string) => Some(&string.is_frozen),
            Self::Array(list) => Some(&list.is_frozen),
            Self::Hash(dict) => Some(&dict.is_frozen),
            _ => None,
        }
    }

    pub fn is_frozen(self) -> bool {
        self.frozen_flag().is_some_and(Cell::get)
    }

    pub fn frozen(self) -> Self {
        self.frozen_flag().inspect(|flag| flag.set(true));
        self
    }

    #[cold]
    pub fn is_not(self, wanted: Class) -> Fault {
        let found = if self.is_nil() { "nil" } else { self.class().name() };
        Class::TypeError.with(format_args!("no implicit conversion of {found} into {}", wanted.name()))
    }

    #[inline]
    pub fn string(self) -> Outcome<&'a RubyString<'a>> {
        if let Self::Str(string) = self { Ok(string) } else { Err(self.is_not(Class::String)) }
    }

    #[inline]
    pub fn text(self) -> Outcome<Encoded<'a>> {
        self.string().map(RubyString::text)
    }

    #[inline]
    pub fn bytes(self) -> Outcome<&'a [u8]> {
        self.text().map(|text| text.bytes)
    }

    pub fn utf8(self) -> Outcome<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Class::ArgumentError.with("invalid byte sequence in UTF-8"))
    }

    /// Converts to an integer for use as an index or a count.
    pub fn int(self) -> Outcome<i64> {
        let whole = match self {
            Self::Int(number) => number.try_into().ok(),
            Self::EventTime(time) => Some(time.seconds()),
            Self::Float(_) | Self::BigInt(_) | Self::Rational(_) => {
                Some(self.float()?).filter(|number| number.abs() < i64::MAX as f64).map(|number| number as i64)
            }
            _ => return Err(self.is_not(Class::Integer)),
        };
        whole.ok_or_else(|| Class::RangeError.with("the number is too large for an index or a count"))
    }

    pub fn count(self) -> Outcome<usize> {
        self.int()?.try_into().map_err(|_| Class::ArgumentError.with("negative argument"))
    }

    pub fn float(self) -> Outcome<f64> {
        match self {
            Self::Int(number) => Ok(number as f64),
            Self::Float(number) => Ok(number),
            Self::BigInt(number) => Ok(number.to_f()),
            Self::Rational(number) => Ok(number.to_f()),
            _ => Err(self.is_not(Class::Float)),
        }
    }

    /// An EventTime counts as its whole seconds in arithmetic and in comparisons.
    #[inline]
    pub fn coerced(self) -> Self {
        if let Self::EventTime(time) = self { time.seconds().into() } else { self }
    }

    pub fn list(self) -> Outcome<&'a List<'a>> {
        if let Self::Array(list) = self { Ok(list) } else { Err(self.is_not(Class::Array)) }
    }

    pub fn dict(self) -> Outcome<&'a Dict<'a>> {
        if let Self::Hash(dict) = self { Ok(dict) } else { Err(self.is_not(Class::Hash)) }
    }
}

impl From<bool> for Object<'_> {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<f64> for Object<'_> {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<i64> for Object<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number.into())
    }
}

impl From<usize> for Object<'_> {
    fn from(number: usize) -> Self {
        Self::Int(number as i128)
    }
}

impl<'a, T: Into<Object<'a>>> From<Option<T>> for Object<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}

/// Like `Into<Object>`, but also for text, since each string has an identity in the arena.
pub trait IntoObject<'a> {
    fn into_object(self, machine: &Machine<'a>) -> Object<'a>;
}

impl<'a> IntoObject<'a> for Object<'a> {
    fn into_object(self, _: &Machine<'a>) -> Self {
        self
    }
}

impl<'a> IntoObject<'a> for Encoded<'a> {
    #[inline]
    fn into_object(self, machine: &Machine<'a>) -> Object<'a> {
        Object::Str(machine.arena.alloc(RubyString::new(self)))
    }
}

/// The bytes count as UTF-8.
impl<'a> IntoObject<'a> for &'a [u8] {
    #[inline]
    fn into_object(self, machine: &Machine<'a>) -> Object<'a> {
        Encoded::utf8(self).into_object(machine)
    }
}

impl<'a, T: IntoObject<'a>> IntoObject<'a> for Option<T> {
    fn into_object(self, machine: &Machine<'a>) -> Object<'a> {
        self.map_or(Object::Nil, |value| value.into_object(machine))
    }
}

/// The depth of a container's items. A container may hold itself, so every recursion is bounded by this check.
pub fn inside(depth: usize) -> Outcome<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Fault::TOO_DEEP) }
}
