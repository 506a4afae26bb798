//! How objects compare: `==`, `eql?`, `<=>` and `===`.

use std::cmp::Ordering;

use super::class::Class;
use super::fault::Outcome;
use super::machine::{Machine, STEP};
use super::methods::IpAddress;
use super::object::{Object, RubyRange, inside};
use super::strings::Encoded;

impl<'a> Machine<'a> {
    /// Ruby's `==`.
    pub(super) fn equal(&self, left: Object<'a>, right: Object<'a>) -> Outcome<bool> {
        self.equal_at(left, right, false, 0)
    }

    /// Ruby's `eql?`, which compares hash keys: 1 is not 1.0.
    #[inline]
    pub(super) fn same(&self, left: Object<'a>, right: Object<'a>) -> Outcome<bool> {
        self.equal_at(left, right, true, 0)
    }

    fn equal_at(&self, left: Object<'a>, right: Object<'a>, is_strict: bool, depth: usize) -> Outcome<bool> {
        use Object::*;
        self.spend(STEP / 4)?;
        let inner = |left, right| self.equal_at(left, right, is_strict, inside(depth)?);
        Ok(match (left, right) {
            (Str(left), Str(right)) => {
                left.len() == right.len() && self.read(left.text().bytes).map(|_| left.text() == right.text())?
            }
            _ if is_strict && std::mem::discriminant(&left) != std::mem::discriminant(&right) => false,
            (Nil, Nil) => true,
            (Bool(left), Bool(right)) => left == right,
            (Float(left), Float(right)) if is_strict => left == right && left.to_bits() == right.to_bits(),
            (Symbol(left), Symbol(right)) | (Uri(left), Uri(right)) => self.read(left)? == right,
            (Class(left), Class(right)) => left == right,
            (Encoding(left), Encoding(right)) => left == right,
            (Ext(left), Ext(right)) => left == right,
            (Exception(_, left), Exception(_, right)) => std::ptr::eq(left, right),
            (File(left), File(right)) => std::ptr::eq(left, right),
            (Addrinfo(left), Addrinfo(right)) => std::ptr::eq(left, right),
            (IpAddr(left), IpAddr(right)) if is_strict => left == right,
            (Match(left), Match(right)) => self.read(left.subject.bytes).map(|_| left.equals(right))?,
            (Regex(left), Regex(right)) => {
                let [left, right] = [left, right].map(|pattern| pattern.borrow().regex().clone());
                (left.source(), left.flags()) == (right.source(), right.flags())
            }
            (Range(left), Range(right)) => {
                left.is_exclusive == right.is_exclusive
                    && inner(left.start, right.start)?
                    && inner(left.end, right.end)?
            }
            (Array(left), Array(right)) if left.len() == right.len() => {
                for (&left, &right) in left.items(self)?.iter().zip(right.items(self)?) {
                    if !inner(left, right)? {
                        return Ok(false);
                    }
                }
                true
            }
            (Hash(left), Hash(right)) if left.len() == right.len() => {
                for &(key, value) in left.pairs(self)? {
                    match right.get(self, key)? {
                        Some(other) if inner(value, other)? => {}
                        _ => return Ok(false),
                    }
                }
                true
            }
            _ => self.compare_values(left, right)? == Some(Ordering::Equal),
        })
    }

    /// Ruby's `<=>`.
    pub(super) fn compare(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Option<Ordering>> {
        self.compare_at(left, right, 0)
    }

    /// Like `compare`, but fails if the two are not comparable.
    pub(super) fn order(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Ordering> {
        self.compare(left, right)?.ok_or_else(|| {
            let [left, right] = [left, right].map(|object| object.class().name());
            Class::ArgumentError.with(format_args!("comparison of {left} with {right} failed"))
        })
    }

    fn compare_at(&self, left: Object<'a>, right: Object<'a>, depth: usize) -> Outcome<Option<Ordering>> {
        use Object::*;
        self.spend(STEP / 4)?;
        Ok(match (left, right) {
            (Int(left), Int(right)) => Some(left.cmp(&right)),
            (Str(left), Str(right)) => self.read(left.text().bytes).map(|_| Some(left.text().order(right.text())))?,
            (Symbol(left), Symbol(right)) => Some(self.read(left)?.cmp(right)),
            (Array(left), Array(right)) => {
                for (&left, &right) in left.items(self)?.iter().zip(right.items(self)?) {
                    match self.compare_at(left, right, inside(depth)?)? {
                        Some(Ordering::Equal) => {}
                        decided => return Ok(decided),
                    }
                }
                Some(left.len().cmp(&right.len()))
            }
            _ => match self.compare_values(left, right)? {
                None => self.equal_at(left, right, false, depth)?.then_some(Ordering::Equal),
                order => order,
            },
        })
    }

    /// The order of numbers, times, dates and addresses.
    fn compare_values(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Option<Ordering>> {
        use Object::*;
        Ok(match (left.coerced(), right.coerced()) {
            (Int(left), Int(right)) => Some(left.cmp(&right)),
            (Time(left), Time(right)) => Some(left.get().instant().cmp(&right.get().instant())),
            (Date(left), Date(right)) => Some(left.instant().cmp(&right.instant())),
            (Date(left), right) if right.is_number() => self.compare_numbers(self.rational(&left.julian())?, right)?,
            (IpAddr(&left), right) => IpAddress::like(left, right).ok().and_then(|right| left.order(right)),
            (left, right) if left.is_number() && right.is_number() => self.compare_numbers(left, right)?,
            _ => None,
        })
    }

    fn compare_numbers(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Option<Ordering>> {
        // A float holds an integer exactly only up to 53 bits, and Ruby compares the exact values.
        let is_rounded = |number| match number {
            Object::Int(number) => i128::unsigned_abs(number) > 1 << 53,
            _ => matches!(number, Object::BigInt(_)),
        };
        match (left, right) {
            (Object::Float(float), other) | (other, Object::Float(float))
                if !float.is_finite() || !is_rounded(other) =>
            {
                Ok(left.float()?.partial_cmp(&right.float()?))
            }
            _ => Ok(Some(self.exact(left)?.cmp(&self.exact(right)?))),
        }
    }

    /// Ruby's `===`, which `when` uses.
    pub(super) fn covers(&self, test: Object<'a>, value: Object<'a>) -> Outcome<bool> {
        Ok(match (test, value) {
            (Object::Class(class), _) => value.class().is_a(class),
            (Object::Regex(_), Object::Str(string)) => self.search(test, string.text(), 0)?.is_some(),
            (Object::Regex(_), Object::Symbol(name)) => self.search(test, Encoded::utf8(name), 0)?.is_some(),
            (Object::Regex(_), _) => {
                self.last_match.set(Object::Nil);
                false
            }
            (Object::Range(range), _) => self.is_within(range, value)?,
            (Object::Date(date), Object::Date(other)) => date.day() == other.day(),
            (Object::IpAddr(&network), _) => network.includes(IpAddress::like(network, value)?),
            _ => self.equal(test, value)?,
        })
    }

    fn is_within(&self, range: &RubyRange<'a>, value: Object<'a>) -> Outcome<bool> {
        let before_end = if range.is_exclusive { Ordering::is_lt } else { Ordering::is_le };
        Ok((range.start.is_nil() || self.compare(range.start, value)?.is_some_and(Ordering::is_le))
            && (range.end.is_nil() || self.compare(value, range.end)?.is_some_and(before_end)))
    }
}
