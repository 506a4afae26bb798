//! The methods that replace, collect or split at what a regex or a string finds.

use super::search::MatchData;
use super::{Call, MANY, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::{Encoded, StringBuilder};
use crate::text::convert::{is_space, skip_spaces};

pub(super) const METHODS: Table = methods(
    &[Class::String, Class::Symbol],
    &[
        row("sub", 2..=2, |call| substituted(call, 1)),
        row("sub", 1..=1, |call| substituted(call, 1)).needs_block(),
        row("gsub", 2..=2, |call| substituted(call, MANY)),
        row("gsub", 1..=1, |call| substituted(call, MANY)).needs_block(),
        row("scan", 1..=1, scan).may_take_block(),
        row("split", 0..=2, split),
        row("partition", 1..=1, |call| {
            let text = call.text()?;
            let found = call.machine.search(call.argument(0), text, 0)?;
            call.machine.array(found.map_or([text, text.part(..0), text.part(..0)], three_parts))
        }),
        row("rpartition", 1..=1, |call| {
            let text = call.text()?;
            let found = call.machine.last_occurrence(call.argument(0), text)?;
            call.machine.array(found.map_or([text.part(..0), text.part(..0), text], three_parts))
        }),
    ],
);

fn three_parts<'a>(found: &MatchData<'a>) -> [Encoded<'a>; 3] {
    [found.before(), found.whole(), found.after()]
}

fn substituted<'a>(call: &Call<'a>, most: usize) -> Outcome<Object<'a>> {
    call.give(substitute(call, most)?.unwrap_or(call.machine.to_s(call.this)?))
}

/// Replaces up to `most` matches. `None` if there is no match.
pub(super) fn substitute<'a>(call: &Call<'a>, most: usize) -> Outcome<Option<Encoded<'a>>> {
    let machine = call.machine;
    let text = call.text()?;
    if let Some(replacement) = call.optional(1).filter(|replacement| !matches!(replacement, Object::Hash(_))) {
        replacement.string()?;
    }
    let matches = machine.matches(call.argument(0), text, most)?;
    let last_match = matches.last().copied().map(Object::Match).into();
    let replace = |out: &mut StringBuilder| {
        let mut done = 0;
        for &found in matches {
            machine.append_text(out, text.part(done..found.start.max(done)))?;
            machine.last_match.set(Object::Match(found));
            match call.optional(1) {
                None => machine.write_to_s(call.block(&[machine.object(found.whole())])?, out)?,
                Some(Object::Hash(dict)) => {
                    machine.write_to_s(dict.get_or_default(machine, machine.object(found.whole()))?, out)?
                }
                Some(replacement) => expand(machine, replacement.text()?, found, out)?,
            }
            done = found.end;
        }
        machine.append_text(out, text.part(done..))
    };
    let replaced = (!matches.is_empty()).then(|| machine.build_text(text.encoding, replace)).transpose();
    machine.last_match.set(last_match);
    replaced
}

/// Appends a replacement, in which a backslash refers to a part of the match.
fn expand<'a>(
    machine: &Machine<'a>,
    mut rest: Encoded<'a>,
    found: &MatchData<'a>,
    out: &mut StringBuilder,
) -> Outcome<()> {
    while let Some(at) = memchr::memchr_iter(b'\\', rest.bytes).find(|&at| rest.is_boundary(at)) {
        machine.append_text(out, rest.part(..at))?;
        let (part, used) = match rest.bytes[at + 1..] {
            [b'0' | b'&', ..] => (Some(found.whole()), 1),
            [b'1'..=b'9', ..] if !found.named.is_empty() => (None, 1),
            [digit @ b'1'..=b'9', ..] => (found.group(i64::from(digit - b'0').into())?, 1),
            [b'+', ..] => (found.captures().flatten().last(), 1),
            [b'`', ..] => (Some(found.before()), 1),
            [b'\'', ..] => (Some(found.after()), 1),
            [b'k', b'<', ref name @ ..] => {
                let end = memchr::memchr(b'>', name).ok_or_else(|| Fault::raised("invalid group name reference"))?;
                (found.group(Object::Symbol(&name[..end]))?, end + 3)
            }
            ref other => (Some(rest.with(b"\\")), usize::from(other.starts_with(b"\\"))),
        };
        part.into_iter().try_for_each(|part| machine.append_text(out, part))?;
        rest = rest.part(at + 1 + used..);
    }
    machine.append_text(out, rest)
}

fn scan<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let matches = machine.matches(call.argument(0), call.text()?, MANY)?;
    let items = machine.try_array(matches.iter().map(|&found| {
        machine.last_match.set(Object::Match(found));
        call.block(&[if found.numbered.is_empty() {
            machine.object(found.whole())
        } else {
            machine.array(found.captures())?
        }])
    }))?;
    machine.last_match.set(matches.last().copied().map(Object::Match).into());
    Ok(if call.has_block() { call.this } else { items })
}

fn split<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let text = call.text()?;
    let limit = call.optional(1).map_or(Ok(0), Object::int)?;
    let max_splits = if limit > 0 { limit as usize - 1 } else { MANY };
    let list = machine.new_list(None);
    let push = |part: &'a [u8]| list.push(machine, machine.object(text.with(part)));
    let mut rest = text.bytes;
    let separator = call.argument(0);
    let literal = match separator {
        _ if max_splits == 0 => None,
        Object::Regex(_) => None,
        Object::Nil => Some(&b" "[..]),
        _ => Some(separator.bytes()?),
    };
    match literal {
        _ if rest.is_empty() => return Ok(Object::Array(list)),
        _ if max_splits == 0 => {}
        Some(b" ") => {
            rest = skip_spaces(rest);
            while let Some(end) = rest.iter().position(|&byte| is_space(byte)).filter(|_| list.len() < max_splits) {
                push(&rest[..end])?;
                rest = skip_spaces(&rest[end..]);
            }
        }
        Some(b"") => {
            for character in text.characters().take(max_splits) {
                push(character)?;
                rest = &rest[character.len()..];
            }
        }
        _ => {
            let mut done = 0;
            let mut cuts = 0;
            for found in machine.matches(separator, text, max_splits.saturating_mul(2))? {
                // An empty match does not produce an empty field.
                if cuts < max_splits && found.end > done {
                    push(&text.bytes[done..found.start.max(done)])?;
                    found.captures().flatten().try_for_each(|group| push(group.bytes))?;
                    done = found.end;
                    cuts += 1;
                }
            }
            rest = &text.bytes[done..];
        }
    }
    push(rest)?;
    let mut fields = list.open(machine)?;
    while limit == 0 && matches!(fields.last(), Some(Object::Str(field)) if field.len() == 0) {
        fields.pop();
    }
    Ok(Object::Array(list))
}
