//! JSON, by the rules of Ruby's `json` library. They are stricter than those by which a log's lines are read.

use super::codec::{input, receiver_text};
use super::{Call, Table, functions, row};
use crate::event::{Raw, Text, json};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::{Machine, STEP};
use crate::ruby::expression::object::Object;
use crate::ruby::expression::object::inside;

const MAX_NESTING: usize = 100;

pub(super) const FUNCTIONS: Table = functions(&[
    row("JSON.parse", 1..=1, |call| {
        let is_set = |option| call.option(option).is_some_and(Object::is_truthy);
        let parsed = parse(call, is_set("allow_nan"), Class::ParserError)?;
        if is_set("symbolize_names") { with_symbol_keys(call.machine, parsed) } else { Ok(parsed) }
    })
    .with_options("symbolize_names allow_nan"),
    row("JSON.load", 1..=1, |call| match call.argument(0) {
        Object::Nil => Ok(Object::Nil),
        _ if receiver_text(call)?.is_empty() => Ok(Object::Nil),
        _ => parse(call, true, Class::ParserError),
    }),
    row("Yajl.load Yajl::Parser.parse", 1..=1, |call| parse(call, false, Class::YajlParseError)),
    row("JSON.generate Yajl.dump", 1..=1, |call| generate(call, call.argument(0), false)).taking_a_hash(),
    row("JSON.dump", 1..=1, |call| generate(call, call.argument(0), true)).taking_a_hash(),
]);

fn parse<'a>(call: &Call<'a>, allows_nan: bool, error: Class) -> Outcome<Object<'a>> {
    input(call)?;
    let text = call.machine.for_record(call.argument(0).text()?)?;
    let unexpected =
        || error.with(format_args!("unexpected token at '{}'", String::from_utf8_lossy(&text[..text.len().min(100)])));
    let mut depth = 0;
    let strict = call
        .machine
        .build(|out| {
            depth = copy_strict(text, allows_nan, out).ok_or_else(unexpected)?;
            Ok(())
        })?
        .bytes()?;
    if depth > MAX_NESTING {
        return Err(Class::NestingError.with(format_args!("nesting of {} is too deep", MAX_NESTING + 1)));
    }
    let packed = call.machine.build(|out| json::read(Text::new(strict), out).map_err(|_| unexpected()))?;
    Ok(call.machine.unpack(Raw::new(packed.bytes()?)))
}

/// Copies the text for the lenient reader, which checks its structure, and returns how deep it nests. `None` if it has
/// a token that only that reader would take.
fn copy_strict(mut rest: &[u8], allows_nan: bool, out: &mut Vec<u8>) -> Option<usize> {
    let mut depth = 0_usize;
    let mut deepest = 0;
    while let Some(&first) = rest.first() {
        let length = match (first, rest.get(1)) {
            (b'"', _) => {
                rest = copy_string(rest, out)?;
                continue;
            }
            (b'/', Some(b'/')) => memchr::memchr(b'\n', rest)?,
            (b'/', Some(b'*')) => memchr::memmem::find(&rest[2..], b"*/")? + 4,
            (b'-' | b'0'..=b'9', _) => number_length(rest).or((allows_nan && rest.starts_with(b"-I")).then_some(1))?,
            (b'N' | b'I', _) if !allows_nan => return None,
            (b'\x0c' | b'+' | b'.', _) => return None,
            (b'[' | b'{', _) => {
                depth += 1;
                deepest = deepest.max(depth);
                1
            }
            (b']' | b'}', _) => {
                depth = depth.checked_sub(1)?;
                1
            }
            _ => 1,
        };
        out.extend(rest.split_off(..length)?);
    }
    Some(deepest)
}

/// Returns the text after the string. Ruby drops the backslash of an unknown escape, which the lenient reader would keep.
fn copy_string<'t>(mut rest: &'t [u8], out: &mut Vec<u8>) -> Option<&'t [u8]> {
    out.push(*rest.split_off_first()?);
    loop {
        let plain = rest.iter().position(|byte| matches!(byte, 0..b' ' | b'"' | b'\\'))?;
        out.extend(rest.split_off(..plain)?);
        match *rest {
            [b'"', ..] => return rest.split_off(..1).map(|quote| out.extend(quote)).map(|()| rest),
            [b'\\', b'u', ref digits @ ..] if !digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => return None,
            [b'\\', letter, ..] if b"\"\\/bfnrtu".contains(&letter) => out.extend(rest.split_off(..2)?),
            [b'\\', ..] => rest = &rest[1..],
            _ => return None,
        }
    }
}

fn number_length(text: &[u8]) -> Option<usize> {
    let digits_after = |at: usize| {
        Some(at + text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count()).filter(|&end| end > at)
    };
    let start = usize::from(text[0] == b'-');
    let mut end = digits_after(start).filter(|&end| end == start + 1 || text[start] != b'0')?;
    if text.get(end) == Some(&b'.') {
        end = digits_after(end + 1)?;
    }
    match text[end..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits_after(end + 2),
        [b'e' | b'E', ..] => digits_after(end + 1),
        _ => Some(end),
    }
}

fn with_symbol_keys<'a>(machine: &Machine<'a>, value: Object<'a>) -> Outcome<Object<'a>> {
    match value {
        Object::Array(list) => machine.try_array(list.iter(machine)?.map(|item| with_symbol_keys(machine, item))),
        Object::Hash(dict) => {
            let pairs = dict.pairs(machine)?.iter();
            machine
                .hash(pairs.map(|&(key, value)| Ok((Object::Symbol(key.bytes()?), with_symbol_keys(machine, value)?))))
        }
        _ => Ok(value),
    }
}

pub(super) fn generate<'a>(call: &Call<'a>, value: Object<'a>, allows_nan: bool) -> Outcome<Object<'a>> {
    call.machine.build(|out| Generator { machine: call.machine, allows_nan, out }.write(value, 0))
}

struct Generator<'a, 'o> {
    machine: &'a Machine<'a>,
    allows_nan: bool,
    out: &'o mut Vec<u8>,
}

impl<'a> Generator<'a, '_> {
    fn write(&mut self, value: Object<'a>, depth: usize) -> Outcome<()> {
        let machine = self.machine;
        machine.spend(STEP)?;
        let packed = match value {
            Object::Array(list) => list.packed(),
            Object::Hash(dict) => dict.packed(),
            _ => None,
        };
        match value.coerced() {
            _ if let Some(packed) = packed => machine.charged(self.out, |out| json::write(packed, out))?,
            Object::Nil => self.out.extend(b"null"),
            Object::Float(number) if !number.is_finite() && !self.allows_nan => {
                return Err(Class::GeneratorError.with(format_args!("{} not allowed in JSON", machine.quoted(value)?)));
            }
            plain @ (Object::Bool(_) | Object::Int(_) | Object::BigInt(_) | Object::Float(_)) => {
                self.out.extend(machine.to_s(plain)?.bytes)
            }
            Object::Array(list) => {
                self.out.push(b'[');
                for (at, item) in list.iter(machine)?.enumerate() {
                    self.out.extend((at > 0).then_some(b','));
                    self.write(item, inside(depth)?)?;
                }
                self.out.push(b']');
            }
            Object::Hash(dict) => {
                self.out.push(b'{');
                for (at, &(key, value)) in dict.pairs(machine)?.iter().enumerate() {
                    self.out.extend((at > 0).then_some(b','));
                    self.write_as_string(key)?;
                    self.out.push(b':');
                    self.write(value, inside(depth)?)?;
                }
                self.out.push(b'}');
            }
            _ => self.write_as_string(value)?,
        }
        Ok(())
    }

    fn write_as_string(&mut self, value: Object<'a>) -> Outcome<()> {
        let text = self.machine.for_record(self.machine.to_s(value)?)?;
        self.machine.charged(self.out, |out| json::write_string(text, out))
    }
}
