//! The `grok` and `multiline_grok` parsers, which expand their patterns into regexes.

mod patterns;
mod standard;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::first_line::FirstLine;
use super::none::WholeLine;
use super::regexp::GroupParser;
use crate::config::{self, Pairs};
use crate::event::{EventTime, Raw, Text, encode};
use crate::plugin::{Framing, ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{Flags, Regex};
use patterns::PatternLibrary;

/// Parses each line with the first grok pattern that matches. In a pattern, `%{NAME}` inserts a named pattern,
/// `%{NAME:field}` stores its match in a field, and `%{NAME:field:integer}` also converts it as `types` does. The
/// standard names are Logstash's, without ECS. A line that no pattern matches becomes the field `message`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The pattern, if there is only one.
    grok_pattern: Option<String>,
    /// Several patterns that are tried in order, instead of `grok_pattern`. Each section may set its own time
    /// parameters, and inherits only `time_format`, `timezone` and `keep_time_key`.
    #[serde(default)]
    grok: Vec<Alternative>,
    /// A file of `NAME PATTERN` lines, or a folder of such files.
    custom_pattern_path: Option<PathBuf>,
    /// A field that is set to `No grok pattern matched` when no pattern matches.
    grok_failure_key: Option<String>,
    /// A field that is set to the name of the pattern that matched.
    grok_name_key: Option<String>,
    /// Only `legacy` is supported.
    grok_pattern_series: Option<String>,
    /// The field for a line that no pattern matches, by default `message`.
    message_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Alternative {
    /// The pattern.
    pattern: String,
    /// The name to store in `grok_name_key`. The default is the pattern's index, counted from 0.
    name: Option<String>,
}

/// Like `grok`, with the same parameters, but for records of several lines. In its patterns, `.` matches line ends.
#[derive(Deserialize, JsonSchema)]
pub struct MultilineParams {
    /// The regex for a record's first line. Without it each line is a record.
    multiline_start_regexp: Option<Regex>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "grok";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(self.parser(setup, Flags::default())?))
    }
}

impl Plugin for MultilineParams {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "multiline_grok";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let grok = setup.section().parse::<Params>()?.parser(setup, Flags { dot_all: true, ..Flags::default() })?;
        Ok(Box::new(Grok { first_line: self.multiline_start_regexp.map(FirstLine::new), ..grok }))
    }
}

impl Params {
    fn parser(self, setup: &Setup<'_>, flags: Flags) -> Result<Grok, config::Error> {
        let section = setup.section();
        if self.grok_pattern_series.is_some_and(|series| !series.eq_ignore_ascii_case("legacy")) {
            section.refuse(&["grok_pattern_series"], "put the patterns of that series in a `custom_pattern_path`")?;
        }
        let mut library = PatternLibrary::standard();
        if let Some(path) = &self.custom_pattern_path {
            let warn = |why| setup.warn(section.error_at("custom_pattern_path", why));
            library.add(path, &warn).map_err(|why| section.error_at("custom_pattern_path", why))?;
        }
        let mut alternatives = Vec::new();
        if let Some(pattern) = &self.grok_pattern {
            let groups = groups(&library, pattern, flags, "grok_pattern", setup)?;
            alternatives.push((groups, encode::encoded_str("grok_pattern")));
        } else {
            for (number, (Alternative { pattern, name }, own)) in
                self.grok.iter().zip(section.children_named("grok")).enumerate()
            {
                let mut merged = own.raw.clone();
                let mut label = Vec::new();
                let inherited = ["time_format", "timezone", "keep_time_key"].into_iter().filter(|key| !own.has(key));
                merged.params.extend(inherited.filter_map(|key| section.param(key)).cloned());
                match name {
                    Some(name) => encode::str(&mut label, name),
                    None => encode::uint(&mut label, number as u64),
                }
                let flags = Flags { dot_all: flags.dot_all || own.value("multiline")?.unwrap_or(false), ..flags };
                alternatives.push((groups(&library, pattern, flags, "pattern", &setup.with_section(&merged))?, label));
            }
        }
        if alternatives.is_empty() {
            return Err(section.error("this parser needs a `grok_pattern` or a <grok> section"));
        }
        let message_key = self.message_key.as_deref().unwrap_or("message");
        let failure = self.grok_failure_key.as_deref().filter(|&key| key != message_key);
        let failure = Vec::from_iter(failure.map(|key| (key, "No grok pattern matched")));
        Ok(Grok {
            alternatives,
            naming: self.grok_name_key.map(|key| (encode::encoded_str(&key), event_buffer())),
            unmatched: WholeLine::new(message_key, &failure),
            first_line: None,
        })
    }
}

fn groups(
    library: &PatternLibrary,
    pattern: &str,
    flags: Flags,
    key: &str,
    setup: &Setup<'_>,
) -> Result<GroupParser, config::Error> {
    let mut section = setup.section().raw.clone();
    let expansion = library.expand(pattern).map_err(|why| section.error_at(key, why))?;
    let expression = Regex::new(&expansion.source, flags);
    let expression = expression.map_err(|error| section.error_at(key, format!("invalid pattern: {}", error.reason)))?;
    if !expansion.types.is_empty() {
        let given = setup.section().value::<Pairs<String>>("types")?.unwrap_or_default();
        section.set("types", serde_json::Value::from_iter(given.into_iter().chain(expansion.types)).to_string());
    }
    GroupParser::new(&setup.with_section(&section), key, &expression)
}

fn event_buffer() -> Parsed {
    Parsed::new("".into(), EventTime::default())
}

struct Grok {
    /// The parser of each pattern, with the pattern's encoded name.
    alternatives: Vec<(GroupParser, Vec<u8>)>,
    /// The encoded `grok_name_key`, and a buffer for the event before that field is added.
    naming: Option<(Vec<u8>, Parsed)>,
    unmatched: WholeLine,
    first_line: Option<FirstLine>,
}

impl Parser for Grok {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.first_line.iter_mut().try_for_each(|first| first.check(text))?;
        for (groups, name) in &mut self.alternatives {
            let result = match &mut self.naming {
                None => groups.parse(text, out),
                Some((key, unnamed)) => {
                    unnamed.now = out.now;
                    let result = groups.parse(text, unnamed);
                    let field = [(Raw::new(key), Raw::new(name))];
                    unnamed.drain(|_, event| {
                        out.entries.push(event.time, |out| event.record.write_with(field.into_iter(), out))
                    });
                    result
                }
            };
            if result != Err(ParseError::NoMatch) {
                return result;
            }
        }
        self.unmatched.parse(text, out)
    }

    fn adapt(&mut self, reading: Reading) {
        self.alternatives.iter_mut().for_each(|(groups, _)| groups.adapt(reading));
        self.first_line.iter_mut().for_each(|first| first.matcher.match_by_byte(reading.by_byte));
    }

    fn framing(&self) -> Framing {
        if self.first_line.is_some() { Framing::FirstLine } else { Framing::Line }
    }

    fn starts_record(&mut self, line: Text<'_>) -> bool {
        self.first_line.as_mut().is_some_and(|first| first.starts_record(line))
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(Self {
            alternatives: self.alternatives.clone(),
            naming: self.naming.as_ref().map(|(key, _)| (key.clone(), event_buffer())),
            unmatched: self.unmatched.clone(),
            first_line: self.first_line.clone(),
        }))
    }
}
