//! Makes a record of a line's cells and the names in `keys`.

use super::delimited::Cell;
use super::fields::Fields;
use crate::config;
use crate::event::encode::{self, OpenHeader};
use crate::event::{Text, Value};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Setup};

/// What a line gives that has more or fewer cells than there are keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Every key and no more, with null where its cell is missing.
    OfKeys,
    /// Only the keys that have a cell. The last of any further cells goes under the key null.
    OfLine,
}

struct Column {
    name: String,
    encoded_name: Vec<u8>,
    /// The cells that have this name. The last one counts.
    places: Vec<usize>,
    is_time: bool,
}

pub struct Columns {
    columns: Vec<Column>,
    width: usize,
    shape: Shape,
    fields: Fields,
    spare: Vec<u8>,
}

impl Columns {
    pub fn read(setup: &Setup<'_>, keys: &[String], shape: Shape) -> Result<Self, config::Error> {
        let fields = Fields::read(setup, "", ReadAs::String)?;
        let mut columns: Vec<Column> = Vec::new();
        for (place, name) in keys.iter().enumerate() {
            match columns.iter_mut().find(|column| column.name == *name) {
                Some(column) => column.places.push(place),
                None => columns.push(Column {
                    name: name.clone(),
                    encoded_name: encode::encoded_str(name),
                    places: vec![place],
                    is_time: fields.is_time_key(name.as_bytes()),
                }),
            }
        }
        Ok(Self { columns, width: keys.len(), shape, fields, spare: Vec::new() })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn push(&mut self, line: Text<'_>, cells: &[Cell], out: &mut Parsed) -> Result<(), ParseError> {
        out.entries.try_push(|record| {
            let (header, mut count, mut time) = (OpenHeader::new(record), 0, out.now);
            for column in &self.columns {
                let mut found = column.places.iter().rev().map(|&place| cells.get(place));
                let cell = match self.shape {
                    Shape::OfKeys => found.next().flatten().unwrap_or(&Cell::Empty),
                    Shape::OfLine if let Some(cell) = found.flatten().next() => cell,
                    Shape::OfLine => break,
                };
                let text = cell.text(line, &mut self.spare);
                if column.is_time {
                    time =
                        self.fields.time(Some(text.map_or(Value::Nil, |text| Value::Text(text.bytes()))), out.now)?;
                    if !self.fields.keep_time_key {
                        continue;
                    }
                }
                record.extend_from_slice(&column.encoded_name);
                self.fields.write_named(Some(column.name.as_bytes()), text, out.now, record)?;
                count += 1;
            }
            if let (Shape::OfLine, Some([.., last])) = (self.shape, cells.get(self.width..)) {
                encode::nil(record);
                self.fields.write_named(None, last.text(line, &mut self.spare), out.now, record)?;
                count += 1;
            }
            header.close_map(record, count);
            Ok(time)
        })
    }
}
