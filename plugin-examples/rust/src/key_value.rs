//! A parser.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tailfwd::config::Error;
use tailfwd::event::Text;
use tailfwd::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Reads words such as `user=ann status=200` as fields.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Params {
    /// What stands between a key and its value.
    #[serde(default = "equals")]
    separator: String,
}

fn equals() -> String {
    "=".into()
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "key_value";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, Error> {
        if self.separator.trim().is_empty() {
            return Err(setup
                .error_at("separator", "the separator cannot be blank")
                .with_help("blanks separate the pairs"));
        }
        Ok(Box::new(self))
    }
}

impl Parser for Params {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let line = str::from_utf8(text.bytes()).map_err(|_| ParseError::NoMatch)?;
        let pairs: Option<BTreeMap<_, _>> =
            line.split_whitespace().map(|word| word.split_once(&self.separator)).collect();
        Ok(out.entries.add(out.now, &pairs.ok_or(ParseError::NoMatch)?)?)
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}
