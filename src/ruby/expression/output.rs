//! Objects as text and as msgpack.

use std::io::Write;

use super::fault::{Fault, Outcome};
use super::machine::{Machine, STEP};
use super::methods::{write_match, write_regex};
use super::object::{Object, RubyRange, inside};
use super::strings::{Encoded, StringBuilder};
use crate::event::{Text, Value, decode, encode, json};
use crate::ruby::{write_inspect, write_to_s};
use crate::text::Encoding;

const OPERATORS: &str = "+ - * / % ** +@ -@ & | ^ ~ ! << >> < <= > >= <=> == === != =~ !~ [] []= `";

impl<'a> Machine<'a> {
    #[inline]
    pub(super) fn to_s(&self, object: Object<'a>) -> Outcome<Encoded<'a>> {
        match object {
            Object::Str(string) => Ok(string.text()),
            Object::Symbol(name) => Ok(Encoded::utf8(name)),
            _ => self.build_text(Encoding::UTF_8, |out| self.write_to_s(object, out)),
        }
    }

    pub(super) fn inspect(&self, object: Object<'a>) -> Outcome<Encoded<'a>> {
        self.build_text(Encoding::UTF_8, |out| self.write_inspect(object, 0, out))
    }

    /// The start of `inspect`, for the message of an exception.
    pub(super) fn quoted(&self, object: Object<'a>) -> Outcome<String> {
        Ok(String::from_utf8_lossy(self.inspect(object)?.bytes).chars().take(200).collect())
    }

    pub(super) fn write_to_s(&self, object: Object<'a>, out: &mut StringBuilder) -> Outcome<()> {
        match object {
            Object::Nil => {}
            Object::Str(string) => self.append_text(out, string.text())?,
            Object::Symbol(text) | Object::Uri(text) | Object::Exception(_, text) => {
                self.append_text(out, Encoded::utf8(text))?
            }
            Object::Match(found) => self.append_text(out, found.whole())?,
            Object::Rational(number) => {
                let number = number.value();
                self.append(out, format!("{}/{}", number.numer(), number.denom()).as_bytes())?
            }
            Object::Range(range) => {
                self.write_to_s(range.start, out)?;
                out.extend(dots(range));
                self.write_to_s(range.end, out)?;
            }
            Object::Regex(pattern) => self.charged(out, |out| write_regex(pattern.borrow().regex(), false, out))?,
            Object::Time(time) => time.get().write_to_s(out),
            Object::EventTime(time) => json::write_integer(time.seconds(), out),
            Object::Date(date) => date.write_to_s(out),
            Object::Encoding(encoding) => out.extend(encoding.name().bytes()),
            Object::IpAddr(address) => drop(write!(out, "{address}")),
            Object::Ext(raw) => write_to_s(raw.value(), out),
            _ => self.write_inspect(object, 0, out)?,
        }
        Ok(())
    }

    pub(super) fn write_inspect(&self, object: Object<'a>, depth: usize, out: &mut StringBuilder) -> Outcome<()> {
        self.spend(STEP)?;
        match object {
            Object::Nil => write_inspect(Value::Nil, out),
            Object::Bool(value) => write_inspect(Value::Bool(value), out),
            Object::Int(number) => json::write_integer(number, out),
            Object::BigInt(_) => self.append(out, self.whole(object)?.to_string().as_bytes())?,
            Object::Rational(_) => self.write_between("(", object, ")", out)?,
            Object::Float(number) => json::write_float(number, out),
            Object::Str(string) => self.charged(out, |out| write_quoted(string.text(), out))?,
            Object::Symbol(name) if is_plain_symbol(name) => self.write_between(":", object, "", out)?,
            Object::Symbol(name) => {
                out.push(b':');
                self.charged(out, |out| write_quoted(Encoded::utf8(name), out))?;
            }
            Object::Array(list) => {
                out.push(b'[');
                for (at, item) in list.iter(self)?.enumerate() {
                    out.extend(if at > 0 { ", " } else { "" }.bytes());
                    self.write_inspect(item, inside(depth)?, out)?;
                }
                out.push(b']');
            }
            Object::Hash(dict) => {
                out.push(b'{');
                for (at, &(key, value)) in dict.pairs(self)?.iter().enumerate() {
                    out.extend(if at > 0 { ", " } else { "" }.bytes());
                    self.write_inspect(key, inside(depth)?, out)?;
                    out.extend(b"=>");
                    self.write_inspect(value, inside(depth)?, out)?;
                }
                out.push(b'}');
            }
            Object::Range(range) => {
                for (end, other, after) in [(range.start, range.end, dots(range)), (range.end, range.start, b"")] {
                    if !end.is_nil() || other.is_nil() {
                        self.write_inspect(end, inside(depth)?, out)?;
                    }
                    out.extend(after);
                }
            }
            Object::Regex(pattern) => self.charged(out, |out| write_regex(pattern.borrow().regex(), true, out))?,
            Object::Match(found) => write_match(self, found, out)?,
            Object::Time(time) => time.get().write_inspect(out),
            Object::EventTime(time) => {
                let mut packed = Vec::new();
                time.encode(&mut packed);
                write_inspect(crate::event::Raw::new(&packed).value(), out);
            }
            Object::Date(date) => date.write_inspect(out),
            Object::Class(class) => out.extend(class.name().bytes()),
            Object::Exception(class, _) => self.write_between(&format!("#<{}: ", class.name()), object, ">", out)?,
            Object::Encoding(_) => self.write_between("#<Encoding:", object, ">", out)?,
            Object::IpAddr(address) => drop(write!(out, "{address:?}")),
            Object::Addrinfo(address) => drop(write!(out, "#<Addrinfo: {}>", address.text)),
            Object::Uri(_) => self.write_between("#<URI ", object, ">", out)?,
            Object::File(_) => out.extend(b"#<File>"),
            Object::Ext(raw) => self.charged(out, |out| write_inspect(raw.value(), out))?,
        }
        Ok(())
    }

    fn write_between(&self, before: &str, object: Object<'a>, after: &str, out: &mut StringBuilder) -> Outcome<()> {
        out.extend(before.bytes());
        self.write_to_s(object, out).map(|()| out.extend(after.bytes()))
    }

    /// Appends msgpack that nests no deeper than a record may. An object with no msgpack form becomes its `to_s`.
    pub(super) fn encode(&self, object: Object<'a>, out: &mut Vec<u8>) -> Outcome<()> {
        let start = out.len();
        self.encode_at(object, 0, out)?;
        if matches!(object, Object::Array(_) | Object::Hash(_)) && decode::value_length(&out[start..]).is_err() {
            return Err(Fault::TOO_DEEP);
        }
        Ok(())
    }

    fn encode_at(&self, object: Object<'a>, depth: usize, out: &mut Vec<u8>) -> Outcome<()> {
        match object {
            Object::Nil => encode::nil(out),
            Object::Bool(value) => encode::bool(out, value),
            Object::Int(number) if encode::wide_int(out, number).is_some() => {}
            Object::Float(number) => encode::float(out, number),
            Object::Ext(raw) => self.append(out, raw.bytes())?,
            Object::Array(list) if let Some(packed) = list.packed() => self.append(out, packed.bytes())?,
            Object::Hash(dict) if let Some(packed) = dict.packed() => self.append(out, packed.bytes())?,
            Object::Array(list) => {
                encode::array_header(out, list.len());
                for item in list.iter(self)? {
                    self.encode_at(item, inside(depth)?, out)?;
                }
            }
            Object::Hash(dict) => {
                encode::map_header(out, dict.len());
                for &(key, value) in dict.pairs(self)? {
                    self.encode_at(key, inside(depth)?, out)?;
                    self.encode_at(value, inside(depth)?, out)?;
                }
            }
            Object::EventTime(time) => time.encode(out),
            _ => {
                let text = self.for_record(self.to_s(object)?)?;
                self.spend(text.len())?;
                encode::text(out, Text::new(text));
            }
        }
        Ok(())
    }
}

fn dots(range: &RubyRange<'_>) -> &'static [u8] {
    if range.is_exclusive { b"..." } else { b".." }
}

/// Whether the symbol can be written without quotes.
fn is_plain_symbol(name: &[u8]) -> bool {
    let stem = match name {
        [b'@', b'@', stem @ ..] | [b'@' | b'$', stem @ ..] | [stem @ .., b'?' | b'!' | b'='] | stem => stem,
    };
    let is_word = stem.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..));
    is_word && stem.first().is_some_and(|first| !first.is_ascii_digit())
        || OPERATORS.split(' ').any(|operator| operator.as_bytes() == name)
}

/// In an encoding other than UTF-8, all but the printable ASCII characters are shown by their bytes.
fn write_quoted(text: Encoded<'_>, out: &mut Vec<u8>) {
    if text.encoding == Encoding::UTF_8 {
        return write_inspect(Value::Text(text.bytes), out);
    }
    out.push(b'"');
    let mut characters = text.characters().peekable();
    while let Some(character) = characters.next() {
        match *character {
            [b'#'] if matches!(characters.peek(), Some([b'{' | b'$' | b'@'])) => out.extend(b"\\#"),
            [b' '..=b'~' | 7..=13 | 0x1b] => {
                let mut quoted = Vec::new();
                write_inspect(Value::Text(character), &mut quoted);
                out.extend(&quoted[1..quoted.len() - 1]);
            }
            [byte] => drop(write!(out, "\\x{byte:02X}")),
            _ => drop(write!(out, "\\x{{{}}}", character.iter().map(|byte| format!("{byte:02X}")).collect::<String>())),
        }
    }
    out.push(b'"');
}
