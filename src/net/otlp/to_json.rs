//! Converts a message from protobuf to JSON.
//!
//! As in protobuf's own libraries, unknown fields are skipped, the last of several values counts, and the parts of a
//! message that occurs several times are merged.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::error::{Error, MAX_DEPTH};
use super::schema::{Field, Kind, Label, MAX_FIELDS, Message};
use super::wire::{Reader, WireField, WireType};
use crate::event::json::{write_float, write_integer, write_string};
use crate::text::hex_digits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Ids in hex, and enum values as numbers.
    Otlp,
    /// Protobuf's own mapping: ids in base64, and enum values by name.
    Protobuf,
}

pub fn convert(message: Message, bytes: &[u8], dialect: Dialect, limit: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let start = out.len();
    let mut writer = Writer { out, dialect, end: start.saturating_add(limit), room_to_merge: 2 * bytes.len() };
    let written = writer.message(message, bytes, 0).and_then(|()| writer.check_room(0));
    written.inspect_err(|_| out.truncate(start))
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    dialect: Dialect,
    /// The length that `out` may reach.
    end: usize,
    /// Merging copies, so without a limit each level of nesting could hold the whole request again.
    room_to_merge: usize,
}

impl Writer<'_> {
    fn message(&mut self, message: Message, bytes: &[u8], depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let fields = message.fields();
        let spans = locate(fields, bytes)?;
        self.out.push(b'{');
        for (field, &(start, end)) in fields.iter().zip(&spans).filter(|(_, (start, end))| start < end) {
            self.field(field, &bytes[start..end], depth)?;
        }
        self.close(b'}');
        Ok(())
    }

    /// `bytes` are valid, and start and end with this field.
    fn field(&mut self, field: &Field, bytes: &[u8], depth: usize) -> Result<(), Error> {
        let &Field(_, name, label, kind) = field;
        let values = || Reader(bytes).flatten().filter(|value| is_value_of(field, value));
        let Some(last) = values().last() else { return Ok(()) };
        if label == Label::Plain && last.bits == 0 {
            return Ok(());
        }
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        if label == Label::Repeated {
            self.out.push(b'[');
            values().try_for_each(|value| self.items(kind, value, depth))?;
            self.close(b']');
            self.out.push(b',');
            Ok(())
        } else if matches!(kind, Kind::Nested(_)) && values().nth(1).is_some() {
            self.room_to_merge = self.room_to_merge.checked_sub(bytes.len()).ok_or(Error::TooDeep)?;
            let merged: Vec<u8> = values().flat_map(|part| part.bytes).copied().collect();
            self.value(kind, WireField { bytes: &merged, ..last }, depth)
        } else {
            self.value(kind, last, depth)
        }
    }

    /// Writes one item of a list, or all the numbers that are packed into `value`.
    fn items(&mut self, kind: Kind, value: WireField<'_>, depth: usize) -> Result<(), Error> {
        if value.wire_type == kind.wire_type() {
            return self.value(kind, value, depth);
        }
        let mut packed = Reader(value.bytes);
        while !packed.0.is_empty() {
            self.value(kind, WireField { bits: packed.number(kind.wire_type())?, bytes: &[], ..value }, depth)?;
        }
        Ok(())
    }

    /// Writes a value and a comma.
    fn value(&mut self, kind: Kind, WireField { bits, bytes, .. }: WireField<'_>, depth: usize) -> Result<(), Error> {
        let out = &mut *self.out;
        match kind {
            Kind::Nested(message) => self.message(message, bytes, depth + 1)?,
            Kind::Text => self.text(bytes)?,
            Kind::Id if self.dialect == Dialect::Otlp => quoted(out, |out| out.extend(hex_digits(bytes))),
            Kind::Id | Kind::Bytes => write_string(BASE64_STANDARD.encode(bytes).as_bytes(), out),
            Kind::Bool => out.extend_from_slice(if bits == 0 { b"false" } else { b"true" }),
            Kind::Int32 => write_integer(bits as i32, out),
            Kind::Sint32 => write_integer((bits as u32 >> 1) as i32 ^ -(bits as i32 & 1), out),
            Kind::Uint32 | Kind::Fixed32 => write_integer(bits as u32, out),
            Kind::Int64 | Kind::Sfixed64 => quoted(out, |out| write_integer(bits as i64, out)),
            Kind::Uint64 | Kind::Fixed64 => quoted(out, |out| write_integer(bits, out)),
            // Fluent Bit takes a double without a point for an integer, and garbles the records after it.
            Kind::Double if self.dialect == Dialect::Otlp && f64::from_bits(bits).is_finite() => {
                write_float(f64::from_bits(bits), out)
            }
            Kind::Double => write_double(f64::from_bits(bits), out),
            Kind::Enum(names) => match names.suffixes.get(bits as u32 as usize) {
                Some(suffix) if self.dialect == Dialect::Protobuf => {
                    quoted(out, |out| out.extend(names.prefix.bytes().chain(suffix.bytes())));
                }
                _ => write_integer(bits as i32, out),
            },
        }
        self.check_room(0)?;
        self.out.push(b',');
        Ok(())
    }

    /// Bytes that are not UTF-8 become U+FFFD, so that one such string does not cost all the data of a request.
    fn text(&mut self, bytes: &[u8]) -> Result<(), Error> {
        // An escape takes up to six bytes. They are counted only if they could exceed the limit.
        if self.check_room(bytes.len().saturating_mul(6)).is_err() {
            let is_long_escape = |byte: &&u8| matches!(byte, 0..=7 | 11 | 14..=31);
            self.check_room(bytes.len() + 5 * bytes.iter().filter(is_long_escape).count())?;
        }
        match simdutf8::basic::from_utf8(bytes) {
            Ok(_) => write_string(bytes, self.out),
            Err(_) => write_string(String::from_utf8_lossy(bytes).as_bytes(), self.out),
        }
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn check_room(&self, more: usize) -> Result<(), Error> {
        if self.out.len().saturating_add(more) > self.end { Err(Error::TooLarge) } else { Ok(()) }
    }
}

/// For each of the fields, where its first value starts and its last value ends.
fn locate(fields: &[Field], bytes: &[u8]) -> Result<[(usize, usize); MAX_FIELDS], Error> {
    let mut spans = [(0, 0); MAX_FIELDS];
    let mut chosen = None;
    let mut reader = Reader(bytes);
    let mut end = 0;
    while let Some(value) = reader.next().transpose()? {
        let start = std::mem::replace(&mut end, bytes.len() - reader.0.len());
        let Some(index) = fields.iter().position(|field| is_value_of(field, &value)) else { continue };
        if fields[index].2 == Label::OneOf
            && let Some(other) = chosen.replace(index).filter(|&other| other != index)
        {
            spans[other] = (0, 0);
        }
        spans[index] = (if spans[index].1 == 0 { start } else { spans[index].0 }, end);
    }
    Ok(spans)
}

fn is_value_of(&Field(number, _, label, kind): &Field, value: &WireField<'_>) -> bool {
    let may_be_packed = label == Label::Repeated && value.wire_type == WireType::Delimited;
    value.number == number && (value.wire_type == kind.wire_type() || may_be_packed)
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

/// As Ruby's protobuf library writes it: C's `%.15g`, or `%.17g` if that would not read back the same.
fn write_double(number: f64, out: &mut Vec<u8>) {
    if !number.is_finite() {
        return quoted(out, |out| write_float(number, out));
    }
    let is_exact = format!("{number:.14e}").parse() == Ok(number);
    let last_digit: i32 = if is_exact { 14 } else { 16 };
    let scientific = format!("{number:.*e}", last_digit as usize);
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let (digits, exponent) = match exponent.parse::<i32>().unwrap_or_default() {
        exponent if exponent < -4 || exponent > last_digit => (digits.to_owned(), format!("e{exponent:+03}")),
        exponent => (format!("{number:.*}", (last_digit - exponent) as usize), String::new()),
    };
    let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    out.extend(digits.bytes().chain(exponent.bytes()));
}
