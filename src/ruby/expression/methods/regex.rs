//! Regexes and their matches.

use std::io::Write;

use super::search::MatchData;
use super::{Call, MANY, Table, array, functions, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::Machine;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::{Encoded, StringBuilder};
use crate::ruby::expression::tree::Node;
use crate::text::{Flags, Regex};

pub(super) const FUNCTIONS: Table = functions(&[
    row("Regexp.new Regexp.compile", 1..=1, |call| as_regex(call, call.argument(0)))
        .giving(Class::Regexp)
        .checked_at_load(check_source),
    row("Regexp.escape Regexp.quote", 1..=1, |call| match call.argument(0) {
        Object::Symbol(name) => call.machine.string(Regex::escape(&String::from_utf8_lossy(name))),
        text => call.machine.string(Regex::escape(&String::from_utf8_lossy(call.machine.for_record(text.text()?)?))),
    }),
    row("Regexp.last_match", 0..=0, |call| Ok(call.machine.last_match.get())).giving(Class::MatchData),
    row("Regexp.last_match", 1..=1, |call| match call.machine.last_match.get() {
        Object::Match(found) => call.give(found.group(call.argument(0))?),
        _ => Ok(Object::Nil),
    }),
]);

pub(super) const STRING_METHODS: Table = methods(
    &[Class::String, Class::Symbol],
    &[
        row("=~", 1..=1, |call| match call.argument(0) {
            regex @ Object::Regex(_) => match_position(call, regex, call.this),
            text @ (Object::Str(_) | Object::Symbol(_)) => Err(text.is_not(Class::Regexp)),
            _ => Ok(Object::Nil),
        }),
        row("match", 1..=1, |call| match_data(call, as_regex(call, call.argument(0))?, call.this))
            .may_take_block()
            .checked_at_load(check_source),
        row("match?", 1..=1, |call| is_match(call, as_regex(call, call.argument(0))?, call.this))
            .checked_at_load(check_source),
    ],
);

pub(super) const METHODS: Table = methods(
    &[Class::Regexp],
    &[
        row("=~", 1..=1, |call| match_position(call, call.this, call.argument(0))),
        row("match", 1..=1, |call| match_data(call, call.this, call.argument(0))).may_take_block(),
        row("match?", 1..=1, |call| is_match(call, call.this, call.argument(0))),
        row("source", 0..=0, |call| call.machine.string(regex(call.this)?.source().replace("\\/", "/"))),
        row("names", 0..=0, |call| {
            call.machine.try_array(regex(call.this)?.names().iter().map(|name| call.machine.string(name)))
        }),
        gap("named_captures"),
    ],
);

pub(super) const MATCH_METHODS: Table = methods(
    &[Class::MatchData],
    &[
        row("[]", 1..=2, |call| match *call.arguments {
            [Object::Range(_)] => array::slice(&call.on(to_a(call)?)),
            [_, _] if !call.argument(1).is_nil() => array::slice(&call.on(to_a(call)?)),
            _ => call.give(found(call)?.group(call.argument(0))?),
        }),
        row("values_at", 0..=MANY, |call| {
            let numbered = |key| match key {
                Object::Str(_) | Object::Symbol(_) => call.machine.array([found(call)?.group(key)?]),
                _ => array::values_at(&Call { arguments: call.machine.arena.alloc([key]), ..call.on(to_a(call)?) }),
            };
            array::flattened(call.machine, call.machine.try_array(call.arguments.iter().copied().map(numbered))?, 1)
        }),
        row("captures", 0..=0, |call| call.machine.array(found(call)?.captures())),
        row("to_a", 0..=0, to_a),
        row("named_captures", 0..=0, |call| named_captures(call.machine, found(call)?)),
        row("names", 0..=0, |call| {
            let groups = named_captures(call.machine, found(call)?)?.dict()?.pairs(call.machine)?;
            call.machine.array(groups.iter().map(|&(name, _)| name))
        }),
        row("size length", 0..=0, |call| Ok((1 + found(call)?.numbered.len()).into())),
        row("pre_match", 0..=0, |call| call.give(found(call)?.before())),
        row("post_match", 0..=0, |call| call.give(found(call)?.after())),
        row("match", 1..=1, |call| match call.argument(0).int() {
            Ok(number) if !(0..=found(call)?.numbered.len() as i64).contains(&number) => {
                Err(Class::IndexError.with("index out of matches"))
            }
            _ => call.give(found(call)?.group(call.argument(0))?),
        })
        .may_take_block(),
    ],
);

/// A string that is written in the code must be a regex that is supported. The receiver may be the regex instead.
fn check_source(receiver: &Node, arguments: &[Node]) -> Result<(), String> {
    match arguments {
        [Node::Str(source)] if !matches!(receiver, Node::Local(_)) => {
            let compiled = Regex::new(&String::from_utf8_lossy(source), Flags::default());
            compiled.map(drop).map_err(|error| error.to_string())
        }
        _ => Ok(()),
    }
}

fn as_regex<'a>(call: &Call<'a>, object: Object<'a>) -> Outcome<Object<'a>> {
    match object {
        Object::Regex(_) => Ok(object),
        _ => call.machine.compile_regex(call.machine.for_record(object.text()?)?, Flags::default()),
    }
}

fn regex(object: Object<'_>) -> Outcome<Regex> {
    if let Object::Regex(pattern) = object {
        Ok(pattern.borrow().regex().clone())
    } else {
        Err(object.is_not(Class::Regexp))
    }
}

fn found<'a>(call: &Call<'a>) -> Outcome<&'a MatchData<'a>> {
    if let Object::Match(found) = call.this { Ok(found) } else { Err(call.this.is_not(Class::MatchData)) }
}

fn to_a<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let found = found(call)?;
    call.machine.array([Some(found.whole())].into_iter().chain(found.captures()))
}

fn named_captures<'a>(machine: &Machine<'a>, found: &MatchData<'a>) -> Outcome<Object<'a>> {
    let regex = found.pattern.map(|pattern| pattern.borrow().regex().clone());
    let groups = regex.iter().flat_map(Regex::names).zip(found.named);
    machine.hash(groups.map(|(name, group)| Ok((machine.string(name)?, machine.object(found.text_of(group))))))
}

/// Nil matches nothing.
fn first_match<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Option<&'a MatchData<'a>>> {
    match subject {
        Object::Nil => {
            call.machine.last_match.set(Object::Nil);
            Ok(None)
        }
        Object::Symbol(name) => call.machine.search(regex, Encoded::utf8(name), 0),
        _ => call.machine.search(regex, subject.text()?, 0),
    }
}

fn match_position<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    Ok(first_match(call, regex, subject)?.map(MatchData::position).into())
}

fn match_data<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    first_match(call, regex, subject)?.map_or(Ok(Object::Nil), |found| call.block(&[Object::Match(found)]))
}

fn is_match<'a>(call: &Call<'a>, regex: Object<'a>, subject: Object<'a>) -> Outcome<Object<'a>> {
    let last_match = call.machine.last_match.get();
    let found = first_match(call, regex, subject)?;
    call.machine.last_match.set(last_match);
    Ok(found.is_some().into())
}

/// Writes `inspect`, or else `to_s`, which keeps the flags when it is put into another regex.
pub fn write_regex(regex: &Regex, is_inspect: bool, out: &mut Vec<u8>) {
    let Flags { ignore_case, dot_all, extended } = regex.flags();
    let flags = [(dot_all, 'm'), (ignore_case, 'i'), (extended, 'x')];
    let letters = |wanted| String::from_iter(flags.iter().filter(|flag| flag.0 == wanted).map(|flag| flag.1));
    let source = regex.source().replace("\\/", "/").replace('/', "\\/");
    let _ = match letters(false).as_str() {
        _ if is_inspect => write!(out, "/{source}/{}", letters(true)),
        "" => write!(out, "(?mix:{source})"),
        off => write!(out, "(?{}-{off}:{source})", letters(true)),
    };
}

/// Writes `inspect`.
pub fn write_match<'a>(machine: &Machine<'a>, found: &MatchData<'a>, out: &mut StringBuilder) -> Outcome<()> {
    out.extend(b"#<MatchData ");
    machine.write_inspect(machine.object(found.whole()), 0, out)?;
    let names = named_captures(machine, found)?.dict()?.pairs(machine)?;
    for (at, text) in found.captures().enumerate() {
        out.push(b' ');
        machine.write_to_s(names.get(at).map_or((at + 1).into(), |&(name, _)| name), out)?;
        out.push(b':');
        machine.write_inspect(machine.object(text), 0, out)?;
    }
    machine.append(out, b">")
}
