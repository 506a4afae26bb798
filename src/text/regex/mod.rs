//! Ruby's regexes: translated from Onigmo's syntax, and run as machine code by PCRE2.

mod class;
mod cursor;
mod engine;
mod explain;
mod matcher;
mod memo;
mod programs;
#[cfg(test)]
mod tests;
mod translate;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use engine::GaveUp;
pub use matcher::{Captures, Matcher};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use self::programs::Programs;
use self::translate::translate;

/// The letters after a regex literal: `i`, `m` and `x`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub ignore_case: bool,
    /// Ruby's "multiline". `^` and `$` match at each line with or without it.
    pub dot_all: bool,
    pub extended: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("invalid regex /{pattern}/: {reason}")]
pub struct RegexError {
    pattern: String,
    pub reason: String,
}

/// A checked regex, cheap to clone. A `Matcher` runs it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Regex(Arc<Compiled>);

struct Compiled {
    source: String,
    flags: Flags,
    names: Vec<String>,
    /// A slot is a group as PCRE2 numbers them. One of Ruby's groups has a further slot for each `\g` that calls it.
    slots: usize,
    slots_by_number: Vec<Vec<usize>>,
    slots_by_name: Vec<Vec<usize>>,
    unicode: Programs<true>,
    /// For a regex that speaks of ASCII alone.
    bytes: Option<Programs<false>>,
}

impl Regex {
    pub fn new(source: &str, flags: Flags) -> Result<Self, RegexError> {
        Compiled::new(source, flags)
            .map(Arc::new)
            .map(Self)
            .map_err(|reason| RegexError { pattern: source.into(), reason })
    }

    /// Reads a parameter: `/source/flags`, or a bare source. As in Fluentd, `i` and `m` count, and `x` has no effect.
    pub fn from_config(text: &str) -> Result<Self, RegexError> {
        let Some(rest) = text.strip_prefix('/') else { return Self::new(text, Flags::default()) };
        match rest.rsplit_once('/') {
            Some((source, letters)) if letters.len() <= 2 || letters.chars().all(|letter| "imx".contains(letter)) => {
                Self::new(
                    source,
                    Flags { ignore_case: letters.contains('i'), dot_all: letters.contains('m'), extended: false },
                )
            }
            _ => Err(RegexError {
                pattern: rest.into(),
                reason: "it starts with a slash, but does not end with one".into(),
            }),
        }
    }

    /// The source of a regex that matches exactly this text.
    pub fn escape(text: &str) -> String {
        let mut source = String::with_capacity(text.len());
        for character in text.chars() {
            match character {
                '\t'..='\r' => source.extend(['\\', b"tnvfr"[character as usize - 9].into()]),
                _ if r"[]{}()|-*.\?+^$# ".contains(character) => source.extend(['\\', character]),
                _ => source.push(character),
            }
        }
        source
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn flags(&self) -> Flags {
        self.0.flags
    }

    /// How many groups have a number.
    pub fn groups(&self) -> usize {
        self.0.slots_by_number.len() - 1
    }

    /// The names of groups, each once, in the order of their first use.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// Matches UTF-8 by character, and takes each other byte for one character.
    pub fn matcher(&self) -> Matcher {
        Matcher::new(self.clone(), false)
    }

    #[cfg(test)]
    pub fn byte_matcher(&self) -> Matcher {
        Matcher::new(self.clone(), true)
    }
}

impl Compiled {
    fn new(source: &str, flags: Flags) -> Result<Self, String> {
        let unicode = translate(source, flags, true)?;
        let bytes =
            if unicode.needs_unicode { None } else { Some(Programs::new(translate(source, flags, false)?.pattern)?) };
        let (mut names, mut slots_by_name) = (Vec::new(), Vec::<Vec<usize>>::new());
        for (name, slots) in unicode.names.into_iter().zip(&unicode.slots_by_number[1..]) {
            if let Some(index) = names.iter().position(|known| *known == name) {
                slots_by_name[index].extend(slots);
            } else {
                names.push(name);
                slots_by_name.push(slots.clone());
            }
        }
        Ok(Self {
            source: source.into(),
            flags,
            names,
            slots: unicode.slots_by_number.iter().map(Vec::len).sum(),
            slots_by_number: unicode.slots_by_number,
            slots_by_name,
            unicode: Programs::new(unicode.pattern)?,
            bytes,
        })
    }
}

impl fmt::Debug for Regex {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Flags { ignore_case, dot_all, extended } = self.flags();
        let letters =
            [(dot_all, "m"), (ignore_case, "i"), (extended, "x")].map(|(on, letter)| if on { letter } else { "" });
        write!(formatter, "/{}/{}", self.source(), letters.concat())
    }
}

impl TryFrom<String> for Regex {
    type Error = RegexError;

    fn try_from(text: String) -> Result<Self, RegexError> {
        Self::from_config(&text)
    }
}

impl JsonSchema for Regex {
    fn schema_name() -> Cow<'static, str> {
        "regexp".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "regexp"})
    }
}
