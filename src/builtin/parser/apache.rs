//! The `apache` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::access_log::{self, LogFormat};
use crate::config;
use crate::plugin::{Parser, Plugin, Setup};
use crate::text::Regex;

pub(super) const EXPRESSION: &str = concat!(
    r"^(?<host>[^ ]*) [^ ]* (?<user>[^ ]*) \[(?<time>[^\]]*)\] ",
    r#""(?<method>\S+)(?: +(?<path>[^ ]*) +\S*)?" (?<code>[^ ]*) (?<size>[^ ]*)"#,
    r#"(?: "(?<referer>[^"]*)" "(?<agent>[^"]*)")?$"#,
);

/// Reads Apache's common or combined log into the strings `host`, `user`, `method`, `path`, `code`, `size`, `referer`
/// and `agent`. The default `time_format` is `%d/%b/%Y:%H:%M:%S %z`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// A Ruby regex to use instead of the built-in one.
    expression: Option<Regex>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "apache";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        access_log::parser(setup, LogFormat::Apache, EXPRESSION, self.expression)
    }
}
