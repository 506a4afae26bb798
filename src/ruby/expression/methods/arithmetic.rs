//! The operators of numbers. Integers of 128 bits are the fast case of each, and exact arithmetic is the general one.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, Signed, Zero};

use crate::ruby::expression::class::Class;
use crate::ruby::expression::exact::{MAX_BITS, TOO_LARGE, not_finite};
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;

/// The right operand of an operator.
#[inline]
pub(super) fn operand<'a>(left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
    let name = |object: Object<'_>| if object.is_nil() { "nil" } else { object.class().name() };
    let refusal = || Class::TypeError.with(format_args!("{} can't be coerced into {}", name(right), name(left)));
    Some(right.coerced()).filter(|right| right.is_number()).ok_or_else(refusal)
}

pub(super) fn divided_by_zero() -> Fault {
    Class::ZeroDivisionError.with("divided by 0")
}

impl<'a> Machine<'a> {
    /// `on_integers` returns `None` for a result that it cannot hold. The result for two integers is rounded down.
    #[inline]
    fn calculate(
        &self,
        [left, right]: [Object<'a>; 2],
        on_integers: impl Fn(i128, i128) -> Option<i128>,
        on_floats: impl Fn(f64, f64) -> f64,
        exactly: fn(BigRational, BigRational) -> BigRational,
    ) -> Outcome<Object<'a>> {
        let right = operand(left, right)?;
        match (left, right) {
            (Object::Int(left), Object::Int(right)) if let Some(result) = on_integers(left, right) => {
                Ok(Object::Int(result))
            }
            (Object::Float(_), _) | (_, Object::Float(_)) => Ok(on_floats(left.float()?, right.float()?).into()),
            (Object::Rational(_), _) | (_, Object::Rational(_)) => {
                self.rational(&exactly(self.exact(left)?, self.exact(right)?))
            }
            _ => self.integer(&exactly(self.exact(left)?, self.exact(right)?).floor().to_integer()),
        }
    }

    pub(super) fn add(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        self.calculate([left, right], i128::checked_add, |a, b| a + b, |a, b| a + b)
    }

    pub(super) fn subtract(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        self.calculate([left, right], i128::checked_sub, |a, b| a - b, |a, b| a - b)
    }

    pub(super) fn multiply(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        self.calculate([left, right], i128::checked_mul, |a, b| a * b, |a, b| a * b)
    }

    pub(super) fn negate(&self, number: Object<'a>) -> Outcome<Object<'a>> {
        self.calculate([number, Object::Int(0)], |a, _| a.checked_neg(), |a, _| -a, |a, _| -a)
    }

    /// Ruby's integer division rounds down, where Rust's rounds towards zero.
    pub(super) fn divide(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        refuse_exact_zero(left, right)?;
        let floored = |a: i128, b: i128| Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
        self.calculate([left, right], floored, |a, b| a / b, |a, b| a / b)
    }

    /// The result has the sign of the divisor.
    pub(super) fn modulo(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        refuse_exact_zero(left, right)?;
        if matches!((left, right), (_, Object::Float(0.0) | Object::Int(0))) {
            return Err(divided_by_zero());
        }
        if let (Object::Rational(_), Object::Float(_)) = (left, right) {
            return self.subtract(left, self.multiply(right, self.quotient(left, right)?)?);
        }
        self.calculate(
            [left, right],
            |a, b| a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }),
            |a, b| if a % b * b < 0.0 { a % b + b } else { a % b },
            |a, b| &a - (&a / &b).floor() * b,
        )
    }

    /// `div`, whose result is an integer.
    pub(super) fn quotient(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        if operand(left, right)?.float()? == 0.0 {
            return Err(divided_by_zero());
        }
        match self.divide(left, right)? {
            Object::Float(number) => self.truncate(number.floor().into()),
            exact => self.integer(&self.exact(exact)?.floor().to_integer()),
        }
    }

    pub(super) fn divmod(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        let quotient = self.quotient(left, right)?;
        match (self.modulo(left, right)?, left) {
            (Object::Float(rest), Object::Int(_) | Object::BigInt(_) | Object::Float(_)) => {
                // The quotient must agree with the remainder, which is exact where a division of floats is not.
                let divisor = right.coerced().float()?;
                let agreeing = if divisor.is_infinite() {
                    -f64::from(rest != left.float()?)
                } else {
                    (left.float()? - rest) / divisor
                };
                self.array([self.truncate(agreeing.round().into())?, rest.into()])
            }
            (rest, _) => self.array([quotient, rest]),
        }
    }

    /// `fdiv`
    pub(super) fn float_quotient(&self, left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
        let right = operand(left, right)?;
        match (left, right) {
            (Object::Int(_), Object::Int(_)) | (Object::Float(_), _) | (_, Object::Float(_) | Object::Int(0)) => {
                Ok((left.float()? / right.float()?).into())
            }
            _ => self.divide(self.rational(&self.exact(left)?)?, right)?.float().map(Object::Float),
        }
    }

    pub(super) fn power(&self, base: Object<'a>, exponent: Object<'a>) -> Outcome<Object<'a>> {
        let exponent = operand(base, exponent)?;
        if let (Object::Int(base), Object::Int(exponent)) = (base, exponent)
            && let Some(result) = exponent.try_into().ok().and_then(|exponent| base.checked_pow(exponent))
        {
            return Ok(Object::Int(result));
        }
        if !matches!((base, exponent), (Object::Float(_), _) | (_, Object::Float(_))) {
            let exact = self.exact(exponent)?;
            if let Some(result) = exact_power(self.exact(base)?, &exact)? {
                let is_integer =
                    [base, exponent].iter().all(|number| number.class() == Class::Integer) && !exact.is_negative();
                return if is_integer { self.integer(result.numer()) } else { self.rational(&result) };
            }
        }
        match [base.float()?, exponent.float()?] {
            [..0.0, exponent] if exponent != exponent.round() => Err(Fault::Limit("complex numbers are not supported")),
            [base, exponent] => Ok(base.powf(exponent).into()),
        }
    }

    /// `to_i`
    #[inline]
    pub(super) fn truncate(&self, number: Object<'a>) -> Outcome<Object<'a>> {
        match number {
            Object::Int(_) | Object::BigInt(_) => Ok(number),
            Object::Float(number) if number.abs() < 1e38 => Ok(Object::Int(number as i128)),
            Object::Float(number) if !number.is_finite() => Err(not_finite(number)),
            _ => self.integer(&self.exact(number)?.to_integer()),
        }
    }

    pub(super) fn bitwise(
        &self,
        [left, right]: [Object<'a>; 2],
        on_small: fn(i128, i128) -> i128,
        on_big: fn(BigInt, BigInt) -> BigInt,
    ) -> Outcome<Object<'a>> {
        match (left, operand(left, right)?) {
            (Object::Int(left), Object::Int(right)) => Ok(Object::Int(on_small(left, right))),
            (_, Object::Float(_) | Object::Rational(_)) => Err(Class::NoMethodError.with("only integers have bits")),
            (_, right) => self.integer(&on_big(self.whole(left)?, self.whole(right)?)),
        }
    }

    /// `<<`, or with `direction` -1 `>>`.
    pub(super) fn shift(&self, number: Object<'a>, places: Object<'a>, direction: i8) -> Outcome<Object<'a>> {
        let places = self.truncate(places.coerced())?.float()? * f64::from(direction);
        let distance = places.abs().min(MAX_BITS as f64 + 1.0) as u32;
        match number {
            Object::Int(number) if places < 0.0 => Ok(Object::Int(number >> distance.min(127))),
            Object::Int(number) if distance < 128 && number << distance >> distance == number => {
                Ok(Object::Int(number << distance))
            }
            _ if places < 0.0 => self.integer(&(self.whole(number)? >> distance)),
            _ => self.integer(&(self.whole(number)? << distance)),
        }
    }
}

fn refuse_exact_zero<'a>(left: Object<'a>, right: Object<'a>) -> Outcome<()> {
    match (left, operand(left, right)?) {
        (Object::Float(_), _) => Ok(()),
        (_, Object::Int(0)) => Err(divided_by_zero()),
        (_, Object::Rational(divisor)) if divisor.value().is_zero() => Err(divided_by_zero()),
        _ => Ok(()),
    }
}

/// `None` if the result is in general not rational.
fn exact_power(base: BigRational, exponent: &BigRational) -> Outcome<Option<BigRational>> {
    if base.is_zero() && exponent.is_negative() {
        return Err(divided_by_zero());
    }
    if base.is_one() || base.is_zero() && !exponent.is_zero() {
        return Ok(Some(base));
    }
    if !exponent.is_integer() {
        return Ok(None);
    }
    let bits = base.numer().bits().max(base.denom().bits()) - 1;
    let times = if bits == 0 { Some(exponent.numer().bit(0).into()) } else { i32::try_from(exponent.numer()).ok() };
    let times = times.filter(|times| u64::from(times.unsigned_abs()) * bits <= MAX_BITS).ok_or(TOO_LARGE)?;
    Ok(Some(base.pow(times)))
}
