//! A Ruby parser. It parses the announced texts of a batch in one trip, and hands out the results one by one.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::event::decode::Malformed;
use crate::event::{Entries, EventTime, Text, encode};
use crate::plugin::{Framing, Gate, ParseError, Parsed, Parser, Reading};
use crate::runtime::fluentd::call::CallError;
use crate::runtime::fluentd::connection::Answer;
use crate::runtime::fluentd::events::{Unpacker, invalid};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::{Created, ParsedTexts, Request};

/// Stands for "the parser gave no time". No event has this time, since the child refuses any that is further out.
const NO_TIME: i64 = -(1 << 62) + 1;

pub struct RubyParser {
    instance: Arc<Instance>,
    framing: Framing,
    reading: Reading,
    parsed: Prefetched<Outcome>,
    /// The events of `parsed`, and how many of their bytes have been handed out.
    events: (Entries, usize),
    starts: Prefetched<bool>,
    starts_failure: Option<ParseError>,
}

/// How many events a text gave, and its error.
type Outcome = (usize, Option<ParseError>);

/// Texts as a msgpack array, and the results for those that have not been asked for yet.
#[derive(Default)]
struct Prefetched<T> {
    packed: Vec<u8>,
    results: VecDeque<(std::ops::Range<usize>, T)>,
}

impl<T> Prefetched<T> {
    /// `request` gets the packed texts, and returns one result for each.
    fn new(texts: &[Text<'_>], by_byte: bool, request: impl FnOnce(&[u8]) -> Vec<T>) -> Self {
        let mut packed = Vec::with_capacity(texts.iter().map(|text| text.bytes().len() + 5).sum());
        encode::array_header(&mut packed, texts.len());
        let ranges = Vec::from_iter(texts.iter().map(|text| {
            // Fluentd's tail gives a parser bytes, unless it has an `encoding`.
            if by_byte {
                _ = rmp::encode::write_bin(&mut packed, text.bytes())
            } else {
                encode::text(&mut packed, *text)
            }
            packed.len() - text.bytes().len()..packed.len()
        }));
        Self { results: ranges.into_iter().zip(request(&packed)).collect(), packed }
    }

    fn take(&mut self, text: Text<'_>) -> Option<T> {
        let (_, result) = self.results.pop_front_if(|(range, _)| &self.packed[range.clone()] == text.bytes())?;
        if self.results.is_empty() {
            self.packed = Vec::new();
        }
        Some(result)
    }
}

impl RubyParser {
    pub fn new(instance: Arc<Instance>, created: &Created) -> Self {
        // Fluentd's tail joins lines only for a parser with such a name.
        let framing = match (instance.definition.name.contains("multiline"), created.has_first_line) {
            (false, _) => Framing::Line,
            (true, true) => Framing::FirstLine,
            (true, false) => Framing::UntilParsed,
        };
        let (reading, parsed, events, starts, starts_failure) = Default::default();
        Self { instance, framing, reading, parsed, events, starts, starts_failure }
    }

    fn request(&self, count: usize, packed: &[u8]) -> (Vec<Outcome>, Entries) {
        // Fluentd's parser filter gives an event without a time that of its record. Its inputs take it as unmatched.
        let request =
            Request::Parse { id: self.instance.id(), default_time: self.reading.keeps_tag.then_some(NO_TIME) };
        let result = self.instance.call(|connection| Ok(read(count, connection.call(&request, packed)?)?));
        result.unwrap_or_else(|error| (vec![(0, Some(interrupted(&error))); count], Entries::default()))
    }
}

fn interrupted(error: &CallError) -> ParseError {
    ParseError::Interrupted { reason: error.to_string(), may_retry: matches!(error, CallError::Unavailable(_)) }
}

fn read(count: usize, Answer { value, body, .. }: Answer<ParsedTexts>) -> io::Result<(Vec<Outcome>, Entries)> {
    let mut outcomes = vec![(1, None); count];
    for (index, events, error) in value.exceptions {
        let error =
            error.map(|error| if error.is_empty() { ParseError::NoMatch } else { ParseError::Invalid(error.into()) });
        *outcomes.get_mut(index).ok_or_else(|| invalid("a result belongs to no text"))? = (events, error);
    }
    let mut unpacker = Unpacker::new(&value.times, &body);
    let mut entries = Entries::with_capacity(body.len() + body.len() / 8);
    for (events, error) in &mut outcomes {
        for _ in 0..*events {
            if unpacker.move_to(&mut entries)?.is_some() {
                *events -= 1;
                *error = Some(ParseError::Invalid(Malformed::TooDeep.to_string().into()));
            }
        }
    }
    Ok((outcomes, entries))
}

impl Parser for RubyParser {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let outcome = self.parsed.take(text).or_else(|| {
            self.prefetch(&[text]);
            self.parsed.take(text)
        });
        let (count, error) = outcome.unwrap_or((0, Some(ParseError::NoMatch)));
        let (entries, used) = &mut self.events;
        for event in crate::event::Events::new(&entries.bytes()[*used..]).take(count) {
            *used += event.bytes.len();
            match event.time == EventTime::new(NO_TIME, 0) {
                true => out.entries.push(out.now, |record| record.extend_from_slice(event.record.raw().bytes())),
                false => out.entries.push_event(event),
            }
        }
        if self.parsed.results.is_empty() {
            self.events = Default::default();
        }
        match error {
            // Fluentd passes on a line that does not match, but not one on which the parser raises.
            Some(error @ ParseError::Invalid(_)) if self.reading.keeps_unmatched => {
                out.unmatched(text, &error, false);
                Ok(())
            }
            error => error.map_or(Ok(()), Err),
        }
    }

    fn adapt(&mut self, reading: Reading) {
        self.reading = reading;
    }

    /// The route of a filter has the instance as its gate.
    fn is_ready(&mut self) -> bool {
        self.starts_failure = None;
        self.reading.keeps_tag || !self.instance.is_full()
    }

    fn framing(&self) -> Framing {
        self.framing
    }

    fn starts_record(&mut self, line: Text<'_>) -> bool {
        let starts = self.starts.take(line).or_else(|| {
            self.prefetch_starts(&[line]);
            self.starts.take(line)
        });
        starts.unwrap_or(true)
    }

    fn wants_prefetch(&self) -> bool {
        true
    }

    fn prefetch(&mut self, texts: &[Text<'_>]) {
        let mut events = Entries::default();
        self.parsed = Prefetched::new(texts, self.reading.by_byte, |packed| {
            let outcomes;
            (outcomes, events) = if texts.is_empty() { Default::default() } else { self.request(texts.len(), packed) };
            outcomes
        });
        self.events = (events, 0);
    }

    fn prefetch_starts(&mut self, lines: &[Text<'_>]) {
        // Another call would only wait for the child again.
        if self.starts_failure.is_some() {
            return;
        }
        let request = Request::FirstLines { id: self.instance.id() };
        self.starts = Prefetched::new(lines, self.reading.by_byte, |packed| {
            let answer = self.instance.call(|connection| connection.call::<Vec<bool>>(&request, packed));
            self.starts_failure = answer.as_ref().err().map(interrupted);
            answer.map(|answer| answer.value).unwrap_or_default()
        });
    }

    fn starts_failure(&self) -> Option<ParseError> {
        self.starts_failure.clone()
    }
}
