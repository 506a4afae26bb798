//! The `ltsv` parser.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::fields::FieldWriter;
use super::split::Delimiter;
use crate::config;
use crate::event::json::{Keys, fingerprint};
use crate::event::{Text, Value, encode};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{BacktrackLimit, Matcher, Regex};

/// Reads `label:value` pairs with tabs between them, and skips a part that has no label. By default the field `time`
/// holds the time.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The text between pairs. A single space matches any run of white space.
    #[default("\t")]
    delimiter: String,
    /// A regex that matches the text between pairs, instead of `delimiter`.
    delimiter_pattern: Option<String>,
    /// The text between a label and its value.
    #[default(":")]
    label_delimiter: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "ltsv";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let pattern = self.delimiter_pattern.as_deref().map(Regex::from_config).transpose();
        let pattern = pattern.map_err(|error| setup.error_at("delimiter_pattern", error))?;
        Ok(Box::new(Ltsv {
            delimiter: Delimiter::new(&self.delimiter, "delimiter", setup.section())?,
            pattern: pattern.map(|pattern| pattern.matcher()),
            label_delimiter: Delimiter::new(&self.label_delimiter, "label_delimiter", setup.section())?,
            fields: FieldWriter::read(setup, "time", ReadAs::String)?,
        }))
    }
}

#[derive(Clone)]
struct Ltsv {
    delimiter: Delimiter,
    pattern: Option<Matcher>,
    label_delimiter: Delimiter,
    fields: FieldWriter,
}

impl Parser for Ltsv {
    fn adapt(&mut self, reading: Reading) {
        self.pattern.iter_mut().for_each(|pattern| pattern.match_by_byte(reading.by_byte));
    }

    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        out.entries.try_push(|record| {
            let mut keys = Keys::open(record);
            let mut time = None;
            let add_pair = |range| {
                let pair = text.slice(range);
                let mut parts = self.label_delimiter.split(pair.bytes(), 2).map(|part| pair.slice(part));
                let (Some(label), value) = (parts.next(), parts.next()) else { return Ok(()) };
                // A space delimiter matches any white space, but only if the pair contains an actual space.
                let by_spaces = self.label_delimiter.bytes() == b" ";
                let is_pair = if by_spaces { pair.bytes().contains(&b' ') } else { value.is_some() };
                if !is_pair {
                    return Ok(());
                }
                if self.fields.is_time_key(label.bytes()) {
                    time = Some(value.map_or(Value::Nil, |value| Value::Text(value.bytes())));
                    if !self.fields.keep_time_key {
                        return Ok(());
                    }
                }
                keys.add(fingerprint(label.bytes()));
                encode::text(record, label);
                self.fields.write_named(Some(label.bytes()), value, out.now, record)
            };
            match &mut self.pattern {
                Some(pattern) => split_at_matches(pattern, text.bytes(), add_pair)?,
                None => self.delimiter.split(text.bytes(), usize::MAX).try_for_each(add_pair)?,
            }
            let count = keys.count();
            keys.close(count, record);
            self.fields.time(time, out.now)
        })
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

/// As in Ruby, an empty match splits too, unless it is where a piece starts.
fn split_at_matches(
    pattern: &mut Matcher,
    text: &[u8],
    mut take: impl FnMut(std::ops::Range<usize>) -> Result<(), BacktrackLimit>,
) -> Result<(), BacktrackLimit> {
    let mut start = 0;
    let mut taken = Ok(());
    pattern.each_match(text, 0, |found| {
        let gap = found.whole();
        if gap.end == start {
            return Some(start + 1);
        }
        taken = take(start..gap.start);
        start = gap.end;
        (taken.is_ok() && start < text.len()).then_some(start)
    })?;
    taken.and_then(|()| if start < text.len() { take(start..text.len()) } else { Ok(()) })
}

#[cfg(test)]
mod tests {
    use crate::testing::parse;

    #[test]
    fn splits_as_ruby_does() {
        for (body, line, expected) in [
            ("", "a:1\tno label\tb:\t:c:d\ta:2", r#"{"a":"2","b":"","":"c:d"}"#),
            ("types a:integer\ntime_format %s", "time:x\ta:1\ttime:5", r#"{"a":1}"#),
            ("delimiter ' '\nlabel_delimiter =", " a=1 \tb==", r#"{"a":"1","b":"="}"#),
            ("delimiter ,\nlabel_delimiter ' '", "a  1, b,c\t3", r#"{"a":"1","b":null}"#),
            ("delimiter_pattern /(?=\\b\\w+:)/", "a:x y bc:z", r#"{"a":"x y ","bc":"z"}"#),
        ] {
            assert_eq!(parse(&format!("@type ltsv\n{body}"), line).unwrap()[0].1.to_string(), expected);
        }
    }
}
