//! Numbers from text: `to_i` and `to_r`, which read what they can, and the functions that refuse anything else.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Zero;

use super::arithmetic::divided_by_zero;
use super::{Call, Table, functions, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::exact::{MAX_BITS, TOO_LARGE};
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::instant::Instant;
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::text::convert::{digits_end, is_space, skip_spaces, split_sign, to_f};

pub(super) const FUNCTIONS: Table = functions(&[
    row("Integer", 1..=2, |call| or_nil(call, integer(call.machine, call.argument(0), call.argument(1))))
        .with_options("exception"),
    row("Float", 1..=1, |call| or_nil(call, float(call.machine, call.argument(0)).map(Object::Float)))
        .with_options("exception"),
    row("Rational", 1..=2, |call| {
        let numerator = rational(call.machine, call.argument(0))?;
        let divided = |denominator| call.machine.divide(numerator, rational(call.machine, denominator)?);
        call.optional(1).map_or(Ok(numerator), divided)
    }),
]);

/// With `exception: false`, an error becomes nil.
fn or_nil<'a>(call: &Call<'a>, outcome: Outcome<Object<'a>>) -> Outcome<Object<'a>> {
    match (outcome, call.option("exception")) {
        (Err(Fault::Raised(..)), Some(Object::Bool(false))) => Ok(Object::Nil),
        (outcome, _) => outcome,
    }
}

pub(super) fn radix(base: i64) -> Outcome<u32> {
    if (2..=36).contains(&base) {
        Ok(base as u32)
    } else {
        Err(Class::ArgumentError.with(format_args!("invalid radix {base}")))
    }
}

fn trimmed(text: &[u8]) -> &[u8] {
    let text = skip_spaces(text);
    &text[..text.iter().rposition(|&byte| !is_space(byte)).map_or(0, |last| last + 1)]
}

fn invalid<'a>(machine: &Machine<'a>, function: &str, text: Object<'a>) -> Fault {
    let raise = |quoted| Class::ArgumentError.with(format_args!("invalid value for {function}(): {quoted}"));
    machine.quoted(text).map_or_else(|fault| fault, raise)
}

fn cannot_convert(object: Object<'_>, to: Class) -> Fault {
    let from = if object.is_nil() { "nil" } else { object.class().name() };
    Class::TypeError.with(format_args!("can't convert {from} into {}", to.name()))
}

/// The integer at the start of the text, and whether it is all of the text. With no radix, a prefix decides.
#[inline]
pub(super) fn leading_integer<'a>(
    machine: &Machine<'a>,
    text: &[u8],
    radix: Option<u32>,
) -> Outcome<(Object<'a>, bool)> {
    // Nearly every number in a log is a few digits and nothing else.
    if radix == Some(10) && (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Ok((crate::text::to_i(text).into(), true));
    }
    let (sign, text) = split_sign(trimmed(text));
    let prefixed = match text {
        [b'0', b'x' | b'X', ..] => Some(16),
        [b'0', b'b' | b'B', ..] => Some(2),
        [b'0', b'o' | b'O', ..] => Some(8),
        [b'0', b'd' | b'D', ..] => Some(10),
        _ => None,
    };
    let radix = radix.or(prefixed).unwrap_or(if text.starts_with(b"0") { 8 } else { 10 });
    let text = &text[if prefixed == Some(radix) { 2 } else { 0 }..];
    let digit_at = |at: usize| text.get(at).and_then(|&byte| char::from(byte).to_digit(radix));
    let is_separator = |at: usize| text[at] == b'_' && at > 0 && digit_at(at + 1).is_some();
    let end = (0..text.len()).find(|&at| digit_at(at).is_none() && !is_separator(at)).unwrap_or(text.len());
    let digits = || (0..end).filter_map(digit_at).skip_while(|&digit| digit == 0);
    let small = digits().try_fold(0_i128, |number, digit| number.checked_mul(radix.into())?.checked_add(digit.into()));
    let number = match small {
        Some(number) => Object::Int(number * i128::from(sign)),
        None => {
            let digits: Vec<_> = digits().take(MAX_BITS as usize + 1).map(|digit| digit as u8).collect();
            machine
                .integer(&(BigInt::from_radix_be(num_bigint::Sign::Plus, &digits, radix).ok_or(TOO_LARGE)? * sign))?
        }
    };
    Ok((number, end > 0 && end == text.len()))
}

/// The number at the start of the text, such as `1.5e3` or `2/3`, and whether it is all of the text.
pub(super) fn leading_fraction(text: &[u8]) -> Outcome<(BigRational, bool)> {
    let (sign, text) = split_sign(trimmed(text));
    let Some((mut number, mut rest)) = leading_decimal(text)? else { return Ok((BigRational::zero(), false)) };
    if let Some(after_slash) = rest.strip_prefix(b"/")
        && let Some((denominator, after)) = leading_decimal(after_slash)?
    {
        number /= Some(denominator).filter(|denominator| !denominator.is_zero()).ok_or_else(divided_by_zero)?;
        rest = after;
    }
    Ok((number * BigInt::from(sign), rest.is_empty()))
}

/// An unsigned decimal number, and the text after it.
fn leading_decimal(text: &[u8]) -> Outcome<Option<(BigRational, &[u8])>> {
    let digits_in =
        |text: &[u8]| text.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| digit - b'0').collect::<Vec<_>>();
    let whole_end = digits_end(text, 0);
    let mut end = if text.get(whole_end) == Some(&b'.') { digits_end(text, whole_end + 1) } else { whole_end };
    let digits = digits_in(&text[..end]);
    let mut exponent = -(digits_in(&text[whole_end..end]).len() as i64);
    if let [b'e' | b'E', signed @ ..] = &text[end..]
        && let unsigned @ [b'0'..=b'9', ..] = split_sign(signed).1
    {
        end = digits_end(text, text.len() - unsigned.len());
        exponent = exponent.saturating_add(crate::text::to_i(signed));
    }
    if (digits.len() as u64).max(exponent.unsigned_abs()) > MAX_BITS / 3 {
        return Err(TOO_LARGE);
    }
    let number = BigInt::from_radix_be(num_bigint::Sign::Plus, &digits, 10).filter(|_| !digits.is_empty());
    Ok(number.map(|number| (BigRational::from(BigInt::from(10)).pow(exponent as i32) * number, &text[end..])))
}

/// `Integer(object, base)`, where `base` may be nil.
pub(super) fn integer<'a>(machine: &Machine<'a>, object: Object<'a>, base: Object<'a>) -> Outcome<Object<'a>> {
    let base = base.int().ok().filter(|&base| base != 0);
    match object {
        Object::Str(string) => {
            let radix = base.filter(|&base| base > 0).map(radix).transpose()?;
            match leading_integer(machine, machine.read(string.text().bytes)?, radix)? {
                (number, true) => Ok(number),
                _ => Err(invalid(machine, "Integer", object)),
            }
        }
        _ if base.is_some() => Err(Class::ArgumentError.with("base specified for non string value")),
        Object::Time(time) => Ok(time.get().time.seconds().into()),
        Object::IpAddr(address) => machine.integer(&address.bits().into()),
        _ if object.coerced().is_number() => machine.truncate(object.coerced()),
        _ => Err(cannot_convert(object, Class::Integer)),
    }
}

/// `Float(object)`
pub(super) fn float<'a>(machine: &Machine<'a>, object: Object<'a>) -> Outcome<f64> {
    let text = match object {
        Object::Str(string) => trimmed(machine.read(string.text().bytes)?),
        Object::Time(time) => return Ok(time.get().instant().to_f()),
        Object::EventTime(time) => return Ok(super::time::event_time_to_f(time)),
        _ => return object.float().map_err(|_| cannot_convert(object, Class::Float)),
    };
    let is_digit_at = |at: usize| text.get(at).is_some_and(u8::is_ascii_digit);
    let is_well_placed = |(at, byte): (usize, &u8)| match byte {
        b'_' => at > 0 && is_digit_at(at - 1) && is_digit_at(at + 1),
        b'.' => is_digit_at(at + 1),
        _ => byte.is_ascii_digit() || b"+-eE".contains(byte),
    };
    if text.iter().enumerate().all(is_well_placed)
        && String::from_utf8_lossy(text).replace('_', "").parse::<f64>().is_ok()
    {
        return Ok(to_f(text));
    }
    if let [b'0', b'x' | b'X', ..] = split_sign(text).1
        && let (number, true) = leading_integer(machine, text, Some(16))?
    {
        return number.float();
    }
    Err(invalid(machine, "Float", object))
}

/// `Rational(object)`
fn rational<'a>(machine: &Machine<'a>, object: Object<'a>) -> Outcome<Object<'a>> {
    machine.rational(&match object {
        Object::Str(string) => match leading_fraction(machine.read(string.text().bytes)?)? {
            (number, true) => number,
            _ => return Err(invalid(machine, "convert", object)),
        },
        Object::Time(time) => time.get().instant().to_r(),
        Object::EventTime(time) => Instant::from(time).to_r(),
        _ if object.is_number() => machine.exact(object)?,
        _ => return Err(cannot_convert(object, Class::Rational)),
    })
}
