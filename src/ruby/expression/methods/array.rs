//! Methods of arrays. Those that hashes have too are in `enumerable`.

use super::enumerable::{equals, items, passes, position_of, unique};
use super::hash::or_default;
use super::string::slice_range;
use super::{Call, MANY, Table, methods, row};
use crate::event::position;
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::{Object, inside};
use crate::ruby::expression::strings::{Encoded, StringBuilder};

pub(super) const METHODS: Table = methods(
    &[Class::Array],
    &[
        row("[] slice", 1..=2, slice),
        row("at", 1..=1, |call| item(call, call.argument(0))),
        row("dig", 1..=MANY, dig),
        row("fetch", 1..=2, |call| {
            or_default(call, call.this.list()?.get(call.machine, call.argument(0).int()?)?, Class::IndexError)
        })
        .may_take_block(),
        row("values_at", 0..=MANY, values_at),
        row("first", 0..=0, |call| item(call, Object::Int(0))),
        row("last", 0..=0, |call| item(call, Object::Int(-1))),
        row("last", 1..=1, last),
        row("index", 0..=0, |call| position_of(call, passes)).needs_block(),
        row("index", 1..=1, |call| position_of(call, equals)),
        row("rindex", 1..=1, |call| {
            let items = items(call)?;
            let from_end = position_of(&call.on(call.machine.array(items.iter().rev().copied())?), equals)?;
            from_end.non_nil().map_or(Ok(from_end), |steps| Ok((items.len() - 1 - steps.count()?).into()))
        }),
        row("size length", 0..=0, |call| Ok(call.this.list()?.len().into())),
        row("empty?", 0..=0, |call| Ok((call.this.list()?.len() == 0).into())),
        row("join", 0..=1, |call| join(call, call.argument(0))),
        row("reverse", 0..=0, |call| call.machine.array(items(call)?.iter().rev().copied())),
        row("rotate", 0..=1, rotate),
        row("flatten", 0..=1, flatten),
        row("transpose", 0..=0, transpose),
        row("+", 1..=1, |call| call.machine.array(items(call)?.iter().chain(others(call)?).copied())),
        row("- difference", 1..=1, |call| among_others(call, false)),
        row("& intersection", 1..=1, |call| unique(&call.on(among_others(call, true)?))),
        row("| union", 1..=1, |call| {
            unique(&call.on(call.machine.array(items(call)?.iter().chain(others(call)?).copied())?))
        }),
        row("intersect?", 1..=1, |call| Ok((among_others(call, true)?.list()?.len() > 0).into())),
        row("*", 1..=1, repeat),
    ],
);

fn others<'a>(call: &Call<'a>) -> Outcome<&'a [Object<'a>]> {
    call.argument(0).list()?.items(call.machine)
}

fn item<'a>(call: &Call<'a>, at: Object<'a>) -> Outcome<Object<'a>> {
    call.this.list()?.get(call.machine, at.int()?).map(Object::from)
}

pub(super) fn slice<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    if let [at] = *call.arguments
        && !matches!(at, Object::Range(_))
    {
        return item(call, at);
    }
    let items = items(call)?;
    match slice_range(call.arguments, items.len())? {
        Some(range) => call.machine.array(items[range].iter().copied()),
        None => Ok(Object::Nil),
    }
}

/// Each argument is an index or a range of them.
pub(super) fn values_at<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let length = call.this.list()?.len();
    let values = call.machine.new_list(None);
    for &key in call.arguments {
        let Object::Range(range) = key else {
            values.push(call.machine, item(call, key)?)?;
            continue;
        };
        let absolute =
            |end: Object<'_>, open| Ok::<_, Fault>(position(end.non_nil().map_or(Ok(open), Object::int)?, length));
        let first = absolute(range.start, 0)?.ok_or_else(|| Class::RangeError.with("the range is out of range"))?;
        let end =
            absolute(range.end, -1)?.map_or(0, |last| last + usize::from(!range.is_exclusive || range.end.is_nil()));
        (first..end).try_for_each(|at| values.push(call.machine, item(call, at.into())?))?;
    }
    Ok(Object::Array(values))
}

pub(super) fn last<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let items = items(call)?;
    call.machine.array(items[items.len().saturating_sub(call.argument(0).count()?)..].iter().copied())
}

pub(super) fn dig<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.arguments.iter().try_fold(call.this, |container, &key| match container {
        Object::Nil => Ok(Object::Nil),
        Object::Hash(dict) => dict.get_or_default(call.machine, key),
        Object::Array(list) => list.get(call.machine, key.int()?).map(Object::from),
        _ => Err(Class::TypeError.with(format_args!("{} does not have #dig method", container.class().name()))),
    })
}

fn join<'a>(call: &Call<'a>, separator: Object<'a>) -> Outcome<Object<'a>> {
    let separator = separator.non_nil().filter(|_| call.this.list().is_ok_and(|list| list.len() > 0));
    let separator = separator.map_or(Ok(Encoded::utf8(b"")), Object::text)?;
    call.machine.build(|out| write_joined(call.machine, call.this, separator, 0, out))
}

fn write_joined<'a>(
    machine: &Machine<'a>,
    object: Object<'a>,
    separator: Encoded<'_>,
    depth: usize,
    out: &mut StringBuilder,
) -> Outcome<()> {
    let Object::Array(list) = object else { return machine.write_to_s(object, out) };
    for (at, &item) in list.items(machine)?.iter().enumerate() {
        machine.append_text(out, if at > 0 { separator } else { separator.part(..0) })?;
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

pub(super) fn compact<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.array(items(call)?.iter().copied().filter(|item| !item.is_nil()))
}

pub(super) fn flatten<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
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
        return Err(Class::IndexError.with("element size differs"));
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
