//! Sets and removes top-level fields in one pass, copying the fields between them in runs.

use crate::event::encode::{self, OpenHeader};
use crate::event::{EventTime, Record, Text, decode, same_bytes};
use crate::ruby::expression::{DirectExpression, Evaluated, Fault, Machine};

/// The evaluated name and value of one field of `<record>`.
#[derive(Clone, Default)]
pub struct ComputedField {
    pub name: Vec<u8>,
    /// The value in an array of one item, so that it nests as deep as it will in the record.
    wrapped: Vec<u8>,
    /// Set if the value is a `Time`, whose text has no fraction.
    pub time: Option<EventTime>,
}

impl ComputedField {
    pub fn value(&self) -> &[u8] {
        &self.wrapped[1..]
    }

    pub fn set_null(&mut self) {
        self.wrapped.clear();
        self.wrapped.push(0x91);
        encode::nil(&mut self.wrapped);
        self.time = None;
    }

    /// Returns whether it is set, and needs no interpreter.
    #[inline]
    pub fn set_directly(&mut self, expression: &DirectExpression, record: Record<'_>) -> bool {
        self.wrapped.clear();
        self.wrapped.push(0x91);
        self.time = None;
        expression.write(record, &mut self.wrapped).is_some()
    }

    pub fn set<'a>(&mut self, machine: &Machine<'a>, value: Evaluated<'a>) -> Result<(), Fault> {
        self.wrapped.clear();
        self.wrapped.push(0x91);
        self.time = machine.write(value, &mut self.wrapped)?;
        decode::value_length(&self.wrapped).map(drop).map_err(|_| Fault::TOO_DEEP)
    }
}

#[derive(Clone)]
pub struct Merger {
    omitted: Vec<Vec<u8>>,
    /// One for each distinct name that is set and not omitted.
    additions: Vec<Addition>,
    /// The additions' keys in msgpack, one after another.
    keys: Vec<u8>,
    /// For each byte value, whether a name that is set or omitted ends in that byte. This rules out most keys before
    /// they are decoded.
    endings: [bool; 256],
}

#[derive(Clone)]
struct Addition {
    /// The index of the last result that has this name.
    result: usize,
    key: std::ops::Range<usize>,
    /// Whether the current record already had this key, so that the new value was written in its place.
    is_placed: bool,
}

impl Default for Merger {
    fn default() -> Self {
        Self { omitted: Vec::new(), additions: Vec::new(), keys: Vec::new(), endings: [false; 256] }
    }
}

impl Merger {
    /// Makes `write` leave out a field.
    pub fn omit(&mut self, name: &str) {
        self.omitted.push(name.into());
    }

    /// Call this before the first `write`, and again whenever the names of the results change.
    pub fn plan(&mut self, results: &[ComputedField]) {
        self.additions.clear();
        self.keys.clear();
        for (at, ComputedField { name, .. }) in results.iter().enumerate() {
            if let Some(earlier) = self.additions.iter_mut().find(|addition| results[addition.result].name == *name) {
                earlier.result = at;
            } else if !self.omitted.contains(name) {
                let start = self.keys.len();
                encode::text(&mut self.keys, Text::new(name));
                self.additions.push(Addition { result: at, key: start..self.keys.len(), is_placed: false });
            }
        }
        self.endings.fill(false);
        for name in results.iter().map(|result| &result.name).chain(&self.omitted) {
            match name.last() {
                Some(&byte) => self.endings[usize::from(byte)] = true,
                None => self.endings.fill(true),
            }
        }
    }

    /// As in Ruby's `merge`, an existing key keeps its position, and new keys are appended.
    #[inline(never)]
    pub fn write(&mut self, record: Record<'_>, results: &[ComputedField], out: &mut Vec<u8>) {
        let bytes = record.raw().bytes();
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut end = decode::head(bytes).map_or(bytes.len(), |head| head.size);
        let mut run = end;
        for (key, value) in record.fields() {
            let start = end;
            let value_start = end + key.bytes().len();
            end = value_start + value.bytes().len();
            count += 1;
            if !self.endings[usize::from(bytes[value_start - 1])] {
                continue;
            }
            let Some(name) = key.as_text() else { continue };
            if self.omitted.iter().any(|omitted| same_bytes(omitted, name)) {
                out.extend_from_slice(&bytes[run..start]);
                run = end;
                count -= 1;
            } else if let Some(addition) =
                self.additions.iter_mut().find(|added| same_bytes(&results[added.result].name, name))
            {
                out.extend_from_slice(&bytes[run..value_start]);
                out.extend_from_slice(results[addition.result].value());
                run = end;
                addition.is_placed = true;
            }
        }
        out.extend_from_slice(&bytes[run..end]);
        for addition in &mut self.additions {
            if !std::mem::take(&mut addition.is_placed) {
                out.extend_from_slice(&self.keys[addition.key.clone()]);
                out.extend_from_slice(results[addition.result].value());
                count += 1;
            }
        }
        header.close_map(out, count);
    }
}
