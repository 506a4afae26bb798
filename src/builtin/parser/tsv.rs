//! The `tsv` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::columns::{Columns, RowShape};
use super::delimited::Cell;
use super::split::Delimiter;
use crate::builtin::defaults;
use crate::config;
use crate::event::Text;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Reads tab-separated values, with no quoting. The last key takes the rest of the line.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The names of the columns.
    keys: Vec<String>,
    /// The text between values. A single space matches any run of white space.
    #[serde(default = "defaults::tab")]
    delimiter: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "tsv";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let delimiter = Delimiter::new(&self.delimiter, "delimiter", setup.section())?;
        let columns = Columns::read(setup, &self.keys, RowShape::OfKeys)?;
        Ok(Box::new(Tsv { delimiter, columns, cells: Vec::new() }))
    }
}

#[derive(Clone)]
struct Tsv {
    delimiter: Delimiter,
    columns: Columns,
    cells: Vec<Cell>,
}

impl Parser for Tsv {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.cells.clear();
        self.cells.extend(self.delimiter.split(text.bytes(), self.columns.width).map(Cell::Plain));
        self.columns.push(text, &self.cells, out)
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::parse;

    #[test]
    fn splits_as_ruby_does() {
        for (body, line, expected) in [
            ("keys a,b", "", r#"{"a":null,"b":null}"#),
            ("keys a,b", "\t\"2\t3", r#"{"a":"","b":"\"2\t3"}"#),
            ("keys a,b,a", "1\t2\t3", r#"{"a":"3","b":"2"}"#),
            ("keys a,b,c\ndelimiter ' '", " 1 \t2 ", r#"{"a":"1","b":"2","c":""}"#),
            ("keys a\ndelimiter ' '", " 1 ", r#"{"a":" 1 "}"#),
            ("keys time,b\ndelimiter ::\ntypes b:integer", "1:2::3", r#"{"time":"1:2","b":3}"#),
        ] {
            assert_eq!(parse(&format!("@type tsv\n{body}"), line).unwrap()[0].1.to_string(), expected);
        }
    }
}
