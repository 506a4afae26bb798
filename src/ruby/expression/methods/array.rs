//! Methods of arrays and ranges. Those that hashes have too are in `enumerable`.

use super::enumerable::{items, kept, mapped, sorted, unique};
use super::hash::or_default;
use super::string::slice_range;
use super::{Call, MANY, Table, row};
use crate::event::position;
use crate::ruby::expression::machine::{Fault, Machine, Outcome, STEP};
use crate::ruby::expression::object::{Object, RubyRange, inside};

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Array(_)),
    rows: &[
        row("[] slice", 1..=2, slice),
        row("at", 1..=1, |call| item(call, call.argument(0))),
        row("dig", 1..=MANY, dig),
        row("fetch", 1..=2, |call| or_default(call, call.this.list()?.get(call.machine, call.argument(0).int()?)?))
            .may_take_block(),
        row("values_at", 0..=MANY, |call| call.machine.try_array(call.arguments.iter().map(|&at| item(call, at)))),
        row("first", 0..=0, |call| item(call, Object::Int(0))),
        row("last", 0..=0, |call| item(call, Object::Int(-1))),
        row("last", 1..=1, |call| {
            let items = items(call)?;
            call.machine.array(items[items.len().saturating_sub(call.argument(0).count()?)..].iter().copied())
        }),
        row("size length", 0..=0, |call| Ok(call.this.list()?.len().into())),
        row("empty?", 0..=0, |call| Ok((call.this.list()?.len() == 0).into())),
        row("join", 0..=1, |call| join(call, call.argument(0))),
        row("reverse", 0..=0, |call| call.machine.array(items(call)?.iter().rev().copied())),
        row("rotate", 0..=1, rotate),
        row("compact", 0..=0, compact),
        row("flatten", 0..=1, flatten),
        row("transpose", 0..=0, transpose),
        row("+", 1..=1, |call| call.machine.array(items(call)?.iter().chain(others(call)?).copied())),
        row("- difference", 1..=1, |call| among_others(call, false)),
        row("& intersection", 1..=1, |call| unique(&Call { this: among_others(call, true)?, ..*call })),
        row("| union", 1..=1, |call| {
            unique(&Call { this: call.machine.array(items(call)?.iter().chain(others(call)?).copied())?, ..*call })
        }),
        row("intersect?", 1..=1, |call| Ok((among_others(call, true)?.list()?.len() > 0).into())),
        row("*", 1..=1, repeat),
        row("[]=", 2..=2, store).mutating(),
        row("<< push append", 1..=MANY, |call| insert(call, call.this.list()?.len(), call.arguments)).mutating(),
        row("unshift prepend", 1..=MANY, |call| insert(call, 0, call.arguments)).mutating(),
        row("concat", 1..=1, |call| insert(call, call.this.list()?.len(), others(call)?)).mutating(),
        row("pop", 0..=0, |call| remove(call, -1)).mutating(),
        row("shift", 0..=0, |call| remove(call, 0)).mutating(),
        row("delete_at", 1..=1, |call| remove(call, call.argument(0).int()?)).mutating(),
        row("delete", 1..=1, delete).mutating(),
        row("clear", 0..=0, |call| replace(call, call.machine.try_array([])?)).mutating(),
        row("map! collect!", 0..=0, |call| replace(call, mapped(call)?)).needs_block().mutating(),
        row("keep_if", 0..=0, |call| replace(call, kept(call, true)?)).needs_block().mutating(),
        row("delete_if", 0..=0, |call| replace(call, kept(call, false)?)).needs_block().mutating(),
        row("select! filter!", 0..=0, |call| shorten(call, kept(call, true)?)).needs_block().mutating(),
        row("reject!", 0..=0, |call| shorten(call, kept(call, false)?)).needs_block().mutating(),
        row("compact!", 0..=0, |call| shorten(call, compact(call)?)).mutating(),
        row("uniq!", 0..=0, |call| shorten(call, unique(call)?)).may_take_block().mutating(),
        row("sort!", 0..=0, |call| replace(call, sorted(call)?)).may_take_block().mutating(),
    ],
};

pub(super) const RANGE_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Range(_)),
    rows: &[
        row("include? member? cover?", 1..=1, |call| {
            call.machine.covers(call.this, call.argument(0)).map(Object::Bool)
        }),
        row("begin first", 0..=0, |call| Ok(span(call.this)?.start)),
        row("end last", 0..=0, |call| Ok(span(call.this)?.end)),
        row("size", 0..=0, |call| Ok(integers(span(call.this)?)?.size_hint().0.into())),
    ],
};

fn span(range: Object<'_>) -> Outcome<&RubyRange<'_>> {
    if let Object::Range(span) = range { Ok(span) } else { Err(range.is_not("a Range")) }
}

pub(super) fn integers(span: &RubyRange<'_>) -> Outcome<std::ops::Range<i128>> {
    let (Object::Int(start), Object::Int(end)) = (span.start, span.end) else {
        return Err(Fault::raised("only a range between two integers can be walked"));
    };
    Ok(start..end.saturating_add((!span.is_exclusive).into()))
}

fn others<'a>(call: &Call<'a>) -> Outcome<&'a [Object<'a>]> {
    call.argument(0).list()?.items(call.machine)
}

fn item<'a>(call: &Call<'a>, at: Object<'a>) -> Outcome<Object<'a>> {
    call.this.list()?.get(call.machine, at.int()?).map(Object::from)
}

fn slice<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    if let [at @ (Object::Int(_) | Object::Float(_))] = call.arguments {
        return item(call, *at);
    }
    let items = items(call)?;
    match slice_range(call.arguments, items.len())? {
        Some(range) => call.machine.array(items[range].iter().copied()),
        None => Ok(Object::Nil),
    }
}

pub(super) fn dig<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.arguments.iter().try_fold(call.this, |container, &key| match container {
        Object::Nil => Ok(Object::Nil),
        Object::Hash(dict) => dict.get(call.machine, key).map(Object::from),
        Object::Array(list) => list.get(call.machine, key.int()?).map(Object::from),
        _ => Err(Fault::Raised(format!("{} does not have #dig method", container.class()))),
    })
}

fn join<'a>(call: &Call<'a>, separator: Object<'a>) -> Outcome<Object<'a>> {
    let separator = if separator.is_nil() { b"" } else { separator.text()? };
    call.machine.build(|out| write_joined(call.machine, call.this, separator, 0, out))
}

fn write_joined<'a>(
    machine: &Machine<'a>,
    object: Object<'a>,
    separator: &[u8],
    depth: usize,
    out: &mut Vec<u8>,
) -> Outcome<()> {
    let Object::Array(list) = object else { return machine.write_to_s(object, out) };
    for (at, &item) in list.items(machine)?.iter().enumerate() {
        machine.append(out, if at > 0 { separator } else { b"" })?;
        write_joined(machine, item, separator, inside(depth)?, out)?;
    }
    Ok(())
}

fn rotate<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let items = items(call)?;
    let steps = call.optional(0).map_or(Ok(1), Object::int)?;
    let (front, back) = items.split_at(steps.checked_rem_euclid(items.len() as i64).unwrap_or(0) as usize);
    call.machine.array(back.iter().chain(front).copied())
}

fn compact<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.array(items(call)?.iter().copied().filter(|item| !item.is_nil()))
}

fn flatten<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let levels = if call.argument(0).is_nil() { -1 } else { call.argument(0).int()? };
    flattened(call.machine, call.this, levels.try_into().unwrap_or(usize::MAX))
}

pub(super) fn flattened<'a>(machine: &Machine<'a>, array: Object<'a>, levels: usize) -> Outcome<Object<'a>> {
    let flat = machine.new_list(None);
    let mut open = vec![array.list()?.items(machine)?.iter()];
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            None => drop(open.pop()),
            Some(Object::Array(list)) if open.len() <= levels => {
                inside(open.len())?;
                open.push(list.items(machine)?.iter());
            }
            Some(&item) => flat.push(machine, item)?,
        }
    }
    Ok(Object::Array(flat))
}

fn transpose<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let rows = items(call)?.iter().map(|row| row.list()?.items(call.machine)).collect::<Outcome<Vec<_>>>()?;
    let width = rows.first().map_or(0, |row| row.len());
    if rows.iter().any(|row| row.len() != width) {
        return Err(Fault::raised("element size differs"));
    }
    call.machine.try_array((0..width).map(|column| call.machine.array(rows.iter().map(|row| row[column]))))
}

/// The items that are also in the argument or, if `wanted` is false, those that are not.
fn among_others<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let others = machine.hash(others(call)?.iter().map(|&other| Ok((other, Object::Nil))))?.dict()?;
    let chosen = |&item: &Object<'a>| Ok((others.get(machine, item)?.is_some() == wanted).then_some(item));
    machine.try_array(items(call)?.iter().map(chosen).filter_map(Outcome::transpose))
}

fn repeat<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    if let separator @ Object::Str(_) = call.argument(0) {
        return join(call, separator);
    }
    let items = items(call)?;
    call.machine.array(items.iter().copied().cycle().take(items.len().saturating_mul(call.argument(0).count()?)))
}

fn store<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let list = call.this.list()?;
    let at = position(call.argument(0).int()?, list.len()).ok_or_else(|| Fault::raised("index too small for array"))?;
    while list.len() <= at {
        list.push(call.machine, Object::Nil)?;
    }
    list.open(call.machine)?[at] = call.argument(1);
    Ok(call.argument(1))
}

fn insert<'a>(call: &Call<'a>, at: usize, new: &[Object<'a>]) -> Outcome<Object<'a>> {
    let mut items = call.this.list()?.open(call.machine)?;
    call.machine.spend(new.len() * 2 * STEP + items.len() - at)?;
    items.extend_from_slice(new);
    items[at..].rotate_right(new.len());
    Ok(call.this)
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
    let new = new.list()?.items(call.machine)?;
    call.this.list()?.open(call.machine)?.clear();
    insert(call, 0, new)
}

/// Like `replace`, but returns nil if no item was removed.
fn shorten<'a>(call: &Call<'a>, new: Object<'a>) -> Outcome<Object<'a>> {
    if new.list()?.len() == call.this.list()?.len() { Ok(Object::Nil) } else { replace(call, new) }
}
