//! The `nginx` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::access_log::{self, LogFormat};
use crate::config;
use crate::plugin::{Parser, Plugin, Setup};
use crate::text::Regex;

pub(super) const EXPRESSION: &str = concat!(
    r"^(?<remote>[^ ]*) (?<host>[^ ]*) (?<user>[^ ]*) \[(?<time>[^\]]*)\] ",
    r#""(?<method>\S+)(?: +(?<path>[^"]*?)(?: +\S*)?)?" (?<code>[^ ]*) (?<size>[^ ]*)"#,
    r#"(?: "(?<referer>[^"]*)" "(?<agent>[^"]*)"(?:\s+"?(?<http_x_forwarded_for>[^"]*)"?)?)?$"#,
);

/// Reads nginx's access log into the strings `remote`, `host`, `user`, `method`, `path`, `code`, `size`, `referer`,
/// `agent` and `http_x_forwarded_for`. The default `time_format` is `%d/%b/%Y:%H:%M:%S %z`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// A Ruby regex to use instead of the built-in one.
    expression: Option<Regex>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "nginx";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        access_log::parser(setup, LogFormat::Nginx, EXPRESSION, self.expression)
    }
}
