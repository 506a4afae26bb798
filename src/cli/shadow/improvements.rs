//! Recognises the differences that `docs/compatibility.md` lists as improvements.

use std::collections::HashSet;

use crate::event::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Improvement {
    DeadLetter,
    Copytruncate,
    PathOfRotatedFile,
    NotANumber,
    Formula,
    LineEndInValue,
    ControlCharacter,
    InvalidUtf8,
    NonAsciiInHash,
}

impl Improvement {
    /// The first column of its row in `docs/compatibility.md`, and what tailfwd does.
    pub fn row(self) -> (&'static str, &'static str) {
        match self {
            Self::DeadLetter => (
                "an event whose tag has no `<match>`, or an event for `@ERROR` when that label does not exist",
                "becomes a dead letter",
            ),
            Self::Copytruncate => {
                ("lines that are unread when `copytruncate` empties the log", "reads them from the copy")
            }
            Self::PathOfRotatedFile => {
                ("`path_key` for lines that are read from a rotated file", "keeps the log's name")
            }
            Self::NotANumber => (
                "`types` with `integer` or `float`, on a value such as `1,500`, `3,5`, `1 500`, `1.234.567` or `N/A`",
                "gives null",
            ),
            Self::Formula => ("`csv`: a value that a spreadsheet would run as a formula", "gets a leading `'`"),
            Self::LineEndInValue => (
                "a line end in a value or tag in `tsv`, `ltsv`, `out_file` and `stdout`; a tab in `tsv` or in a tag",
                r"is written as `\n`, `\r` or `\t`",
            ),
            Self::ControlCharacter => ("control characters printed by the `stdout` plugins", "are escaped"),
            Self::InvalidUtf8 => ("`json`", "replaces and counts bytes that are not valid UTF-8"),
            Self::NonAsciiInHash => ("`hash`: non-ASCII characters", "are written unchanged"),
        }
    }
}

/// The fields of records for which the configuration makes an improvement possible.
#[derive(Default)]
pub struct SpecialFields {
    /// Those that `types` turns into numbers.
    pub numbers: HashSet<String>,
    /// Those that `path_key` names.
    pub paths: HashSet<String>,
}

impl SpecialFields {
    pub fn explain(&self, key: &str, fluentd: Value<'_>, tailfwd: Value<'_>) -> Option<Improvement> {
        match (fluentd, tailfwd) {
            (Value::Int(_) | Value::Float(_), Value::Nil) if self.numbers.contains(key) => {
                Some(Improvement::NotANumber)
            }
            (Value::Text(rotated), Value::Text(log)) if self.paths.contains(key) => {
                let suffix = rotated.strip_prefix(log)?;
                matches!(suffix, [b'.' | b'-' | b'_', b'0'..=b'9', ..]).then_some(Improvement::PathOfRotatedFile)
            }
            _ => None,
        }
    }
}

/// Explains why two formatted texts part ways at their first bytes. Also returns how many bytes of each that covers.
/// `prints` is true for the `stdout` output.
pub fn explain_text(format: &str, prints: bool, fluentd: &[u8], tailfwd: &[u8]) -> Option<(Improvement, usize, usize)> {
    let chunk = fluentd[..fluentd.len().min(4)].utf8_chunks().next()?;
    let character = chunk.valid().chars().next();
    let written_as = |escape: String, improvement| {
        tailfwd.starts_with(escape.as_bytes()).then_some((improvement, character?.len_utf8(), escape.len()))
    };
    match character {
        _ if format == "csv" && tailfwd.starts_with(b"'") && starts_formula(fluentd) => {
            Some((Improvement::Formula, 0, 1))
        }
        Some(c @ ('\n' | '\r' | '\t')) if ["tsv", "ltsv", "out_file", "stdout"].contains(&format) => {
            written_as(c.escape_default().to_string(), Improvement::LineEndInValue)
        }
        Some(c) if prints && c.is_control() => {
            written_as(format!("\\u{:04x}", c as u32), Improvement::ControlCharacter)
        }
        Some('\\') if ["hash", "stdout"].contains(&format) => {
            let (length, bytes) = unescape(fluentd)?;
            (!bytes.is_ascii() && tailfwd.starts_with(&bytes)).then_some((
                Improvement::NonAsciiInHash,
                length,
                bytes.len(),
            ))
        }
        None if writes_json(format) && tailfwd.starts_with("\u{fffd}".as_bytes()) => {
            Some((Improvement::InvalidUtf8, chunk.invalid().len(), 3))
        }
        _ => None,
    }
}

pub fn writes_json(format: &str) -> bool {
    ["json", "out_file", "stdout"].contains(&format)
}

fn starts_formula(text: &[u8]) -> bool {
    ["=", "+", "-", "@", "＝", "＋", "－", "＠"].iter().any(|sign| text.trim_ascii_start().starts_with(sign.as_bytes()))
}

/// The length of the Ruby escape at the start of `text`, and the bytes that it stands for.
fn unescape(text: &[u8]) -> Option<(usize, Vec<u8>)> {
    let number = |digits: &[u8]| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let character = |digits| Some(char::from_u32(number(digits)?)?.to_string().into_bytes());
    match text {
        [b'\\', b'x', rest @ ..] => Some((4, vec![number(rest.get(..2)?)? as u8])),
        [b'\\', b'u', b'{', rest @ ..] => {
            let digits = &rest[..memchr::memchr(b'}', rest)?];
            Some((digits.len() + 4, character(digits)?))
        }
        [b'\\', b'u', rest @ ..] => Some((6, character(rest.get(..4)?)?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Improvement::*;

    #[test]
    fn each_improvement_is_a_row_of_the_compatibility_page_and_is_listed_on_the_page_of_shadow() {
        let compatibility = include_str!("../../../docs/compatibility.md");
        let shadow = include_str!("../../../docs/shadow.md");
        let all = [
            DeadLetter,
            Copytruncate,
            PathOfRotatedFile,
            NotANumber,
            Formula,
            LineEndInValue,
            ControlCharacter,
            InvalidUtf8,
            NonAsciiInHash,
        ];
        for (subject, behaviour) in all.map(super::Improvement::row) {
            let row = format!("| {subject} | {behaviour}");
            assert!(compatibility.contains(&row) && shadow.contains(&row), "{row}");
        }
    }
}
