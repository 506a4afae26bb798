//! The methods that change a string in place.

use std::ops::Range;

use super::encoding::{self, OPTIONS, check_names, write_code_point};
use super::string::selection;
use super::substitution::substitute;
use super::successor::successor;
use super::{Call, MANY, Table, case, char_set, methods, row, text};
use crate::event::position;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::text::Encoding;

pub(super) const METHODS: Table = methods(
    &[Class::String],
    &[
        row("<<", 1..=1, append).mutating(),
        row("concat", 0..=MANY, append).mutating(),
        row("prepend", 0..=MANY, |call| splice(call, 0..0, call.arguments).map(|()| call.this)).mutating(),
        row("insert", 2..=2, insert).mutating(),
        row("[]=", 2..=3, store).mutating(),
        row("slice!", 1..=2, |call| {
            let text = call.this.text()?;
            let Some(range) = selection(call, call.arguments)? else { return Ok(Object::Nil) };
            splice(call, range.clone(), &[])?;
            call.give(text.part(range))
        })
        .mutating(),
        row("replace", 1..=1, |call| set(call, call.argument(0).text()?)).mutating(),
        row("clear", 0..=0, |call| set(call, call.this.text()?.part(..0))).mutating(),
        row("reverse!", 0..=0, |call| set(call, text::reverse(call)?)).mutating(),
        row("succ! next!", 0..=0, |call| set(call, successor(call.machine, call.text()?)?)).mutating(),
        row("scrub!", 0..=1, |call| set(call, encoding::scrub(call)?)).mutating(),
        row("encode!", 0..=2, |call| set(call, encoding::encode(call)?))
            .mutating()
            .with_options(OPTIONS)
            .checked_at_load(check_names),
        row("sub!", 2..=2, |call| set_if_matched(call, 1)).mutating(),
        row("sub!", 1..=1, |call| set_if_matched(call, 1)).needs_block().mutating(),
        row("gsub!", 2..=2, |call| set_if_matched(call, MANY)).mutating(),
        row("gsub!", 1..=1, |call| set_if_matched(call, MANY)).needs_block().mutating(),
        row("strip!", 0..=0, |call| change(call, text::strip(call)?)).mutating(),
        row("lstrip!", 0..=0, |call| change(call, text::lstrip(call)?)).mutating(),
        row("rstrip!", 0..=0, |call| change(call, text::rstrip(call)?)).mutating(),
        row("chomp!", 0..=1, |call| change(call, text::chomp(call)?)).mutating(),
        row("chop!", 0..=0, |call| change(call, text::chop(call)?)).mutating(),
        row("delete_prefix!", 1..=1, |call| change(call, text::delete_prefix(call)?)).mutating(),
        row("delete_suffix!", 1..=1, |call| change(call, text::delete_suffix(call)?)).mutating(),
        row("upcase!", 0..=0, |call| change(call, case::upcase(call)?)).mutating(),
        row("downcase!", 0..=0, |call| change(call, case::downcase(call)?)).mutating(),
        row("capitalize!", 0..=0, |call| change(call, case::capitalize(call)?)).mutating(),
        row("swapcase!", 0..=0, |call| change(call, case::swapcase(call)?)).mutating(),
        row("tr!", 2..=2, |call| {
            let translated = char_set::translate(call)?;
            if char_set::count(call)? == 0 { Ok(Object::Nil) } else { set(call, translated) }
        })
        .mutating(),
        row("delete!", 1..=1, |call| change(call, char_set::translate(call)?)).mutating(),
        row("squeeze!", 0..=1, |call| change(call, char_set::squeeze(call)?)).mutating(),
    ],
);

fn set<'a>(call: &Call<'a>, text: Encoded<'a>) -> Outcome<Object<'a>> {
    call.this.string()?.set(text);
    Ok(call.this)
}

/// Like `set`, but returns nil if the text is the same.
fn change<'a>(call: &Call<'a>, text: Encoded<'a>) -> Outcome<Object<'a>> {
    if text.bytes == call.this.bytes()? { Ok(Object::Nil) } else { set(call, text) }
}

fn set_if_matched<'a>(call: &Call<'a>, most: usize) -> Outcome<Object<'a>> {
    substitute(call, most)?.map_or(Ok(Object::Nil), |text| set(call, text))
}

/// An integer stands for the character with that code.
fn append<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let string = call.this.string()?;
    let text_of = |&argument: &Object<'a>| match argument {
        Object::Int(_) | Object::BigInt(_) => {
            let encoding = Some(string.encoding()).filter(|&own| own != Encoding::US_ASCII).unwrap_or(Encoding::BINARY);
            call.machine.build_text(encoding, |out| write_code_point(argument.int()?, encoding, out))
        }
        _ => argument.text(),
    };
    // The receiver may be among the arguments, so all are read before it changes.
    let texts = call.machine.arena.alloc_slice_try_fill_iter(call.arguments.iter().map(text_of))?;
    texts.iter().try_for_each(|&text| string.append(call.machine, text)).map(|()| call.this)
}

/// Puts the strings in the place of these bytes.
fn splice<'a>(call: &Call<'a>, range: Range<usize>, strings: &[Object<'a>]) -> Outcome<()> {
    let machine = call.machine;
    let text = call.this.text()?;
    let new = machine.build_text(text.encoding, |out| {
        machine.append(out, &text.bytes[..range.start])?;
        for string in strings {
            text.joint_encoding(string.text()?)?;
            machine.append_text(out, string.text()?)?;
        }
        machine.append_text(out, text.part(range.end..))
    })?;
    set(call, new).map(drop)
}

fn insert<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = call.any_text()?;
    let index = call.argument(0).int()?;
    call.argument(1).string()?;
    let at = position(index, text.length() + 1).and_then(|at| text.offset_of(at));
    let at = at.ok_or_else(|| Class::IndexError.with(format_args!("index {index} out of string")))?;
    splice(call, at..at, &call.arguments[1..]).map(|()| call.this)
}

fn store<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (keys, new) = call.arguments.split_at(call.arguments.len() - 1);
    let range = match *keys {
        [Object::Str(_) | Object::Regex(_) | Object::Range(_)] | [_, _] => selection(call, keys)?,
        // Unlike `[]`, this also takes the index after the last character.
        _ => selection(call, &[keys[0], Object::Int(1)])?,
    };
    let error = if let [Object::Range(_)] = keys { Class::RangeError } else { Class::IndexError };
    splice(call, range.ok_or_else(|| error.with("the string has no such part"))?, new).map(|()| new[0])
}
