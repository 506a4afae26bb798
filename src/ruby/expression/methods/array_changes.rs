//! The methods that change an array in place.

use std::ops::Range;

use super::array::{compact, flatten, slice};
use super::enumerable::{items, kept, mapped, unique};
use super::sorting::sorted;
use super::string::{part_range, slice_range};
use super::{Call, MANY, Table, methods, row};
use crate::event::position;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;

pub(super) const METHODS: Table = methods(
    &[Class::Array],
    &[
        row("[]=", 2..=3, store).mutating(),
        row("<<", 1..=1, push).mutating(),
        row("push append", 0..=MANY, push).mutating().taking_a_hash(),
        row("unshift prepend", 0..=MANY, |call| splice(call, 0..0, call.arguments)).mutating().taking_a_hash(),
        row("insert", 2..=2, |call| {
            let at = start(call.argument(0), call.this.list()?.len() + 1)?;
            splice(call, at..at, &call.arguments[1..])
        })
        .mutating(),
        row("concat", 0..=MANY, |call| {
            let lists =
                call.arguments.iter().map(|other| other.list()?.items(call.machine)).collect::<Outcome<Vec<_>>>()?;
            lists.into_iter().try_fold(call.this, |_, arguments| push(&Call { arguments, ..*call }))
        })
        .mutating(),
        row("pop", 0..=0, |call| remove(call, -1)).mutating(),
        row("shift", 0..=0, |call| remove(call, 0)).mutating(),
        row("delete_at", 1..=1, |call| remove(call, call.argument(0).int()?)).mutating(),
        row("slice!", 1..=2, |call| {
            let removed = slice(call)?;
            part_range(call.arguments, call.this.list()?.len())?.map(|range| splice(call, range, &[])).transpose()?;
            Ok(removed)
        })
        .mutating(),
        row("delete", 1..=1, delete).mutating(),
        row("clear", 0..=0, |call| splice(call, 0..MANY, &[])).mutating(),
        row("replace", 1..=1, |call| replace(call, call.argument(0))).mutating(),
        row("reverse!", 0..=0, |call| replace(call, call.machine.array(items(call)?.iter().rev().copied())?))
            .mutating(),
        row("map! collect!", 0..=0, |call| replace(call, mapped(call)?)).needs_block().mutating(),
        row("keep_if", 0..=0, |call| replace(call, kept(call, true)?)).needs_block().mutating(),
        row("delete_if", 0..=0, |call| replace(call, kept(call, false)?)).needs_block().mutating(),
        row("select! filter!", 0..=0, |call| shorten(call, kept(call, true)?)).needs_block().mutating(),
        row("reject!", 0..=0, |call| shorten(call, kept(call, false)?)).needs_block().mutating(),
        row("compact!", 0..=0, |call| shorten(call, compact(call)?)).mutating(),
        row("uniq!", 0..=0, |call| shorten(call, unique(call)?)).may_take_block().mutating(),
        row("sort!", 0..=0, |call| replace(call, sorted(call)?)).may_take_block().mutating(),
        row("flatten!", 0..=0, |call| match items(call)?.iter().any(|item| matches!(item, Object::Array(_))) {
            true => replace(call, flatten(call)?),
            false => Ok(Object::Nil),
        })
        .mutating(),
    ],
);

/// Puts `new` in the place of these items. If they start beyond the end, the array is first filled with nil.
fn splice<'a>(call: &Call<'a>, range: Range<usize>, new: &[Object<'a>]) -> Outcome<Object<'a>> {
    let mut items = call.this.list()?.open(call.machine)?;
    let length = items.len().max(range.start);
    let added = (length - items.len()).saturating_add(new.len());
    call.machine.spend(added.saturating_mul(2 * STEP).saturating_add(length - range.start))?;
    items.resize(length, Object::Nil);
    items.drain(range.start..range.end.min(length));
    items.extend_from_slice(new);
    items[range.start..].rotate_right(new.len());
    Ok(call.this)
}

fn push<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    splice(call, call.this.list()?.len()..MANY, call.arguments)
}

fn start(index: Object<'_>, length: usize) -> Outcome<usize> {
    position(index.int()?, length).ok_or_else(|| Class::IndexError.with("index too small for array"))
}

fn store<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (keys, new) = call.arguments.split_at(call.arguments.len() - 1);
    let list = call.this.list()?;
    let range = match *keys {
        [Object::Range(range)] => {
            let first = range.start.non_nil().map_or(Ok(0), Object::int)?;
            let first =
                position(first, list.len()).ok_or_else(|| Class::RangeError.with("the range is out of range"))?;
            slice_range(keys, list.len())?.unwrap_or(first..first)
        }
        [first, count] => {
            let count = usize::try_from(count.int()?).map_err(|_| Class::IndexError.with("negative length"));
            let first = start(first, list.len())?;
            first..first + count?
        }
        _ => {
            let at = start(keys[0], list.len())?;
            if at >= list.len() {
                splice(call, at..at, new)?;
            }
            list.open(call.machine)?[at] = new[0];
            return Ok(new[0]);
        }
    };
    splice(call, range, if let Object::Array(several) = new[0] { several.items(call.machine)? } else { new })
        .map(|_| new[0])
}

fn remove<'a>(call: &Call<'a>, index: i64) -> Outcome<Object<'a>> {
    let mut items = call.this.list()?.open(call.machine)?;
    let Some(at) = position(index, items.len()).filter(|&at| at < items.len()) else { return Ok(Object::Nil) };
    call.machine.spend(items.len() - at)?;
    Ok(items.remove(at))
}

fn delete<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let rest = call.machine.new_list(None);
    let mut deleted = Object::Nil;
    for &item in items(call)? {
        if call.machine.equal(item, call.argument(0))? { deleted = item } else { rest.push(call.machine, item)? }
    }
    replace(call, Object::Array(rest)).map(|_| deleted)
}

fn replace<'a>(call: &Call<'a>, new: Object<'a>) -> Outcome<Object<'a>> {
    splice(call, 0..MANY, new.list()?.items(call.machine)?)
}

/// Like `replace`, but returns nil if no item was removed.
fn shorten<'a>(call: &Call<'a>, new: Object<'a>) -> Outcome<Object<'a>> {
    if new.list()?.len() == call.this.list()?.len() { Ok(Object::Nil) } else { replace(call, new) }
}
