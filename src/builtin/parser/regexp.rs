//! The `regexp` parser, and the `GroupParser` that all parsers with an expression share.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{FieldWriter, KnownField};
use crate::config::{self, Section, SectionReader};
use crate::event::Text;
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{Flags, Matcher, Regex};

/// Matches each line against a regex. Each named group that takes part in the match becomes a field. By default the
/// group `time` holds the event's time.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// A Ruby regex with at least one named group.
    expression: Regex,
    /// Ignore case. This is the old form of `/…/i`.
    #[serde(default)]
    ignorecase: bool,
    /// Let `.` match line ends. This is the old form of `/…/m`.
    #[serde(default)]
    multiline: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "regexp";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let Self { mut expression, ignorecase, multiline } = self;
        if ignorecase || multiline {
            // As in Fluentd, these parameters replace the flags that follow the expression.
            let flags = Flags { ignore_case: ignorecase, dot_all: multiline, extended: false };
            expression = Regex::new(expression.source(), flags).map_err(|error| setup.error_at("expression", error))?;
        }
        Ok(Box::new(GroupParser::new(setup, "expression", &expression)?))
    }
}

/// Builds events from the named groups of an expression.
#[derive(Clone)]
pub(super) struct GroupParser {
    matcher: Matcher,
    /// One for each of the expression's names.
    columns: Vec<KnownField>,
    fields: FieldWriter,
    /// Whether to log why a line does not match, which is for `tailfwd try`.
    explains_misses: bool,
}

impl GroupParser {
    /// `key` is the parameter that the expression came from.
    pub fn new(setup: &Setup<'_>, key: &str, expression: &Regex) -> Result<Self, config::Error> {
        if expression.names().is_empty() {
            let error = setup.error_at(key, format!("`{key}` has no named group, so its events would be empty"));
            return Err(error.with_help("name a group, as in `(?<message>.*)`").unsafe_in_fluentd());
        }
        let fields = FieldWriter::read(setup, "time", ReadAs::String)?;
        let columns = expression.names().iter().map(|name| fields.column(name)).collect();
        Ok(Self { matcher: expression.matcher(), columns, fields, explains_misses: setup.is_preview() })
    }

    /// Adds the event of the first match, and returns the offset at which the match ends.
    #[inline]
    pub fn push_match(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<usize, ParseError> {
        let Some(captures) = self.matcher.captures(text.bytes())? else { return Err(self.miss(text.bytes())) };
        let columns = self.columns.iter().enumerate();
        let parts = columns.filter_map(|(index, column)| Some((column, captures.named(index)?)));
        out.entries.try_push(|record| self.fields.write_parts(text, parts, out.now, record))?;
        Ok(captures.whole().end)
    }

    /// Continues after a first match of `length` bytes, and adds an event for a match in what each match leaves. After an
    /// error, `start` is the offset of the text that is left.
    #[inline]
    pub fn push_later_matches(
        &mut self,
        text: Text<'_>,
        length: usize,
        start: &mut usize,
        out: &mut Parsed,
    ) -> Result<(), ParseError> {
        let mut outcome = skip_match(text, length, start, out);
        if outcome.is_none() {
            self.matcher.each_match_of_rest(text.bytes(), *start, |captures| {
                let group = |index| captures.named(index).map(|range| *start + range.start..*start + range.end);
                let parts = self.columns.iter().enumerate().filter_map(|(index, column)| Some((column, group(index)?)));
                outcome = match out.entries.try_push(|record| self.fields.write_parts(text, parts, out.now, record)) {
                    Ok(()) => skip_match(text, captures.whole().end, start, out),
                    error => Some(error),
                };
                outcome.is_none().then_some(*start)
            })?;
        }
        outcome.unwrap_or_else(|| Err(self.miss(&text.bytes()[*start..])))
    }

    #[inline]
    fn miss(&self, text: &[u8]) -> ParseError {
        if self.explains_misses && !text.trim_ascii().is_empty() {
            let explanation = self.matcher.regex().explain_miss(text);
            tracing::warn!("{explanation}");
        }
        ParseError::NoMatch
    }

    /// Adds an event from group positions that the caller has found without running the expression.
    #[inline]
    pub fn push_groups(&mut self, text: Text<'_>, groups: &[Range<usize>], out: &mut Parsed) -> Result<(), ParseError> {
        let parts = self.columns.iter().zip(groups.iter().cloned());
        out.entries.try_push(|record| self.fields.write_parts(text, parts, out.now, record))
    }
}

/// Moves `start` past a match of `length` bytes and a line end after it. Returns the outcome if no search may follow.
#[inline]
fn skip_match(text: Text<'_>, length: usize, start: &mut usize, out: &Parsed) -> Option<Result<(), ParseError>> {
    let taken = length + usize::from(text.bytes().get(*start + length) == Some(&b'\n'));
    *start += taken;
    if *start == text.bytes().len() || out.is_over_limit() {
        return Some(Ok(()));
    }
    // The same empty match would be found forever.
    (taken == 0).then_some(Err(ParseError::NoMatch))
}

impl Parser for GroupParser {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.push_match(text, out).map(drop)
    }

    fn adapt(&mut self, reading: Reading) {
        self.matcher.match_by_byte(reading.by_byte);
        self.explains_misses &= !reading.expects_misses;
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

/// The expression of a built-in format.
pub(super) fn built_in(source: &str) -> Regex {
    Regex::new(source, Flags::default()).expect("a built-in expression is valid")
}

/// A copy of a section with this `time_format`.
pub(super) fn with_time_format(section: SectionReader<'_>, format: &str) -> Section {
    let mut section = section.raw.clone();
    section.set("time_format", format);
    section
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::EventTime;
    use crate::testing::{NOW, Rig, TAG, parse, records};

    #[test]
    fn groups_become_converted_fields_and_the_time() {
        let body = "@type regexp\nexpression /^(?<time>\\d+) (?<n>\\S+)(?: (?<a_name_longer_than_a_block>.*))?/\n\
                    time_type unixtime\ntypes n:integer\nnull_value_pattern ^-$";
        let event = |record| Ok(vec![(EventTime::new(7, 0), record)]);
        assert_eq!(parse(body, "7 12ms"), event(json!({"n": 12})));
        assert_eq!(parse(body, b"7 - \xff"), event(json!({"n": null, "a_name_longer_than_a_block": {"hex": "ff"}})));
        assert_eq!(parse(body, "seven"), Err(ParseError::NoMatch));
    }

    #[test]
    fn the_old_flags_replace_the_letters() {
        let body = "@type regexp\nexpression /a(?<rest>.*)/i\nmultiline true";
        assert_eq!(parse(body, "Ab a\nc").unwrap()[0].1, json!({"rest": "\nc"}));
    }

    #[test]
    fn matches_by_character_unless_the_source_has_no_encoding() {
        for (by_byte, expected) in [(false, "東京都"), (true, "東")] {
            let mut parser: Box<dyn Parser> = Rig::new().build("@type regexp\nexpression /(?<a>...)/").unwrap();
            let mut out = Parsed::new(TAG.into(), NOW);
            parser.adapt(Reading { by_byte, ..Reading::default() });
            parser.parse("東京都".into(), &mut out).unwrap();
            assert_eq!(records(&out.entries), [json!({"a": expected})]);
        }
    }

    #[test]
    fn refuses_an_expression_without_names() {
        assert!(Rig::new().refusal::<Box<dyn Parser>>("@type regexp\nexpression /(a)/").contains("no named group"));
    }
}
