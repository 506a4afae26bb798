//! Integers and floats.

use super::{Call, Table, row};
use crate::ruby::expression::machine::{Fault, Outcome};
use crate::ruby::expression::object::Object;
use crate::text::convert::{split_sign, strip, to_f};

const TOO_LARGE: Fault = Fault::Limit("an integer must fit in 128 bits");

pub(super) const INTEGER_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Int(_)),
    rows: &[
        row("&", 1..=1, |call| Ok(Object::Int(whole(call.this)? & whole(call.argument(0))?))),
        row("|", 1..=1, |call| Ok(Object::Int(whole(call.this)? | whole(call.argument(0))?))),
        row("^", 1..=1, |call| Ok(Object::Int(whole(call.this)? ^ whole(call.argument(0))?))),
        row("<<", 1..=1, |call| shift(whole(call.this)?, call.argument(0).int()?)),
        row(">>", 1..=1, |call| shift(whole(call.this)?, call.argument(0).int()?.saturating_neg())),
        row("pow", 1..=1, power),
        row("even?", 0..=0, |call| Ok((whole(call.this)? % 2 == 0).into())),
        row("odd?", 0..=0, |call| Ok((whole(call.this)? % 2 != 0).into())),
        row("succ next", 0..=0, |call| add(call.this, Object::Int(1))),
        row("pred", 0..=0, |call| add(call.this, Object::Int(-1))),
        row("to_s", 1..=1, |call| {
            let number = whole(call.this)?;
            let radix = radix(call.argument(0))?;
            call.machine.string([if number < 0 { "-" } else { "" }, &digits(number.unsigned_abs(), radix)].concat())
        }),
        row("chr", 0..=0, |call| {
            call.machine.string([u8::try_from(whole(call.this)?).map_err(|_| Fault::raised("out of char range"))?])
        }),
    ],
};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Int(_) | Object::Float(_)),
    rows: &[
        row("+", 1..=1, |call| add(call.this, call.argument(0))),
        row("-", 1..=1, |call| arithmetic(call.this, call.argument(0), i128::checked_sub, |a, b| a - b)),
        row("*", 1..=1, |call| arithmetic(call.this, call.argument(0), i128::checked_mul, |a, b| a * b)),
        row("/", 1..=1, |call| divide(call.this, call.argument(0))),
        row("% modulo", 1..=1, |call| modulo(call.this, call.argument(0))),
        row("**", 1..=1, power),
        row("-@", 0..=0, |call| arithmetic(call.this, Object::Int(-1), i128::checked_mul, |a, _| -a)),
        row("abs magnitude", 0..=0, |call| arithmetic(call.this, call.this, |a, _| a.checked_abs(), |a, _| a.abs())),
        row("fdiv", 1..=1, |call| Ok((call.this.float()? / call.argument(0).float()?).into())),
        row("div", 1..=1, quotient),
        row("divmod", 1..=1, |call| call.machine.try_array([quotient(call), modulo(call.this, call.argument(0))])),
        row("to_i to_int", 0..=0, |call| truncate(call.this).map(Object::Int)),
        row("to_f", 0..=0, |call| call.this.float().map(Object::Float)),
        row("round", 0..=1, |call| round(call, Rounding::Nearest)),
        row("floor", 0..=1, |call| round(call, Rounding::Down)),
        row("ceil", 0..=1, |call| round(call, Rounding::Up)),
        row("truncate", 0..=1, |call| {
            round(call, if call.this.float()? < 0.0 { Rounding::Up } else { Rounding::Down })
        }),
        row("zero?", 0..=0, |call| Ok((call.this.float()? == 0.0).into())),
        row("nonzero?", 0..=0, |call| Ok((call.this.float()? != 0.0).then_some(call.this).into())),
        row("positive?", 0..=0, |call| Ok((call.this.float()? > 0.0).into())),
        row("negative?", 0..=0, |call| Ok((call.this.float()? < 0.0).into())),
        row("integer?", 0..=0, |call| Ok(matches!(call.this, Object::Int(_)).into())),
        row("nan?", 0..=0, |call| Ok(call.this.float()?.is_nan().into())),
        row("finite?", 0..=0, |call| Ok(call.this.float()?.is_finite().into())),
        row("infinite?", 0..=0, |call| call.this.float().map(|x| x.is_infinite().then(|| x.signum() as i64).into())),
    ],
};

fn whole(object: Object<'_>) -> Outcome<i128> {
    if let Object::Int(number) = object { Ok(number) } else { Err(object.is_not("an Integer")) }
}

fn truncate(object: Object<'_>) -> Outcome<i128> {
    match object {
        Object::Float(number) if !number.is_finite() => {
            Err(Fault::raised("an infinite float or NaN is not an integer"))
        }
        Object::Float(number) if number.abs() >= i128::MAX as f64 => Err(TOO_LARGE),
        Object::Float(number) => Ok(number as i128),
        _ => whole(object),
    }
}

#[inline]
fn arithmetic<'a>(
    left: Object<'a>,
    right: Object<'a>,
    on_integers: impl Fn(i128, i128) -> Option<i128>,
    on_floats: impl Fn(f64, f64) -> f64,
) -> Outcome<Object<'a>> {
    match (left, right) {
        (Object::Int(left), Object::Int(right)) => on_integers(left, right).map(Object::Int).ok_or(TOO_LARGE),
        _ => Ok(Object::Float(on_floats(left.float()?, right.float()?))),
    }
}

pub(super) fn add<'a>(left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
    arithmetic(left, right, i128::checked_add, |a, b| a + b)
}

fn refuse_zero_divisor(left: Object<'_>, right: Object<'_>) -> Outcome<()> {
    if let (Object::Int(_), Object::Int(0)) = (left, right) { Err(Fault::raised("divided by 0")) } else { Ok(()) }
}

/// Ruby's integer division rounds down, where Rust's rounds towards zero.
fn divide<'a>(left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
    refuse_zero_divisor(left, right)?;
    let floored = |a: i128, b: i128| Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    arithmetic(left, right, floored, |a, b| a / b)
}

/// The result has the sign of the divisor.
fn modulo<'a>(left: Object<'a>, right: Object<'a>) -> Outcome<Object<'a>> {
    refuse_zero_divisor(left, right)?;
    arithmetic(
        left,
        right,
        |a, b| a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }),
        |a, b| if a % b * b < 0.0 { a % b + b } else { a % b },
    )
}

fn quotient<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    match divide(call.this, call.argument(0))? {
        Object::Float(number) => truncate(number.floor().into()).map(Object::Int),
        integer => Ok(integer),
    }
}

fn power<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    if let (Object::Int(_), Object::Int(..0)) = (call.this, call.argument(0)) {
        return Err(Fault::Limit("a negative power of an integer is a Rational, which is not supported"));
    }
    arithmetic(call.this, call.argument(0), |base, exponent| base.checked_pow(exponent.try_into().ok()?), f64::powf)
}

fn shift<'a>(number: i128, places: i64) -> Outcome<Object<'a>> {
    let distance = places.unsigned_abs().min(127) as u32;
    match places {
        ..0 => Ok(Object::Int(number >> distance)),
        _ if number << distance >> distance == number => Ok(Object::Int(number << distance)),
        _ => Err(TOO_LARGE),
    }
}

#[derive(Clone, Copy)]
enum Rounding {
    Nearest,
    Down,
    Up,
}

fn round<'a>(call: &Call<'a>, rounding: Rounding) -> Outcome<Object<'a>> {
    let places = call.optional(0).map_or(Ok(0), Object::int)?.clamp(-38, 308) as i32;
    let number = match (call.this, rounding) {
        (Object::Float(number), _) if places > 0 => return Ok(round_to_places(number, places, rounding).into()),
        (Object::Float(number), Rounding::Nearest) if places == 0 => truncate(number.round().into())?,
        (Object::Float(number), Rounding::Down) => truncate(number.floor().into())?,
        (Object::Float(number), Rounding::Up) => truncate(number.ceil().into())?,
        (this, _) => truncate(this)?,
    };
    let unit = 10_i128.pow(places.min(0).unsigned_abs());
    let rest = number.rem_euclid(unit);
    let rounds_up = match rounding {
        Rounding::Nearest => rest > unit - rest || rest == unit - rest && number > 0,
        Rounding::Down => false,
        Rounding::Up => rest > 0,
    };
    add(Object::Int(number), Object::Int(if rounds_up { unit - rest } else { -rest }))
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

pub(super) fn radix(object: Object<'_>) -> Outcome<u32> {
    match object.int()? {
        radix @ 2..=36 => Ok(radix as u32),
        radix => Err(Fault::Raised(format!("invalid radix {radix}"))),
    }
}

pub(super) fn digits(number: u128, radix: u32) -> String {
    let shifted = std::iter::successors(Some(number), |rest| Some(rest / u128::from(radix)).filter(|&rest| rest > 0));
    let digits: Vec<_> =
        shifted.filter_map(|rest| char::from_digit((rest % u128::from(radix)) as u32, radix)).collect();
    digits.iter().rev().collect()
}

/// The integer at the start of the text, and whether it is all of the text. With no radix, a prefix decides.
pub(super) fn leading_integer(text: &[u8], radix: Option<u32>) -> Outcome<(i128, bool)> {
    let (sign, text) = split_sign(strip(text));
    let prefixed = match text {
        [b'0', b'x' | b'X', ..] => Some(16),
        [b'0', b'b' | b'B', ..] => Some(2),
        [b'0', b'o' | b'O', ..] => Some(8),
        [b'0', b'd' | b'D', ..] => Some(10),
        _ => None,
    };
    let radix = radix.or(prefixed).unwrap_or(if text.starts_with(b"0") { 8 } else { 10 });
    let mut number = 0_i128;
    let mut follows_digit = false;
    for &byte in &text[if prefixed == Some(radix) { 2 } else { 0 }..] {
        match char::from(byte).to_digit(radix) {
            Some(digit) => {
                let shifted = number.checked_mul(radix.into());
                number = shifted.and_then(|number| number.checked_add(digit.into())).ok_or(TOO_LARGE)?;
            }
            None if byte == b'_' && follows_digit => {}
            None => return Ok((i128::from(sign) * number, false)),
        }
        follows_digit = byte != b'_';
    }
    Ok((i128::from(sign) * number, follows_digit))
}

/// `Integer(object, radix)`, which unlike `to_i` refuses what is not a number.
pub(super) fn integer<'a>(object: Object<'a>, base: Option<Object<'a>>) -> Outcome<Object<'a>> {
    match object {
        Object::Str(text) => match leading_integer(text, base.map(radix).transpose()?)? {
            (number, true) => Ok(Object::Int(number)),
            _ => Err(Fault::raised("invalid value for Integer()")),
        },
        Object::Time(moment) => Ok(Object::Int(moment.get().time.seconds().into())),
        _ => truncate(object).map(Object::Int),
    }
}

/// `Float(object)`
pub(super) fn float(object: Object<'_>) -> Outcome<Object<'_>> {
    let Object::Str(text) = object else { return object.float().map(Object::Float) };
    let text = strip(text);
    let is_digit_at = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    let is_well_placed = |(at, byte): (usize, &u8)| match byte {
        b'_' => at > 0 && is_digit_at(at - 1) && is_digit_at(at + 1),
        b'.' => is_digit_at(at + 1),
        _ => byte.is_ascii_digit() || b"+-eE".contains(byte),
    };
    if text.iter().enumerate().all(is_well_placed)
        && String::from_utf8_lossy(text).replace('_', "").parse::<f64>().is_ok()
    {
        return Ok(to_f(text).into());
    }
    match leading_integer(text, Some(16))? {
        (number, true) if memchr::memchr2(b'x', b'X', text).is_some() => Ok((number as f64).into()),
        _ => Err(Fault::raised("invalid value for Float()")),
    }
}
