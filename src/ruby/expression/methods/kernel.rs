//! Top-level functions, and those that describe the host and the process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ring::rand::{SecureRandom, SystemRandom};

use super::codec::hex;
use super::enumerable::{to_a, to_h};
use super::format::{check_format, format};
use super::hash::or_default;
use super::{Call, MANY, Table, functions, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::ruby::expression::tree::Node;

/// The libraries whose functions are built in.
const LIBRARIES: &str = "base64 cgi cgi/escape cgi/util date digest digest/md5 digest/sha1 digest/sha2 etc ipaddr json \
    rational resolv securerandom socket time uri yajl";

pub(super) const FUNCTIONS: Table = functions(&[
    row("use_default", 0..=0, |_| Err(Fault::UseDefault)),
    row("use_nil", 0..=0, |_| Err(Fault::UseNil)),
    row("require", 1..=1, |_| Ok(false.into())).checked_at_load(check_library),
    row("raise fail", 1..=2, raise),
    row("format sprintf", 1..=MANY, |call| format(call.machine, call.argument(0).text()?, &call.arguments[1..]))
        .taking_a_hash()
        .checked_at_load(|_, arguments| check_format(&arguments[0])),
    row("String", 1..=1, |call| match call.argument(0) {
        string @ Object::Str(_) => Ok(string),
        other => call.give(call.machine.to_s(other)?),
    }),
    row("String.new", 0..=1, |call| call.give(call.optional(0).map_or(Ok(Encoded::binary(b"")), Object::text)?)),
    row("Array", 1..=1, |call| match call.argument(0) {
        Object::Nil => call.machine.try_array([]),
        several if several.class().is_a(Class::Enumerable) => to_a(&call.on(several)),
        Object::Match(found) => call.machine.array([Some(found.whole())].into_iter().chain(found.captures())),
        Object::Time(time) => time.get().to_a(call),
        single => call.machine.array([single]),
    })
    .taking_a_hash(),
    row("Array.new", 0..=0, |call| call.machine.try_array([])),
    row("Hash.new", 0..=1, |call| {
        let dict = call.machine.new_dict(None);
        dict.default.set(call.arguments.first());
        Ok(Object::Hash(dict))
    }),
    row("Hash.[]", 1..=1, hash_of_pairs).taking_a_hash(),
    row("Math.sqrt", 1..=1, |call| of_positive(call, f64::sqrt)),
    row("Math.log", 1..=1, |call| of_positive(call, f64::ln)),
    row("Math.log2", 1..=1, |call| of_positive(call, f64::log2)),
    row("Math.log10", 1..=1, |call| of_positive(call, f64::log10)),
    row("ENV.[]", 1..=1, |call| variable(call).map(Object::from)),
    row("ENV.fetch", 1..=2, |call| or_default(call, variable(call)?, Class::KeyError)).may_take_block(),
    row("ENV.key? ENV.has_key? ENV.include? ENV.member?", 1..=1, |call| Ok(variable(call)?.is_some().into())),
    row("Process.pid", 0..=0, |_| Ok(Object::Int(std::process::id().into()))),
    row("Etc.nprocessors", 0..=0, |_| Ok(std::thread::available_parallelism().map_or(1, usize::from).into())),
    row("rand Random.rand", 0..=1, random).varying(),
    row("SecureRandom.uuid", 0..=0, uuid).varying(),
    row("SecureRandom.hex", 0..=1, |call| {
        hex(call, random_bytes(call, call.argument(0).non_nil().map_or(Ok(16), Object::count)?)?)
    })
    .varying(),
]);

fn check_library(_: &Node, arguments: &[Node]) -> Result<(), String> {
    match arguments {
        [Node::Str(name)] if LIBRARIES.split(' ').any(|library| library.as_bytes() == name) => Ok(()),
        _ => Err(format!("`require` takes only the libraries that are built in: {LIBRARIES}")),
    }
}

fn raise<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let (class, message) = match *call.arguments {
        [message @ Object::Str(_)] => (Class::RuntimeError, message),
        [exception @ Object::Exception(class, _), ..] => (class, call.optional(1).unwrap_or(exception)),
        [name @ Object::Class(class), ..] if class.is_a(Class::Exception) => {
            (class, call.argument(1).non_nil().unwrap_or(name))
        }
        _ => return Err(Class::TypeError.with("exception class/object expected")),
    };
    Err(class.with(String::from_utf8_lossy(call.machine.read(call.machine.to_s(message)?.bytes)?)))
}

/// Unlike `to_h`, this also takes a key without a value.
fn hash_of_pairs<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let invalid = || Class::ArgumentError.with("expected a Hash, or an Array of pairs");
    match call.argument(0) {
        hash @ Object::Hash(_) => to_h(&call.on(hash), false),
        Object::Array(pairs) => call.machine.hash(pairs.iter(call.machine)?.map(|pair| {
            match *pair.list().map_err(|_| invalid())?.items(call.machine)? {
                [key] => Ok((key, Object::Nil)),
                [key, value] => Ok((key, value)),
                _ => Err(invalid()),
            }
        })),
        _ => Err(invalid()),
    }
}

fn of_positive<'a>(call: &Call<'a>, function: fn(f64) -> f64) -> Outcome<Object<'a>> {
    let number = call.argument(0).float()?;
    if number < 0.0 {
        Err(Class::DomainError.with("Numerical argument is out of domain"))
    } else {
        Ok(function(number).into())
    }
}

fn variable<'a>(call: &Call<'a>) -> Outcome<Option<Object<'a>>> {
    if call.machine.read(call.argument(0).bytes()?)?.contains(&0) {
        return Err(Class::ArgumentError.with("bad environment variable name: contains null byte"));
    }
    let value = std::env::var_os(OsStr::from_bytes(call.argument(0).bytes()?));
    value.map(|value| call.machine.string(value.as_encoded_bytes()).map(Object::frozen)).transpose()
}

fn random<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let is_kernel = call.site.name == "rand";
    let (start, end, is_exclusive) = match call.optional(0) {
        Some(Object::Range(range)) => (range.start, range.end, range.is_exclusive),
        None => return Ok(fastrand::f64().into()),
        Some(Object::Nil | Object::Bool(false)) if is_kernel => return Ok(fastrand::f64().into()),
        Some(bound) if is_kernel => match bound.int()? {
            0 => return Ok(fastrand::f64().into()),
            bound => (Object::Int(0), Object::Int(i128::from(bound).abs()), true),
        },
        Some(bound) => (Object::Int(0), bound, true),
    };
    let value = match (start, end) {
        (Object::Int(start), Object::Int(end)) => {
            let integers = start..end.saturating_add((!is_exclusive).into());
            (!integers.is_empty()).then(|| Object::Int(fastrand::i128(integers)))
        }
        _ => {
            let least = start.float()?;
            Some(end.float()? - least)
                .filter(|&width| width > 0.0)
                .map(|width| (least + fastrand::f64() * width).into())
        }
    };
    value.or(is_kernel.then_some(Object::Nil)).ok_or_else(|| Class::ArgumentError.with("invalid argument"))
}

fn random_bytes<'a>(call: &Call<'a>, count: usize) -> Outcome<&'a mut [u8]> {
    call.machine.spend(count.saturating_add(32).saturating_mul(STEP))?;
    let bytes = call.machine.arena.alloc_slice_fill_copy(count, 0);
    SystemRandom::new().fill(bytes).map_err(|_| Fault::raised("the system gives no random bytes"))?;
    Ok(bytes)
}

/// Version 4 of RFC 9562.
fn uuid<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let bytes = random_bytes(call, 16)?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let digits = hex(call, bytes)?.bytes()?;
    call.machine.string([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join(&b'-'))
}
