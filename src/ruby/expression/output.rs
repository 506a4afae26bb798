//! Objects as text, JSON and msgpack.

use std::io::Write;

use super::machine::{Fault, Machine, Outcome, STEP};
use super::object::{Object, inside};
use crate::event::{Raw, Text, Value, decode, encode, json};
use crate::ruby::{write_inspect, write_to_s};

impl<'a> Machine<'a> {
    pub(super) fn to_s(&self, object: Object<'a>) -> Outcome<&'a [u8]> {
        match object {
            Object::Str(text) | Object::Symbol(text) => Ok(text),
            _ => self.build(|out| self.write_to_s(object, out))?.text(),
        }
    }

    pub(super) fn write_to_s(&self, object: Object<'a>, out: &mut Vec<u8>) -> Outcome<()> {
        match object {
            Object::Nil => {}
            Object::Str(text) | Object::Symbol(text) | Object::Uri(text) => self.append(out, text)?,
            Object::Match(found) => self.append(out, found.whole())?,
            Object::Ext(raw) => write_to_s(raw.value(), out),
            _ => self.write_inspect(object, 0, out)?,
        }
        Ok(())
    }

    pub(super) fn write_inspect(&self, object: Object<'a>, depth: usize, out: &mut Vec<u8>) -> Outcome<()> {
        self.spend(STEP)?;
        match object {
            Object::Nil => write_inspect(Value::Nil, out),
            Object::Bool(value) => write_inspect(Value::Bool(value), out),
            Object::Int(number) => json::write_integer(number, out),
            Object::Float(number) => json::write_float(number, out),
            Object::Str(text) => self.charged(out, |out| write_inspect(Value::Text(text), out))?,
            Object::Symbol(name) => {
                out.push(b':');
                let stem = name.strip_suffix(b"?").or(name.strip_suffix(b"!")).unwrap_or(name);
                let is_word = stem.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..));
                if is_word && stem.first().is_some_and(|first| !first.is_ascii_digit()) {
                    self.append(out, name)?;
                } else {
                    self.write_inspect(Object::Str(name), depth, out)?;
                }
            }
            Object::Array(list) => {
                out.push(b'[');
                for (at, &item) in list.items(self)?.iter().enumerate() {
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
            Object::Range(span) => {
                for (end, dots) in [(span.start, if span.is_exclusive { "..." } else { ".." }), (span.end, "")] {
                    if !end.is_nil() {
                        self.write_inspect(end, inside(depth)?, out)?;
                    }
                    out.extend(dots.bytes());
                }
            }
            Object::Regex(pattern) => self.charged(out, |out| drop(write!(out, "{:?}", pattern.borrow().regex())))?,
            Object::Time(moment) => moment.get().write(out),
            Object::Class(name) => out.extend(name.bytes()),
            Object::Ext(raw) => self.charged(out, |out| write_inspect(raw.value(), out))?,
            Object::Match(_) | Object::File(_) | Object::Uri(_) => drop(write!(out, "#<{}>", object.class())),
        }
        Ok(())
    }

    pub(super) fn to_json(&self, object: Object<'a>) -> Outcome<Object<'a>> {
        let packed = self.build(|out| self.encode(object, out))?.text()?;
        self.build(|out| self.charged(out, |out| json::write(Raw::new(packed), out)))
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
            Object::Int(number) => {
                encode::wide_int(out, number).ok_or(Fault::Limit("an integer in a record must fit in 64 bits"))?
            }
            Object::Float(number) => encode::float(out, number),
            Object::Ext(raw) => self.append(out, raw.bytes())?,
            Object::Array(list) if let Some(packed) = list.packed() => self.append(out, packed.bytes())?,
            Object::Hash(dict) if let Some(packed) = dict.packed() => self.append(out, packed.bytes())?,
            Object::Array(list) => {
                encode::array_header(out, list.len());
                for &item in list.items(self)? {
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
            Object::Time(moment) if moment.get().is_event_time() => moment.get().time.encode(out),
            _ => {
                let text = self.to_s(object)?;
                self.spend(text.len())?;
                encode::text(out, Text::new(text));
            }
        }
        Ok(())
    }
}
