//! Converts the strings of a record from one encoding to another.

use crate::event::{Raw, Text, Value, encode};
use crate::text::{Encoding, Replace};

#[derive(Clone)]
pub struct Recoding {
    from: Encoding,
    to: Encoding,
    converted: Vec<u8>,
}

impl Recoding {
    /// Parses `FROM:TO`. Returns `None` for a single name, which in Ruby only relabels strings and changes no bytes.
    pub fn new(names: &str) -> Result<Option<Self>, String> {
        let Some((from, to)) = names.split_once(':') else { return Encoding::named(names).map(|_| None) };
        Ok(Some(Self { from: Encoding::named(from)?, to: Encoding::named(to)?, converted: Vec::new() }))
    }

    /// Appends the value with its strings converted. Map keys are not converted.
    pub fn write(&mut self, raw: Raw<'_>, out: &mut Vec<u8>) {
        match raw.value() {
            Value::Text(bytes) => {
                let text = self.from.decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes));
                self.converted.clear();
                let _ = Encoding::UTF_8.transcode(text.as_bytes(), self.to, Replace::ALL, &mut self.converted);
                encode::text(out, Text::new(&self.converted));
            }
            Value::Array(items) => {
                encode::array_header(out, items.len());
                items.iter().for_each(|item| self.write(item, out));
            }
            Value::Map(map) => {
                encode::map_header(out, map.fields().count());
                for (key, value) in map.fields() {
                    out.extend_from_slice(key.bytes());
                    self.write(value, out);
                }
            }
            _ => out.extend_from_slice(raw.bytes()),
        }
    }
}
