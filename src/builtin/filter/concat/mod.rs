//! The `concat` filter.

mod joiner;
mod params;
#[cfg(test)]
mod tests;

use self::joiner::Joiner;
pub use self::params::Params;
use self::params::{JoinMode, OverflowMethod, Patterns};
use crate::builtin::joining::{Grouping, JoinSettings, Joining, LineAction, LineFate, PendingRecord};
use crate::config;
use crate::event::{Entries, Event, EventTime, Raw, Record};
use crate::metrics::warn_throttled;
use crate::plugin::{Filter, Plugin, Setup, text_of};
use crate::text::{self, BacktrackLimit, Matcher};

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "concat";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let (mode, removed) = self.mode().map_err(|reason| setup.section().error(reason))?;
        let unfinished = match &self.timeout_label {
            Some(label) => {
                let unknown = || setup.error_at("timeout_label", format!("there is no <label {label}>"));
                Some(setup.label(label).ok_or_else(unknown)?)
            }
            None => setup.label("@ERROR").map(|_| setup.rejects()),
        };
        let from_last = match &mode {
            JoinMode::Partial { key, .. } | JoinMode::Cri { logtag: key, .. } => Some(key.clone()),
            _ => None,
        };
        let settings = JoinSettings {
            timeout: self.flush_interval.0,
            uses_first_time: self.use_first_timestamp,
            separates_files: self.stream_identity_key.is_none(),
            has_open_end: matches!(&mode, JoinMode::Patterns(patterns) if patterns.end.is_none()),
            unfinished,
        };
        let joiner = Joiner::new(&self.key, &self.separator, removed, from_last);
        Ok(Box::new(Joining::new(Concat { params: self, mode, joiner }, settings, setup)))
    }
}

struct Concat {
    params: Params,
    mode: JoinMode,
    joiner: Joiner,
}

impl Grouping for Concat {
    const NAME: &'static str = Params::NAME;
    type State = ();

    fn ignores(&self, tag: &str) -> bool {
        matches!(tag.strip_prefix("fluent."), Some("trace" | "debug" | "info" | "warn" | "error" | "fatal"))
    }

    fn expects_whole_lines(&self) -> bool {
        matches!(self.mode, JoinMode::Partial { .. } | JoinMode::Cri { .. })
    }

    #[inline]
    fn pass_whole(&self, event: Event<'_>, out: &mut Entries) -> bool {
        self.joiner.copy_if(event, |marker| self.mode.marks_last(marker.as_text()), out)
    }

    fn select<'a>(&self, record: Record<'a>) -> Option<Raw<'a>> {
        record.get(self.params.key.as_bytes()).filter(|_| self.mode.applies_to(record))
    }

    fn stream_keys(&self) -> impl Iterator<Item = &str> {
        let mode_key = match &self.mode {
            JoinMode::Docker { id: key, .. } | JoinMode::Cri { stream: key, .. } => Some(key),
            _ => None,
        };
        self.params.stream_identity_key.iter().chain(mode_key).map(String::as_str)
    }

    fn classify<'a>(
        &mut self,
        (): &mut (),
        pending: &PendingRecord,
        record: Record<'a>,
        selected: Raw<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<(&'a [u8], LineAction), BacktrackLimit> {
        let line = text_of(Some(selected), scratch);
        Ok((line, self.mode.classify(&self.params, pending, record, line)?))
    }

    fn write(&mut self, pending: &PendingRecord, last: Option<Record<'_>>, time: Option<EventTime>, out: &mut Entries) {
        self.joiner.write(pending, last, time, out);
    }

    fn write_single(&self, event: Event<'_>, line: &[u8], out: &mut Entries) {
        self.joiner.write_single(event, line, out);
    }
}

impl JoinMode {
    /// Whether the record has the field that this mode reads.
    fn applies_to(&self, record: Record<'_>) -> bool {
        match self {
            Self::Count(_) | Self::Patterns(_) => true,
            Self::Partial { key, .. } | Self::Docker { marker: key, .. } | Self::Cri { logtag: key, .. } => {
                record.get(key.as_bytes()).is_some()
            }
        }
    }

    /// Whether this value of `partial_key` or of the logtag marks a line's last part.
    #[inline]
    fn marks_last(&self, marker: Option<&[u8]>) -> bool {
        match self {
            Self::Partial { value, .. } => marker != Some(value.as_bytes()),
            _ => matches!(marker, Some([b'F'] | [b'F', b':', ..])),
        }
    }

    fn classify(
        &mut self,
        params: &Params,
        pending: &PendingRecord,
        record: Record<'_>,
        line: &[u8],
    ) -> Result<LineAction, BacktrackLimit> {
        let text = |key: &String| record.get(key.as_bytes()).and_then(Raw::as_text);
        let joins = |is_last| LineAction { is_last, ..LineAction::default() };
        Ok(match self {
            Self::Count(count) => joins(pending.line_count() + 1 >= *count),
            Self::Patterns(patterns) => patterns.classify(pending, line)?,
            Self::Partial { key, .. } => {
                let marker = text(key);
                limit(joins(self.marks_last(marker)), params, pending, record)
            }
            Self::Docker { ordinal, last, .. } => {
                let ordinal = text::to_i(text_of(record.get(ordinal.as_bytes()), &mut Vec::new()));
                LineAction { ordinal, ..joins(text(last) == Some(b"true")) }
            }
            Self::Cri { logtag, .. } => {
                let marker = text(logtag);
                joins(self.marks_last(marker))
            }
        })
    }
}

impl Patterns {
    fn classify(&mut self, pending: &PendingRecord, line: &[u8]) -> Result<LineAction, BacktrackLimit> {
        let matches =
            |matcher: &mut Option<Matcher>| matcher.as_mut().map(|matcher| matcher.is_match(line)).transpose();
        let is_first = matches(&mut self.start)? == Some(true);
        let is_last = matches(&mut self.end)? == Some(true);
        let joins = is_first
            || is_last
            || if pending.is_empty() { self.start.is_none() } else { matches(&mut self.middle)? != Some(false) };
        let fate = if joins { LineFate::Joins } else { LineFate::PassesAlone };
        Ok(LineAction { ends_previous: is_first || !joins, fate, is_last, ..LineAction::default() })
    }
}

/// Applies `buffer_overflow_method`. A record's size is the length of the names and values of all its parts.
fn limit(mut action: LineAction, params: &Params, pending: &PendingRecord, record: Record<'_>) -> LineAction {
    let method = params.buffer_overflow_method;
    if method == OverflowMethod::Ignore {
        return action;
    }
    let mut scratch = Vec::new();
    let texts = record.fields().flat_map(|(key, value)| [key, value]);
    action.weight = texts.map(|value| text_of(Some(value), &mut scratch).len()).sum();
    if pending.is_empty() || (pending.weight + action.weight) as u64 <= params.buffer_limit_size.0 {
        return action;
    }
    action.discards_previous = method == OverflowMethod::Drop;
    action.ends_previous = !action.discards_previous;
    if method != OverflowMethod::New {
        let count = if action.discards_previous { pending.line_count() + 1 } else { 1 };
        warn_throttled!((), count = count; "concat drops lines, as `buffer_overflow_method` asks");
        action.fate = LineFate::Dropped;
    }
    action
}
