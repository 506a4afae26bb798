//! Collects the events that one call of a script emits, and converts their times to and from Lua numbers.

use std::ops::Range;

use mlua::{Lua, Value};

use super::encode::Encoder;
use super::error::{OUTPUT_TOO_LARGE, fail};
use crate::event::{self, Entries, EventTime, MAX_TAG_BYTES, Raw};

/// The approximate memory that an event takes besides its record and tag.
const OVERHEAD: usize = 64;
const TAG_OVERHEAD: usize = 256;
/// Even if the batch has reached the memory limit, a call may emit this many times its input, plus `MIN_ROOM`.
const GROWTH: usize = 16;
const MIN_ROOM: usize = 4 << 10;

pub enum MayEmit {
    Nothing,
    TaggedEvents,
    Events,
}

pub struct EmitBuffer {
    pub encoder: Encoder,
    memory_limit: usize,
    /// How many more bytes the call may emit.
    pub room: usize,
    pub may_emit: MayEmit,
    /// The time of the call's event, if it has one.
    pub event_time: Option<EventTime>,
    pub last_parsed_time: Option<EventTime>,
    tags: String,
    records: Vec<u8>,
    events: Vec<(Range<usize>, EventTime, Range<usize>)>,
}

#[derive(Clone, Copy)]
pub struct Emitted<'a> {
    /// `None` for the tag of the call's event, or of the source.
    pub tag: Option<&'a str>,
    pub time: EventTime,
    pub record: &'a [u8],
}

impl Emitted<'_> {
    /// Appends the event, and returns approximately how much memory it takes.
    pub fn add_to(self, entries: &mut Entries) -> usize {
        entries.push(self.time, |out| out.extend_from_slice(self.record));
        self.record.len() + self.tag.map_or(0, |tag| tag.len() + if entries.count() == 1 { TAG_OVERHEAD } else { 0 })
    }
}

impl EmitBuffer {
    pub fn new(encoder: Encoder, memory_limit: usize) -> Self {
        Self {
            encoder,
            memory_limit,
            room: 0,
            may_emit: MayEmit::Nothing,
            event_time: None,
            last_parsed_time: None,
            tags: String::new(),
            records: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn add(&mut self, lua: &Lua, tag: Option<&str>, time: &Value, record: &Value) -> mlua::Result<()> {
        match self.may_emit {
            MayEmit::Nothing => return fail("only `parse`, `filter`, `tick` and `poll` can emit events"),
            MayEmit::TaggedEvents if tag.is_none() => return fail("`emit` needs a tag here"),
            MayEmit::TaggedEvents | MayEmit::Events => {}
        }
        if !record.is_table() {
            let kind = record.type_name();
            return fail(format_args!("`emit` takes a tag, a time and a record, and its record is of type {kind}"));
        }
        if tag.is_some_and(|tag| tag.is_empty() || tag.len() > MAX_TAG_BYTES) {
            return fail("a tag must be between 1 byte and 64 KiB long");
        }
        let time = self.time(time)?;
        let tag = tag.unwrap_or_default();
        let Some(room) = self.room.checked_sub(tag.len() + OVERHEAD) else { return fail(OUTPUT_TOO_LARGE) };
        let tag_start = self.tags.len();
        let start = self.records.len();
        self.encoder.write(lua, record, room, &mut self.records)?;
        if !matches!(Raw::new(&self.records[start..]).value(), event::Value::Map(_)) {
            self.records.truncate(start);
            return fail("a record must have named fields, and not be an array");
        }
        self.room = room.saturating_sub(self.records.len() - start);
        self.tags.push_str(tag);
        self.events.push((tag_start..self.tags.len(), time, start..self.records.len()));
        Ok(())
    }

    /// Prepares for a call. `held` is the size of the output of earlier calls for the same batch.
    #[inline]
    pub fn start_call(&mut self, input_bytes: usize, held: usize, time: Option<EventTime>) {
        self.clear();
        self.room = self.memory_limit.saturating_sub(held).max(GROWTH * input_bytes + MIN_ROOM);
        self.event_time = time;
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn events(&self) -> impl Iterator<Item = Emitted<'_>> {
        self.events.iter().map(|(tag, time, record)| Emitted {
            tag: (!tag.is_empty()).then(|| &self.tags[tag.clone()]),
            time: *time,
            record: &self.records[record.clone()],
        })
    }

    #[inline]
    fn clear(&mut self) {
        const KEPT_BYTES: usize = 256 << 10;
        if self.events.is_empty() && self.records.capacity() <= KEPT_BYTES {
            return;
        }
        self.tags.clear();
        self.records.clear();
        self.events.clear();
        self.tags.shrink_to(KEPT_BYTES);
        self.records.shrink_to(KEPT_BYTES);
        self.events.shrink_to(KEPT_BYTES / OVERHEAD);
    }

    /// A float cannot hold nanoseconds, so a float that the script was given converts back to its exact original time.
    pub fn time(&self, value: &Value) -> mlua::Result<EventTime> {
        let mut known = [self.event_time, self.last_parsed_time].into_iter().flatten();
        match *value {
            Value::Nil => Ok(self.event_time.unwrap_or_else(EventTime::now)),
            Value::Integer(seconds) => Ok(EventTime::new(seconds, 0)),
            Value::Number(_) if let Some(exact) = known.find(|&time| time_value(time) == *value) => Ok(exact),
            Value::Number(time) if time.is_finite() => {
                Ok(EventTime::new(time.floor() as i64, ((time - time.floor()) * 1e6).round() as u32 * 1000))
            }
            _ => fail("a time must be a number of seconds since 1970"),
        }
    }
}

pub fn time_value(time: EventTime) -> Value {
    match time.nanos() {
        0 => Value::Integer(time.seconds()),
        _ => Value::Number(fractional_seconds(time)),
    }
}

#[inline]
pub fn fractional_seconds(time: EventTime) -> f64 {
    time.seconds() as f64 + f64::from(time.nanos()) / 1e9
}
