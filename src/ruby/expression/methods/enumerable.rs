//! Methods that walk an array, a range, or the pairs of a hash. Where Ruby gives an enumerator, these give an array.

use std::cmp::Ordering;

use super::array::{flattened, integers};
use super::number::add;
use super::{Call, MANY, Table, row};
use crate::ruby::expression::machine::{Fault, Outcome, STEP};
use crate::ruby::expression::object::Object;

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Array(_) | Object::Hash(_) | Object::Range(_)),
    rows: &[
        row("to_a entries", 0..=0, to_a),
        row("to_h", 0..=0, to_h).may_take_block(),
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
            items(call)?.iter().try_for_each(|&item| call.block(&[item, call.argument(0)]).map(drop))?;
            Ok(call.argument(0))
        })
        .needs_block(),
        row("each_slice", 1..=1, |call| arrays(call, items(call)?.chunks(group_size(call)?))),
        row("each_cons", 1..=1, |call| arrays(call, items(call)?.windows(group_size(call)?))),
        row("select filter find_all", 0..=0, |call| kept(call, true)).needs_block(),
        row("reject", 0..=0, |call| kept(call, false)).needs_block(),
        row("grep", 1..=1, |call| grep(call, true)).may_take_block(),
        row("grep_v", 1..=1, |call| grep(call, false)).may_take_block(),
        row("partition", 0..=0, partition).needs_block(),
        row("find detect", 0..=0, |call| Ok(first(call, true, passes)?.map(|(_, item)| item).into())).needs_block(),
        row("index find_index", 0..=0, |call| Ok(first(call, true, passes)?.map(|(at, _)| at).into())).needs_block(),
        row("index find_index", 1..=1, |call| Ok(first(call, true, equals)?.map(|(at, _)| at).into())),
        row("include? member?", 1..=1, |call| Ok(first(call, true, equals)?.is_some().into())),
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
        row("take_while", 0..=0, |call| part(call, 0, passing_length(call)?)).needs_block(),
        row("drop_while", 0..=0, |call| part(call, passing_length(call)?, MANY)).needs_block(),
        row("inject reduce", 0..=1, inject).needs_block(),
        row("sum", 0..=1, sum).may_take_block(),
        row("min", 0..=0, |call| extreme(call, Ordering::Less)),
        row("max", 0..=0, |call| extreme(call, Ordering::Greater)),
        row("min_by", 0..=0, |call| extreme(call, Ordering::Less)).needs_block(),
        row("max_by", 0..=0, |call| extreme(call, Ordering::Greater)).needs_block(),
        row("minmax", 0..=0, |call| {
            call.machine.try_array([extreme(call, Ordering::Less), extreme(call, Ordering::Greater)])
        }),
        row("sort", 0..=0, sorted).may_take_block(),
        row("sort_by", 0..=0, sort_by).needs_block(),
        row("uniq", 0..=0, unique).may_take_block(),
        row("group_by", 0..=0, group_by).needs_block(),
        row("tally", 0..=0, tally),
        row("zip", 1..=MANY, zip),
    ],
};

type Predicate = for<'a> fn(&Call<'a>, Object<'a>) -> Outcome<bool>;

pub(super) fn to_a<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    match call.this {
        Object::Hash(dict) => {
            machine.try_array(dict.pairs(machine)?.iter().map(|&(key, value)| machine.array([key, value])))
        }
        Object::Range(span) => machine.array(integers(span)?.map(Object::Int)),
        array => Ok(array),
    }
}

pub(super) fn items<'a>(call: &Call<'a>) -> Outcome<&'a [Object<'a>]> {
    to_a(call)?.list()?.items(call.machine)
}

pub(super) fn to_h<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.hash(items(call)?.iter().map(|&item| match *call.block(&[item])?.list()?.items(call.machine)? {
        [key, value] => Ok((key, value)),
        _ => Err(Fault::raised("element has wrong array length")),
    }))
}

/// An array of the block's result for each item.
pub(super) fn mapped<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.try_array(items(call)?.iter().map(|&item| call.block(&[item])))
}

fn numbered<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let start = i128::from(call.optional(0).map_or(Ok(0), Object::int)?);
    call.machine.try_array(items(call)?.iter().zip(start..).map(|(&item, at)| {
        let both = [item, Object::Int(at)];
        if call.has_block() { call.block(&both) } else { call.machine.array(both) }
    }))
}

fn group_size(call: &Call<'_>) -> Outcome<usize> {
    Some(call.argument(0).count()?).filter(|&size| size > 0).ok_or_else(|| Fault::raised("invalid size"))
}

fn arrays<'a>(call: &Call<'a>, groups: impl Iterator<Item = &'a [Object<'a>]>) -> Outcome<Object<'a>> {
    call.machine.try_array(groups.map(|group| call.machine.array(group.iter().copied())))
}

fn part<'a>(call: &Call<'a>, start: usize, length: usize) -> Outcome<Object<'a>> {
    call.machine.array(items(call)?.iter().skip(start).take(length).copied())
}

/// Tests an item with the pattern argument if there is one, else with the block, else by its own truth value.
fn passes<'a>(call: &Call<'a>, item: Object<'a>) -> Outcome<bool> {
    match call.optional(0) {
        Some(pattern) => call.machine.covers(pattern, item),
        None => call.block(&[item]).map(Object::is_truthy),
    }
}

fn equals<'a>(call: &Call<'a>, item: Object<'a>) -> Outcome<bool> {
    call.machine.equal(item, call.argument(0))
}

fn first<'a>(call: &Call<'a>, wanted: bool, test: Predicate) -> Outcome<Option<(usize, Object<'a>)>> {
    for (at, &item) in items(call)?.iter().enumerate() {
        if test(call, item)? == wanted {
            return Ok(Some((at, item)));
        }
    }
    Ok(None)
}

fn passing_length(call: &Call<'_>) -> Outcome<usize> {
    Ok(first(call, false, passes)?.map_or(MANY, |(at, _)| at))
}

fn count(call: &Call<'_>, test: Predicate) -> Outcome<usize> {
    items(call)?.iter().map(|&item| test(call, item).map(usize::from)).sum()
}

pub(super) fn kept<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    let chosen = |&item: &Object<'a>| Ok((passes(call, item)? == wanted).then_some(item));
    call.machine.try_array(items(call)?.iter().map(chosen).filter_map(Outcome::transpose))
}

fn grep<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    let chosen = |&item: &Object<'a>| (passes(call, item)? == wanted).then(|| call.block(&[item])).transpose();
    call.machine.try_array(items(call)?.iter().map(chosen).filter_map(Outcome::transpose))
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
            (Object::Str(left), _) => call.machine.string([left, term.text()?].concat())?,
            (Object::Array(left), _) => call
                .machine
                .array(left.items(call.machine)?.iter().chain(term.list()?.items(call.machine)?).copied())?,
            _ => add(before, term)?,
        };
        if let Object::Float(rounded) = total
            && rounded.is_finite()
        {
            let left = before.float()?;
            let right = term.float()?;
            lost += if left.abs() >= right.abs() { left - rounded + right } else { right - rounded + left };
        }
    }
    Ok(if let Object::Float(total) = total { Object::Float(total + lost) } else { total })
}

fn extreme<'a>(call: &Call<'a>, wanted: Ordering) -> Outcome<Object<'a>> {
    let mut best = None;
    for &item in items(call)? {
        let key = call.block(&[item])?;
        if best.map_or(Ok(wanted), |(best_key, _)| call.machine.order(key, best_key))? == wanted {
            best = Some((key, item));
        }
    }
    Ok(best.map(|(_, item)| item).into())
}

pub(super) fn sorted<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut items = items(call)?.to_vec();
    merge_sort(&mut items, &|left, right| match call.has_block() {
        true => call.machine.order(call.block(&[left, right])?, Object::Int(0)),
        false => call.machine.order(left, right),
    })?;
    call.machine.array(items)
}

fn sort_by<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let mut keyed = items(call)?.iter().map(|&item| Ok((call.block(&[item])?, item))).collect::<Outcome<Vec<_>>>()?;
    merge_sort(&mut keyed, &|(left, _), (right, _)| call.machine.order(left, right))?;
    call.machine.array(keyed.into_iter().map(|(_, item)| item))
}

/// The standard sorts cannot stop at a failed comparison, and may panic at a block that gives no total order.
fn merge_sort<T: Copy>(items: &mut [T], order: &impl Fn(T, T) -> Outcome<Ordering>) -> Outcome<()> {
    let middle = items.len() / 2;
    if middle == 0 {
        return Ok(());
    }
    merge_sort(&mut items[..middle], order)?;
    merge_sort(&mut items[middle..], order)?;
    let front = items[..middle].to_vec();
    let mut next_behind = middle;
    let mut filled = 0;
    for item in front {
        while next_behind < items.len() && order(item, items[next_behind])?.is_gt() {
            items[filled] = items[next_behind];
            filled += 1;
            next_behind += 1;
        }
        items[filled] = item;
        filled += 1;
    }
    Ok(())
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
    let others = call.arguments.iter().map(|&this| items(&Call { this, ..*call })).collect::<Outcome<Vec<_>>>()?;
    call.machine.try_array(items(call)?.iter().enumerate().map(|(at, &item)| {
        call.machine.array([Some(item)].into_iter().chain(others.iter().map(|other| other.get(at).copied())))
    }))
}
