//! The methods that trim, pad or reverse a string.

use super::string::{without_prefix, without_suffix};
use super::{Call, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::text::convert::is_blank;

pub(super) const METHODS: Table = methods(
    &[Class::String],
    &[
        row("strip", 0..=0, |call| call.give(strip(call)?)),
        row("lstrip", 0..=0, |call| call.give(lstrip(call)?)),
        row("rstrip", 0..=0, |call| call.give(rstrip(call)?)),
        row("chomp", 0..=1, |call| call.give(chomp(call)?)),
        row("chop", 0..=0, |call| call.give(chop(call)?)),
        row("delete_prefix", 1..=1, |call| call.give(delete_prefix(call)?)),
        row("delete_suffix", 1..=1, |call| call.give(delete_suffix(call)?)),
        row("ljust", 1..=2, |call| justify(call, |_| 0)),
        row("rjust", 1..=2, |call| justify(call, |missing| missing)),
        row("center", 1..=2, |call| justify(call, |missing| missing / 2)),
        row("reverse", 0..=0, |call| call.give(reverse(call)?)),
    ],
);

pub(super) fn strip<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    call.text().map(|text| text.with(crate::text::strip(text.bytes)))
}

pub(super) fn lstrip<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    call.text().map(|text| text.part(text.bytes.iter().take_while(is_blank).count()..))
}

pub(super) fn rstrip<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    call.text().map(|text| text.part(..text.bytes.len() - text.bytes.iter().rev().take_while(is_blank).count()))
}

pub(super) fn chomp<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    let suffix = match call.optional(0) {
        None => Encoded::utf8(b"\n"),
        Some(Object::Nil) => return Ok(text),
        Some(suffix) => suffix.text()?,
    };
    match (suffix.bytes, text.bytes) {
        (b"\n", [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n' | b'\r']) => Ok(text.with(rest)),
        (b"", mut bytes) => {
            while let [rest @ .., b'\r', b'\n'] | [rest @ .., b'\n'] = bytes {
                bytes = rest;
            }
            Ok(text.with(bytes))
        }
        _ => Ok(without_suffix(text, suffix)?.unwrap_or(text)),
    }
}

pub(super) fn chop<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    let last = if text.bytes.ends_with(b"\r\n") { 2 } else { text.characters().last().map_or(0, <[u8]>::len) };
    Ok(text.part(..text.bytes.len() - last))
}

pub(super) fn delete_prefix<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    Ok(without_prefix(text, call.argument(0).text()?)?.unwrap_or(text))
}

pub(super) fn delete_suffix<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.text()?;
    Ok(without_suffix(text, call.argument(0).text()?)?.unwrap_or(text))
}

pub(super) fn reverse<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.any_text()?;
    call.machine.spend(text.bytes.len())?;
    let reversed = call.machine.arena.alloc_slice_copy(text.bytes);
    let mut end = reversed.len();
    for character in text.characters() {
        reversed[end - character.len()..end].copy_from_slice(character);
        end -= character.len();
    }
    Ok(text.with(reversed))
}

/// `before` says how many of the missing characters go before the text.
fn justify<'a>(call: &Call<'a>, before: fn(usize) -> usize) -> Outcome<Object<'a>> {
    let text = call.text()?;
    let width = usize::try_from(call.argument(0).int()?).unwrap_or(0);
    let filler = call.optional(1).map_or(Ok(text.with(b" ")), Object::text)?;
    let encoding = text.joint_encoding(filler)?;
    if filler.bytes.is_empty() {
        return Err(Class::ArgumentError.with("zero width padding"));
    }
    let missing = width.saturating_sub(text.length());
    call.machine.spend(missing.saturating_mul(4))?;
    let fill = |count| std::iter::repeat(filler).flat_map(Encoded::characters).take(count).flatten();
    call.give(call.machine.build_text(encoding, |out| {
        out.extend(fill(before(missing)).chain(text.bytes).chain(fill(missing - before(missing))));
        Ok(())
    })?)
}
