//! The methods of integers, floats and rationals.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Signed;

use super::conversion::radix;
use super::encoding::{check_names, named, write_code_point};
use super::{Call, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::text::Encoding;

pub(super) const INTEGER_METHODS: Table = methods(
    &[Class::Integer],
    &[
        row("&", 1..=1, |call| call.machine.bitwise([call.this, call.argument(0)], |a, b| a & b, |a, b| a & b)),
        row("|", 1..=1, |call| call.machine.bitwise([call.this, call.argument(0)], |a, b| a | b, |a, b| a | b)),
        row("^", 1..=1, |call| call.machine.bitwise([call.this, call.argument(0)], |a, b| a ^ b, |a, b| a ^ b)),
        row("<<", 1..=1, |call| call.machine.shift(call.this, call.argument(0), 1)),
        row(">>", 1..=1, |call| call.machine.shift(call.this, call.argument(0), -1)),
        row("[]", 1..=2, bits),
        row("pow", 1..=1, |call| call.machine.power(call.this, call.argument(0))),
        row("even?", 0..=0, |call| is_odd(call).map(|is_odd| (!is_odd).into())),
        row("odd?", 0..=0, |call| is_odd(call).map(Object::Bool)),
        row("succ next", 0..=0, |call| call.machine.add(call.this, Object::Int(1))),
        row("pred", 0..=0, |call| call.machine.add(call.this, Object::Int(-1))),
        row("ord", 0..=0, |call| Ok(call.this)),
        row("size", 0..=0, |call| Ok((call.machine.whole(call.this)?.bits().div_ceil(8).max(8) as usize).into())),
        row("to_s inspect", 1..=1, |call| {
            call.machine.string(call.machine.whole(call.this)?.to_str_radix(radix(call.argument(0).int()?)?))
        }),
        row("chr", 0..=1, |call| {
            let code = call.this.int()?;
            let default = if code < 0x80 { Encoding::US_ASCII } else { Encoding::BINARY };
            let encoding = call.optional(0).map_or(Ok(default), |name| named(name, Class::ArgumentError))?;
            call.give(call.machine.build_text(encoding, |out| write_code_point(code, encoding, out))?)
        })
        .checked_at_load(check_names),
    ],
);

pub(super) const FLOAT_METHODS: Table = methods(
    &[Class::Float],
    &[
        row("nan?", 0..=0, |call| Ok(call.this.float()?.is_nan().into())),
        row("finite?", 0..=0, |call| Ok(call.this.float()?.is_finite().into())),
        row("infinite?", 0..=0, |call| call.this.float().map(|x| x.is_infinite().then(|| x.signum() as i64).into())),
        row("abs magnitude", 0..=0, |call| Ok(call.this.float()?.abs().into())),
        row("numerator", 0..=0, |call| if call.this.float()?.is_finite() { numerator(call) } else { Ok(call.this) }),
        row(
            "denominator",
            0..=0,
            |call| if call.this.float()?.is_finite() { denominator(call) } else { Ok(Object::Int(1)) },
        ),
    ],
);

pub(super) const METHODS: Table = methods(
    &[Class::Numeric],
    &[
        row("+", 1..=1, |call| call.machine.add(call.this, call.argument(0))),
        row("-", 1..=1, |call| call.machine.subtract(call.this, call.argument(0))),
        row("*", 1..=1, |call| call.machine.multiply(call.this, call.argument(0))),
        row("/", 1..=1, |call| call.machine.divide(call.this, call.argument(0))),
        row("% modulo", 1..=1, |call| call.machine.modulo(call.this, call.argument(0))),
        row("**", 1..=1, |call| call.machine.power(call.this, call.argument(0))),
        row("+@", 0..=0, |call| Ok(call.this)),
        row("-@", 0..=0, |call| call.machine.negate(call.this)),
        row(
            "abs magnitude",
            0..=0,
            |call| if sign(call)? < 0.0 { call.machine.negate(call.this) } else { Ok(call.this) },
        ),
        row("fdiv", 1..=1, |call| call.machine.float_quotient(call.this, call.argument(0))),
        row("div", 1..=1, |call| call.machine.quotient(call.this, call.argument(0))),
        row("divmod", 1..=1, |call| call.machine.divmod(call.this, call.argument(0))),
        row("to_i to_int", 0..=0, |call| call.machine.truncate(call.this)),
        row("to_f", 0..=0, |call| call.this.float().map(Object::Float)),
        row("to_r", 0..=0, |call| call.machine.rational(&call.machine.exact(call.this)?)),
        row("numerator", 0..=0, numerator),
        row("denominator", 0..=0, denominator),
        row("round", 0..=1, |call| round(call, Rounding::Nearest)),
        row("floor", 0..=1, |call| round(call, Rounding::Down)),
        row("ceil", 0..=1, |call| round(call, Rounding::Up)),
        row("truncate", 0..=1, |call| round(call, if sign(call)? < 0.0 { Rounding::Up } else { Rounding::Down })),
        row("zero?", 0..=0, |call| Ok((sign(call)? == 0.0).into())),
        row("nonzero?", 0..=0, |call| Ok((sign(call)? != 0.0).then_some(call.this).into())),
        row("positive?", 0..=0, |call| Ok((sign(call)? > 0.0).into())),
        row("negative?", 0..=0, |call| Ok((sign(call)? < 0.0).into())),
        row("integer?", 0..=0, |call| Ok((call.this.class() == Class::Integer).into())),
        row("nan?", 0..=0, |_| Ok(false.into())),
        row("finite?", 0..=0, |_| Ok(true.into())),
        row("infinite?", 0..=0, |_| Ok(Object::Nil)),
    ],
);

/// A float with the sign of the receiver, which is zero only if the receiver is.
fn sign(call: &Call<'_>) -> Outcome<f64> {
    if let Object::Rational(_) = call.this { numerator(call)?.float() } else { call.this.float() }
}

fn numerator<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.integer(call.machine.exact(call.this)?.numer())
}

fn denominator<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.integer(call.machine.exact(call.this)?.denom())
}

fn is_odd(call: &Call<'_>) -> Outcome<bool> {
    Ok(matches!(call.machine.modulo(call.this, Object::Int(2))?, Object::Int(1)))
}

/// One bit, a number of bits from a position on, or a range of bits.
fn bits<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let (first, count) = match *call.arguments {
        [Object::Range(range)] => {
            let last = range.end.non_nil().map(Object::int).transpose()?;
            let first = range.start.non_nil().ok_or_else(|| Class::ArgumentError.with("the range needs a start"))?;
            let count = last.zip(Some(first.int()?)).filter(|(last, first)| last >= first);
            (
                first,
                count.map(|(last, first)| {
                    Object::Int(i128::from(last) - i128::from(first) + i128::from(!range.is_exclusive))
                }),
            )
        }
        [first, count] => (first, (machine.truncate(count)?.float()? >= 0.0).then_some(count)),
        _ if machine.truncate(call.argument(0))?.float()? < 0.0 => return Ok(Object::Int(0)),
        _ => (call.argument(0), Some(Object::Int(1))),
    };
    let shifted = machine.shift(call.this, first, -1)?;
    count.map_or(Ok(shifted), |count| machine.modulo(shifted, machine.shift(Object::Int(1), count, 1)?))
}

#[derive(Clone, Copy)]
enum Rounding {
    Nearest,
    Down,
    Up,
}

fn round<'a>(call: &Call<'a>, rounding: Rounding) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let places = match (call.this, call.optional(0)) {
        (_, None) => 0,
        (Object::Rational(_), Some(places)) if places.class() != Class::Integer => {
            return Err(places.is_not(Class::Integer));
        }
        (_, Some(places)) => i32::try_from(places.int()?).map_err(|error| Class::RangeError.with(error))?,
    };
    match (call.this, rounding) {
        (Object::Int(_) | Object::BigInt(_), _) if places >= 0 => return Ok(call.this),
        (Object::Float(number), _) if places > 0 => {
            return Ok(round_to_places(number, places.min(308), rounding).into());
        }
        (Object::Float(number), Rounding::Nearest) if places == 0 => return machine.truncate(number.round().into()),
        (Object::Float(number), Rounding::Down) if places == 0 => return machine.truncate(number.floor().into()),
        (Object::Float(number), Rounding::Up) if places == 0 => return machine.truncate(number.ceil().into()),
        _ => {}
    }
    let scale = machine.exact(machine.power(Object::Int(10), Object::Int(places.max(-1000).into()))?)?;
    let rounded = round_exactly(machine.exact(call.this)? * &scale, rounding);
    let result = BigRational::from(rounded) / scale;
    if places > 0 { machine.rational(&result) } else { machine.integer(result.numer()) }
}

fn round_exactly(number: BigRational, rounding: Rounding) -> BigInt {
    match rounding {
        Rounding::Nearest => {
            (number.abs() + BigRational::new(1.into(), 2.into())).to_integer() * number.numer().signum()
        }
        Rounding::Down => number.floor().to_integer(),
        Rounding::Up => number.ceil().to_integer(),
    }
}

/// Scaling may itself round the wrong way, so the next multiple away from zero is tried too.
fn round_to_places(number: f64, places: i32, rounding: Rounding) -> f64 {
    let scale = 10_f64.powi(places);
    let scaled = number * scale;
    if !scaled.is_finite() || scaled.abs() >= 1e16 {
        return number;
    }
    let multiple = match rounding {
        Rounding::Nearest if (scaled.round().abs() + 0.5) / scale <= number.abs() => scaled.round() + number.signum(),
        Rounding::Nearest => scaled.round(),
        Rounding::Down if (scaled.floor() + 1.0) / scale <= number => scaled.floor() + 1.0,
        Rounding::Down => scaled.floor(),
        Rounding::Up if (scaled.ceil() - 1.0) / scale >= number => scaled.ceil() - 1.0,
        Rounding::Up => scaled.ceil(),
    };
    multiple / scale
}
