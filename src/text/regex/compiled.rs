//! A compiled regex, and how a configuration writes one.

use std::fmt;
use std::sync::Arc;

use super::programs::Compiled;
use super::state::Flags;

#[derive(Debug, thiserror::Error)]
#[error("invalid regex /{pattern}/: {reason}")]
pub struct RegexError {
    pattern: String,
    pub reason: String,
}

/// A checked regex, cheap to clone. A `Matcher` runs it.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String", description = "", extend("format" = "regexp"))]
pub struct Regex(pub(super) Arc<Compiled>);

impl Regex {
    pub fn new(source: &str, flags: Flags) -> Result<Self, RegexError> {
        let compiled = Compiled::new(source, flags).map_err(|reason| RegexError { pattern: source.into(), reason })?;
        Ok(Self(Arc::new(compiled)))
    }

    /// Reads a parameter: `/source/flags`, or a bare source. As in Fluentd, `i` and `m` count, and `x` has no effect.
    pub fn from_config(text: &str) -> Result<Self, RegexError> {
        let Some(rest) = text.strip_prefix('/') else { return Self::new(text, Flags::default()) };
        match rest.rsplit_once('/') {
            Some((source, letters)) if letters.len() <= 2 || letters.chars().all(|letter| "imx".contains(letter)) => {
                let [ignore_case, dot_all] = ['i', 'm'].map(|letter| letters.contains(letter));
                Self::new(source, Flags { ignore_case, dot_all, extended: false })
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

    /// For each byte, whether a single line that starts with it may match.
    pub fn line_starts(&self) -> [bool; 256] {
        std::array::from_fn(|byte| !self.0.one_pass().is_some_and(|one_pass| one_pass.rules_out_line(byte as u8)))
    }

    /// How many groups have a number.
    pub fn groups(&self) -> usize {
        self.0.slots_by_number.len() - 1
    }

    /// The names of groups, each once, in the order of their first use.
    pub fn names(&self) -> &[String] {
        &self.0.names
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
