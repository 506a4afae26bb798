//! Strings and symbols: predicates, slices and conversions.

use std::ops::Range;

use super::conversion::{leading_fraction, leading_integer, radix};
use super::encoding::code_point;
use super::format::{check_format, format};
use super::successor::successor;
use super::{Call, MANY, Table, methods, row};
use crate::event::position;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::text::to_f;

pub(super) const METHODS: Table = methods(
    &[Class::String],
    &[
        row("+", 1..=1, |call| {
            let parts = [call.this.text()?, call.argument(0).text()?];
            let append = |out: &mut _| parts.iter().try_for_each(|&part| call.machine.append_text(out, part));
            call.give(call.machine.build_text(parts[0].encoding, append)?)
        }),
        row("*", 1..=1, |call| {
            let text = call.this.text()?;
            let count = call.argument(0).count()?;
            call.machine.spend(text.bytes.len().saturating_mul(count))?;
            call.give(call.machine.copy(text.with(&text.bytes.repeat(count)))?)
        }),
        row("%", 1..=1, |call| match call.argument(0) {
            Object::Array(list) => format(call.machine, call.text()?, list.items(call.machine)?),
            _ => format(call.machine, call.text()?, call.arguments),
        })
        .checked_at_load(|template, _| check_format(template)),
        row("+@", 0..=0, |call| if call.this.is_frozen() { call.give(call.this.text()?) } else { Ok(call.this) }),
        row("-@", 0..=0, |call| call.give(call.this.text()?).map(Object::frozen)),
        row("bytesize", 0..=0, |call| Ok(call.this.string()?.len().into())),
        row("empty?", 0..=0, |call| Ok((call.this.string()?.len() == 0).into())),
        row("byteslice", 1..=2, |call| {
            let text = call.this.text()?;
            call.give(part_range(call.arguments, text.bytes.len())?.map(|range| text.part(range)))
        }),
        row("include?", 1..=1, |call| Ok(call.machine.contains(call.text()?, call.argument(0).text()?)?.into())),
        row("index", 1..=2, index),
        row("rindex", 1..=1, |call| {
            Ok(call.machine.last_occurrence(call.argument(0), call.text()?)?.map(|found| found.position()).into())
        }),
        row("chars", 0..=0, |call| {
            let text = call.any_text()?;
            call.machine.array(text.characters().map(|character| text.with(character)))
        }),
        row("bytes", 0..=0, |call| {
            call.machine.array(call.any_text()?.bytes.iter().map(|&byte| Object::Int(byte.into())))
        }),
        row("sum", 0..=1, |call| {
            let sum: i128 = call.any_text()?.bytes.iter().copied().map(i128::from).sum();
            let bits = call.optional(0).map_or(Ok(16), Object::int)?;
            Ok(Object::Int(if (1..64).contains(&bits) { sum % (1 << bits) } else { sum }))
        })
        .may_take_block(),
        row("lines each_line", 0..=1, |call| lines(call, call.text()?, call.optional(0))).with_options("chomp"),
        row("chr", 0..=0, |call| {
            call.any_text().and_then(|text| call.give(text.part(..text.offset_of(1).unwrap_or(0))))
        }),
        row("ord", 0..=0, |call| {
            let text = call.this.text()?;
            let first = text.characters().next().ok_or_else(|| Class::ArgumentError.with("empty string"))?;
            Ok(i64::from(code_point(text.with(first))?).into())
        }),
        row("to_i", 0..=0, |call| Ok(leading_integer(call.machine, call.text()?.bytes, Some(10))?.0)),
        row("to_i", 1..=1, |call| {
            let radix = call.argument(0).int().and_then(|base| (base != 0).then(|| radix(base)).transpose())?;
            Ok(leading_integer(call.machine, call.text()?.bytes, radix)?.0)
        }),
        row("hex", 0..=0, |call| Ok(leading_integer(call.machine, call.text()?.bytes, Some(16))?.0)),
        row("oct", 0..=0, |call| {
            let text = call.text()?.bytes;
            // A leading zero means octal anyway, unless it starts a prefix such as `0x`, which counts.
            let has_zero = text.iter().find(|byte| byte.is_ascii_digit()) == Some(&b'0');
            Ok(leading_integer(call.machine, text, (!has_zero).then_some(8))?.0)
        }),
        row("to_f", 0..=0, |call| Ok(to_f(call.text()?.bytes).into())),
        row("to_r", 0..=0, |call| call.machine.rational(&leading_fraction(call.text()?.bytes)?.0)),
        row("to_str", 0..=0, |call| Ok(call.this)),
    ],
);

/// The methods that symbols have too.
pub(super) const SYMBOL_METHODS: Table = methods(
    &[Class::String, Class::Symbol],
    &[
        row("[] slice", 1..=2, |call| {
            let text = call.any_text()?;
            call.give(selection(call, call.arguments)?.map(|range| text.part(range)))
        }),
        row("length size", 0..=0, |call| Ok(call.any_text()?.length().into())),
        row("empty?", 0..=0, |call| Ok(call.text()?.bytes.is_empty().into())),
        row("start_with?", 0..=MANY, |call| {
            any_argument(call, |text, prefix| match prefix {
                Object::Regex(_) => {
                    let found = call.machine.search(prefix, text, 0)?.filter(|found| found.start == 0);
                    call.machine.last_match.set(found.map(Object::Match).into());
                    Ok(found.is_some())
                }
                _ => Ok(without_prefix(text, prefix.text()?)?.is_some()),
            })
        }),
        row("end_with?", 0..=MANY, |call| {
            any_argument(call, |text, suffix| Ok(without_suffix(text, suffix.text()?)?.is_some()))
        }),
        row("succ next", 0..=0, |call| call.like_this(successor(call.machine, call.text()?)?)),
        row("to_sym intern", 0..=0, |call| call.machine.for_record(call.text()?).map(Object::Symbol)),
    ],
);

impl<'a> Call<'a> {
    /// The receiver's text. The budget is charged for one pass over it.
    #[inline]
    pub(super) fn any_text(&self) -> Outcome<Encoded<'a>> {
        let text = self.machine.to_s(self.this)?;
        self.machine.read(text.bytes).map(|_| text)
    }

    /// Like `any_text`, for a method that looks for ASCII bytes.
    #[inline]
    pub(super) fn text(&self) -> Outcome<Encoded<'a>> {
        let text = self.any_text()?;
        if text.encoding.is_ascii_compatible() {
            Ok(text)
        } else {
            Err(Fault::Limit("convert the text to UTF-8 first"))
        }
    }

    /// A symbol if the receiver is one, and otherwise a string.
    pub(super) fn like_this(&self, text: Encoded<'a>) -> Outcome<Object<'a>> {
        if let Object::Symbol(_) = self.this { Ok(Object::Symbol(text.bytes)) } else { self.give(text) }
    }
}

pub(super) fn without_prefix<'a>(text: Encoded<'a>, prefix: Encoded<'_>) -> Outcome<Option<Encoded<'a>>> {
    text.joint_encoding(prefix)?;
    let rest = text.bytes.strip_prefix(prefix.bytes).filter(|_| text.is_boundary(prefix.bytes.len()));
    Ok(rest.map(|rest| text.with(rest)))
}

pub(super) fn without_suffix<'a>(text: Encoded<'a>, suffix: Encoded<'_>) -> Outcome<Option<Encoded<'a>>> {
    text.joint_encoding(suffix)?;
    Ok(text.bytes.strip_suffix(suffix.bytes).filter(|rest| text.is_boundary(rest.len())).map(|rest| text.with(rest)))
}

/// What a start and a count, or a range, select from `length` items.
pub(super) fn slice_range(arguments: &[Object<'_>], length: usize) -> Outcome<Option<Range<usize>>> {
    let (start, end) = match *arguments {
        [Object::Range(range)] => {
            let start = range.start.non_nil().map_or(Ok(0), Object::int)?;
            let last =
                range.end.non_nil().map(Object::int).transpose()?.map_or(Some(length), |last| position(last, length));
            (position(start, length), Some(last.map_or(0, |last| last + usize::from(!range.is_exclusive))))
        }
        [start, count] => {
            let start = position(start.int()?, length);
            (start, start.zip(usize::try_from(count.int()?).ok()).map(|(start, count)| start + count))
        }
        _ => return Err(Class::TypeError.with("expected a start and a count, or a Range")),
    };
    Ok(start.filter(|&start| start <= length).zip(end).map(|(start, end)| start..end.clamp(start, length)))
}

/// Like `slice_range`, but a single index also selects one item.
pub(super) fn part_range(arguments: &[Object<'_>], length: usize) -> Outcome<Option<Range<usize>>> {
    match *arguments {
        [Object::Range(_)] | [_, _] => slice_range(arguments, length),
        _ => Ok(position(arguments[0].int()?, length).filter(|&at| at < length).map(|at| at..at + 1)),
    }
}

/// The bytes of the receiver that the arguments of `[]` select.
pub(super) fn selection<'a>(call: &Call<'a>, arguments: &[Object<'a>]) -> Outcome<Option<Range<usize>>> {
    let text = call.any_text()?;
    match *arguments {
        [part @ Object::Str(_)] => Ok(call.machine.search(part, text, 0)?.map(|found| found.start..found.end)),
        [regex @ Object::Regex(_), ..] => match call.machine.search(regex, text, 0)? {
            // Counting from the end does not reach the whole match.
            Some(found) if matches!(arguments, [_, Object::Int(group)] if *group < -(found.numbered.len() as i128)) => {
                Ok(None)
            }
            Some(found) => found.group_range(arguments.get(1).copied().unwrap_or(Object::Int(0))),
            None => Ok(None),
        },
        _ => {
            let in_bytes = |range: Range<usize>| Some(text.offset_of(range.start)?..text.offset_of(range.end)?);
            Ok(part_range(arguments, text.length())?.and_then(in_bytes))
        }
    }
}

fn index<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    let from = call.optional(1).map_or(Ok(0), Object::int)?;
    let Some(start) = position(from, text.length()).and_then(|from| text.offset_of(from)) else {
        return Ok(Object::Nil);
    };
    Ok(call.machine.search(call.argument(0), text, start)?.map(|found| found.position()).into())
}

fn any_argument<'a>(call: &Call<'a>, holds: impl Fn(Encoded<'a>, Object<'a>) -> Outcome<bool>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    call.arguments.iter().try_fold(false, |found, &argument| Ok(found || holds(text, argument)?)).map(Object::Bool)
}

/// An empty separator means paragraphs, and nil means the whole text.
pub(super) fn lines<'a>(call: &Call<'a>, text: Encoded<'a>, separator: Option<Object<'a>>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let chomps = call.option("chomp").is_some_and(Object::is_truthy);
    let separator = match separator {
        None => b"\n",
        Some(Object::Nil) => return machine.array([text]),
        Some(separator) => text.joint_encoding(separator.text()?).and(separator.bytes())?,
    };
    let wanted = machine.object(text.with(if separator.is_empty() { b"\n\n" } else { separator }));
    let lines = machine.new_list(None);
    let mut done = 0;
    for found in machine.matches(wanted, text, MANY)? {
        if found.start < done {
            continue;
        }
        let has_return = separator == b"\n" && text.bytes[done..found.start].ends_with(b"\r");
        let end = if chomps { found.start - usize::from(has_return) } else { found.end };
        lines.push(machine, machine.object(text.part(done..end)))?;
        done = found.end;
        while separator.is_empty() && text.bytes.get(done) == Some(&b'\n') {
            done += 1;
        }
    }
    if done < text.bytes.len() {
        lines.push(machine, machine.object(text.part(done..)))?;
    }
    Ok(Object::Array(lines))
}
