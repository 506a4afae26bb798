//! The `apache_error` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::regexp::{GroupParser, built_in};
use crate::config;
use crate::plugin::{Parser, Plugin, Setup};
use crate::text::Regex;

const EXPRESSION: &str = concat!(
    r"^\[[^ ]* (?<time>[^\]]*)\] \[(?<level>[^\]]*)\]",
    r"(?: \[pid (?<pid>[^\]]*)\])?(?: \[client (?<client>[^\]]*)\])? (?<message>.*)$",
);

/// Reads Apache's error log into `level`, `pid`, `client` and `message`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// A Ruby regex to use instead of the built-in one.
    expression: Option<Regex>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "apache_error";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let expression = self.expression.unwrap_or_else(|| built_in(EXPRESSION));
        Ok(Box::new(GroupParser::new(setup, "expression", &expression)?))
    }
}
