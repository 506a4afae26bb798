//! Writes an event as the two lines of a bulk request: the action and the document.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::event::json::{self, Keys, fingerprint};
use crate::event::{Accessor, Event, EventTime, Raw, Record, Text, Value, encode};
use crate::metrics::warn_throttled;
use crate::plugin::ChunkId;
use crate::plugin::helpers::time::{TimeParser, invalid_time};
use crate::ruby;
use crate::text::TimeWriter;

const TIMESTAMP: &[u8] = b"@timestamp";
/// The server refuses a whole request for a longer id.
const MAX_ID_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Index,
    Create,
    Update,
    Upsert,
}

/// The settings that are the same for all chunks.
pub struct Shape {
    pub operation: Operation,
    pub target_index: Option<Accessor>,
    /// Formats the date in the index name, under `logstash_format`.
    pub date: Option<TimeWriter>,
    pub stamping: Option<Stamping>,
    pub id: Option<Accessor>,
    pub needs_own_id: bool,
    pub routing: Option<Accessor>,
    pub flattening: Option<String>,
    pub removed: Vec<String>,
    pub removed_on_update: Vec<String>,
    pub removed_on_update_key: Option<String>,
    pub wraps_updates: bool,
}

#[derive(Clone)]
pub struct Stamping {
    pub time_key: Option<String>,
    pub parser: TimeParser,
    pub writer: TimeWriter,
    pub stamps_from_key: bool,
    /// Reformats a `@timestamp` that the record has.
    pub rewrites: bool,
}

/// The values that are the same for all events of one chunk.
pub struct DocumentTarget {
    pub id: ChunkId,
    /// The index name or, under `logstash_format`, its prefix.
    pub index: String,
    pub kind: Option<String>,
    pub pipeline: Option<String>,
    pub generates_ids: bool,
    /// Fields to add to each document.
    pub added: Vec<(String, String)>,
}

pub struct Composer {
    shape: Arc<Shape>,
    date: Option<TimeWriter>,
    stamping: Option<Stamping>,
    index: String,
    /// The cached start of the action line, and the date that it was written for.
    opening: (Vec<u8>, Option<Vec<u8>>),
    /// The fixed fields that follow the index in each action line.
    constants: Vec<u8>,
    routing_key: &'static str,
    /// `None` if no ids are generated.
    id_prefix: Option<String>,
    /// The names of the fields that are not copied from the record.
    skipped: Vec<String>,
    added: Vec<u8>,
    drafts: [Vec<u8>; 2],
    scratch: Vec<u8>,
}

fn write_field(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.push(b',');
    json::write_string(name, out);
    out.push(b':');
    json::write_string(value, out);
}

fn write_opening(operation: Operation, index: &str, out: &mut Vec<u8>) -> Result<(), String> {
    let action = match operation {
        Operation::Index => r#"{"index":{"_index":"#,
        Operation::Create => r#"{"create":{"_index":"#,
        Operation::Update | Operation::Upsert => r#"{"update":{"_index":"#,
    };
    out.extend_from_slice(action.as_bytes());
    json::write_string(index.to_lowercase().as_bytes(), out);
    if index.trim().is_empty() { Err("the index has no name".into()) } else { Ok(()) }
}

/// The value at `path`, unless it is nil or false, which Ruby treats as absent.
fn truthy_field<'a>(path: &Option<Accessor>, record: Record<'a>) -> Option<Value<'a>> {
    Some(path.as_ref()?.get(record)?.value()).filter(|value| !matches!(value, Value::Nil | Value::Bool(false)))
}

impl Composer {
    pub fn new(shape: Arc<Shape>, target: DocumentTarget) -> Self {
        let mut constants = Vec::new();
        let mut added = Vec::new();
        let mut skipped = shape.removed.clone();
        target.kind.iter().for_each(|kind| write_field(b"_type", kind.as_bytes(), &mut constants));
        target.pipeline.iter().for_each(|pipeline| write_field(b"pipeline", pipeline.as_bytes(), &mut constants));
        for (name, value) in target.added.into_iter().filter(|(name, _)| !shape.removed.contains(name)) {
            write_field(name.as_bytes(), value.as_bytes(), &mut added);
            skipped.push(name);
        }
        let updates = matches!(shape.operation, Operation::Update | Operation::Upsert);
        skipped.extend(shape.removed_on_update_key.clone().filter(|_| updates));
        Self {
            date: shape.date.clone(),
            stamping: shape.stamping.clone(),
            shape,
            index: target.index,
            opening: Default::default(),
            constants,
            routing_key: if target.kind.is_some() { "_routing" } else { "routing" },
            id_prefix: target.generates_ids.then(|| BASE64_URL_SAFE_NO_PAD.encode(target.id.0)),
            skipped,
            added,
            drafts: Default::default(),
            scratch: Vec::new(),
        }
    }

    /// `event_index` is the event's index in its chunk. After an error, `out` may hold a part of a line.
    #[inline]
    pub fn write(&mut self, event_index: usize, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let mut drafts = std::mem::take(&mut self.drafts);
        let result = self.write_with(event_index, event, &mut drafts, out);
        self.drafts = drafts;
        result
    }

    #[inline]
    fn write_with(
        &mut self,
        event_index: usize,
        event: Event<'_>,
        [flat, rest]: &mut [Vec<u8>; 2],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let mut record = event.record;
        if let Some(separator) = &self.shape.flattening {
            flat.clear();
            let mut keys = Keys::open(flat);
            flatten(record, separator.as_bytes(), None, &mut keys, flat);
            let count = keys.count();
            keys.close(count, flat);
            record = Record::new(flat);
        }
        let (time, is_stamped) = self.time_of(record, event.time)?;
        if let (Some(index), Some(path)) = (truthy_field(&self.shape.target_index, record), &self.shape.target_index) {
            write_opening(self.shape.operation, &String::from_utf8_lossy(ruby::to_s(index, &mut self.scratch)), out)?;
            rest.clear();
            path.write_without(record, rest);
            record = Record::new(rest);
        } else {
            self.write_usual_opening(time, out)?;
        }
        self.write_action((event_index, event.bytes), record, out)?;
        let stamp = is_stamped.then_some(time);
        match self.shape.operation {
            Operation::Index | Operation::Create => self.write_document(record, stamp, &[], out),
            Operation::Update | Operation::Upsert => self.write_update(record, stamp, out),
        }
        out.push(b'\n');
        Ok(())
    }

    /// The document's time, and whether it is to be written as `@timestamp`.
    #[inline]
    fn time_of(&mut self, record: Record<'_>, time: EventTime) -> Result<(EventTime, bool), String> {
        let Some(stamping) = &mut self.stamping else { return Ok((time, false)) };
        let (found, is_stamped) = match record.get(TIMESTAMP) {
            Some(_) if self.date.is_none() && !stamping.rewrites => return Ok((time, false)),
            Some(own) => (Some(own), stamping.rewrites),
            None => match stamping.time_key.as_ref().and_then(|key| record.get(key.as_bytes())) {
                Some(own) => (Some(own), stamping.stamps_from_key),
                None => (None, true),
            },
        };
        let Some(value) = found.map(Raw::value) else { return Ok((time, is_stamped)) };
        match stamping.parser.parse(value, time) {
            Some(own) => Ok((own, is_stamped)),
            None if is_stamped && record.get(TIMESTAMP).is_some() => {
                Err(format!("`@timestamp` would be overwritten, since it has an {}", invalid_time(value)))
            }
            None => {
                warn_throttled!((); "a document gets its event's time, since it has an {}", invalid_time(value));
                Ok((time, is_stamped))
            }
        }
    }

    #[inline]
    fn write_usual_opening(&mut self, time: EventTime, out: &mut Vec<u8>) -> Result<(), String> {
        let date = self.date.as_mut().map_or(&[][..], |date| date.text(time));
        let (opening, known) = &mut self.opening;
        if known.as_deref() != Some(date) {
            opening.clear();
            write_opening(self.shape.operation, &format!("{}{}", self.index, String::from_utf8_lossy(date)), opening)?;
            *known = Some(date.into());
        }
        out.extend_from_slice(opening);
        Ok(())
    }

    #[inline]
    fn write_action(
        &mut self,
        (event_index, event): (usize, &[u8]),
        record: Record<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        out.extend_from_slice(&self.constants);
        match truthy_field(&self.shape.id, record).map(|id| ruby::to_s(id, &mut self.scratch)) {
            Some(id) if id.is_empty() || id.len() > MAX_ID_BYTES || str::from_utf8(id).is_err() => {
                return Err("an id must be text of 1 to 512 bytes".into());
            }
            Some(id) => write_field(b"_id", id, out),
            None if self.shape.needs_own_id => return Err("the record has no `id_key`".into()),
            None if let Some(prefix) = &self.id_prefix => {
                // After a crash a chunk may come back shorter, and take other events at the same indexes.
                let own = u64::from(XxHash3_64::oneshot(event) as u32) | (event_index as u64) << 32;
                let mut end = [0; 11];
                let _ = BASE64_URL_SAFE_NO_PAD.encode_slice(own.to_be_bytes(), &mut end);
                [br#","_id":""#, prefix.as_bytes(), &end, b"\""].iter().for_each(|part| out.extend_from_slice(part));
            }
            None => {}
        }
        if let Some(routing) = truthy_field(&self.shape.routing, record) {
            write_field(self.routing_key.as_bytes(), ruby::to_s(routing, &mut self.scratch), out);
        }
        out.extend_from_slice(b"}}\n");
        Ok(())
    }

    #[inline]
    fn write_document(
        &mut self,
        record: Record<'_>,
        stamp: Option<EventTime>,
        also_skipped: &[&[u8]],
        out: &mut Vec<u8>,
    ) {
        let is_skipped =
            |name: &[u8]| self.skipped.iter().any(|skipped| skipped.as_bytes() == name) || also_skipped.contains(&name);
        let start = out.len();
        for (key, value) in record.fields() {
            if key.as_text().is_none_or(|name| !is_skipped(name) && (stamp.is_none() || name != TIMESTAMP)) {
                out.push(b',');
                json::write_field(key, value, out);
            }
        }
        if let (Some(time), Some(stamping)) = (stamp.filter(|_| !is_skipped(TIMESTAMP)), &mut self.stamping) {
            write_field(TIMESTAMP, stamping.writer.text(time), out);
        }
        out.extend_from_slice(&self.added);
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }

    fn write_update(&mut self, record: Record<'_>, stamp: Option<EventTime>, out: &mut Vec<u8>) {
        let shape = self.shape.clone();
        let removed: Vec<&[u8]> =
            match shape.removed_on_update_key.as_ref().and_then(|key| record.get(key.as_bytes())).map(Raw::value) {
                Some(Value::Array(names)) => names.iter().filter_map(Raw::as_text).collect(),
                _ => shape.removed_on_update.iter().map(String::as_bytes).collect(),
            };
        if !shape.wraps_updates {
            return self.write_document(record, stamp, &removed, out);
        }
        out.extend_from_slice(br#"{"doc":"#);
        self.write_document(record, stamp, &removed, out);
        if shape.operation == Operation::Upsert && removed.is_empty() {
            out.extend_from_slice(br#","doc_as_upsert":true"#);
        } else if shape.operation == Operation::Upsert {
            out.extend_from_slice(br#","upsert":"#);
            self.write_document(record, stamp, &[], out);
        }
        out.push(b'}');
    }
}

/// Appends each value that is not a map, with the keys of its path joined by `separator` as its name.
fn flatten(record: Record<'_>, separator: &[u8], prefix: Option<&[u8]>, keys: &mut Keys, out: &mut Vec<u8>) {
    let mut name = prefix.map(|prefix| [prefix, separator].concat()).unwrap_or_default();
    let mut scratch = Vec::new();
    let start = name.len();
    for (key, value) in record.fields() {
        name.truncate(start);
        name.extend_from_slice(ruby::to_s(key.value(), &mut scratch));
        if let Value::Map(inner) = value.value() {
            flatten(inner, separator, Some(&name), keys, out);
        } else {
            keys.add(fingerprint(&name));
            encode::text(out, Text::new(&name));
            out.extend_from_slice(value.bytes());
        }
    }
}
