//! Methods of ranges. Those that arrays have too are in `enumerable`.

use std::cmp::Ordering;

use super::successor::successor;
use super::{Call, MANY, Table, array, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::object::RubyRange;
use crate::ruby::expression::strings::Encoded;

pub(super) const METHODS: Table = methods(
    &[Class::Range],
    &[
        row("cover?", 1..=1, cover),
        row("include? member?", 1..=1, |call| match range(call.this)? {
            RubyRange { start: Object::Str(_), end: Object::Str(_), .. } => super::enumerable::includes(call),
            _ => call.machine.covers(call.this, call.argument(0)).map(Object::Bool),
        }),
        row("begin", 0..=0, |call| Ok(range(call.this)?.start)),
        row("end", 0..=0, |call| Ok(range(call.this)?.end)),
        row("first", 0..=0, |call| closed(range(call.this)?.start)),
        row("last", 0..=0, |call| closed(range(call.this)?.end)),
        row("first take", 1..=1, |call| walk(call.machine, range(call.this)?, call.argument(0).count()?)),
        row("last", 1..=1, |call| {
            closed(range(call.this)?.end)?;
            array::last(&call.on(walk(call.machine, range(call.this)?, MANY)?))
        }),
        row("min", 0..=0, min),
        row("max", 0..=0, max),
        row("minmax", 0..=0, |call| call.machine.try_array([min(call), max(call)])),
        row("size", 0..=0, size),
        row("count", 0..=0, |call| match range(call.this)? {
            RubyRange { start: Object::Nil, .. } | RubyRange { end: Object::Nil, .. } => Ok(f64::INFINITY.into()),
            range => Ok(walk(call.machine, range, MANY)?.list()?.len().into()),
        }),
        gap("%"),
    ],
);

fn range(object: Object<'_>) -> Outcome<&RubyRange<'_>> {
    if let Object::Range(range) = object { Ok(range) } else { Err(object.is_not(Class::Range)) }
}

fn closed(end: Object<'_>) -> Outcome<Object<'_>> {
    end.non_nil().ok_or_else(|| Class::RangeError.with("the range is open at that end"))
}

fn is_empty<'a>(machine: &Machine<'a>, range: &RubyRange<'a>) -> Outcome<bool> {
    let is_past = if range.is_exclusive { Ordering::is_ge } else { Ordering::is_gt };
    Ok(machine.compare(range.start, range.end)?.is_some_and(is_past))
}

/// The first `most` values, in an array.
pub(super) fn walk<'a>(machine: &Machine<'a>, range: &RubyRange<'a>, most: usize) -> Outcome<Object<'a>> {
    let list = machine.new_list(None);
    let mut value = range.start;
    if !matches!(value.class(), Class::Integer | Class::String | Class::Date | Class::DateTime) {
        return Err(Class::TypeError.with(format_args!("can't iterate from {}", value.class().name())));
    }
    while list.len() < most {
        let order = match (value, range.end) {
            (_, Object::Nil) => Ordering::Less,
            (Object::Str(text), Object::Str(end)) => string_order(range.start.text()?, text.text(), end.text()),
            _ => machine.order(value, range.end)?,
        };
        if order.is_lt() || order.is_eq() && !range.is_exclusive {
            list.push(machine, value)?;
        }
        value = match value {
            _ if order.is_ge() => break,
            Object::Str(text) => match (text.text().bytes, range.end.bytes()) {
                (&[byte], Ok([_])) => machine.string([byte + 1])?,
                _ => machine.object(successor(machine, text.text())?),
            },
            Object::Date(date) => Object::Date(date.plus_days(Object::Int(1), machine)?),
            _ => machine.add(value, Object::Int(1))?,
        };
    }
    Ok(Object::Array(list))
}

/// Where a walk from `start` has come to. It ends at a string that equals `end` or is longer.
fn string_order(start: Encoded<'_>, text: Encoded<'_>, end: Encoded<'_>) -> Ordering {
    let are_numbers = [start, end].iter().all(|text| text.bytes.iter().all(u8::is_ascii_digit));
    match text.bytes.len().cmp(&end.bytes.len()) {
        by_length if are_numbers && !start.bytes.is_empty() => by_length.then(text.bytes.cmp(end.bytes)),
        _ if start.bytes > end.bytes => Ordering::Greater,
        _ if end.bytes.is_empty() => Ordering::Greater,
        _ if text.bytes == end.bytes || text.bytes.is_empty() => Ordering::Equal,
        Ordering::Greater if text.bytes != start.bytes => Ordering::Greater,
        _ => Ordering::Less,
    }
}

fn cover<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let Object::Range(inner) = call.argument(0) else {
        return machine.covers(call.this, call.argument(0)).map(Object::Bool);
    };
    let outer = range(call.this)?;
    let covers =
        |end: Object<'a>, own: Object<'a>| if end.is_nil() { Ok(own.is_nil()) } else { machine.covers(call.this, end) };
    let covers_end = match inner.end {
        _ if inner.is_exclusive && machine.equal(inner.end, outer.end)? => true,
        Object::Int(_) if inner.is_exclusive => covers(machine.add(inner.end, Object::Int(-1))?, outer.end)?,
        end => covers(end, outer.end)?,
    };
    Ok((!is_empty(machine, inner)? && covers(inner.start, outer.start)? && covers_end).into())
}

fn min<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let range = range(call.this)?;
    let start = closed(range.start)?;
    Ok(if is_empty(call.machine, range)? { Object::Nil } else { start })
}

fn max<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let range = range(call.this)?;
    match closed(range.end)? {
        _ if is_empty(call.machine, range)? => Ok(Object::Nil),
        end if !range.is_exclusive => Ok(end),
        end if !end.is_number() => super::sorting::max(call),
        end if [range.start, end].iter().all(|end| end.class() == Class::Integer) => {
            call.machine.add(end, Object::Int(-1))
        }
        _ => Err(Class::TypeError.with("cannot exclude non Integer end value")),
    }
}

fn size<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let machine = call.machine;
    let range = range(call.this)?;
    match (range.start, range.end) {
        (Object::Nil, end) | (end, Object::Nil) if end.is_number() => Ok(f64::INFINITY.into()),
        (start, _) if !start.is_number() => Ok(Object::Nil),
        _ if is_empty(machine, range)? => Ok(Object::Int(0)),
        (start, end) => {
            let length = machine.subtract(end, start)?;
            let steps = machine.truncate(length)?;
            machine.add(steps, Object::Int((!range.is_exclusive || !machine.equal(steps, length)?).into()))
        }
    }
}
