//! Integers beyond 128 bits, and rationals. The arena runs no destructors, so they are stored there as bytes.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::ToPrimitive;

use super::class::Class;
use super::fault::{Fault, Outcome};
use super::machine::{Machine, STEP};
use super::object::Object;

/// Enough for any float and any digest.
pub const MAX_BITS: u64 = 4096;
pub const TOO_LARGE: Fault = Fault::Limit("an integer must fit in 4,096 bits");

/// Two's complement, with the lowest byte first.
#[derive(Clone, Copy)]
pub struct BigInteger<'a>(pub &'a [u8]);

/// A numerator and a positive denominator, in lowest terms.
pub struct Fraction<'a>([BigInteger<'a>; 2]);

impl BigInteger<'_> {
    pub fn value(self) -> BigInt {
        BigInt::from_signed_bytes_le(self.0)
    }

    pub fn to_f(self) -> f64 {
        self.value().to_f64().unwrap_or(f64::NAN)
    }
}

impl Fraction<'_> {
    pub fn value(&self) -> BigRational {
        BigRational::new_raw(self.0[0].value(), self.0[1].value())
    }

    pub fn to_f(&self) -> f64 {
        self.value().to_f64().unwrap_or(f64::NAN)
    }
}

impl<'a> Machine<'a> {
    pub(super) fn integer(&self, number: &BigInt) -> Outcome<Object<'a>> {
        number.to_i128().map_or_else(|| self.store(number).map(Object::BigInt), |small| Ok(Object::Int(small)))
    }

    pub(super) fn rational(&self, number: &BigRational) -> Outcome<Object<'a>> {
        Ok(Object::Rational(self.arena.alloc(Fraction([self.store(number.numer())?, self.store(number.denom())?]))))
    }

    fn store(&self, number: &BigInt) -> Outcome<BigInteger<'a>> {
        if number.bits() > MAX_BITS {
            return Err(TOO_LARGE);
        }
        self.spend_on(number)?;
        Ok(BigInteger(self.arena.alloc_slice_copy(&number.to_signed_bytes_le())))
    }

    /// Multiplying numbers and reducing fractions takes time by the square of their length.
    fn spend_on(&self, number: &BigInt) -> Outcome<()> {
        self.spend(4 * STEP + number.bits().pow(2) as usize / 64)
    }

    /// The exact value of any number.
    pub(super) fn exact(&self, number: Object<'_>) -> Outcome<BigRational> {
        let value = match number {
            Object::Int(number) => BigInt::from(number).into(),
            Object::BigInt(number) => number.value().into(),
            Object::Rational(number) => number.value(),
            Object::Float(number) => BigRational::from_float(number).ok_or_else(|| not_finite(number))?,
            _ => return Err(number.is_not(Class::Rational)),
        };
        self.spend_on(value.numer())?;
        self.spend_on(value.denom()).map(|()| value)
    }

    /// The value of an Integer.
    pub(super) fn whole(&self, number: Object<'_>) -> Outcome<BigInt> {
        match number {
            Object::Int(_) | Object::BigInt(_) => Ok(self.exact(number)?.into_raw().0),
            _ => Err(number.is_not(Class::Integer)),
        }
    }
}

pub fn not_finite(number: f64) -> Fault {
    Class::FloatDomainError.with(match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    })
}
