//! The `csv` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::columns::{Columns, RowShape};
use super::delimited::{Cell, Delimited, StrayQuotes};
use crate::builtin::defaults;
use crate::config;
use crate::event::Text;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Reads comma-separated values, which may be in double quotes. An empty value without quotes is null.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The names of the columns.
    keys: Vec<String>,
    /// The text between values.
    #[serde(default = "defaults::comma")]
    delimiter: String,
    /// `normal`, the default, rejects a line with a stray quote, and sets all of `keys` and no others. `fast` accepts
    /// any line, and sets only the keys that have a column. Both are equally fast. Also spelled `parser_type`.
    #[serde(alias = "parser_type")]
    parser_engine: Option<Engine>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Engine {
    Normal,
    Fast,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "csv";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let (stray_quotes, shape) = match self.parser_engine {
            None | Some(Engine::Normal) => (StrayQuotes::Refuse, RowShape::OfKeys),
            Some(Engine::Fast) => (StrayQuotes::Tolerate, RowShape::OfLine),
        };
        let syntax = Delimited::new(&self.delimiter, stray_quotes, setup.section())?;
        let columns = Columns::read(setup, &self.keys, shape)?;
        Ok(Box::new(Csv { syntax, columns, cells: Vec::new() }))
    }
}

#[derive(Clone)]
struct Csv {
    syntax: Delimited,
    columns: Columns,
    cells: Vec<Cell>,
}

impl Parser for Csv {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        if text.bytes().is_empty() && self.syntax.stray_quotes == StrayQuotes::Refuse {
            return Err(ParseError::NoMatch);
        }
        self.syntax.split(text.bytes(), usize::MAX, &mut self.cells)?;
        self.columns.push(text, &self.cells, out)
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rig, parse};

    fn record(body: &str, line: &str) -> Option<String> {
        Some(parse(&format!("@type csv\nkeys a,b\n{body}"), line).ok()?[0].1.to_string())
    }

    #[test]
    fn both_engines_read_well_formed_lines_alike() {
        for (line, expected) in [
            (r#""x ""y"", z","""#, r#"{"a":"x \"y\", z","b":""}"#),
            (",é\r\n", r#"{"a":null,"b":"é"}"#),
            ("x\ry,\"\n\"", r#"{"a":"x\ry","b":"\n"}"#),
        ] {
            assert_eq!(record("", line).unwrap(), expected);
            assert_eq!(record("parser_type fast", line).unwrap(), expected);
        }
    }

    #[test]
    fn the_engines_differ_on_other_lines() {
        for (line, normal, fast) in [
            ("", None, "{}"),
            ("1", Some(r#"{"a":"1","b":null}"#), r#"{"a":"1"}"#),
            ("1,2,3,4", Some(r#"{"a":"1","b":"2"}"#), r#"{"a":"1","b":"2","null":"4"}"#),
            (r#"5" disk,"x"y""#, None, r#"{"a":"5\" disk","b":"x\"y"}"#),
            (r#"1,"cut, off"#, None, r#"{"a":"1","b":"cut, off"}"#),
        ] {
            assert_eq!(record("", line).as_deref(), normal);
            assert_eq!(record("parser_engine fast", line).unwrap(), fast);
        }
    }

    #[test]
    fn refuses_a_delimiter_that_cannot_work() {
        for delimiter in ["''", "'\"'"] {
            let refusal = Rig::new().refusal::<Box<dyn Parser>>(&format!("@type csv\nkeys a\ndelimiter {delimiter}"));
            assert!(refusal.contains("`delimiter`"), "{refusal}");
        }
    }
}
