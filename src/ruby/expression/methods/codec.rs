//! JSON, Base64 and digests.

use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD, Engine};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::{Call, Table, functions, row};
use crate::event::{Raw, Text, json};
use crate::ruby::expression::machine::{Fault, Outcome, STEP};
use crate::ruby::expression::object::Object;

pub(super) const FUNCTIONS: Table = functions(&[
    row("JSON.parse Yajl.load Yajl::Parser.parse", 1..=1, parse_json),
    row("JSON.load", 1..=1, |call| match call.argument(0) {
        Object::Nil | Object::Str(b"") => Ok(Object::Nil),
        _ => parse_json(call),
    }),
    row("JSON.generate JSON.dump Yajl.dump", 1..=1, |call| call.machine.to_json(call.argument(0))),
    row("Base64.encode64", 1..=1, encode_in_lines),
    row("Base64.strict_encode64", 1..=1, |call| call.machine.string(BASE64_STANDARD.encode(input(call)?))),
    row("Base64.urlsafe_encode64", 1..=1, |call| call.machine.string(BASE64_URL_SAFE.encode(input(call)?))),
    row("Base64.decode64", 1..=1, decode_leniently),
    row("Base64.strict_decode64", 1..=1, |call| decode(call, &BASE64_STANDARD, input(call)?)),
    row("Base64.urlsafe_decode64", 1..=1, |call| {
        let text = input(call)?;
        decode(call, if text.ends_with(b"=") { &BASE64_URL_SAFE } else { &BASE64_URL_SAFE_NO_PAD }, text)
    }),
    row("Digest::MD5.hexdigest", 1..=1, hexdigest::<Md5>),
    row("Digest::SHA1.hexdigest", 1..=1, hexdigest::<Sha1>),
    row("Digest::SHA256.hexdigest Digest::SHA2.hexdigest", 1..=1, hexdigest::<Sha256>),
    row("Digest::SHA384.hexdigest", 1..=1, hexdigest::<Sha384>),
    row("Digest::SHA512.hexdigest", 1..=1, hexdigest::<Sha512>),
    row("Digest::MD5.base64digest", 1..=1, base64digest::<Md5>),
    row("Digest::SHA1.base64digest", 1..=1, base64digest::<Sha1>),
    row("Digest::SHA256.base64digest", 1..=1, base64digest::<Sha256>),
]);

/// The first argument. The budget is charged for work on each of its bytes.
pub(super) fn input<'a>(call: &Call<'a>) -> Outcome<&'a [u8]> {
    let text = call.argument(0).text()?;
    call.machine.spend(4 * STEP + text.len()).map(|()| text)
}

fn parse_json<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = Text::new(input(call)?);
    let packed = call.machine.build(|out| json::read(text, out).map_err(Fault::raised))?;
    Ok(call.machine.unpack(Raw::new(packed.text()?)))
}

fn encode_in_lines<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.string(input(call)?.chunks(45).map(|line| BASE64_STANDARD.encode(line) + "\n").collect::<String>())
}

fn decode<'a>(call: &Call<'a>, engine: &impl Engine, text: &[u8]) -> Outcome<Object<'a>> {
    call.machine.build(|out| engine.decode_vec(text, out).map_err(|_| Fault::raised("invalid base64")))
}

/// Skips bytes outside the Base64 alphabet, and stops at padding.
fn decode_leniently<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let mut digits = Vec::new();
    for &byte in input(call)? {
        match byte {
            b'=' if digits.len() % 4 >= 2 => break,
            b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' => digits.push(byte),
            _ => {}
        }
    }
    decode(call, &LENIENT, &digits[..digits.len() - usize::from(digits.len() % 4 == 1)])
}

pub(super) fn hex<'a>(call: &Call<'a>, bytes: &[u8]) -> Outcome<Object<'a>> {
    let digits =
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| b"0123456789abcdef"[usize::from(half)]);
    call.machine.build(|out| call.machine.charged(out, |out| out.extend(digits)))
}

fn hexdigest<'a, D: Digest>(call: &Call<'a>) -> Outcome<Object<'a>> {
    hex(call, &D::digest(input(call)?))
}

fn base64digest<'a, D: Digest>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.string(BASE64_STANDARD.encode(D::digest(input(call)?)))
}
