//! The methods of every object, and nil's conversions.

use std::cmp::Ordering;

use super::{Call, Table, row};
use crate::ruby::expression::machine::{Fault, Outcome};
use crate::ruby::expression::object::Object;

pub(super) const NIL_METHODS: Table = Table {
    receives: |this| this.is_nil(),
    rows: &[
        row("to_i", 0..=0, |_| Ok(Object::Int(0))),
        row("to_f", 0..=0, |_| Ok(Object::Float(0.0))),
        row("to_a", 0..=0, |call| call.machine.try_array([])),
        row("to_h", 0..=0, |call| call.machine.hash([])),
        row("=~", 1..=1, |_| Ok(Object::Nil)),
    ],
};

pub(super) const LOGIC_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Nil | Object::Bool(_)),
    rows: &[
        row("&", 1..=1, |call| Ok((call.this.is_truthy() & call.argument(0).is_truthy()).into())),
        row("|", 1..=1, |call| Ok((call.this.is_truthy() | call.argument(0).is_truthy()).into())),
        row("^", 1..=1, |call| Ok((call.this.is_truthy() ^ call.argument(0).is_truthy()).into())),
    ],
};

pub(super) const CLASS_METHODS: Table = Table {
    receives: |this| matches!(this, Object::Class(_)),
    rows: &[row("name", 0..=0, |call| call.machine.to_s(call.this).map(Object::Str))],
};

pub(super) const METHODS: Table = Table {
    receives: |_| true,
    rows: &[
        row("==", 1..=1, |call| call.machine.equal(call.this, call.argument(0)).map(Object::Bool)),
        row("eql?", 1..=1, |call| call.machine.same(call.this, call.argument(0)).map(Object::Bool)),
        row("===", 1..=1, |call| call.machine.covers(call.this, call.argument(0)).map(Object::Bool)),
        row("<=>", 1..=1, |call| {
            Ok(call.machine.compare(call.this, call.argument(0))?.map(|order| order as i64).into())
        }),
        row("<", 1..=1, |call| order_is(call, 0, Ordering::is_lt).map(Object::Bool)),
        row("<=", 1..=1, |call| order_is(call, 0, Ordering::is_le).map(Object::Bool)),
        row(">", 1..=1, |call| order_is(call, 0, Ordering::is_gt).map(Object::Bool)),
        row(">=", 1..=1, |call| order_is(call, 0, Ordering::is_ge).map(Object::Bool)),
        row("between?", 2..=2, |call| {
            Ok((order_is(call, 0, Ordering::is_ge)? && order_is(call, 1, Ordering::is_le)?).into())
        }),
        row("clamp", 1..=2, clamp),
        row("nil?", 0..=0, |call| Ok(call.this.is_nil().into())),
        row("class", 0..=0, |call| Ok(Object::Class(call.this.class()))),
        row("is_a? kind_of?", 1..=1, |call| Ok(call.this.is_a(class(call.argument(0))?).into())),
        row("instance_of?", 1..=1, |call| Ok((call.this.class() == class(call.argument(0))?).into())),
        row("to_s", 0..=0, |call| call.machine.to_s(call.this).map(Object::Str)),
        row("inspect", 0..=0, |call| call.machine.build(|out| call.machine.write_inspect(call.this, 0, out))),
        row("to_json", 0..=0, |call| call.machine.to_json(call.this)),
        row("dup clone", 0..=0, duplicate),
        row("freeze itself", 0..=0, |call| Ok(call.this)),
        row("then yield_self", 0..=0, |call| call.block(&[call.this])).needs_block(),
        row("tap", 0..=0, |call| call.block(&[call.this]).map(|_| call.this)).needs_block(),
    ],
};

fn class(object: Object<'_>) -> Outcome<&'static str> {
    if let Object::Class(name) = object { Ok(name) } else { Err(object.is_not("a class")) }
}

/// Whether `holds` is true of the order of the receiver and the argument at `at`. It is always false for NaN.
fn order_is(call: &Call<'_>, at: usize, holds: fn(Ordering) -> bool) -> Outcome<bool> {
    match (call.this, call.argument(at)) {
        (Object::Int(_) | Object::Float(_), other @ (Object::Int(_) | Object::Float(_))) => {
            Ok(call.machine.compare(call.this, other)?.is_some_and(holds))
        }
        (Object::Nil | Object::Array(_), _) => Err(call.this.is_not("something comparable")),
        (this, other) => call.machine.order(this, other).map(holds),
    }
}

fn clamp<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (least, most) = match *call.arguments {
        [least, most] => (least, most),
        [Object::Range(span)] if !span.is_exclusive => (span.start, span.end),
        _ => return Err(call.argument(0).is_not("an inclusive Range")),
    };
    let is_above = |left: Object<'a>, right: Object<'a>| call.machine.order(left, right).map(Ordering::is_gt);
    if !least.is_nil() && !most.is_nil() && is_above(least, most)? {
        Err(Fault::raised("min argument must be less than or equal to max argument"))
    } else if !least.is_nil() && is_above(least, call.this)? {
        Ok(least)
    } else if !most.is_nil() && is_above(call.this, most)? {
        Ok(most)
    } else {
        Ok(call.this)
    }
}

pub(super) fn duplicate<'a>(&Call { machine, this, .. }: &Call<'a>) -> Outcome<Object<'a>> {
    match this {
        Object::Array(list) => machine.array(list.items(machine)?.iter().copied()),
        Object::Hash(dict) => machine.hash(dict.pairs(machine)?.iter().copied().map(Ok)),
        Object::Time(moment) => Ok(Object::Time(machine.arena.alloc(moment.clone()))),
        _ => Ok(this),
    }
}
