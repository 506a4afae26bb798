//! Converts a message from JSON to protobuf.
//!
//! It reads both OTLP/JSON and protobuf's own mapping: names in camelCase or snake_case, numbers with or without quotes,
//! and enum values by name or number. Unknown fields and unknown enum names are skipped, as the protocol demands.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::error::{Error, MAX_DEPTH};
use super::schema::{Field, Kind, Label, Message, Names};
use super::wire::{self, OpenField, WireType};
use crate::event::{Raw, Record, Text, Value, json};

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);
const BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, LENIENT);
const BASE64_URL: GeneralPurpose = GeneralPurpose::new(&URL_SAFE, LENIENT);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ids {
    /// The length tells them apart: an id has 16 or 32 characters in hex, and 12 or 24 in base64.
    HexOrBase64,
    Base64,
}

pub fn convert(message: Message, text: &[u8], ids: Ids, out: &mut Vec<u8>) -> Result<(), Error> {
    let mut msgpack = Vec::with_capacity(text.len());
    json::read(Text::new(text), &mut msgpack)?;
    let Value::Map(object) = Raw::new(&msgpack).value() else { return Err(Error::NotAnObject) };
    let start = out.len();
    Writer { out, ids }.message(message, object, 0).inspect_err(|_| out.truncate(start))
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    ids: Ids,
}

impl Writer<'_> {
    fn message(&mut self, message: Message, object: Record<'_>, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        for (key, value) in object.fields() {
            let key = key.as_text().unwrap_or_default();
            if let Some(field) = message.fields().iter().find(|field| is_name(key, field.1)) {
                self.field(field, value.value(), depth)?;
            }
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, value: Value<'_>, depth: usize) -> Result<(), Error> {
        let &Field(number, name, label, kind) = field;
        match (label, value) {
            (_, Value::Nil) => Ok(()),
            (Label::Repeated, Value::Array(items)) if items.len() == 0 => Ok(()),
            (Label::Repeated, Value::Array(items)) if kind.wire_type() == WireType::Delimited => {
                items.iter().try_for_each(|item| self.value(field, item.value(), depth))
            }
            (Label::Repeated, Value::Array(items)) => {
                let packed = OpenField::new(self.out, number);
                for item in items.iter() {
                    let bits = bits(kind, item.value()).ok_or(Error::InvalidField(name))?;
                    wire::number(self.out, kind.wire_type(), bits);
                }
                packed.close(self.out);
                Ok(())
            }
            (Label::Repeated, _) => Err(Error::InvalidField(name)),
            _ => self.value(field, value, depth),
        }
    }

    fn value(&mut self, &Field(number, name, _, kind): &Field, value: Value<'_>, depth: usize) -> Result<(), Error> {
        let invalid = Error::InvalidField(name);
        match (kind, value) {
            (Kind::Nested(message), Value::Map(object)) => {
                let nested = OpenField::new(self.out, number);
                self.message(message, object, depth + 1)?;
                nested.close(self.out);
            }
            // A receiver refuses the whole request for one string that is not UTF-8.
            (Kind::Text, Value::Text(text)) => {
                wire::bytes_field(self.out, number, String::from_utf8_lossy(text).as_bytes());
            }
            (Kind::Id, Value::Text(text)) if self.ids == Ids::HexOrBase64 && is_hex_id(text) => {
                wire::number_field(self.out, number, WireType::Delimited, text.len() as u64 / 2);
                let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or_default() as u8;
                self.out.extend(text.chunks_exact(2).map(|pair| digit(pair[0]) << 4 | digit(pair[1])));
            }
            (Kind::Id | Kind::Bytes, Value::Text(text)) => {
                let bytes = BASE64.decode(text).or_else(|_| BASE64_URL.decode(text)).map_err(|_| invalid)?;
                wire::bytes_field(self.out, number, &bytes);
            }
            (Kind::Enum(names), Value::Text(text)) if integer(value).is_none() => {
                if let Some(index) = enum_value(names, text) {
                    wire::number_field(self.out, number, WireType::Varint, index as u64);
                }
            }
            _ => wire::number_field(self.out, number, kind.wire_type(), bits(kind, value).ok_or(invalid)?),
        }
        Ok(())
    }
}

fn is_name(key: &[u8], camel_case: &str) -> bool {
    let snake_case = camel_case.bytes().flat_map(|letter| {
        letter.is_ascii_uppercase().then_some(b'_').into_iter().chain([letter.to_ascii_lowercase()])
    });
    key == camel_case.as_bytes() || (key.len() > camel_case.len() && snake_case.eq(key.iter().copied()))
}

fn is_hex_id(text: &[u8]) -> bool {
    matches!(text.len(), 16 | 32) && text.iter().all(u8::is_ascii_hexdigit)
}

fn enum_value(names: &Names, name: &[u8]) -> Option<usize> {
    let suffix = name.strip_prefix(names.prefix.as_bytes())?;
    names.suffixes.iter().position(|known| known.as_bytes() == suffix)
}

/// A number as the wire has it, or `None` if the value does not fit the type.
fn bits(kind: Kind, value: Value<'_>) -> Option<u64> {
    Some(match (kind, value) {
        (Kind::Bool, Value::Bool(value)) => value.into(),
        (Kind::Int32 | Kind::Enum(_), _) => i32::try_from(integer(value)?).ok()? as u64,
        (Kind::Sint32, _) => {
            i32::try_from(integer(value)?).map(|number| (number << 1 ^ number >> 31) as u32).ok()?.into()
        }
        (Kind::Uint32 | Kind::Fixed32, _) => u32::try_from(integer(value)?).ok()?.into(),
        (Kind::Int64 | Kind::Sfixed64, _) => i64::try_from(integer(value)?).ok()? as u64,
        (Kind::Uint64 | Kind::Fixed64, _) => u64::try_from(integer(value)?).ok()?,
        (Kind::Double, _) => double(value)?.to_bits(),
        _ => return None,
    })
}

fn integer(value: Value<'_>) -> Option<i128> {
    let exact = match value {
        Value::Int(number) => Some(number.into()),
        Value::BigInt(number) => Some(number.into()),
        Value::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    };
    exact.or_else(|| double(value).filter(|number| number.fract() == 0.0).map(|number| number as i128))
}

fn double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Float(number) => Some(number),
        Value::Int(number) => Some(number as f64),
        Value::BigInt(number) => Some(number as f64),
        Value::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
