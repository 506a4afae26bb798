//! Sets and removes top-level fields in one pass, copying the fields between them in runs.

use super::fields::Computed;
use crate::event::encode::{self, OpenHeader};
use crate::event::{Record, Text, decode};

pub struct Merger {
    omitted: Vec<Vec<u8>>,
    /// One for each distinct name that is set and not omitted.
    additions: Vec<Addition>,
    /// The additions' keys in msgpack, one after another.
    keys: Vec<u8>,
    /// Whether any of the names ends in a byte. That rules most keys out before they are decoded.
    endings: [bool; 256],
}

struct Addition {
    /// The last result of this name.
    result: usize,
    key: std::ops::Range<usize>,
    /// The record that is being written had this key already.
    is_placed: bool,
}

impl Default for Merger {
    fn default() -> Self {
        Self { omitted: Vec::new(), additions: Vec::new(), keys: Vec::new(), endings: [false; 256] }
    }
}

impl Merger {
    pub fn omit(&mut self, name: &str) {
        self.omitted.push(name.into());
    }

    /// Must precede `write`, and follow each change to the names of the results.
    pub fn plan(&mut self, results: &[Computed]) {
        self.additions.clear();
        self.keys.clear();
        for (at, Computed { name, .. }) in results.iter().enumerate() {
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

    /// As in Ruby's `merge`, a key that is there already keeps its place, and the others follow.
    #[inline]
    pub fn write(&mut self, record: Record<'_>, results: &[Computed], out: &mut Vec<u8>) {
        let bytes = record.raw().bytes();
        let (header, mut count) = (OpenHeader::new(out), 0);
        let mut end = decode::head(bytes).map_or(bytes.len(), |head| head.size);
        let mut run = end;
        for (key, value) in record.fields() {
            let (start, value_start) = (end, end + key.bytes().len());
            end = value_start + value.bytes().len();
            count += 1;
            if !self.endings[usize::from(bytes[value_start - 1])] {
                continue;
            }
            let Some(name) = key.as_text() else { continue };
            if self.omitted.iter().any(|omitted| omitted == name) {
                out.extend_from_slice(&bytes[run..start]);
                (run, count) = (end, count - 1);
            } else if let Some(addition) = self.additions.iter_mut().find(|added| results[added.result].name == name) {
                out.extend_from_slice(&bytes[run..value_start]);
                out.extend_from_slice(results[addition.result].value());
                (run, addition.is_placed) = (end, true);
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
