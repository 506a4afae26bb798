//! Builds a record from a line's cells and the names in `keys`.

use super::delimited::Cell;
use super::fields::FieldWriter;
use crate::config;
use crate::event::encode::{self, OpenHeader};
use crate::event::{Text, Value};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Setup};

/// How to handle a line that has more or fewer cells than there are keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowShape {
    /// The record has exactly the keys, with null for a missing cell.
    OfKeys,
    /// The record has only the keys that have a cell. If there are extra cells, the last one gets the key null.
    OfLine,
}

#[derive(Clone)]
struct KeyColumn {
    name: String,
    encoded_name: Vec<u8>,
    /// The indexes of the cells that have this name. The last one wins.
    indexes: Vec<usize>,
    is_time: bool,
}

#[derive(Clone)]
pub struct Columns {
    columns: Vec<KeyColumn>,
    pub width: usize,
    shape: RowShape,
    fields: FieldWriter,
    scratch: Vec<u8>,
}

impl Columns {
    pub fn read(setup: &Setup<'_>, keys: &[String], shape: RowShape) -> Result<Self, config::Error> {
        let fields = FieldWriter::read(setup, "", ReadAs::String)?;
        let mut columns: Vec<KeyColumn> = Vec::new();
        for (index, name) in keys.iter().enumerate() {
            match columns.iter_mut().find(|column| column.name == *name) {
                Some(column) => column.indexes.push(index),
                None => columns.push(KeyColumn {
                    name: name.clone(),
                    encoded_name: encode::encoded_str(name),
                    indexes: vec![index],
                    is_time: fields.is_time_key(name.as_bytes()),
                }),
            }
        }
        Ok(Self { columns, width: keys.len(), shape, fields, scratch: Vec::new() })
    }

    pub fn push(&mut self, line: Text<'_>, cells: &[Cell], out: &mut Parsed) -> Result<(), ParseError> {
        out.entries.try_push(|record| {
            let header = OpenHeader::new(record);
            let mut count = 0;
            let mut time = out.now;
            for column in &self.columns {
                let mut found = column.indexes.iter().rev().map(|&index| cells.get(index));
                let cell = match self.shape {
                    RowShape::OfKeys => found.next().flatten().unwrap_or(&Cell::Empty),
                    RowShape::OfLine if let Some(cell) = found.flatten().next() => cell,
                    RowShape::OfLine => break,
                };
                let text = cell.text(line, &mut self.scratch);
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
            if let (RowShape::OfLine, Some([.., last])) = (self.shape, cells.get(self.width..)) {
                encode::nil(record);
                self.fields.write_named(None, last.text(line, &mut self.scratch), out.now, record)?;
                count += 1;
            }
            header.close_map(record, count);
            Ok(time)
        })
    }
}
