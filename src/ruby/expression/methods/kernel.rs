//! Top-level functions, and those that describe the host and the process.

use ring::rand::{SecureRandom, SystemRandom};

use super::array::integers;
use super::codec::hex;
use super::format::format;
use super::hash::or_default;
use super::number::{float, integer};
use super::{Call, MANY, Table, functions, row};
use crate::ruby::expression::machine::{Fault, HOSTNAME, Outcome, STEP};
use crate::ruby::expression::object::Object;

/// The libraries whose functions are built in.
const LIBRARIES: &str =
    "base64 cgi date digest digest/md5 digest/sha1 digest/sha2 etc json securerandom socket time uri";

pub(super) const FUNCTIONS: Table = functions(&[
    row("use_default", 0..=0, |_| Err(Fault::UseDefault)),
    row("use_nil", 0..=0, |_| Err(Fault::UseNil)),
    row("require", 1..=1, require),
    row("raise fail", 1..=1, |call| Err(Fault::raised(call.argument(0).utf8()?))),
    row("format sprintf", 1..=MANY, |call| format(call.machine, call.argument(0).text()?, &call.arguments[1..])),
    row("Integer", 1..=2, |call| integer(call.argument(0), call.optional(1))),
    row("Float", 1..=1, |call| float(call.argument(0))),
    row("String", 1..=1, |call| call.machine.to_s(call.argument(0)).map(Object::Str)),
    row("Array", 1..=1, |call| match call.argument(0) {
        Object::Nil => call.machine.try_array([]),
        this @ (Object::Array(_) | Object::Hash(_) | Object::Range(_)) => {
            super::enumerable::to_a(&Call { this, ..*call })
        }
        single => call.machine.array([single]),
    }),
    row("Array.new", 0..=0, |call| call.machine.try_array([])),
    row("Hash.new", 0..=0, |call| call.machine.hash([])),
    row("Hash.[]", 1..=1, |call| super::enumerable::to_h(&Call { this: call.argument(0), ..*call })),
    row("Math.sqrt", 1..=1, |call| of_positive(call, f64::sqrt)),
    row("Math.log", 1..=1, |call| of_positive(call, f64::ln)),
    row("Math.log2", 1..=1, |call| of_positive(call, f64::log2)),
    row("Math.log10", 1..=1, |call| of_positive(call, f64::log10)),
    row("ENV.[]", 1..=1, |call| variable(call).map(Object::from)),
    row("ENV.fetch", 1..=2, |call| or_default(call, variable(call)?)).may_take_block(),
    row("ENV.key? ENV.has_key? ENV.include? ENV.member?", 1..=1, |call| Ok(variable(call)?.is_some().into())),
    row("Socket.gethostname", 0..=0, |_| Ok(Object::Str(&HOSTNAME))),
    row("Process.pid", 0..=0, |_| Ok(Object::Int(std::process::id().into()))),
    row("Etc.nprocessors", 0..=0, |_| Ok(std::thread::available_parallelism().map_or(1, usize::from).into())),
    row("rand Random.rand", 0..=1, random).varying(),
    row("SecureRandom.uuid", 0..=0, uuid).varying(),
    row("SecureRandom.hex", 0..=1, |call| {
        hex(call, random_bytes(call, call.optional(0).map_or(Ok(16), Object::count)?)?)
    })
    .varying(),
]);

fn require<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let name = call.argument(0).utf8()?;
    if LIBRARIES.split(' ').any(|library| library == name) {
        return Ok(Object::Bool(false));
    }
    Err(Fault::Raised(format!("cannot load `{name}`; these are built in: {LIBRARIES}")))
}

fn of_positive<'a>(call: &Call<'a>, function: fn(f64) -> f64) -> Outcome<Object<'a>> {
    let number = call.argument(0).float()?;
    if number < 0.0 { Err(Fault::raised("Numerical argument is out of domain")) } else { Ok(function(number).into()) }
}

fn variable<'a>(call: &Call<'a>) -> Outcome<Option<Object<'a>>> {
    call.machine.read(call.argument(0).text()?)?;
    let value = std::env::var_os(call.argument(0).utf8()?);
    value.map(|value| call.machine.string(value.as_encoded_bytes())).transpose()
}

fn random<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let range = match call.argument(0) {
        Object::Range(span) => integers(span)?,
        Object::Nil => return Ok(fastrand::f64().into()),
        bound => match bound.int()? {
            0 => return Ok(fastrand::f64().into()),
            bound => 0..i128::from(bound).abs(),
        },
    };
    Ok((!range.is_empty()).then(|| Object::Int(fastrand::i128(range))).into())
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
    let digits = hex(call, bytes)?.text()?;
    call.machine.string([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join(&b'-'))
}
