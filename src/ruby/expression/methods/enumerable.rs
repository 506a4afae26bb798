//! Methods that walk an array, a range, the pairs of a hash or the lines of a file. Where Ruby gives an enumerator,
//! these give an array.

use super::array::{compact, flattened};
use super::range::walk;
use super::{Call, MANY, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;

pub(super) const METHODS: Table = methods(
    &[Class::Enumerable],
    &[
        row("to_a", 0..=0, to_a),
        row("entries", 0..=0, |call| call.machine.array(each(call)?)),
        row("compact", 0..=0, compact),
        row("to_h", 0..=0, |call| to_h(call, true)).may_take_block(),
        row("each", 0..=0, |call| mapped(call).map(|_| call.this)).needs_block(),
        row("map collect", 0..=0, mapped).may_take_block(),
        row("flat_map", 0..=0, |call| flattened(call.machine, mapped(call)?, 1)).needs_block(),
        row("filter_map", 0..=0, |call| {
            call.machine.array(mapped(call)?.list()?.items(call.machine)?.iter().copied().filter(|it| it.is_truthy()))
        })
        .needs_block(),
        row("each_with_index", 0..=0, |call| numbered(call).map(|_| call.this)).needs_block(),
        row("each_with_index", 0..=0, numbered),
        row("with_index", 0..=1, numbered).needs_block(),
        row("each_with_object", 1..=1, |call| {
            each(call)?.try_for_each(|item| call.block(&[item, call.argument(0)]).map(drop))?;
            Ok(call.argument(0))
        })
        .needs_block()
        .taking_a_hash(),
        row("each_slice", 1..=1, |call| arrays(call, items(call)?.chunks(group_size(call)?))),
        row("each_cons", 1..=1, |call| arrays(call, items(call)?.windows(group_size(call)?))),
        row("select filter find_all", 0..=0, |call| kept(call, true)).needs_block(),
        row("reject", 0..=0, |call| kept(call, false)).needs_block(),
        row("grep", 1..=1, |call| grep(call, true)).may_take_block(),
        row("grep_v", 1..=1, |call| grep(call, false)).may_take_block(),
        row("partition", 0..=0, partition).needs_block(),
        row("find detect", 0..=0, |call| Ok(first(call, true, passes)?.map(|(_, item)| item).into())).needs_block(),
        row("find_index", 0..=0, |call| position_of(call, passes)).needs_block(),
        row("find_index", 1..=1, |call| position_of(call, equals)),
        row("include? member?", 1..=1, includes).taking_a_hash(),
        row("any?", 0..=1, |call| Ok(first(call, true, passes)?.is_some().into())).may_take_block(),
        row("all?", 0..=1, |call| Ok(first(call, false, passes)?.is_none().into())).may_take_block(),
        row("none?", 0..=1, |call| Ok(first(call, true, passes)?.is_none().into())).may_take_block(),
        row("one?", 0..=1, |call| Ok((count(call, passes)? == 1).into())).may_take_block(),
        row("count", 0..=0, |call| Ok(items(call)?.len().into())),
        row("count", 0..=0, |call| Ok(count(call, passes)?.into())).needs_block(),
        row("count", 1..=1, |call| Ok(count(call, equals)?.into())),
        row("first", 0..=0, |call| Ok(items(call)?.first().copied().into())),
        row("first take", 1..=1, |call| part(call, 0, call.argument(0).count()?)),
        row("drop", 1..=1, |call| part(call, call.argument(0).count()?, MANY)),
        row("take_while", 0..=0, |call| {
            split_at_failure(call).and_then(|(passed, _)| call.machine.array(passed.iter().copied()))
        })
        .needs_block(),
        row("drop_while", 0..=0, |call| {
            split_at_failure(call).and_then(|(_, rest)| call.machine.array(rest.iter().copied()))
        })
        .needs_block(),
        row("inject reduce", 0..=1, inject).needs_block(),
        row("sum", 0..=1, sum).may_take_block(),
        row("uniq", 0..=0, unique).may_take_block(),
        row("group_by", 0..=0, group_by).needs_block(),
        row("tally", 0..=0, tally),
        row("zip", 1..=MANY, zip),
    ],
);

type Predicate = for<'a> fn(&Call<'a>, Object<'a>) -> Outcome<bool>;

pub(super) fn to_a<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    match call.this {
        Object::Hash(dict) => {
            machine.try_array(dict.pairs(machine)?.iter().map(|&(key, value)| machine.array([key, value])))
        }
        Object::Range(range) if range.end.is_nil() => Err(Fault::Limit("an endless range cannot be walked")),
        Object::Range(range) => walk(machine, range, MANY),
        Object::File(file) => file.lines(call),
        array => Ok(array),
    }
}

pub(super) fn items<'a>(call: &Call<'a>) -> Outcome<&'a [Object<'a>]> {
    to_a(call)?.list()?.items(call.machine)
}

/// Like `items`, for a block that may change the array.
fn each<'a>(call: &Call<'a>) -> Outcome<impl Iterator<Item = Object<'a>> + use<'a>> {
    to_a(call)?.list()?.iter(call.machine)
}

/// A hash of the items, which are pairs, or with `runs_block` of what the block makes of them.
pub(super) fn to_h<'a>(call: &Call<'a>, runs_block: bool) -> Outcome<Object<'a>> {
    let pair = |item| if runs_block { call.block(&[item]) } else { Ok(item) };
    call.machine.hash(each(call)?.map(|item| match *pair(item)?.list()?.items(call.machine)? {
        [key, value] => Ok((key, value)),
        _ => Err(Class::ArgumentError.with("element has wrong array length")),
    }))
}

/// An array of the block's result for each item.
pub(super) fn mapped<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.try_array(each(call)?.map(|item| call.block(&[item])))
}

fn numbered<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let start = i128::from(call.argument(0).non_nil().map_or(Ok(0), Object::int)?);
    call.machine.try_array(each(call)?.zip(start..).map(|(item, at)| {
        let both = [item, Object::Int(at)];
        if call.has_block() { call.block(&both) } else { call.machine.array(both) }
    }))
}

fn group_size(call: &Call<'_>) -> Outcome<usize> {
    Some(call.argument(0).count()?).filter(|&size| size > 0).ok_or_else(|| Class::ArgumentError.with("invalid size"))
}

fn arrays<'a>(call: &Call<'a>, groups: impl Iterator<Item = &'a [Object<'a>]>) -> Outcome<Object<'a>> {
    call.machine.try_array(groups.map(|group| call.machine.array(group.iter().copied())))
}

fn part<'a>(call: &Call<'a>, start: usize, length: usize) -> Outcome<Object<'a>> {
    call.machine.array(items(call)?.iter().skip(start).take(length).copied())
}

/// Tests an item with the pattern argument if there is one, else with the block, else by its own truth value.
pub(super) fn passes<'a>(call: &Call<'a>, item: Object<'a>) -> Outcome<bool> {
    match call.optional(0) {
        Some(pattern) => call.machine.covers(pattern, item),
        None => call.block(&[item]).map(Object::is_truthy),
    }
}

pub(super) fn equals<'a>(call: &Call<'a>, item: Object<'a>) -> Outcome<bool> {
    call.machine.equal(item, call.argument(0))
}

fn first<'a>(call: &Call<'a>, wanted: bool, test: Predicate) -> Outcome<Option<(usize, Object<'a>)>> {
    for (at, item) in each(call)?.enumerate() {
        if test(call, item)? == wanted {
            return Ok(Some((at, item)));
        }
    }
    Ok(None)
}

pub(super) fn position_of<'a>(call: &Call<'a>, test: Predicate) -> Outcome<Object<'a>> {
    Ok(first(call, true, test)?.map(|(at, _)| at).into())
}

pub(super) fn includes<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    Ok(first(call, true, equals)?.is_some().into())
}

/// The items before the first that does not pass, and the rest.
fn split_at_failure<'a>(call: &Call<'a>) -> Outcome<(&'a [Object<'a>], &'a [Object<'a>])> {
    let call = &call.on(to_a(call)?);
    let length = first(call, false, passes)?.map_or(MANY, |(at, _)| at);
    items(call).map(|items| items.split_at(length.min(items.len())))
}

fn count(call: &Call<'_>, test: Predicate) -> Outcome<usize> {
    items(call)?.iter().map(|&item| test(call, item).map(usize::from)).sum()
}

pub(super) fn kept<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    let chosen = |item| Ok((passes(call, item)? == wanted).then_some(item));
    call.machine.try_array(each(call)?.map(chosen).filter_map(Outcome::transpose))
}

fn grep<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    let chosen = |&item: &Object<'a>| (passes(call, item)? == wanted).then(|| call.block(&[item])).transpose();
    let last_match = call.machine.last_match.get();
    let found = call.machine.try_array(items(call)?.iter().map(chosen).filter_map(Outcome::transpose));
    if !call.has_block() {
        call.machine.last_match.set(last_match);
    }
    found
}

fn partition<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let halves = [call.machine.new_list(None), call.machine.new_list(None)];
    for &item in items(call)? {
        halves[usize::from(!passes(call, item)?)].push(call.machine, item)?;
    }
    call.machine.array(halves.map(Object::Array))
}

fn inject<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut items = call.arguments.iter().chain(items(call)?).copied();
    let start = items.next().into();
    items.try_fold(start, |total, item| call.block(&[total, item]))
}

/// As in Ruby, floats are added with Kahan-Babuška compensated summation.
fn sum<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut total = call.optional(0).unwrap_or(Object::Int(0));
    let mut lost = 0.0;
    for &item in items(call)? {
        let before = total;
        let term = call.block(&[item])?;
        total = match (before, term) {
            (Object::Str(left), _) => call.machine.build(|out| {
                [left.text(), term.text()?].into_iter().try_for_each(|part| call.machine.append_text(out, part))
            })?,
            (Object::Array(left), _) => call
                .machine
                .array(left.items(call.machine)?.iter().chain(term.list()?.items(call.machine)?).copied())?,
            _ if before.is_number() => call.machine.add(before, term)?,
            _ => {
                return Err(
                    Class::NoMethodError.with(format_args!("undefined method `+' for {}", before.class().name()))
                );
            }
        };
        if let Object::Float(rounded) = total
            && rounded.is_finite()
        {
            let left = before.float()?;
            let right = term.coerced().float()?;
            lost += if left.abs() >= right.abs() { left - rounded + right } else { right - rounded + left };
        }
    }
    Ok(if let Object::Float(total) = total { Object::Float(total + lost) } else { total })
}

pub(super) fn unique<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let firsts = call.machine.new_dict(None);
    for &item in items(call)? {
        let key = call.block(&[item])?;
        if firsts.get(call.machine, key)?.is_none() {
            firsts.set(call.machine, key, item)?;
        }
    }
    call.machine.array(firsts.pairs(call.machine)?.iter().map(|&(_, item)| item))
}

fn group_by<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let groups = call.machine.new_dict(None);
    for &item in items(call)? {
        let key = call.block(&[item])?;
        match groups.get(call.machine, key)? {
            Some(group) => group.list()?.push(call.machine, item)?,
            None => groups.set(call.machine, key, call.machine.array([item])?)?,
        }
    }
    Ok(Object::Hash(groups))
}

fn tally<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let groups = group_by(call)?.dict()?.pairs(call.machine)?;
    call.machine.hash(groups.iter().map(|&(item, group)| Ok((item, group.list()?.len().into()))))
}

fn zip<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.spend(call.arguments.len() * STEP)?;
    let own = items(call)?;
    let items_of = |&other: &Object<'a>| match other {
        Object::Range(range) => walk(call.machine, range, own.len())?.list()?.items(call.machine),
        _ => items(&call.on(other)),
    };
    let others = call.arguments.iter().map(items_of).collect::<Outcome<Vec<_>>>()?;
    call.machine.try_array(own.iter().enumerate().map(|(at, &item)| {
        call.machine.array([Some(item)].into_iter().chain(others.iter().map(|other| other.get(at).copied())))
    }))
}
