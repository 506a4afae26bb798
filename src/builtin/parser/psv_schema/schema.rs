//! One schema, which turns a line's values into a record.

use crate::builtin::parser::delimited::Cell;
use crate::builtin::parser::types::Type;
use crate::event::{EventTime, Number, ShortRecord, TagCache, Text, Value, encode, json};
use crate::plugin::helpers::time::TimeParser;
use crate::text::Zone;

const BLOCK: usize = ShortRecord::BLOCK;

pub struct Column<'a> {
    pub name: &'a str,
    pub kind: ColumnType,
}

#[derive(Clone)]
pub enum ColumnType {
    Skipped,
    Text,
    /// A number if it prints back as the same text.
    Inferred,
    Integer,
    Float,
    Bool,
    /// A time or an array.
    Other(Box<Type>),
}

/// A schema is stored in few allocations, since with many schemas each allocation costs a CPU cache miss.
#[derive(Clone)]
pub struct Schema {
    pub logstore: Box<str>,
    /// Caches where the current batch keeps this schema's events.
    pub tag_cache: TagCache,
    /// Each column's kind, and where its encoded name ends in `encoded`.
    columns: Box<[(ColumnType, usize)]>,
    /// The columns' names, the fields that every record gets, and a block of padding.
    encoded: Box<[u8]>,
    added_count: usize,
    is_all_text: bool,
    time: Option<Box<(usize, TimeParser)>>,
}

/// Reusable buffers for values that must be unquoted or converted.
#[derive(Clone)]
pub struct Scratch {
    unquoted: Vec<u8>,
    printed: Vec<u8>,
    record: Box<[u8; ShortRecord::ROOM]>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { unquoted: Vec::new(), printed: Vec::new(), record: Box::new([0; ShortRecord::ROOM]) }
    }
}

impl Schema {
    /// `time` has the index of the time column. Each of `added` is an encoded key and value.
    pub fn new(logstore: &str, columns: Vec<Column<'_>>, time: Option<(usize, TimeParser)>, added: &[Vec<u8>]) -> Self {
        let mut encoded = Vec::new();
        let is_all_text = columns.iter().all(|column| matches!(column.kind, ColumnType::Text));
        let columns = columns.into_iter().map(|Column { name, kind }| {
            encode::str(&mut encoded, name);
            (kind, encoded.len())
        });
        let columns = columns.collect();
        encoded.extend(added.concat().into_iter().chain([0; BLOCK]));
        Self {
            logstore: logstore.into(),
            tag_cache: TagCache::default(),
            columns,
            encoded: encoded.into(),
            added_count: added.len(),
            is_all_text,
            time: time.map(Box::new),
        }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Appends the record and returns its time. `None` if a value is not of its type.
    #[inline]
    pub fn write(
        &mut self,
        line: Text<'_>,
        cells: &[Cell],
        now: EventTime,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Option<EventTime> {
        if self.write_short(line, cells, ShortRecord::new(&mut scratch.record), out).is_none() {
            self.write_any(line, cells, now, scratch, out)?;
        }
        let Some((place, parser)) = self.time.as_deref_mut() else { return Some(now) };
        let text = cells.get(*place).and_then(|cell| cell.text(line, &mut scratch.unquoted)).map(Text::bytes);
        text.filter(|text| !text.is_empty()).map_or(Some(now), |text| parser.parse(Value::Text(text), now))
    }

    fn write_any(
        &mut self,
        line: Text<'_>,
        cells: &[Cell],
        now: EventTime,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let header = encode::OpenHeader::new(out);
        let mut count = self.added_count;
        let mut start = 0;
        for ((kind, end), cell) in self.columns.iter_mut().zip(cells) {
            if !matches!(kind, ColumnType::Skipped) {
                out.extend_from_slice(&self.encoded[start..*end]);
                let text = cell.text(line, &mut scratch.unquoted).unwrap_or(Text::EMPTY);
                kind.write(text, now, &mut scratch.printed, out)?;
                count += 1;
            }
            start = *end;
        }
        out.extend_from_slice(self.added());
        header.close_map(out, count);
        Some(())
    }

    fn added(&self) -> &[u8] {
        &self.encoded[self.columns.last().map_or(0, |&(_, end)| end)..self.encoded.len() - BLOCK]
    }

    #[inline]
    fn write_short(
        &self,
        line: Text<'_>,
        cells: &[Cell],
        mut record: ShortRecord<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let count = self.columns.len() + self.added_count;
        let mut start = 0;
        (self.is_all_text && count < 16 && cells.len() == self.columns.len()).then_some(())?;
        for (&(_, end), cell) in self.columns.iter().zip(cells) {
            let key = (&self.encoded[start..], end - start);
            start = end;
            match cell {
                Cell::Plain(range) => record.field(key, line, range.clone())?,
                Cell::Empty => record.field(key, line, 0..0)?,
                Cell::Escaped(_) => return None,
            }
        }
        if self.added_count > 0 {
            record.copy(self.added())?;
        }
        record.finish(count, out)
    }
}

impl ColumnType {
    pub fn named(definition: &str, zone: Option<&Zone>) -> Result<Self, String> {
        Ok(match Type::new(definition, zone)? {
            Type::String => Self::Text,
            Type::Integer => Self::Integer,
            Type::Float => Self::Float,
            Type::Bool => Self::Bool,
            other => Self::Other(Box::new(other)),
        })
    }

    /// Appends the converted value. Unlike in `types`, a number must not be followed by other text.
    #[inline]
    fn write(&mut self, text: Text<'_>, now: EventTime, printed: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
        let bytes = text.bytes();
        match self {
            Self::Skipped => {}
            Self::Text => encode::text(out, text),
            Self::Inferred => write_inferred(bytes, printed, out).unwrap_or_else(|| encode::text(out, text)),
            _ if bytes.is_empty() => encode::nil(out),
            Self::Integer => match Number::parse(bytes)? {
                Number::Whole(number) => encode::wide_int(out, number)?,
                Number::Float(_) => return None,
            },
            Self::Float => encode::float(out, Number::parse(bytes)?.to_f64()),
            Self::Bool => {
                let words = ["false", "true", "no", "yes", "0", "1"];
                let place = words.iter().position(|word| bytes.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))?;
                encode::bool(out, place % 2 == 1);
            }
            Self::Other(other) => other.write(Value::Text(bytes), now, printed, out)?,
        }
        Some(())
    }
}

#[inline]
fn write_inferred(text: &[u8], printed: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
    text.last().filter(|last| last.is_ascii_digit())?;
    match Number::parse(text)? {
        Number::Whole(number) if itoa::Buffer::new().format(number).as_bytes() == text => encode::wide_int(out, number),
        Number::Whole(_) => None,
        Number::Float(number) => {
            printed.clear();
            json::write_float(number, printed);
            (printed == text).then(|| encode::float(out, number))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn the_quick_way_writes_the_same_record() {
        let (mut random, mut scratch, mut compared) = (fastrand::Rng::with_seed(5), Scratch::default(), 0);
        for _ in 0..2000 {
            let count = random.usize(..18);
            let mut text = || {
                let longest = [5, 40, 40, 300][random.usize(..4)];
                String::from_iter((0..random.usize(..longest)).map(|_| random.alphabetic()))
            };
            let (names, values): (Vec<String>, Vec<String>) = (0..count).map(|_| (text(), text())).unzip();
            let columns = names.iter().map(|name| Column { name, kind: ColumnType::Text }).collect();
            let mut schema = Schema::new("x", columns, None, &[b"\xa1k\x01".to_vec()][..count % 2]);
            let (line, mut end, mut plain) = (values.concat(), 0, Vec::new());
            let cell = |value: &String| {
                Cell::Plain(
                    end..{
                        end += value.len();
                        end
                    },
                )
            };
            let (line, cells) = (Text::from(&*line), Vec::from_iter(values.iter().map(cell)));
            schema.write_any(line, &cells, NOW, &mut scratch, &mut plain).unwrap();
            let mut short = Vec::new();
            if schema.write_short(line, &cells, ShortRecord::new(&mut scratch.record), &mut short).is_some() {
                assert_eq!(short, plain);
                compared += 1;
            }
        }
        assert!(compared > 1000, "{compared}");
    }
}
