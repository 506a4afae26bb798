//! `format`, `sprintf` and `String#%`.

use nom::branch::alt;
use nom::bytes::complete::{take_till, take_while};
use nom::character::complete::{anychar, char, usize as decimal};
use nom::combinator::{opt, success, value};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::number::{digits, float, integer};
use super::string::{byte_offset, length};
use crate::ruby::expression::machine::{Fault, Machine, Outcome};
use crate::ruby::expression::object::Object;

/// Rust formats with no more than 65,535 places.
const MAX_PRECISION: usize = 1000;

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

pub(super) fn format<'a>(machine: &'a Machine<'a>, template: &'a [u8], values: &[Object<'a>]) -> Outcome<Object<'a>> {
    let mut taken = 0;
    let mut take = |position: Option<usize>| {
        taken += usize::from(position.is_none());
        values.get(position.unwrap_or(taken).wrapping_sub(1)).copied().ok_or_else(|| Fault::raised("too few arguments"))
    };
    machine.build(|out| {
        let mut rest = template;
        while let Some(at) = memchr::memchr(b'%', rest) {
            machine.append(out, &rest[..at])?;
            let (after, directive) = directive(&rest[at + 1..]).map_err(|_| Fault::raised("incomplete format"))?;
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
                Some(name) => take(Some(1))?
                    .dict()?
                    .get(machine, Object::Symbol(name))?
                    .ok_or_else(|| Fault::Raised(format!("key<{}> not found", String::from_utf8_lossy(name))))?,
                None => take(directive.position)?,
            };
            Conversion { flags: directive.flags, width, precision, letter: directive.letter }
                .write(machine, value, out)?;
        }
        machine.append(out, rest)
    })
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

    fn write<'a>(&self, machine: &Machine<'a>, value: Object<'a>, out: &mut Vec<u8>) -> Outcome<()> {
        let text = match (self.letter, value) {
            ('s', _) => machine.to_s(value)?,
            ('p', _) => machine.build(|out| machine.write_inspect(value, 0, out))?.text()?,
            ('c', Object::Str(text)) => &text[..byte_offset(text, 1).unwrap_or(0)],
            ('c', _) => {
                let character = value.int()?.try_into().ok().and_then(char::from_u32);
                machine.string(character.ok_or_else(|| Fault::raised("invalid character"))?.to_string())?.text()?
            }
            _ if self.precision > Some(MAX_PRECISION) => return Err(Fault::raised("the precision is too large")),
            _ => {
                machine.read(value.text().unwrap_or_default())?;
                let (mut prefix, mut body, mut fill) = self.number(value)?;
                if self.letter.is_ascii_uppercase() && body != "Inf" && body != "NaN" {
                    prefix.make_ascii_uppercase();
                    body.make_ascii_uppercase();
                    fill = fill.map(|fill| fill.to_ascii_uppercase());
                }
                return self.pad(machine, &prefix, body.as_bytes(), fill.filter(|_| self.has(b'0')), out);
            }
        };
        let end = self.precision.and_then(|count| byte_offset(text, count)).unwrap_or(text.len());
        self.pad(machine, "", &text[..end], None, out)
    }

    /// `fill` goes between the prefix and the body. Without it, spaces go around the two.
    fn pad(
        &self,
        machine: &Machine<'_>,
        prefix: &str,
        body: &[u8],
        fill: Option<u8>,
        out: &mut Vec<u8>,
    ) -> Outcome<()> {
        let missing = (self.width.unsigned_abs() as usize).saturating_sub(prefix.len() + length(body));
        machine.spend(missing.saturating_add(body.len()))?;
        let [before, between, after] = match fill {
            _ if self.has(b'-') || self.width < 0 => [0, 0, missing],
            Some(_) => [0, missing, 0],
            None => [missing, 0, 0],
        };
        out.resize(out.len() + before, b' ');
        out.extend(prefix.bytes());
        out.resize(out.len() + between, fill.unwrap_or(b' '));
        out.extend(body);
        out.resize(out.len() + after, b' ');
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
    fn number(&self, value: Object<'_>) -> Outcome<(String, String, Option<u8>)> {
        let (radix, marker) = match self.letter {
            'd' | 'i' | 'u' => (10, ""),
            'x' | 'X' => (16, "0x"),
            'o' => (8, "0"),
            'b' | 'B' => (2, "0b"),
            'f' | 'e' | 'E' | 'g' | 'G' => {
                let number = float(value)?.float()?;
                let sign = self.sign(number.is_sign_negative() && !number.is_nan());
                return Ok((sign.into(), self.decimal(number.abs()), number.is_finite().then_some(b'0')));
            }
            letter => return Err(Fault::Raised(format!("malformed format string - %{}", letter.escape_debug()))),
        };
        let Object::Int(number) = integer(value, None)? else { return Err(value.is_not("an Integer")) };
        let is_complement = number < 0 && radix != 10 && self.sign(false).is_empty();
        let marker = if self.has(b'#') && number != 0 && !(is_complement && radix == 8) { marker } else { "" };
        let (prefix, body, fill) = if is_complement {
            // Two's complement, in which `..` represents the infinite leading ones.
            let flip = |digit: char| char::from_digit(radix - 1 - digit.to_digit(radix)?, radix);
            let ones = flip('0').unwrap_or('1');
            let inverse = digits(!number as u128, radix);
            let body = [ones].into_iter().chain(inverse.trim_start_matches('0').chars().filter_map(flip)).collect();
            (format!("{marker}.."), body, ones)
        } else {
            ([self.sign(number < 0), marker].concat(), digits(number.unsigned_abs(), radix), '0')
        };
        let missing = self.precision.unwrap_or(0).saturating_sub(body.len() + if fill == '0' { 0 } else { 2 });
        Ok((prefix, fill.to_string().repeat(missing) + &body, self.precision.is_none().then_some(fill as u8)))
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
