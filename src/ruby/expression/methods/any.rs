//! The methods of every object, and those of nil, booleans, classes and exceptions.

use std::cmp::Ordering;

use super::json::generate;
use super::{Call, Table, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;

pub(super) const NIL_METHODS: Table = methods(
    &[Class::Nil],
    &[
        row("to_i", 0..=0, |_| Ok(Object::Int(0))),
        row("to_f", 0..=0, |_| Ok(Object::Float(0.0))),
        row("to_r", 0..=0, |call| call.machine.rational(&Default::default())),
        row("to_a", 0..=0, |call| call.machine.try_array([])),
        row("to_h", 0..=0, |call| call.machine.hash([])).may_take_block(),
    ],
);

pub(super) const LOGIC_METHODS: Table = methods(
    &[Class::Nil, Class::True, Class::False],
    &[
        row("&", 1..=1, |call| Ok((call.this.is_truthy() & call.argument(0).is_truthy()).into())),
        row("|", 1..=1, |call| Ok((call.this.is_truthy() | call.argument(0).is_truthy()).into())),
        row("^", 1..=1, |call| Ok((call.this.is_truthy() ^ call.argument(0).is_truthy()).into())),
        row("to_s", 0..=0, |call| to_s(call).map(Object::frozen)),
    ],
);

pub(super) const NAME_METHODS: Table = methods(
    &[Class::OfClasses, Class::Symbol, Class::Encoding],
    &[row("name", 0..=0, |call| to_s(call).map(Object::frozen))],
);

pub(super) const CLASS_METHODS: Table =
    methods(&[Class::OfClasses], &[gap("< <= > >= <=> include? prepend dup clone")]);

pub(super) const EXCEPTION_METHODS: Table = methods(&[Class::Exception], &[row("message", 0..=0, to_s)]);

pub(super) const KEY_ERROR_METHODS: Table = methods(&[Class::KeyError], &[gap("key")]);

pub(super) const NAME_ERROR_METHODS: Table = methods(&[Class::NameError], &[gap("name")]);

pub(super) const COMPARABLE_METHODS: Table = methods(
    &[Class::Comparable],
    &[
        row("<", 1..=1, |call| order_is(call, Ordering::is_lt)),
        row("<=", 1..=1, |call| order_is(call, Ordering::is_le)),
        row(">", 1..=1, |call| order_is(call, Ordering::is_gt)),
        row(">=", 1..=1, |call| order_is(call, Ordering::is_ge)),
        row("between?", 2..=2, |call| {
            let order = |at| call.machine.order(call.this, call.argument(at));
            Ok((order(0)?.is_ge() && order(1)?.is_le()).into())
        }),
        row("clamp", 1..=2, clamp),
    ],
);

pub(super) const METHODS: Table = methods(
    &[Class::Object],
    &[
        row("==", 1..=1, |call| call.machine.equal(call.this, call.argument(0)).map(Object::Bool)),
        row("eql?", 1..=1, |call| call.machine.same(call.this, call.argument(0)).map(Object::Bool)),
        row("===", 1..=1, |call| call.machine.covers(call.this, call.argument(0)).map(Object::Bool)),
        row("<=>", 1..=1, |call| {
            Ok(call.machine.compare(call.this, call.argument(0))?.map(|order| order as i64).into())
        }),
        row("=~", 1..=1, |_| Ok(Object::Nil)),
        row("nil?", 0..=0, |call| Ok(call.this.is_nil().into())),
        row("class", 0..=0, |call| Ok(Object::Class(call.this.class()))).giving(Class::OfClasses),
        row("is_a? kind_of?", 1..=1, |call| Ok(call.this.class().is_a(class(call.argument(0))?).into())),
        row("instance_of?", 1..=1, |call| Ok((call.this.class() == class(call.argument(0))?).into())),
        row("to_s", 0..=0, |call| if let Object::Str(_) = call.this { Ok(call.this) } else { to_s(call) }),
        row("inspect", 0..=0, |call| call.give(call.machine.inspect(call.this)?)),
        row("to_json", 0..=0, |call| generate(call, call.this, false)),
        row("dup", 0..=0, duplicate),
        row("clone", 0..=0, |call| {
            duplicate(call).map(|copy| if call.this.is_frozen() { copy.frozen() } else { copy })
        }),
        row("freeze", 0..=0, |call| Ok(call.this.frozen())),
        row("itself", 0..=0, |call| Ok(call.this)),
        row("then yield_self", 0..=0, |call| call.block(&[call.this])).needs_block(),
        row("tap", 0..=0, |call| call.block(&[call.this]).map(|_| call.this)).needs_block(),
    ],
);

fn to_s<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.give(call.machine.to_s(call.this)?)
}

fn class(object: Object<'_>) -> Outcome<Class> {
    if let Object::Class(class) = object { Ok(class) } else { Err(Class::TypeError.with("class or module required")) }
}

/// Whether `holds` is true of the order of the receiver and the argument. It is always false for a float that is NaN.
#[inline]
fn order_is<'a>(call: &Call<'a>, holds: fn(Ordering) -> bool) -> Outcome<Object<'a>> {
    let other = call.argument(0);
    if matches!(call.this, Object::Int(_) | Object::BigInt(_) | Object::Float(_)) && other.is_number() {
        return Ok(call.machine.compare(call.this, other)?.is_some_and(holds).into());
    }
    Ok(holds(call.machine.order(call.this, other)?).into())
}

fn clamp<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (least, most) = match *call.arguments {
        [least, most] => (least, most),
        [Object::Range(range)] if !range.is_exclusive || range.end.is_nil() => (range.start, range.end),
        [Object::Range(_)] => return Err(Class::ArgumentError.with("cannot clamp with an exclusive range")),
        _ => return Err(call.argument(0).is_not(Class::Range)),
    };
    let order = |left, right| call.machine.order(left, right);
    if !least.is_nil() && !most.is_nil() && order(least, most)?.is_gt() {
        Err(Class::ArgumentError.with("min argument must be smaller than max argument"))
    } else if !least.is_nil() && order(call.this, least)?.is_lt() {
        Ok(least)
    } else if !most.is_nil() && order(call.this, most)?.is_gt() {
        Ok(most)
    } else {
        Ok(call.this)
    }
}

pub(super) fn duplicate<'a>(&Call { machine, this, .. }: &Call<'a>) -> Outcome<Object<'a>> {
    match this {
        Object::Str(string) => Ok(machine.object(string.text())),
        Object::Array(list) => machine.array(list.iter(machine)?),
        Object::Hash(dict) => {
            let copy = machine.hash(dict.pairs(machine)?.iter().copied().map(Ok))?;
            copy.dict()?.default.set(dict.default.get());
            Ok(copy)
        }
        Object::Time(time) => Ok(machine.object(time.get())),
        Object::Encoding(_) => Err(Class::TypeError.with("can't copy singleton Encoding")),
        _ => Ok(this),
    }
}
