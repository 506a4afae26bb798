//! Converts the strings of a record from one encoding to another.
//!
//! Ruby labels each string with its encoding, and Fluentd converts it to UTF-8 when it writes JSON or MessagePack. A
//! string here has no label, so it is converted to UTF-8 at once, unless the outputs write raw text.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::event::{Raw, Text, Value, encode};
use crate::text::{Encoding, Replace};

#[derive(Clone)]
pub struct Recoding {
    from: Encoding,
    /// `None` if the strings are only labelled.
    to: Option<Encoding>,
    /// Whether strings are left in the last encoding that is named.
    pub keeps_bytes: Arc<AtomicBool>,
    converted: Vec<u8>,
}

impl Recoding {
    /// Parses `FROM:TO` or `FROM`. Returns `None` if no string would change.
    pub fn new(names: &str, keeps_bytes: bool) -> Result<Option<Self>, String> {
        let (from, to) = names.split_once(':').map_or((names, None), |(from, to)| (from, Some(to)));
        let from = Encoding::named(from)?;
        let to = to.map(Encoding::named).transpose()?;
        let recoding = Self { from, to, keeps_bytes: Arc::new(keeps_bytes.into()), converted: Vec::new() };
        Ok((to.is_some() || from != Encoding::UTF_8).then_some(recoding))
    }

    /// The last encoding that is named, unless that is UTF-8.
    pub fn other_target(&self) -> Option<Encoding> {
        Some(self.to.unwrap_or(self.from)).filter(|&target| target != Encoding::UTF_8)
    }

    fn read<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, str> {
        match str::from_utf8(bytes) {
            Ok(text) if self.from == Encoding::UTF_8 || self.is_converted(text) => text.into(),
            _ => self.from.decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes)),
        }
    }

    /// A source or an earlier filter converts a string to UTF-8 where Fluentd only labels it, and a second conversion
    /// would garble it. So valid UTF-8 counts as converted if it has a character that is shorter in `from`. Legacy bytes
    /// that are valid UTF-8 by chance give characters that `from` lacks, or that take two bytes in both.
    fn is_converted(&mut self, text: &str) -> bool {
        let mut length_in = |text: &str, from: Encoding, to| {
            self.converted.clear();
            from.transcode(text.as_bytes(), to, Replace::default(), &mut self.converted)
                .ok()
                .map(|()| self.converted.len())
        };
        if length_in(text, self.from, Encoding::UTF_8).is_none() {
            return true;
        }
        let mut others = text.matches(|c: char| !c.is_ascii());
        let is_shorter = |c: &str| length_in(c, Encoding::UTF_8, self.from).is_some_and(|length| length < c.len());
        self.from.is_ascii_compatible() && (text.is_ascii() || others.any(is_shorter))
    }

    fn write_text(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let keeps_bytes = self.keeps_bytes.load(Ordering::Relaxed);
        if keeps_bytes && self.to.is_none() {
            return encode::text(out, Text::new(bytes));
        }
        let to = self.to.unwrap_or(Encoding::UTF_8);
        let text = self.read(bytes);
        self.converted.clear();
        // It cannot fail, since everything is replaced.
        let _ = Encoding::UTF_8.transcode(text.as_bytes(), to, Replace::ALL, &mut self.converted);
        match to.decode(&self.converted).filter(|_| !keeps_bytes) {
            Some(text) => encode::str(out, &text),
            None => encode::text(out, Text::new(&self.converted)),
        }
    }

    /// Appends the value with its strings converted. Map keys are not converted.
    pub fn write(&mut self, raw: Raw<'_>, out: &mut Vec<u8>) {
        match raw.value() {
            Value::Text(bytes) => self.write_text(bytes, out),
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
