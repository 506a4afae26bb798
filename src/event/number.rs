//! Numbers, whether a record has them as numbers or as text.

use std::cmp::Ordering;

use super::Value;

/// Integers are compared exactly, including those that are too large for a float to distinguish.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Whole(i128),
    /// Always finite.
    Float(f64),
}

impl Number {
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(number) => Some(Self::Whole(number.into())),
            Value::BigInt(number) => Some(Self::Whole(number.into())),
            Value::Float(number) => number.is_finite().then_some(Self::Float(number)),
            Value::Text(text) => Self::parse(text),
            _ => None,
        }
    }

    /// Reads a decimal number. Only white space may surround it.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text.trim_ascii()).ok()?;
        text.parse().map(Self::Whole).ok().or_else(|| Self::of(Value::Float(text.parse().ok()?)))
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Whole(own), Self::Whole(other)) => own.partial_cmp(other),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}
