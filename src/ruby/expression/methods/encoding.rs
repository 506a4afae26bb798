//! The methods that check, repair, relabel and convert the encoding of a string.

use super::{Call, Table, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::ruby::expression::tree::Node;
use crate::text::{Encoding, Replace, TranscodeError};

pub(super) const OPTIONS: &str = "invalid undef replace";

pub(super) const METHODS: Table = methods(
    &[Class::String],
    &[
        row("ascii_only?", 0..=0, |call| Ok(call.any_text()?.is_ascii().into())),
        row("valid_encoding?", 0..=0, |call| call.any_text().map(|text| text.encoding.is_valid(text.bytes).into())),
        row("scrub", 0..=1, |call| call.give(scrub(call)?)),
        row("scrub", 0..=0, |call| call.give(scrub(call)?)).needs_block(),
        row("encode", 0..=2, |call| call.give(encode(call)?)).with_options(OPTIONS).checked_at_load(check_names),
        row("b", 0..=0, |call| call.give(Encoded::binary(call.this.bytes()?))),
        row("force_encoding", 1..=1, |call| {
            let encoding = named(call.argument(0), Class::ArgumentError)?;
            call.this.string()?.set(Encoded { encoding, ..call.this.text()? });
            Ok(call.this)
        })
        .mutating()
        .checked_at_load(check_names),
    ],
);

pub(super) const ENCODING_METHODS: Table = methods(&[Class::Encoding], &[gap("names inspect")]);

fn find(name: &[u8]) -> Option<Encoding> {
    let name = str::from_utf8(name).ok()?;
    Encoding::find(name).or_else(|| Encoding::named(name).ok())
}

pub(super) fn check_names(_: &Node, arguments: &[Node]) -> Result<(), String> {
    arguments.iter().try_for_each(|argument| match argument {
        Node::Str(name) if find(name).is_none() => {
            Err(format!("the encoding `{}` is not supported", name.escape_ascii()))
        }
        _ => Ok(()),
    })
}

/// An Encoding, or its name. An unknown name raises `error`.
pub(super) fn named(object: Object<'_>, error: Class) -> Outcome<Encoding> {
    if let Object::Encoding(encoding) = object {
        return Ok(encoding);
    }
    let name = object.bytes()?;
    find(name).ok_or_else(|| {
        error.with(format_args!("unknown encoding name - {}", name[..name.len().min(100)].escape_ascii()))
    })
}

pub(super) fn scrub<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.any_text()?;
    if text.encoding.is_valid(text.bytes) {
        return Ok(text);
    }
    let given = call.argument(0).non_nil();
    if given.is_none() && !call.has_block() {
        return convert(call, text, text.encoding, Replace::ALL);
    }
    let replacement = |invalid| {
        let replacement = given.map_or_else(|| call.block(&[call.machine.object(text.with(invalid))]), Ok)?.text()?;
        text.joint_encoding(replacement).map(|_| replacement.bytes)
    };
    call.machine.build_text(text.encoding, |out| {
        text.encoding
            .sequences(text.bytes)
            .try_for_each(|sequence| call.machine.append(out, sequence.or_else(replacement)?))
    })
}

pub(super) fn encode<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    let text = call.any_text()?;
    let encoding = |at| call.optional(at).map(|name| named(name, Class::ConverterNotFoundError)).transpose();
    let replaces = |option| match call.option(option).into() {
        Object::Nil => Ok(false),
        Object::Symbol(b"replace") => Ok(true),
        _ => Err(Class::ArgumentError.with(format_args!("unknown value for `{option}:`"))),
    };
    let with = call.option("replace").and_then(Object::non_nil).map(Object::utf8).transpose()?;
    let replace = Replace { invalid: replaces("invalid")?, undefined: replaces("undef")?, with };
    let to = encoding(0)?.unwrap_or(text.encoding);
    convert(call, Encoded { encoding: encoding(1)?.unwrap_or(text.encoding), ..text }, to, replace)
}

pub(super) fn convert<'a>(
    call: &Call<'a>,
    text: Encoded<'a>,
    to: Encoding,
    replace: Replace<'_>,
) -> Outcome<Encoded<'a>> {
    // Each byte may become the replacement.
    let most_per_byte = replace.with.map_or(1, |with| with.len().max(1));
    call.machine.spend(if text.is_ascii() { 0 } else { text.bytes.len().saturating_mul(most_per_byte) })?;
    call.machine.build_text(to, |out| {
        text.encoding.transcode(text.bytes, to, replace, out).map_err(|error| match error {
            TranscodeError::InvalidByteSequence(message) => Class::InvalidByteSequenceError.with(message),
            TranscodeError::UndefinedConversion(message) => Class::UndefinedConversionError.with(message),
        })
    })
}

/// The meaning of one character, if it is valid and has one.
pub(super) fn to_unicode(character: Encoded<'_>) -> Option<char> {
    let first = |utf8: &[u8]| str::from_utf8(utf8).ok()?.chars().next();
    if character.encoding == Encoding::UTF_8 {
        return first(character.bytes);
    }
    let mut utf8 = Vec::new();
    character.encoding.transcode(character.bytes, Encoding::UTF_8, Replace::default(), &mut utf8).ok()?;
    first(&utf8)
}

fn is_unicode(encoding: Encoding) -> bool {
    encoding.name().starts_with("UTF-")
}

/// The number of one character. Outside Unicode, that is its bytes read as one number.
pub(super) fn code_point(character: Encoded<'_>) -> Outcome<u32> {
    let code = match character.bytes {
        &[byte] if character.is_ascii() => Some(byte.into()),
        _ if is_unicode(character.encoding) => to_unicode(character).map(u32::from),
        bytes => {
            character.encoding.is_valid(bytes).then(|| bytes.iter().fold(0, |code, &byte| code << 8 | u32::from(byte)))
        }
    };
    code.ok_or_else(|| {
        Class::ArgumentError.with(format_args!("invalid byte sequence in {}", character.encoding.name()))
    })
}

pub(super) fn write_code_point(code: i64, encoding: Encoding, out: &mut Vec<u8>) -> Outcome<()> {
    let written = u32::try_from(code).ok().and_then(|code| {
        if is_unicode(encoding) {
            let mut utf8 = [0; 4];
            let utf8 = char::from_u32(code)?.encode_utf8(&mut utf8).as_bytes();
            return Encoding::UTF_8.transcode(utf8, encoding, Replace::default(), out).ok();
        }
        let bytes = &code.to_be_bytes()[(code.leading_zeros() as usize / 8).min(3)..];
        (encoding.characters(bytes).next() == Some(Ok(bytes))).then(|| out.extend(bytes))
    });
    written.ok_or_else(|| Class::RangeError.with(format_args!("{code} out of char range")))
}
