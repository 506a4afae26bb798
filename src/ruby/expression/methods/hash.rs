//! Methods of hashes. Those that arrays have too are in `enumerable`.

use super::any::duplicate;
use super::array::{dig, flattened};
use super::enumerable::{to_a, to_h};
use super::{Call, MANY, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::collections::Pair;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;

pub(super) const METHODS: Table = methods(
    &[Class::Hash],
    &[
        row("[]", 1..=1, |call| call.this.dict()?.get_or_default(call.machine, call.argument(0))),
        row("dig", 1..=MANY, dig),
        row("fetch", 1..=2, |call| or_default(call, value(call, call.argument(0))?, Class::KeyError))
            .may_take_block()
            .taking_a_hash(),
        row("key? has_key? include? member?", 1..=1, |call| Ok(value(call, call.argument(0))?.is_some().into())),
        row("value? has_value?", 1..=1, |call| Ok(key(call)?.is_some().into())),
        row("key", 1..=1, |call| key(call).map(Object::from)),
        row("keys", 0..=0, |call| call.machine.array(pairs(call)?.map(|(key, _)| key))),
        row("values", 0..=0, |call| call.machine.array(pairs(call)?.map(|(_, value)| value))),
        row("values_at", 0..=MANY, |call| {
            call.machine
                .try_array(call.arguments.iter().map(|&key| call.this.dict()?.get_or_default(call.machine, key)))
        }),
        row("size length", 0..=0, |call| Ok(call.this.dict()?.len().into())),
        row("empty?", 0..=0, |call| Ok((call.this.dict()?.len() == 0).into())),
        row("to_h to_hash", 0..=0, |call| Ok(call.this)),
        row("to_h", 0..=0, |call| {
            to_h(&call.on(call.machine.try_array(pairs(call)?.map(|(key, value)| call.block(&[key, value])))?), false)
        })
        .needs_block(),
        row("flatten", 0..=1, |call| {
            flattened(
                call.machine,
                to_a(call)?,
                call.optional(0).map_or(Ok(1), Object::int)?.try_into().unwrap_or(MANY),
            )
        }),
        row("<=", 1..=1, |call| is_subset(call, call.this, call.argument(0), 0)),
        row("<", 1..=1, |call| is_subset(call, call.this, call.argument(0), 1)),
        row(">=", 1..=1, |call| is_subset(call, call.argument(0), call.this, 0)),
        row(">", 1..=1, |call| is_subset(call, call.argument(0), call.this, 1)),
        row("invert", 0..=0, |call| call.machine.hash(pairs(call)?.map(|(key, value)| Ok((value, key))))),
        row("slice", 0..=MANY, slice),
        row("except", 0..=MANY, except),
        row("compact", 0..=0, compact),
        row("merge", 0..=MANY, |call| merge(&call.on(duplicate(call)?))).may_take_block().taking_a_hash(),
        row("select filter", 0..=0, |call| kept(call, true)).needs_block(),
        row("reject", 0..=0, |call| kept(call, false)).needs_block(),
        row("transform_keys", 0..=0, transform_keys).needs_block(),
        row("transform_keys", 1..=1, transform_keys).may_take_block().taking_a_hash(),
        row("transform_values", 0..=0, transform_values).needs_block(),
        row("each_pair", 0..=0, |call| visit(call, |(key, value)| call.machine.array([key, value]))).needs_block(),
        row("each_key", 0..=0, |call| visit(call, |(key, _)| Ok(key))).needs_block(),
        row("each_value", 0..=0, |call| visit(call, |(_, value)| Ok(value))).needs_block(),
        row("[]= store", 2..=2, |call| {
            call.this.dict()?.set(call.machine, call.argument(0), call.argument(1)).map(|()| call.argument(1))
        })
        .mutating()
        .taking_a_hash(),
        row("delete", 1..=1, |call| call.this.dict()?.remove(call.machine, call.argument(0)).map(Object::from))
            .mutating(),
        row("merge! update", 0..=MANY, merge).may_take_block().mutating().taking_a_hash(),
        row("replace", 1..=1, |call| {
            call.this.dict()?.default.set(call.argument(0).dict()?.default.get());
            replace(call, call.argument(0))
        })
        .mutating()
        .taking_a_hash(),
        row("shift", 0..=0, |call| match pairs(call)?.next() {
            Some((key, _)) => call.machine.array([Some(key), call.this.dict()?.remove(call.machine, key)?]),
            None => Ok(Object::Nil),
        })
        .mutating(),
        row("clear", 0..=0, |call| replace(call, call.machine.hash([])?)).mutating(),
        row("keep_if", 0..=0, |call| replace(call, kept(call, true)?)).needs_block().mutating(),
        row("delete_if", 0..=0, |call| replace(call, kept(call, false)?)).needs_block().mutating(),
        row("select! filter!", 0..=0, |call| shorten(call, kept(call, true)?)).needs_block().mutating(),
        row("reject!", 0..=0, |call| shorten(call, kept(call, false)?)).needs_block().mutating(),
        row("compact!", 0..=0, |call| shorten(call, compact(call)?)).mutating(),
        row("transform_keys!", 0..=0, |call| replace(call, transform_keys(call)?)).needs_block().mutating(),
        row("transform_values!", 0..=0, |call| replace(call, transform_values(call)?)).needs_block().mutating(),
    ],
);

fn pairs<'a>(call: &Call<'a>) -> Outcome<impl Iterator<Item = Pair<'a>> + use<'a>> {
    Ok(call.this.dict()?.pairs(call.machine)?.iter().copied())
}

#[inline]
fn value<'a>(call: &Call<'a>, key: Object<'a>) -> Outcome<Option<Object<'a>>> {
    call.this.dict()?.get(call.machine, key)
}

/// The result of any `fetch`: the value that was found, or else the block's result or the second argument.
pub(super) fn or_default<'a>(call: &Call<'a>, found: Option<Object<'a>>, error: Class) -> Outcome<Object<'a>> {
    match (found, call.optional(1)) {
        (None, _) if call.has_block() => call.block(&call.arguments[..1]),
        (Some(value), _) | (_, Some(value)) => Ok(value),
        (None, None) => Err(error.with(format_args!("key not found: {}", call.machine.quoted(call.argument(0))?))),
    }
}

/// Whether `whole` has all pairs of `part`, and at least `more` others.
fn is_subset<'a>(call: &Call<'a>, part: Object<'a>, whole: Object<'a>, more: usize) -> Outcome<Object<'a>> {
    let is_small_enough = part.dict()?.len() + more <= whole.dict()?.len();
    let shared = filtered(&call.on(whole), |(key, _)| Ok(part.dict()?.get(call.machine, key)?.is_some()))?;
    Ok((is_small_enough && call.machine.equal(part, shared)?).into())
}

fn key<'a>(call: &Call<'a>) -> Outcome<Option<Object<'a>>> {
    for (key, value) in pairs(call)? {
        if call.machine.equal(value, call.argument(0))? {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

fn slice<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let pair = |&key: &Object<'a>| Ok(value(call, key)?.map(|value| (key, value)));
    call.machine.hash(call.arguments.iter().map(pair).filter_map(Outcome::transpose))
}

fn filtered<'a>(call: &Call<'a>, stays: impl Fn(Pair<'a>) -> Outcome<bool>) -> Outcome<Object<'a>> {
    call.machine.hash(pairs(call)?.map(|pair| Ok(stays(pair)?.then_some(pair))).filter_map(Outcome::transpose))
}

fn except<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let unwanted = slice(call)?.dict()?;
    filtered(call, |(key, _)| Ok(unwanted.get(call.machine, key)?.is_none()))
}

fn compact<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    filtered(call, |(_, value)| Ok(!value.is_nil()))
}

fn kept<'a>(call: &Call<'a>, wanted: bool) -> Outcome<Object<'a>> {
    filtered(call, |(key, value)| Ok(call.block(&[key, value])?.is_truthy() == wanted))
}

fn merge<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    for other in call.arguments {
        for &(key, mut new) in other.dict()?.pairs(call.machine)? {
            if call.has_block()
                && let Some(old) = value(call, key)?
            {
                new = call.block(&[key, old, new])?;
            }
            call.this.dict()?.set(call.machine, key, new)?;
        }
    }
    Ok(call.this)
}

fn transform_keys<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let names = call.optional(0).map(Object::dict).transpose()?;
    call.machine.hash(pairs(call)?.map(|(key, value)| {
        let listed = names.map_or(Ok(None), |names| names.get(call.machine, key))?;
        Ok((listed.map_or_else(|| call.block(&[key]), Ok)?, value))
    }))
}

fn transform_values<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.hash(pairs(call)?.map(|(key, value)| Ok((key, call.block(&[value])?))))
}

fn visit<'a>(call: &Call<'a>, shown: impl Fn(Pair<'a>) -> Outcome<Object<'a>>) -> Outcome<Object<'a>> {
    pairs(call)?.try_for_each(|pair| call.block(&[shown(pair)?]).map(drop)).map(|()| call.this)
}

fn replace<'a>(call: &Call<'a>, new: Object<'a>) -> Outcome<Object<'a>> {
    let dict = call.this.dict()?;
    let new = new.dict()?.pairs(call.machine)?;
    dict.clear();
    new.iter().try_for_each(|&(key, value)| dict.set(call.machine, key, value)).map(|()| call.this)
}

/// Like `replace`, but returns nil if no pair was removed.
fn shorten<'a>(call: &Call<'a>, new: Object<'a>) -> Outcome<Object<'a>> {
    if new.dict()?.len() == call.this.dict()?.len() { Ok(Object::Nil) } else { replace(call, new) }
}
