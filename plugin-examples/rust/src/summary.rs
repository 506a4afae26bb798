//! A formatter.

use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;
use tailfwd::config::Error;
use tailfwd::event::Event;
use tailfwd::plugin::{Formatter, Plugin, Setup};

/// Writes an event's tag, its `user` and its `token`, if it has one. An event without a user goes to `@ERROR`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

#[derive(Deserialize)]
struct Login<'a> {
    user: &'a str,
    token: Option<&'a str>,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "summary";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, Error> {
        Ok(Box::new(self))
    }
}

impl Formatter for Params {
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let Login { user, token } = event.record.to().map_err(|error| error.to_string())?;
        writeln!(out, "{tag}: {user} {}", token.unwrap_or("-")).map_err(|error| error.to_string())
    }
}
