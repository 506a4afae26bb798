//! The methods of arrays, ranges and hashes that compare their items.

use std::cmp::Ordering;

use super::enumerable::{items, to_a};
use super::{Call, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;

pub(super) const METHODS: Table = methods(
    &[Class::Enumerable],
    &[
        row("min", 0..=0, |call| extreme(call, Ordering::Less)),
        row("max", 0..=0, max),
        row("min_by", 0..=0, |call| extreme(call, Ordering::Less)).needs_block(),
        row("max_by", 0..=0, |call| extreme(call, Ordering::Greater)).needs_block(),
        row("minmax", 0..=0, |call| {
            let call = &call.on(to_a(call)?);
            call.machine.try_array([extreme(call, Ordering::Less), extreme(call, Ordering::Greater)])
        }),
        row("sort", 0..=0, sorted).may_take_block(),
        row("sort_by", 0..=0, sort_by).needs_block(),
    ],
);

pub(super) fn max<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    extreme(call, Ordering::Greater)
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
