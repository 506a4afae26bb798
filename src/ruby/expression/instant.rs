//! A point or a length of time, as precise as Ruby keeps it. A Time made from a float has the float's exact value.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::ToPrimitive;

use super::class::Class;
use super::fault::{Fault, Outcome};
use super::machine::Machine;
use super::object::Object;
use crate::event::EventTime;

pub const NANOS: i128 = 1_000_000_000;
/// Within this, no sum with an offset or a day overflows. Nanoseconds that are mistaken for seconds still fit.
const MAX_SECONDS: i128 = 1 << 62;
const OUT_OF_RANGE: Fault = Fault::Limit("the time is out of range");

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    pub nanos: i128,
    /// The part of a nanosecond, in units of 2⁻⁶⁴.
    pub below: u64,
}

impl From<EventTime> for Instant {
    fn from(time: EventTime) -> Self {
        Self::of_nanos(i128::from(time.seconds()) * NANOS + i128::from(time.nanos()))
    }
}

impl Instant {
    pub fn of_nanos(nanos: i128) -> Self {
        Self { nanos, below: 0 }
    }

    /// `amount` times `unit` nanoseconds.
    pub fn of_amount(machine: &Machine<'_>, amount: Object<'_>, unit: i128) -> Outcome<Self> {
        let instant = match amount {
            Object::Int(whole) => whole.checked_mul(unit).map(Self::of_nanos),
            // A float of this size is a multiple of 2⁻⁵², so all is exact.
            Object::Float(number) if (1.0..1e19).contains(&number) && unit <= NANOS => {
                let fraction = ((number.fract() * (1_u64 << 52) as f64) as i128 * unit) << 12;
                Some(Self { nanos: number as i128 * unit + (fraction >> 64), below: fraction as u64 })
            }
            Object::EventTime(time) if unit == NANOS => Some(time.into()),
            _ if amount.is_number() => {
                let scaled = (machine.exact(amount)? * (BigInt::from(unit) << 64_u8)).floor().to_integer();
                let below = (&scaled & BigInt::from(u64::MAX)).to_u64().unwrap_or(0);
                (scaled >> 64_u8).to_i128().map(|nanos| Self { nanos, below })
            }
            _ => {
                return Err(
                    Class::TypeError.with(format_args!("can't convert {} into an exact number", amount.class().name()))
                );
            }
        };
        instant.filter(|instant| instant.nanos.unsigned_abs() < 1 << 100).ok_or(OUT_OF_RANGE)
    }

    pub fn plus(self, other: Self) -> Self {
        let (below, carry) = self.below.overflowing_add(other.below);
        Self { nanos: self.nanos + other.nanos + i128::from(carry), below }
    }

    pub fn negated(self) -> Self {
        Self { nanos: -self.nanos - i128::from(self.below != 0), below: self.below.wrapping_neg() }
    }

    /// Rounds down to a nanosecond.
    pub fn event_time(self) -> Outcome<EventTime> {
        let seconds =
            Some(self.nanos.div_euclid(NANOS)).filter(|seconds| seconds.abs() <= MAX_SECONDS).ok_or(OUT_OF_RANGE)?;
        Ok(EventTime::new(seconds as i64, self.nanos.rem_euclid(NANOS) as u32))
    }

    /// The seconds.
    pub fn to_r(self) -> BigRational {
        BigRational::new((BigInt::from(self.nanos) << 64_u8) + self.below, BigInt::from(NANOS) << 64_u8)
    }

    /// The seconds. As in Ruby, whole nanoseconds become a float before they are divided.
    pub fn to_f(self) -> f64 {
        match (self.nanos % NANOS, self.below) {
            (0, 0) => (self.nanos / NANOS) as f64,
            (_, 0) => self.nanos as f64 / 1e9,
            _ => self.to_r().to_f64().unwrap_or(f64::NAN),
        }
    }
}
