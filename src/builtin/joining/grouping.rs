//! What a plugin that joins lines decides: which lines belong together, and what event they become.

use super::pending::PendingRecord;
use crate::event::{Entries, Event, EventTime, Raw, Record};
use crate::text::BacktrackLimit;

pub trait Grouping: Send + 'static {
    /// The plugin's name, for warnings.
    const NAME: &'static str;
    /// What the plugin knows of one stream. It is not saved, so a restored stream has the default.
    type State: Default + Send;

    /// Whether events with this tag pass unchanged.
    fn ignores(&self, _tag: &str) -> bool {
        false
    }

    /// Whether a stream without a pending record has no state, and `pass_whole` is worth calling.
    fn expects_whole_lines(&self) -> bool {
        false
    }

    /// A shortcut for when no record is pending. If the event is a whole record, adds what `write_single` would.
    fn pass_whole(&self, _event: Event<'_>, _out: &mut Entries) -> bool {
        false
    }

    /// The value that `classify` needs. Without one, the event passes, and has no effect on any stream.
    fn select<'a>(&self, record: Record<'a>) -> Option<Raw<'a>>;

    /// The fields whose values separate the streams of one tag.
    fn stream_keys(&self) -> impl Iterator<Item = &str>;

    /// Returns the event's line, and what to do with it. `scratch` is for a line that is not a string in the record.
    fn classify<'a>(
        &mut self,
        state: &mut Self::State,
        pending: &PendingRecord,
        record: Record<'a>,
        selected: Raw<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<(&'a [u8], LineAction), BacktrackLimit>;

    /// Adds the event of a pending record, which is not empty. `last` is the record of its last line, if that has
    /// arrived. Without a `time`, the event gets the time of its first line.
    fn write(&mut self, pending: &PendingRecord, last: Option<Record<'_>>, time: Option<EventTime>, out: &mut Entries);

    /// Like `write`, for a record that has only this line.
    fn write_single(&self, event: Event<'_>, line: &[u8], out: &mut Entries);
}

/// What a line does to its stream's pending record. The steps are applied in the order of the fields.
#[derive(Default)]
pub struct LineAction {
    pub ends_previous: bool,
    pub discards_previous: bool,
    pub fate: LineFate,
    pub ordinal: i64,
    /// The amount that the line adds to the pending record's `weight`.
    pub weight: usize,
    pub is_last: bool,
}

#[derive(Default, PartialEq, Eq)]
pub enum LineFate {
    #[default]
    Joins,
    PassesAlone,
    Dropped,
}
