//! Parsers: the plugins of `<parse>` sections, and their results.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::{BadInput, BadInputKind, Pressure, Sink};
use crate::event::{Batch, Entries, Event, EventTime, InvalidRecord, Receipt, Retagged, Tag, TagCache, Text, encode};
use crate::metrics::{excerpt, warn_throttled};
use crate::text::BacktrackLimit;

/// How often a parser that is not ready is asked again.
pub const READY_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Parses a line, a message or a field into events.
pub trait Parser: Send {
    /// Parses one line or message, without its last line end, and adds its events to `out`. After an error nothing is
    /// added, unless the text has several events, as a JSON array does: then the valid ones stay. The same input may be
    /// parsed again, after a failed batch or under [`Framing::UntilParsed`].
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError>;

    /// Called before the first text, by a source whose behaviour differs from `Reading::default()`.
    fn adapt(&mut self, _reading: Reading) {}

    /// Returns a parser that gives the same results as this one, so that several cores can parse at once. Only a parser
    /// that keeps nothing from one text to the next may return one. It is called after `adapt`.
    fn fork(&self) -> Option<Box<dyn Parser>> {
        None
    }

    /// Asked before each batch. While a parser is not ready its source reads nothing, and asks again later.
    fn is_ready(&mut self) -> bool {
        true
    }

    /// Which lines `tail` joins into one text.
    fn framing(&self) -> Framing {
        Framing::Line
    }

    /// Asked only under `Framing::FirstLine`.
    fn starts_record(&mut self, _line: Text<'_>) -> bool {
        true
    }

    /// Whether each call is a trip to another process, so that the caller should use `prefetch`.
    #[doc(hidden)]
    fn wants_prefetch(&self) -> bool {
        false
    }

    /// Announces the texts of the next calls of `parse`, exactly and in order, so that all are parsed in one trip. A
    /// text that was not announced takes a trip of its own.
    #[doc(hidden)]
    fn prefetch(&mut self, _texts: &[Text<'_>]) {}

    /// As `prefetch`, for the next calls of `starts_record`.
    #[doc(hidden)]
    fn prefetch_starts(&mut self, _lines: &[Text<'_>]) {}

    /// Why `starts_record` could not be answered since the last call of `is_ready`. Its results then mean nothing, and
    /// the rest of the announced calls need not be made.
    #[doc(hidden)]
    fn starts_failure(&self) -> Option<ParseError> {
        None
    }
}

impl dyn Parser {
    /// Calls `is_ready`. A panic counts as ready, so the source survives and the failure shows in the next `parse`.
    pub(crate) fn is_ready_or_panics(&mut self) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.is_ready())).unwrap_or(true)
    }
}

/// How a source treats its text.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// The text has no stated encoding, so regexes match it by byte.
    pub by_byte: bool,
    /// Text that does not parse is passed on as `unmatched_line`.
    pub keeps_unmatched: bool,
    /// The parser must not change the tag, as in a filter.
    pub keeps_tag: bool,
    /// Other parsers get the text that does not match, so a miss is not worth a message.
    pub(crate) expects_misses: bool,
}

/// Which lines make up the text of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// One line.
    Line,
    /// From a line for which `starts_record` is true, up to but not including the next one. Each keeps its line end.
    FirstLine,
    /// As many lines as it takes for `parse` to succeed. Each keeps its line end.
    UntilParsed,
}

/// Why a text gives no event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The text is not in the parser's format.
    #[error("pattern not matched")]
    NoMatch,
    /// The text is in the format, but a part of it, such as its time, is not valid.
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    /// The parser has not seen the text to its end, so no setting may drop it or pass it on as unparsed.
    #[doc(hidden)]
    #[error("{reason}")]
    Interrupted { reason: String, may_retry: bool },
}

impl From<InvalidRecord> for ParseError {
    fn from(error: InvalidRecord) -> Self {
        Self::Invalid(error.to_string().into())
    }
}

impl From<BacktrackLimit> for ParseError {
    fn from(_: BacktrackLimit) -> Self {
        Self::Invalid(BacktrackLimit::REASON.into())
    }
}

/// The events of one batch of text.
pub struct Parsed {
    /// The tag of the source.
    pub tag: Tag,
    /// The time for events that have none of their own.
    pub now: EventTime,
    /// The events under the source's tag.
    pub entries: Entries,
    retagged: Retagged,
    /// The text that did not parse. The source stores it as dead letters.
    pub(crate) bad_input: BadInput,
    /// The source refuses the whole text if the events take more memory than this, so a parser can then stop.
    pub(crate) limit: usize,
    /// The parser was not available for some of the text. A source that can read it again should do that.
    pub(crate) may_retry: bool,
}

impl Parsed {
    /// Creates an empty result, for a plugin that runs a parser. It can be reused for many calls of `parse`.
    pub fn new(tag: Tag, now: EventTime) -> Self {
        Self::with_capacity(tag, now, 0)
    }

    /// `capacity` is a guess at the bytes of the entries.
    pub(crate) fn with_capacity(tag: Tag, now: EventTime, capacity: usize) -> Self {
        let entries = Entries::with_capacity(capacity);
        let retagged = Retagged::with_capacity(capacity);
        Self { tag, now, entries, retagged, bad_input: BadInput::default(), limit: usize::MAX, may_retry: false }
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.entries.footprint() > self.limit
    }

    /// The events under a tag that the parser chose.
    #[inline]
    pub fn entries_under(&mut self, tag: &str) -> &mut Entries {
        self.retagged.group(0, tag)
    }

    /// As `entries_under`, but caches the lookup in `tag_cache`. `make` derives the tag from the source's tag, and must
    /// always return the same tag for one `tag_cache`.
    #[inline]
    pub(crate) fn entries_under_cached<'a>(
        &mut self,
        tag_cache: &mut TagCache,
        make: impl FnOnce(&str) -> &'a str,
    ) -> &mut Entries {
        self.retagged.cached(tag_cache, || make(&self.tag))
    }

    /// Whether the parser has chosen the tag of some events.
    pub(crate) fn has_other_tags(&self) -> bool {
        self.retagged.groups.iter().any(|(_, _, entries)| !entries.is_empty())
    }

    /// Whether the text gave neither an event nor a dead letter.
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.bad_input.is_empty() && !self.has_other_tags()
    }

    /// The events under every tag, the source's first.
    pub(crate) fn entries_of_all_tags(&mut self) -> impl Iterator<Item = &mut Entries> {
        std::iter::once(&mut self.entries).chain(self.retagged.groups.iter_mut().map(|(_, _, entries)| entries))
    }

    /// Takes the events out, each with the tag that the parser chose for it, if any.
    pub(crate) fn drain(&mut self, mut take: impl FnMut(Option<&str>, Event<'_>)) {
        self.entries.iter().for_each(|event| take(None, event));
        self.entries.clear();
        for (_, tag, entries) in &self.retagged.groups {
            entries.iter().for_each(|event| take(Some(tag), event));
        }
        self.retagged.clear();
    }

    /// Handles text that did not parse. With `keep` it becomes an event with the field `unmatched_line`, and otherwise
    /// a dead letter. A blank line is not an error.
    #[cold]
    pub(crate) fn unmatched(&mut self, text: Text<'_>, error: &ParseError, keep: bool) {
        let is_blank = text.is_blank();
        if !is_blank {
            warn_throttled!((&self.tag, *error == ParseError::NoMatch); tag = &*self.tag, "{error}: {:?}", excerpt(text.bytes()));
        }
        self.may_retry |= matches!(error, ParseError::Interrupted { may_retry: true, .. });
        if keep && !matches!(error, ParseError::Interrupted { .. }) {
            self.entries.push(self.now, |out| {
                encode::map_header(out, 1);
                encode::str(out, "unmatched_line");
                encode::text(out, text);
            });
        } else if !is_blank {
            self.bad_input.add(BadInputKind::Unparsed, self.now, text.bytes(), error);
        }
    }

    /// The events by tag, leaving out tags that have none.
    pub fn into_parts(self) -> impl Iterator<Item = (Tag, Entries)> {
        let retagged = self.retagged.groups.into_iter().map(|(_, tag, entries)| (tag, entries));
        std::iter::once((self.tag, self.entries)).chain(retagged).filter(|(_, entries)| !entries.is_empty())
    }

    /// Emits all events. The [`Receipt`] is settled, which acknowledges the input, once all of them are safe.
    pub(crate) fn emit(self, sink: &dyn Sink, receipt: Receipt, pressure: &mut Pressure) {
        for (tag, entries) in self.into_parts() {
            sink.take(Batch { tag, entries, receipt: receipt.split() }, pressure);
        }
        receipt.settle();
    }
}
