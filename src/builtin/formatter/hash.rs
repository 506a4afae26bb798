//! The `hash` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use crate::event::{Event, Value};
use crate::plugin::{Formatter, Plugin, Setup};
use crate::{config, ruby};

/// Writes each record as Ruby prints a hash, such as `{"a"=>1}`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "hash";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Hash(LineEnd::read(setup.section())?)))
    }
}

struct Hash(LineEnd);

impl Formatter for Hash {
    fn format(&mut self, _: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        ruby::write_inspect(Value::Map(event.record), out);
        self.0.write(out);
        Ok(())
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
