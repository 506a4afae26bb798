//! The `multiline` parser. The input joins the lines of a record first, in the way that `Parser::framing` selects.

use schemars::JsonSchema;
use serde::Deserialize;

use super::first_line::FirstLine;
use super::regexp::GroupParser;
use crate::config::{self, SectionReader};
use crate::event::Text;
use crate::plugin::{Framing, ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{Flags, Regex};

const MAX_FORMATS: usize = 20;
const DOT_ALL: Flags = Flags { ignore_case: false, dot_all: true, extended: false };

/// Parses records of several lines. Each match in a record becomes an event, with a field for each named group.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The `/regex/` for a record's first line. Without it, a record ends as soon as the formats match.
    format_firstline: Option<String>,
    /// The `/regex/` for a record, in which `.` matches line ends too. `format2` to `format20` continue it.
    format1: String,
    /// Emit text that the formats do not match as an event with the field `unmatched_line`.
    #[serde(default)]
    unmatched_lines: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "multiline";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        let mut source = slashed(section, "format1", &self.format1, DOT_ALL)?.source().to_owned();
        for number in 2..=last_format(section)? {
            let key = format!("format{number}");
            let missing = || section.error(format!("`{key}` is missing, but a format with a higher number is set"));
            source.push_str(slashed(section, &key, section.get(&key).ok_or_else(missing)?, DOT_ALL)?.source());
        }
        let expression = Regex::new(&source, DOT_ALL).map_err(|error| section.error_at("format1", error))?;
        let first_line =
            self.format_firstline.map(|text| slashed(section, "format_firstline", &text, Flags::default()));
        Ok(Box::new(Multiline {
            groups: GroupParser::new(setup, "format1", &expression)?,
            first_line: first_line.transpose()?.map(FirstLine::new),
            emits_rest: self.unmatched_lines,
            source_keeps_unmatched: false,
        }))
    }
}

/// The highest number among the `formatN` parameters.
fn last_format(section: SectionReader<'_>) -> Result<usize, config::Error> {
    section.params.iter().try_fold(1, |last, param| match param.key.strip_prefix("format").map(str::parse) {
        Some(Ok(number @ 1..=MAX_FORMATS)) => Ok(last.max(number)),
        Some(Ok(_)) => {
            let message = format!("`{}` is out of range: use `format1` to `format{MAX_FORMATS}`", param.key);
            Err(section.error_at(&param.key, message))
        }
        _ => Ok(last),
    })
}

fn slashed(section: SectionReader<'_>, key: &str, text: &str, flags: Flags) -> Result<Regex, config::Error> {
    let source = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
    let source = source.ok_or_else(|| section.error_at(key, format!("`{key}` must start and end with a slash")))?;
    Regex::new(source, flags).map_err(|error| section.error_at(key, error))
}

#[derive(Clone)]
struct Multiline {
    groups: GroupParser,
    first_line: Option<FirstLine>,
    emits_rest: bool,
    source_keeps_unmatched: bool,
}

impl Parser for Multiline {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.first_line.iter_mut().try_for_each(|first| first.check(text))?;
        let mut start = 0;
        let outcome = match self.groups.push_match(text, out) {
            Err(error) if !self.emits_rest => return Err(error),
            first => first.and_then(|length| self.groups.push_later_matches(text, length, &mut start, out)),
        };
        if let Err(error) = outcome {
            let rest = text.slice(start..text.bytes().len());
            out.unmatched(rest, &error, self.emits_rest || self.source_keeps_unmatched);
        }
        Ok(())
    }

    fn adapt(&mut self, reading: Reading) {
        self.groups.adapt(reading);
        self.first_line.iter_mut().for_each(|first| first.matcher.match_by_byte(reading.by_byte));
        self.source_keeps_unmatched = reading.keeps_unmatched;
    }

    fn framing(&self) -> Framing {
        if self.first_line.is_some() { Framing::FirstLine } else { Framing::UntilParsed }
    }

    fn starts_record(&mut self, line: Text<'_>) -> bool {
        self.first_line.as_mut().is_some_and(|first| first.starts_record(line))
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rig, parse};

    fn records(body: &str, text: &str) -> String {
        let events = parse(&format!("@type multiline\n{body}"), text).unwrap();
        events.iter().map(|(_, record)| record.to_string()).collect()
    }

    #[test]
    fn the_formats_are_applied_to_what_each_match_leaves() {
        let body = "format1 /\\A(?<k>\\w)=/\nformat2 /(?<v>\\d)/";
        assert_eq!(records(body, "a=1\nb=2\n?"), r#"{"k":"a","v":"1"}{"k":"b","v":"2"}"#);
        let keeping = format!("{body}\nunmatched_lines true");
        assert_eq!(records(&keeping, "a=1\n?"), r#"{"k":"a","v":"1"}{"unmatched_line":"?"}"#);
    }

    #[test]
    fn a_record_of_many_matches_finishes() {
        for line in [&b"a=1\n"[..], "a=é\n".as_bytes(), b"a=\xff\n"] {
            let events = parse("@type multiline\nformat1 /(?<k>\\w)=[^あ]/", line.repeat(50_000)).unwrap();
            assert_eq!(events.len(), 50_000);
        }
    }

    #[test]
    fn the_matches_of_a_record_share_one_limit_of_work() {
        let body = "@type multiline\nformat1 /(?<a>a)(?:.*!)?/\nunmatched_lines true";
        let events = parse(body, "a".repeat(20_000)).unwrap();
        assert!(events.last().unwrap().1["unmatched_line"].is_string());
    }

    #[test]
    fn an_empty_match_ends_the_record() {
        assert_eq!(records("format1 /(?<n>\\d*)/", "1x"), r#"{"n":"1"}{"n":""}"#);
    }

    #[test]
    fn refuses_formats_that_cannot_work() {
        for (body, expected) in [
            ("format1 /(?<a>.)/\nformat3 /b/", "`format2` is missing"),
            ("format1 /(?<a>.)/\nformat21 /b/", "`format21`"),
            ("format1 /(?<a>.)/i", "slash"),
            ("format1 /(?<a>.)/\nformat_firstline /", "slash"),
            ("format1 /a/", "no named group"),
        ] {
            let refusal = Rig::new().refusal::<Box<dyn Parser>>(&format!("@type multiline\n{body}"));
            assert!(refusal.contains(expected), "{refusal}");
        }
    }

    #[test]
    fn a_line_on_which_the_first_line_pattern_gives_up_is_a_record_that_does_not_parse() {
        let body = "@type multiline\nformat_firstline /^(a|a)*\\1$/\nformat1 /(?<all>.*)/";
        let mut parser: Box<dyn Parser> = crate::testing::Rig::new().build(body).unwrap();
        let (line, mut out) = ("a".repeat(80) + "!", Parsed::new("".into(), Default::default()));
        assert!(parser.starts_record(line.as_str().into()));
        assert_eq!(parser.parse(line.as_str().into(), &mut out), Err(crate::text::BacktrackLimit.into()));
        assert_eq!(parser.parse("aa".into(), &mut out), Ok(()));
    }
}
