//! Turns a program's output into events, as a plugin's `<parse>` and `<extract>` sections specify.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;

use super::ShutdownSignal;
use super::records::{MAX_RECORD, RecordPiece, RecordSplitter, Syntax};
use crate::config::{self, Section, SectionReader, same_name};
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag, Text};
use crate::metrics::{Count, Counters, excerpt, warn_throttled};
use crate::plugin::{
    BadInputKind, DeadLetters, Emitter, Extract, ParseQueue, Parsed, Parser, Pressure, READY_POLL_INTERVAL, Setup,
};
use crate::resources::{CpuPermit, CpuPool, blocking};
use crate::text::Encoding;

/// The capacity of a pipe.
const READ_SIZE: usize = 64 << 10;
/// The tag under which events without a tag go to `@ERROR`.
const UNTAGGED: &str = "tailfwd.untagged";
const PARSER_FAILED: &str = "the parser failed";

pub struct Tagging<'a> {
    /// The tag for records that contain none.
    pub default: Option<&'a str>,
    /// A prefix for the tags that records contain.
    pub prefix: Option<&'a str>,
}

pub struct OutputReader {
    encoding: Encoding,
    records: RecordSplitter,
    parser: Box<dyn Parser>,
    /// Records for which the parser was not available.
    waiting: Option<ParseQueue>,
    extract: Option<Extract>,
    tag: Tag,
    has_default_tag: bool,
    tag_prefix: Option<String>,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    counters: Counters,
    cpu: Arc<CpuPool>,
}

impl OutputReader {
    pub fn new(setup: &Setup<'_>, tagging: &Tagging<'_>, encoding: Encoding) -> Result<Self, config::Error> {
        let section = with_time_defaults(setup.section());
        let section = setup.section().reading(&section);
        if tagging.default.is_none() && !section.child("extract").is_some_and(|extract| extract.has("tag_key")) {
            return Err(section.error("the events need a `tag`, or a `tag_key` in <extract>"));
        }
        let syntax = match setup.nested_type("parse").unwrap_or_default() {
            name if same_name(name, "json") => Syntax::Json,
            name if same_name(name, "msgpack") => Syntax::Msgpack,
            _ => Syntax::Lines,
        };
        Ok(Self {
            encoding: if syntax == Syntax::Msgpack { Encoding::UTF_8 } else { encoding },
            records: RecordSplitter::new(syntax),
            parser: setup.with_section(&section).parser(Some("tsv"))?,
            waiting: None,
            extract: Extract::read(section)?,
            tag: tagging.default.unwrap_or(UNTAGGED).into(),
            has_default_tag: tagging.default.is_some(),
            tag_prefix: tagging.prefix.map(str::to_owned),
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
            dead_letters: setup.dead_letters(),
            counters: setup.counters(),
            cpu: setup.environment().resources.cpu.clone(),
        })
    }

    /// Reads to the end of the output. Until shutdown, a full buffer pauses the reading and so the program. The caller
    /// must call `finish` afterwards.
    pub async fn read(&mut self, mut output: ChildStdout, shutdown: &ShutdownSignal) -> io::Result<()> {
        let mut raw = Vec::new();
        let mut is_at_start = true;
        loop {
            raw.reserve(READ_SIZE);
            let known = self.encoding.aligned(raw.len() as u64) as usize;
            let is_at_end = output.read_buf(&mut raw).await? == 0;
            while !self.parser.is_ready_or_panics() && !shutdown.is_set() {
                tokio::time::sleep(READY_POLL_INTERVAL).await;
            }
            // Other encodings are converted by whole lines, so that no character is split.
            let end = if self.encoding == Encoding::UTF_8 || is_at_end || raw.len() > MAX_RECORD {
                raw.len()
            } else {
                self.encoding.line_ends(&raw[known..]).next_back().map_or(0, |end| known + end)
            };
            let start = if is_at_start { self.encoding.bom_length(&raw[..end]) } else { 0 };
            is_at_start &= end == 0;
            let decoded = self.encoding.decode(&raw[start..end]);
            let bytes = decoded.as_deref().map_or(&raw[start..end], str::as_bytes);

            // At shutdown this future may be dropped, so bytes that have been read must not wait.
            let permit = tokio::select! {
                permit = self.cpu.thread_permit() => permit,
                () = shutdown.wait() => CpuPermit::default(),
            };
            let mut pressure = blocking(|| self.take(bytes))?;
            drop(permit);
            while self.waiting.is_some() && !shutdown.is_set() {
                tokio::time::sleep(READY_POLL_INTERVAL).await;
                if self.parser.is_ready_or_panics() {
                    pressure = blocking(|| self.take(&[]))?;
                }
            }
            if is_at_end {
                return Ok(());
            }
            raw.drain(..end);
            tokio::select! {
                () = pressure.wait() => {}
                () = shutdown.wait() => {}
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) -> io::Result<Pressure> {
        let mut parsed = Parsed::with_capacity(self.tag.clone(), EventTime::now(), bytes.len() * 2);
        let mut queue = self.waiting.take().or_else(|| self.parser.wants_prefetch().then(ParseQueue::default));
        let take = |piece: RecordPiece<'_>| match (piece, &mut queue) {
            (RecordPiece::Record(text), Some(queue)) => queue.push(text, &mut parsed),
            (piece, _) => parse(&mut *self.parser, piece, &self.counters, &mut parsed),
        };
        let push = || self.records.push(bytes, take);
        let pushed = catch_unwind(AssertUnwindSafe(push)).map_err(|_| io::Error::other(PARSER_FAILED))?;
        // The splitter no longer has the queued records, so they must not be dropped.
        if let Some(mut queue) = queue {
            match catch_unwind(AssertUnwindSafe(|| queue.parse_if_available(&mut *self.parser, &mut parsed))) {
                Ok(()) => self.waiting = (!queue.is_empty()).then_some(queue),
                Err(_) => self.give_up(queue, PARSER_FAILED, &mut parsed),
            }
        }
        let pressure = self.emit(parsed);
        pushed.map(|()| pressure).map_err(io::Error::other)
    }

    /// Handles a last line that has no line end. If the program was killed, that line becomes a dead letter.
    pub fn finish(&mut self, was_killed: bool) -> Pressure {
        blocking(|| self.take_rest(was_killed))
    }

    fn take_rest(&mut self, was_killed: bool) -> Pressure {
        let mut parsed = Parsed::new(self.tag.clone(), EventTime::now());
        if let Some(queue) = self.waiting.take() {
            self.give_up(queue, "the parser is not available", &mut parsed);
        }
        let take = |piece: RecordPiece<'_>| match piece {
            RecordPiece::Record(text) if was_killed => {
                warn_throttled!(parsed.tag; tag = &*parsed.tag, "the command ended inside a record: {:?}", excerpt(text));
                parsed.bad_input.add(BadInputKind::Unfinished, parsed.now, text, "the command ended inside it");
            }
            piece => parse(&mut *self.parser, piece, &self.counters, &mut parsed),
        };
        // What was there before a panic is still sent.
        let _ = catch_unwind(AssertUnwindSafe(|| self.records.finish(take)));
        self.emit(parsed)
    }

    fn give_up(&self, queue: ParseQueue, reason: &str, parsed: &mut Parsed) {
        warn_throttled!(self.tag; tag = &*self.tag, "the command's output becomes dead letters: {reason}");
        queue.give_up(reason, parsed);
    }

    fn emit(&mut self, mut parsed: Parsed) -> Pressure {
        // A program's output cannot be read again, so nobody holds the claim.
        let batch = |tag, entries| Batch { tag, entries, receipt: Receipt::issue(Guarantee::Buffered).0 };
        let mut pressure = Pressure::default();
        let now = parsed.now;
        let (receipt, _) = Receipt::issue(Guarantee::Buffered);
        self.dead_letters.keep(&mut parsed.bad_input, (&self.tag, None), &receipt, &mut pressure);
        for (tag, mut entries) in parsed.into_parts() {
            if let Some(extract) = &mut self.extract {
                let mut sorted = Parsed::new(tag.clone(), now);
                let mut refused = None;
                for event in entries.iter() {
                    if let Err(error) = extract.apply(event, &mut sorted) {
                        refused.get_or_insert_with(|| (Entries::default(), error)).0.push_event(event);
                    }
                }
                if let Some((refused, error)) = refused {
                    self.rejects.reject(batch(tag.clone(), refused), &error.to_string(), &mut pressure);
                }
                entries = std::mem::take(&mut sorted.entries);
                for (own, entries) in sorted.into_parts() {
                    let own = self.tag_prefix.as_ref().map_or(own.clone(), |prefix| format!("{prefix}.{own}").into());
                    self.emitter.take(batch(own, entries), &mut pressure);
                }
            }
            if entries.is_empty() {
                continue;
            }
            if self.has_default_tag || tag != self.tag {
                self.emitter.take(batch(tag, entries), &mut pressure);
            } else {
                self.rejects.reject(batch(tag, entries), "the record lacks the field of `tag_key`", &mut pressure);
            }
        }
        pressure
    }
}

fn parse(parser: &mut dyn Parser, piece: RecordPiece<'_>, counters: &Counters, out: &mut Parsed) {
    match piece {
        RecordPiece::Record(bytes) => {
            let text = Text::new(bytes);
            if let Err(error) = parser.parse(text, out) {
                out.unmatched(text, &error, false);
            }
        }
        RecordPiece::TooLong(start) => {
            counters.add(Count::TooLong, 1);
            warn_throttled!(out.tag; tag = &*out.tag, limit = MAX_RECORD, "a record is too long, and skipped: {:?}", excerpt(start));
            out.bad_input.add(BadInputKind::TooLong, out.now, start, "the start of a record over 16 MiB");
        }
        RecordPiece::Rest(rest) => {
            out.bad_input.add(BadInputKind::TooLong, out.now, rest, "more of a record over 16 MiB")
        }
    }
}

/// Returns a copy of the section in which the parser reads a time only if it has a `time_key`, by default as seconds.
/// If `<extract>` names the same key, the parser takes precedence.
fn with_time_defaults(written: SectionReader<'_>) -> Section {
    let mut plugin = written.raw.clone();
    let mut parsed_key = None;
    if let Some(parse) = plugin.children.iter_mut().find(|child| child.name == "parse") {
        parsed_key = parse.param("time_key").map(|key| key.value.clone());
        if parsed_key.is_none() {
            parse.set("time_key", "");
        } else if !parse.has("time_format") && !parse.has("time_type") {
            parse.set("time_type", "float");
        }
    }
    if let Some(extract) = plugin.children.iter_mut().find(|child| child.name == "extract")
        && parsed_key.is_some()
        && written.reading(extract).get("time_key") == parsed_key.as_deref()
    {
        extract.params.retain(|param| param.key != "time_key");
    }
    plugin
}
