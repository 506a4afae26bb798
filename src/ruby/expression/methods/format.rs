//! `format`, `sprintf` and `String#%`.

use std::iter::repeat_n;

use nom::branch::alt;
use nom::bytes::complete::{take_till, take_while};
use nom::character::complete::{anychar, char, usize as decimal};
use nom::combinator::{opt, success, value};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};
use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Signed, Zero};

use super::conversion::{float, integer};
use super::encoding::write_code_point;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::{Encoded, StringBuilder};
use crate::ruby::expression::tree::Node;

/// Rust formats with no more than 65,535 places.
const MAX_PRECISION: usize = 1000;
const HEX_FLOAT: &str = "the directive `%a` is not supported";

/// A directive's flags, width, precision and conversion letter.
struct Directive<'t> {
    position: Option<usize>,
    name: Option<&'t [u8]>,
    flags: &'t [u8],
    /// `Some(None)` is `*`, which takes the number from the arguments.
    width: Option<Option<usize>>,
    precision: Option<Option<usize>>,
    letter: char,
}

fn directive(input: &[u8]) -> IResult<&[u8], Directive<'_>, ()> {
    let name = |open, close: u8| delimited(char(open), take_till(move |byte| byte == close), char(close.into()));
    let size = || alt((value(None, char('*')), decimal.map(Some)));
    let (rest, (position, early_name, flags, width, precision, late_name, (braced_name, letter))) = (
        opt(terminated(decimal, char('$'))),
        opt(name('<', b'>')),
        take_while(|byte| b"-+ 0#".contains(&byte)),
        opt(size()),
        opt(preceded(char('.'), alt((size(), success(Some(0)))))),
        opt(name('<', b'>')),
        alt((name('{', b'}').map(|name| (Some(name), 's')), anychar.map(|letter| (None, letter)))),
    )
        .parse(input)?;
    Ok((rest, Directive { position, name: early_name.or(late_name).or(braced_name), flags, width, precision, letter }))
}

pub(super) fn check_format(template: &Node) -> Result<(), String> {
    let Node::Str(template) = template else { return Ok(()) };
    let mut rest = &template[..];
    while let Some((after, found)) = memchr::memchr(b'%', rest).and_then(|at| directive(&rest[at + 1..]).ok()) {
        if found.letter.eq_ignore_ascii_case(&'a') {
            return Err(HEX_FLOAT.into());
        }
        rest = after;
    }
    Ok(())
}

fn malformed(message: impl ToString) -> Fault {
    Class::ArgumentError.with(message)
}

pub(super) fn format<'a>(
    machine: &'a Machine<'a>,
    template: Encoded<'a>,
    values: &[Object<'a>],
) -> Outcome<Object<'a>> {
    let mut taken = 0;
    let mut take = |position: Option<usize>| {
        taken += usize::from(position.is_none());
        values.get(position.unwrap_or(taken).wrapping_sub(1)).copied().ok_or_else(|| malformed("too few arguments"))
    };
    let text = machine.build_text(template.encoding, |out| {
        let mut rest = template.bytes;
        while let Some(at) = memchr::memchr(b'%', rest) {
            machine.append_text(out, template.with(&rest[..at]))?;
            let (after, directive) =
                directive(&rest[at + 1..]).map_err(|_| malformed("incomplete format specifier"))?;
            rest = after;
            if directive.letter == '%' {
                out.push(b'%');
                continue;
            }
            let mut size =
                |size: Option<usize>| size.map_or_else(|| take(None)?.int(), |size| Object::from(size).int());
            let width = directive.width.map(&mut size).transpose()?.unwrap_or(0);
            let precision = directive.precision.map(&mut size).transpose()?.and_then(|size| size.try_into().ok());
            let value = match directive.name {
                Some(name) => {
                    let [Object::Hash(dict)] = values else { return Err(malformed("one hash required")) };
                    let value = dict.get(machine, Object::Symbol(name))?.or(dict.default.get().copied());
                    value.ok_or_else(|| {
                        Class::KeyError.with(format_args!("key<{}> not found", String::from_utf8_lossy(name)))
                    })?
                }
                None => take(directive.position)?,
            };
            Conversion { flags: directive.flags, width, precision, letter: directive.letter }
                .write(machine, value, out)?;
        }
        machine.append_text(out, template.with(rest))
    });
    text.map(|text| machine.object(text))
}

struct Conversion<'t> {
    flags: &'t [u8],
    /// A negative width aligns to the left.
    width: i64,
    precision: Option<usize>,
    letter: char,
}

impl Conversion<'_> {
    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn write<'a>(&self, machine: &Machine<'a>, value: Object<'a>, out: &mut StringBuilder) -> Outcome<()> {
        let text = match (self.letter, value) {
            ('s', _) => machine.to_s(value)?,
            ('p', _) => machine.inspect(value)?,
            ('c', Object::Str(text)) => text.text().part(..text.text().offset_of(1).unwrap_or(0)),
            ('c', _) => {
                let code = value.int()?;
                let write = |text: &mut StringBuilder| {
                    write_code_point(code, out.encoding, text).map_err(|_| malformed("invalid character"))
                };
                machine.build_text(out.encoding, write)?
            }
            ('a' | 'A', _) => return Err(Fault::Limit(HEX_FLOAT)),
            _ if self.precision > Some(MAX_PRECISION) => return Err(Fault::Limit("the precision is too large")),
            _ => {
                let (mut prefix, mut body, mut fill) = self.number(machine, value)?;
                if self.letter.is_ascii_uppercase() && body != "Inf" && body != "NaN" {
                    prefix.make_ascii_uppercase();
                    body.make_ascii_uppercase();
                    fill = fill.map(|fill| fill.to_ascii_uppercase());
                }
                return self.pad(
                    machine,
                    &prefix,
                    Encoded::utf8(body.as_bytes()),
                    fill.filter(|_| self.has(b'0')),
                    out,
                );
            }
        };
        let end = self.precision.and_then(|count| text.offset_of(count)).unwrap_or(text.bytes.len());
        self.pad(machine, "", text.part(..end), None, out)
    }

    /// `fill` goes between the prefix and the body. Without it, spaces go around the two.
    fn pad(
        &self,
        machine: &Machine<'_>,
        prefix: &str,
        body: Encoded<'_>,
        fill: Option<u8>,
        out: &mut StringBuilder,
    ) -> Outcome<()> {
        let missing = (self.width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.length());
        machine.spend(missing)?;
        let [before, between, after] = match fill {
            _ if self.has(b'-') || self.width < 0 => [0, 0, missing],
            Some(_) => [0, missing, 0],
            None => [missing, 0, 0],
        };
        out.extend(repeat_n(b' ', before).chain(prefix.bytes()).chain(repeat_n(fill.unwrap_or(b' '), between)));
        machine.append_text(out, body)?;
        out.extend(repeat_n(b' ', after));
        Ok(())
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        match (is_negative, self.has(b'+'), self.has(b' ')) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        }
    }

    /// The sign and prefix, the digits, and what the `0` flag fills with.
    fn number<'a>(&self, machine: &Machine<'a>, value: Object<'a>) -> Outcome<(String, String, Option<u8>)> {
        let (radix, marker) = match self.letter {
            'd' | 'i' | 'u' => (10, ""),
            'x' | 'X' => (16, "0x"),
            'o' => (8, "0"),
            'b' | 'B' => (2, "0b"),
            'f' if value.is_number() && value.class() != Class::Float => {
                let number = machine.exact(value)?;
                return Ok((self.sign(number.is_negative()).into(), self.exact_decimal(&number.abs()), Some(b'0')));
            }
            'f' | 'e' | 'E' | 'g' | 'G' => {
                let number = float(machine, value)?;
                let sign = self.sign(number.is_sign_negative() && !number.is_nan());
                return Ok((
                    sign.into(),
                    self.with_point(self.decimal(number.abs())),
                    number.is_finite().then_some(b'0'),
                ));
            }
            letter => return Err(malformed(format_args!("malformed format string - %{}", letter.escape_debug()))),
        };
        let number = machine.whole(integer(machine, value, Object::Nil)?)?;
        let is_complement = number.is_negative() && radix != 10 && self.sign(false).is_empty();
        let marker = if self.has(b'#') && !number.is_zero() && !(is_complement && radix == 8) { marker } else { "" };
        let (prefix, body, fill) = if is_complement {
            // Two's complement, in which `..` represents the infinite leading ones.
            let flip = |digit: char| char::from_digit(radix - 1 - digit.to_digit(radix)?, radix);
            let ones = flip('0').unwrap_or('1');
            let inverse = (!number).to_str_radix(radix);
            let body = [ones].into_iter().chain(inverse.trim_start_matches('0').chars().filter_map(flip)).collect();
            (format!("{marker}.."), body, ones)
        } else {
            let digits = if number.is_zero() && self.precision == Some(0) && !(radix == 8 && self.has(b'#')) {
                String::new()
            } else {
                number.magnitude().to_str_radix(radix)
            };
            // An octal number needs no marker if its precision gives it a leading zero.
            let marker = if radix == 8 && self.precision > Some(digits.len()) { "" } else { marker };
            ([self.sign(number.is_negative()), marker].concat(), digits, '0')
        };
        let missing = self.precision.unwrap_or(0).saturating_sub(body.len() + if fill == '0' { 0 } else { 2 });
        Ok((prefix, fill.to_string().repeat(missing) + &body, self.precision.is_none().then_some(fill as u8)))
    }

    /// `%f` of an integer or a rational, which does not go through a float.
    fn exact_decimal(&self, number: &BigRational) -> String {
        let precision = self.precision.unwrap_or(6);
        let scaled = (number * BigInt::from(10).pow(precision as u32)).round().to_integer();
        let mut digits = format!("{scaled:00$}", precision + 1);
        if precision > 0 {
            digits.insert(digits.len() - precision, '.');
        }
        digits
    }

    /// With the flag `#`, a number has a decimal point even if no digit follows it.
    fn with_point(&self, mut digits: String) -> String {
        if self.has(b'#') && !digits.contains('.') && digits.starts_with(|first: char| first.is_ascii_digit()) {
            digits.insert(digits.find('e').unwrap_or(digits.len()), '.');
        }
        digits
    }

    fn decimal(&self, number: f64) -> String {
        if !number.is_finite() {
            return if number.is_nan() { "NaN" } else { "Inf" }.into();
        }
        let precision = self.precision.unwrap_or(6);
        let number = break_tie(number, |exponent| match self.letter {
            'f' => precision as i64 + exponent + 1,
            'e' | 'E' => precision as i64 + 1,
            _ => precision.max(1) as i64,
        });
        let scientific = |places: usize| {
            let text = format!("{number:.places$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            (mantissa.to_owned(), exponent.parse::<i64>().unwrap_or(0))
        };
        let trim = |text: String| {
            let is_kept = self.has(b'#') || !text.contains('.');
            if is_kept { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
        };
        match self.letter {
            'f' => format!("{number:.precision$}"),
            'e' | 'E' => {
                let (mantissa, exponent) = scientific(precision);
                format!("{mantissa}e{exponent:+03}")
            }
            _ => match (precision.max(1) as i64 - 1, scientific(precision.max(1) - 1)) {
                (places, (_, exponent)) if (-4..=places).contains(&exponent) => {
                    trim(format!("{number:.0$}", (places - exponent) as usize))
                }
                (_, (mantissa, exponent)) => format!("{}e{exponent:+03}", trim(mantissa)),
            },
        }
    }
}

/// Ruby rounds a number that is written as a tie, such as 2.675, to the even digit, whichever side its binary value is
/// on. This moves it to that side. `kept` gives the count of significant digits to keep, from the decimal exponent.
fn break_tie(number: f64, kept: impl Fn(i64) -> i64) -> f64 {
    let shortest = format!("{number:e}").replace('.', "");
    let (digits, exponent) = shortest.split_once('e').unwrap_or_default();
    match (digits.as_bytes(), kept(exponent.parse().unwrap_or(0))) {
        ([.., last, b'5'], kept @ ..=14) if kept + 1 == digits.len() as i64 => match last % 2 {
            1 => number.next_up(),
            _ => number.next_down(),
        },
        _ => number,
    }
}
