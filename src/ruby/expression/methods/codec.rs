//! Base64 and digests.

use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD, Engine};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::{Call, Table, functions, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;
use crate::text::{Encoding, hex_digits};

pub(super) const FUNCTIONS: Table = functions(&[
    row("Base64.encode64", 1..=1, encode_in_lines),
    row("Base64.strict_encode64", 1..=1, |call| call.machine.string(BASE64_STANDARD.encode(input(call)?))),
    row("Base64.urlsafe_encode64", 1..=1, |call| {
        let is_padded = call.option("padding").is_none_or(Object::is_truthy);
        call.machine.string(if is_padded { BASE64_URL_SAFE } else { BASE64_URL_SAFE_NO_PAD }.encode(input(call)?))
    })
    .with_options("padding"),
    row("Base64.decode64", 1..=1, decode_leniently),
    row("Base64.strict_decode64", 1..=1, |call| decode(call, &BASE64_STANDARD, receiver_text(call)?)),
    row("Base64.urlsafe_decode64", 1..=1, |call| {
        // The standard alphabet is accepted too.
        let text: Vec<_> = receiver_text(call)?
            .iter()
            .map(|&byte| {
                if byte == b'+' {
                    b'-'
                } else if byte == b'/' {
                    b'_'
                } else {
                    byte
                }
            })
            .collect();
        decode(call, if text.ends_with(b"=") { &BASE64_URL_SAFE } else { &BASE64_URL_SAFE_NO_PAD }, &text)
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
    let text = call.argument(0).bytes()?;
    call.machine.spend(4 * STEP + text.len()).map(|()| text)
}

/// Like `input`, for a function that is written in Ruby. It calls a method of its argument, which only a string has.
pub(super) fn receiver_text<'a>(call: &Call<'a>) -> Outcome<&'a [u8]> {
    match call.argument(0) {
        Object::Str(_) => input(call),
        other => Err(Class::NoMethodError.with(format_args!("expected a String, not {}", other.class().name()))),
    }
}

fn encode_in_lines<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.string(input(call)?.chunks(45).map(|line| BASE64_STANDARD.encode(line) + "\n").collect::<String>())
}

fn decode<'a>(call: &Call<'a>, engine: &impl Engine, text: &[u8]) -> Outcome<Object<'a>> {
    let invalid = |_| Class::ArgumentError.with("invalid base64");
    call.give(call.machine.build_text(Encoding::BINARY, |out| engine.decode_vec(text, out).map_err(invalid))?)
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
    for &byte in receiver_text(call)? {
        match byte {
            b'=' if digits.len() % 4 >= 2 => break,
            b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' => digits.push(byte),
            _ => {}
        }
    }
    decode(call, &LENIENT, &digits[..digits.len() - usize::from(digits.len() % 4 == 1)])
}

pub(super) fn hex<'a>(call: &Call<'a>, bytes: &[u8]) -> Outcome<Object<'a>> {
    call.machine.build(|out| call.machine.charged(out, |out| out.extend(hex_digits(bytes))))
}

fn hexdigest<'a, D: Digest>(call: &Call<'a>) -> Outcome<Object<'a>> {
    hex(call, &D::digest(input(call)?))
}

fn base64digest<'a, D: Digest>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.string(BASE64_STANDARD.encode(D::digest(input(call)?)))
}
