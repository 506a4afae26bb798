//! Strings and symbols: predicates, slices and conversions. Each byte that is not UTF-8 counts as a character.

use std::ops::Range;

use memchr::memmem;

use super::format::format;
use super::number::{leading_integer, radix};
use super::{Call, MANY, Table, row};
use crate::event::position;
use crate::ruby::expression::machine::{Fault, Outcome};
use crate::ruby::expression::object::Object;
use crate::text::{to_f, to_wide_i};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Str(_)),
    rows: &[
        // `rescue => e` binds the message instead of an exception object.
        row("message", 0..=0, |call| Ok(call.this)),
        row("+", 1..=1, |call| {
            let parts = [call.text()?, call.argument(0).text()?];
            call.machine.build(|out| parts.iter().try_for_each(|part| call.machine.append(out, part)))
        }),
        row("*", 1..=1, |call| {
            let text = call.text()?;
            let count = call.argument(0).count()?;
            call.machine.spend(text.len().saturating_mul(count))?;
            call.machine.string(text.repeat(count))
        }),
        row("%", 1..=1, |call| match call.argument(0) {
            Object::Array(list) => format(call.machine, call.text()?, list.items(call.machine)?),
            _ => format(call.machine, call.text()?, call.arguments),
        }),
        row("bytesize", 0..=0, |call| Ok(call.this.text()?.len().into())),
        row("byteslice", 1..=2, |call| {
            let text = call.this.text()?;
            Ok(part_range(call.arguments, text.len())?.map(|range| &text[range]).into())
        }),
        row("include?", 1..=1, |call| Ok(memmem::find(call.text()?, call.argument(0).text()?).is_some().into())),
        row("index", 1..=2, index),
        row("rindex", 1..=1, |call| {
            let text = call.text()?;
            Ok(call.machine.last_occurrence(call.argument(0), text)?.map(|found| length(&text[..found.start])).into())
        }),
        row("chars", 0..=0, |call| call.machine.array(characters(call.text()?))),
        row("bytes", 0..=0, |call| call.machine.array(call.text()?.iter().map(|&byte| i64::from(byte)))),
        row("lines each_line", 0..=1, lines),
        row("chr", 0..=0, |call| Ok(characters(call.text()?).next().unwrap_or_default().into())),
        row("ord", 0..=0, |call| {
            let first = Object::Str(characters(call.text()?).next().unwrap_or_default()).utf8()?.chars().next();
            first.map(|first| Object::Int(u32::from(first).into())).ok_or_else(|| Fault::raised("empty string"))
        }),
        row("ascii_only?", 0..=0, |call| Ok(call.text()?.is_ascii().into())),
        row("valid_encoding?", 0..=0, |call| Ok(str::from_utf8(call.text()?).is_ok().into())),
        row("to_i", 0..=0, |call| Ok(Object::Int(to_wide_i(call.text()?)))),
        row("to_i", 1..=1, |call| Ok(Object::Int(leading_integer(call.text()?, Some(radix(call.argument(0))?))?.0))),
        row("hex", 0..=0, |call| Ok(Object::Int(leading_integer(call.text()?, Some(16))?.0))),
        row("oct", 0..=0, |call| {
            let text = call.text()?;
            // A leading zero means octal anyway, unless it starts a prefix such as `0x`, which counts.
            let has_zero = text.iter().find(|byte| byte.is_ascii_digit()) == Some(&b'0');
            Ok(Object::Int(leading_integer(text, (!has_zero).then_some(8))?.0))
        }),
        row("to_f", 0..=0, |call| Ok(to_f(call.text()?).into())),
        row("to_str", 0..=0, |call| Ok(call.this)),
    ],
};

/// The methods that symbols have too.
pub(super) const SYMBOL_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Str(_) | Object::Symbol(_)),
    rows: &[
        row("[] slice", 1..=2, slice),
        row("length size", 0..=0, |call| Ok(length(call.text()?).into())),
        row("empty?", 0..=0, |call| Ok(call.text()?.is_empty().into())),
        row("start_with?", 0..=MANY, |call| {
            any_argument(call, |text, prefix| match prefix {
                Object::Regex(_) => Ok(call.machine.search(prefix, text, 0)?.is_some_and(|found| found.start == 0)),
                _ => Ok(text.starts_with(prefix.text()?)),
            })
        }),
        row("end_with?", 0..=MANY, |call| any_argument(call, |text, suffix| Ok(text.ends_with(suffix.text()?)))),
        row("to_sym intern", 0..=0, |call| call.text().map(Object::Symbol)),
    ],
};

impl<'a> Call<'a> {
    /// The receiver's text. The budget is charged for one pass over it.
    #[inline]
    pub(super) fn text(&self) -> Outcome<&'a [u8]> {
        self.machine.read(self.machine.to_s(self.this)?)
    }
}

/// The length in bytes of the first character, and 1 at the end of the text.
pub(super) fn first_length(text: &[u8]) -> usize {
    let claimed = text.first().map_or(0, |byte| byte.leading_ones() as usize);
    if claimed > 1 && text.get(..claimed).is_some_and(|first| str::from_utf8(first).is_ok()) { claimed } else { 1 }
}

pub(super) fn characters(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || text.split_off(..first_length(text)))
}

pub(super) fn length(text: &[u8]) -> usize {
    if text.is_ascii() { text.len() } else { characters(text).count() }
}

/// The byte offset after the first `count` characters.
pub(super) fn byte_offset(text: &[u8], count: usize) -> Option<usize> {
    if text.get(..count)?.is_ascii() {
        return Some(count);
    }
    (0..count).try_fold(0, |at, _| (at < text.len()).then(|| at + first_length(&text[at..])))
}

/// What a start and a count, or a range, select from `length` items.
pub(super) fn slice_range(arguments: &[Object<'_>], length: usize) -> Outcome<Option<Range<usize>>> {
    let (start, end) = match *arguments {
        [Object::Range(span)] => {
            let start = if span.start.is_nil() { Some(0) } else { position(span.start.int()?, length) };
            let last = if span.end.is_nil() { Some(length) } else { position(span.end.int()?, length) };
            (start, Some(last.map_or(0, |last| last + usize::from(!span.is_exclusive))))
        }
        [start, count] => {
            let start = position(start.int()?, length);
            (start, start.zip(usize::try_from(count.int()?).ok()).map(|(start, count)| start + count))
        }
        _ => return Err(Fault::raised("expected a start and a count, or a Range")),
    };
    Ok(start.filter(|&start| start <= length).zip(end).map(|(start, end)| start..end.clamp(start, length)))
}

/// Like `slice_range`, but a single index also selects one item.
fn part_range(arguments: &[Object<'_>], length: usize) -> Outcome<Option<Range<usize>>> {
    match *arguments {
        [Object::Range(_)] | [_, _] => slice_range(arguments, length),
        _ => Ok(position(arguments[0].int()?, length).filter(|&at| at < length).map(|at| at..at + 1)),
    }
}

fn slice<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    match *call.arguments {
        [Object::Str(part)] => Ok(memmem::find(text, part).map(|_| part).into()),
        [regex @ Object::Regex(_), ..] => match call.machine.search(regex, text, 0)? {
            Some(found) => found.group(call.optional(1).unwrap_or(Object::Int(0))),
            None => Ok(Object::Nil),
        },
        _ => {
            let in_bytes =
                |range: Range<usize>| text.get(byte_offset(text, range.start)?..byte_offset(text, range.end)?);
            Ok(part_range(call.arguments, length(text))?.and_then(in_bytes).into())
        }
    }
}

fn index<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    let from = call.optional(1).map_or(Ok(0), Object::int)?;
    let Some(start) = position(from, length(text)).and_then(|from| byte_offset(text, from)) else {
        return Ok(Object::Nil);
    };
    Ok(call.machine.search(call.argument(0), text, start)?.map(|found| length(&text[..found.start])).into())
}

fn any_argument<'a>(call: &Call<'a>, holds: impl Fn(&'a [u8], Object<'a>) -> Outcome<bool>) -> Outcome<Object<'a>> {
    let text = call.text()?;
    call.arguments.iter().try_fold(false, |found, &argument| Ok(found || holds(text, argument)?)).map(Object::Bool)
}

fn lines<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let chomps = match call.optional(0) {
        Some(options) => options.dict()?.get(call.machine, Object::Symbol(b"chomp"))?.is_some_and(Object::is_truthy),
        None => false,
    };
    call.machine.array(call.text()?.split_inclusive(|&byte| byte == b'\n').map(|line| match line {
        [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n'] if chomps => rest,
        _ => line,
    }))
}
