//! Groups the messages of a stream into stack traces, within the limits on their size.

use super::traces::{Language, Part};
use crate::builtin::joining::{Grouping, LineAction, LineFate, PendingRecord};
use crate::event::{Entries, Event, EventTime, Raw, Record, Text, encode};
use crate::text::BacktrackLimit;

pub struct Detector {
    /// The fields that may hold the message. Never empty.
    pub message_keys: Vec<String>,
    pub stream_key: Option<String>,
    pub languages: Vec<Language>,
    pub forces_line_breaks: bool,
    pub max_lines: usize,
    pub max_characters: Option<usize>,
}

#[derive(Default)]
pub struct StreamState {
    /// The index of the stream's message key: the first that one of its records had.
    key: Option<usize>,
    /// The latest part of the pending trace.
    part: Option<Part>,
}

impl Detector {
    fn opening(&self, message: &[u8]) -> Option<Part> {
        self.languages.iter().find_map(|language| language.opening(message))
    }

    /// The index of the key that a trace's first line came from.
    fn key_of(&self, pending: &PendingRecord) -> usize {
        let (record, _) = pending.first();
        let holds_line = |key: &String| record.get(key.as_bytes()).and_then(Raw::as_text) == pending.lines().next();
        self.message_keys.iter().position(holds_line).unwrap_or(0)
    }

    /// The state of a stream whose trace an earlier run has saved.
    #[cold]
    fn resume(&self, pending: &PendingRecord) -> StreamState {
        let mut lines = pending.lines();
        let first = lines.next().and_then(|line| self.opening(line));
        StreamState { key: Some(self.key_of(pending)), part: first.and_then(|first| lines.try_fold(first, Part::next)) }
    }

    fn needs_line_break(&self, line: &[u8]) -> bool {
        self.forces_line_breaks && !line.contains(&b'\n')
    }
}

impl Grouping for Detector {
    const NAME: &'static str = "detect_exceptions";
    type State = StreamState;

    /// A record without a message ends the trace of its stream, so every record is selected.
    fn select<'a>(&self, record: Record<'a>) -> Option<Raw<'a>> {
        Some(record.raw())
    }

    fn stream_keys(&self) -> impl Iterator<Item = &str> {
        self.stream_key.as_deref().into_iter()
    }

    fn classify<'a>(
        &mut self,
        state: &mut StreamState,
        pending: &PendingRecord,
        record: Record<'a>,
        _: Raw<'a>,
        _: &'a mut Vec<u8>,
    ) -> Result<(&'a [u8], LineAction), BacktrackLimit> {
        if state.key.is_none() && !pending.is_empty() {
            *state = self.resume(pending);
        }
        state.key = state.key.or_else(|| self.message_keys.iter().position(|key| record.get(key.as_bytes()).is_some()));
        let alone = LineAction { ends_previous: true, fate: LineFate::PassesAlone, ..LineAction::default() };
        let Some(line) = state.key.and_then(|key| record.get(self.message_keys[key].as_bytes())?.as_text()) else {
            return Ok((&[], alone));
        };
        let length = self.max_characters.map_or(0, |_| character_count(line));
        let has_room = !pending.is_empty() && self.max_characters.is_none_or(|max| pending.weight + length <= max);
        let continued = state.part.filter(|_| has_room).and_then(|part| part.next(line));
        state.part = continued.or_else(|| self.opening(line));
        let Some(part) = state.part else { return Ok((line, alone)) };
        let line_count = continued.map_or(0, |_| pending.line_count()) + 1;
        let action = LineAction {
            ends_previous: continued.is_none(),
            weight: length + usize::from(continued.is_some() && self.needs_line_break(line)),
            is_last: part == Part::Last || line_count >= self.max_lines,
            ..LineAction::default()
        };
        Ok((line, action))
    }

    fn write(&mut self, pending: &PendingRecord, _: Option<Record<'_>>, _: Option<EventTime>, out: &mut Entries) {
        let mut joined = Vec::with_capacity(pending.size());
        for (index, line) in pending.lines().enumerate() {
            if index > 0 && self.needs_line_break(line) {
                joined.push(b'\n');
            }
            joined.extend_from_slice(line);
        }
        let key = encode::encoded_str(&self.message_keys[self.key_of(pending)]);
        let mut value = Vec::new();
        encode::text(&mut value, Text::new(&joined));
        let (record, time) = pending.first();
        out.push(time, |out| record.write_with([(Raw::new(&key), Raw::new(&value))].into_iter(), out));
    }

    fn write_single(&self, event: Event<'_>, _: &[u8], out: &mut Entries) {
        out.push_event(event);
    }
}

/// In text that is not UTF-8, each byte counts.
fn character_count(text: &[u8]) -> usize {
    str::from_utf8(text).map_or(text.len(), |text| text.chars().count())
}
