//! The conversions that the `types` parameter names.

use crate::event::encode::{self, OpenHeader};
use crate::event::{EventTime, Text, Value};
use crate::metrics::{Count, Counters, excerpt, warn_throttled};
use crate::plugin::helpers::time::TimeParser;
use crate::ruby::to_s;
use crate::text::{self, Zone};

/// Converts one field to its configured type.
#[derive(Clone)]
pub struct Conversion {
    field: String,
    target: Type,
    counters: Counters,
}

#[derive(Clone)]
pub enum Type {
    String,
    Integer,
    Float,
    Bool,
    Time(Box<TimeParser>),
    Array { delimiter: String },
}

impl Conversion {
    pub fn new(field: &str, definition: &str, zone: Option<&Zone>, counters: Counters) -> Result<Self, String> {
        Ok(Self { field: field.into(), target: Type::new(definition, zone)?, counters })
    }

    #[inline]
    pub fn is_for(&self, field: Option<&[u8]>) -> bool {
        field == Some(self.field.as_bytes())
    }

    /// Appends the converted value, or null. `scratch` is a buffer for the text of a value that is not a string.
    #[inline]
    pub fn write(&mut self, value: Value<'_>, now: EventTime, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        if self.target.write(value, now, scratch, out).is_none() {
            write_invalid(&self.field, to_s(value, scratch), &self.counters, out);
        }
    }
}

/// Appends null for a value that cannot be converted, and warns unless the value is `-` or empty, which mean "absent".
#[cold]
pub fn write_invalid(field: &str, text: &[u8], counters: &Counters, out: &mut Vec<u8>) {
    if !is_absent(text) {
        counters.add(Count::InvalidValues, 1);
        warn_throttled!(field; field, value = excerpt(text), "a value cannot be converted to its field's type, and becomes null");
    }
    encode::nil(out);
}

fn is_absent(text: &[u8]) -> bool {
    matches!(text::strip(text), b"" | b"-")
}

/// Whether Ruby reads the number at the start of the text as a person would. It does not for `1,500`, for example.
#[inline]
pub fn reads_as_number(text: &[u8]) -> bool {
    /// Thousands and decimal separators of various locales. Ruby stops reading a number at any of them.
    const SEPARATORS: [&str; 8] = [",", " ", "'", "\u{3001}", "\u{2019}", "\u{ff0c}", "\u{a0}", "\u{202f}"];
    let unsigned = match text::strip(text) {
        [b'-' | b'+', rest @ ..] => rest,
        other => other,
    };
    let length = unsigned.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'_')).count();
    let (number, rest) = unsigned.split_at(length);
    let separates_digits =
        |separator: &&str| matches!(rest.strip_prefix(separator.as_bytes()), Some([b'0'..=b'9', ..]));
    match number {
        _ if number.split(|&byte| byte == b'.').nth(2).is_some_and(|third| !third.is_empty()) => false,
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => rest.is_empty() || !SEPARATORS.iter().any(separates_digits),
        _ => is_absent(text),
    }
}

impl Type {
    /// Parses `type` or `type:option`. `zone` applies to a time whose option has no time zone.
    pub fn new(definition: &str, zone: Option<&Zone>) -> Result<Self, String> {
        let (name, option) = definition.split_once(':').map_or((definition, None), |(name, rest)| (name, Some(rest)));
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "string" => Self::String,
            "integer" => Self::Integer,
            "float" => Self::Float,
            "bool" => Self::Bool,
            "array" => Self::Array { delimiter: option.unwrap_or(",").into() },
            "time" => {
                let (own_zone, format) = option.map_or((None, None), split_zone);
                Self::Time(Box::new(TimeParser::for_format(format, own_zone.or(zone.cloned()))?))
            }
            _ => return Err(format!("`{name}` is not a type; use string, integer, float, bool, time or array")),
        })
    }

    /// Appends the converted value. `None`, with nothing appended, if it is not of this type.
    pub fn write(&mut self, value: Value<'_>, now: EventTime, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
        let as_number = |text| reads_as_number(text).then_some(text);
        match (self, value) {
            (Self::Integer, Value::Int(number)) => encode::int(out, number),
            (Self::Integer, Value::Float(number)) if number.is_finite() => match number as i128 {
                i128::MIN | i128::MAX => encode::str(out, &format!("{number:.0}")),
                whole => write_integer(whole, out),
            },
            (Self::Integer, _) => write_to_i(as_number(to_s(value, scratch))?, out),
            (Self::Float, Value::Float(number)) => encode::float(out, number),
            (Self::Float, _) => encode::float(out, text::to_f(as_number(to_s(value, scratch))?)),
            (Self::String, _) => encode::text(out, Text::new(to_s(value, scratch))),
            (Self::Bool, _) => {
                let text = to_s(value, scratch);
                encode::bool(out, ["true", "yes", "1"].iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes())));
            }
            (Self::Time(parser), _) => parser.parse(value, now)?.encode(out),
            (Self::Array { delimiter }, _) => write_split(Text::new(to_s(value, scratch)), delimiter.as_bytes(), out),
        }
        Some(())
    }
}

/// Splits `[zone:]format`. Both may hold colons.
fn split_zone(option: &str) -> (Option<Zone>, Option<&str>) {
    let ends = option.match_indices(':').map(|(at, _)| at).chain([option.len()]).take(2);
    let zone = ends.filter_map(|end| Some((Zone::parse(&option[..end]).ok()?, option.get(end + 1..)))).last();
    zone.map_or((None, Some(option)), |(zone, format)| (Some(zone), format))
}

/// Appends the integer at the start of `text`, as Ruby's `to_i` reads it.
#[inline]
pub fn write_to_i(text: &[u8], out: &mut Vec<u8>) {
    match text::to_wide_i(text) {
        number if number.unsigned_abs() < i128::MAX as u128 => write_integer(number, out),
        _ => encode::text(out, Text::new(text)),
    }
}

/// Msgpack has no integers beyond 64 bits, so a larger number becomes a string.
#[inline]
fn write_integer(number: i128, out: &mut Vec<u8>) {
    encode::wide_int(out, number).unwrap_or_else(|| encode::str(out, itoa::Buffer::new().format(number)));
}

/// Splits as Ruby's `split` does: a single space matches any run of white space, an empty delimiter splits between all
/// characters, and empty items at the end are dropped.
fn write_split(text: Text<'_>, delimiter: &[u8], out: &mut Vec<u8>) {
    let header = OpenHeader::new(out);
    let bytes = text.bytes();
    let mut at = 0;
    let mut count = 0;
    let mut kept = (out.len(), 0);
    while at < bytes.len() {
        let rest = &bytes[at..];
        let length = match delimiter {
            b"" if text.is_utf8() => Some((rest[0].leading_ones() as usize).max(1)),
            b"" => Some(1),
            b" " => rest.iter().position(|byte| matches!(byte, b' ' | b'\t'..=b'\r')),
            _ => memchr::memmem::find(rest, delimiter),
        };
        let length = length.unwrap_or(rest.len());
        if length > 0 || delimiter != b" " {
            encode::text(out, text.slice(at..at + length));
            count += 1;
        }
        if length > 0 {
            kept = (out.len(), count);
        }
        at += length + delimiter.len();
    }
    out.truncate(kept.0);
    header.close_array(out, kept.1);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Raw, json};
    use crate::testing::NOW;

    fn converted(definition: &str, value: &str) -> Vec<u8> {
        let (mut packed, mut out) = (Vec::new(), Vec::new());
        json::read(value.into(), &mut packed).unwrap();
        let mut conversion = Conversion::new("field", definition, Some(&Zone::utc()), Counters::default()).unwrap();
        conversion.write(Raw::new(&packed).value(), NOW, &mut Vec::new(), &mut out);
        out
    }

    #[test]
    fn converts_as_ruby_does() {
        for (definition, values, expected) in [
            (
                "integer",
                r#""12ms" "-" -404.9 true NaN 18446744073709551615"#,
                "12 0 -404 null null 18446744073709551615",
            ),
            ("integer", r#""99999999999999999999" 1e20"#, r#""99999999999999999999" "100000000000000000000""#),
            ("float", r#""0.25s" 3 [1]"#, "0.25 3.0 null"),
            ("integer", r#""1,500" "N/A" "1.234,5" "1'500" "$5" true "--1""#, "null null null null null null null"),
            ("float", r#""3,5" "-1,5" "1\u0020500" "1.234.567" "NaN" ".""#, "null null null null null null"),
            ("integer", r#""15ms" "-" "" "7," "7,\t8" "+3.9""#, "15 0 0 7 7 3"),
            ("string", "2.5 true [null]", r#""2.5" "true" "[nil]""#),
            ("bool", r#""YES" 1 1.0 "on""#, "true true false false"),
            ("array", r#""a,,b,," ",a" "," 7"#, r#"["a","","b"] ["","a"] [] ["7"]"#),
            ("array:::", r#""a::b:c""#, r#"["a","b:c"]"#),
            ("array: ", r#""\ta\t\nb\n""#, r#"["a","b"]"#),
            ("array:", r#""a日""#, r#"["a","日"]"#),
            ("time:%F", r#""1970-01-02" "soon" 5"#, "86400 null null"),
            ("time:Asia/Tokyo:%F:%R", r#""1970-01-01:09:01""#, "60"),
            ("time:+05:30:%F:%R", r#""1970-01-01:05:31""#, "60"),
            ("time:unixtime", r#""7" 8.9"#, "7 8"),
        ] {
            let spelt = |value| {
                let mut text = Vec::new();
                json::write(Raw::new(&converted(definition, value)), &mut text);
                String::from_utf8(text).unwrap()
            };
            assert_eq!(values.split(' ').map(spelt).collect::<Vec<_>>().join(" "), expected, "{definition}");
        }
    }

    #[test]
    fn a_time_becomes_an_event_time() {
        assert_eq!(converted("time:float", "1.5"), b"\xd7\0\0\0\0\x01\x1d\xcd\x65\0");
    }
}
