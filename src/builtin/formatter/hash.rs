//! The `hash` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use crate::event::Value;
use crate::plugin::{Formatter, Plugin, Setup};
use crate::{config, ruby};

/// Writes each record as Ruby prints a hash, such as `{"a"=>1}`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "hash";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(LineEnd::read(setup.section())?.after(|_, event, out| ruby::write_inspect(Value::Map(event.record), out)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn writes_ruby_source() {
        assert_eq!(formatted("hash", &[json!({"a": [1, null], "b": "c"})]), "{\"a\"=>[1, nil], \"b\"=>\"c\"}\n");
    }
}
