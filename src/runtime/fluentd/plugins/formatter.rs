//! A Ruby formatter. It formats the announced events of a batch in one trip, and hands out the texts one by one.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::event::{Event, EventTime};
use crate::plugin::Formatter;
use crate::runtime::fluentd::connection::Answer;
use crate::runtime::fluentd::events::{Packed, invalid};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::{FormattedTexts, Request};

pub struct RubyFormatter {
    instance: Arc<Instance>,
    prefetched: Prefetched,
}

#[derive(Default)]
struct Prefetched {
    tag: String,
    records: Vec<u8>,
    texts: Vec<u8>,
    /// For each event that has not been asked for yet: its time, its place in `records`, and its place in `texts`.
    results: VecDeque<(EventTime, Range<usize>, Formatted)>,
}

type Formatted = Result<Range<usize>, String>;

impl Prefetched {
    /// Discards the results of the events that the caller has skipped.
    fn take(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Option<Result<(), String>> {
        let record = event.record.raw().bytes();
        let is_it =
            |(time, range, _): &(_, Range<usize>, _)| *time == event.time && &self.records[range.clone()] == record;
        let index = self.results.iter().position(is_it).filter(|_| tag == self.tag)?;
        let (.., result) = self.results.drain(..=index).next_back()?;
        let result = result.map(|range| out.extend_from_slice(&self.texts[range]));
        if self.results.is_empty() {
            *self = Self::default();
        }
        Some(result)
    }
}

impl RubyFormatter {
    pub fn new(instance: Arc<Instance>) -> Self {
        Self { instance, prefetched: Prefetched::default() }
    }
}

fn read(count: usize, Answer { value, body, .. }: Answer<FormattedTexts>) -> io::Result<(Vec<Formatted>, Vec<u8>)> {
    let total = value.lengths.iter().try_fold(0, |total: usize, &length| total.checked_add(length));
    if value.lengths.len() != count || total != Some(body.len()) {
        return Err(invalid("the texts do not fit their events"));
    }
    let mut end = 0;
    let mut results = Vec::from_iter(value.lengths.iter().map(|length| {
        end += length;
        Ok(end - length..end)
    }));
    for (index, error) in value.errors {
        *results.get_mut(index).ok_or_else(|| invalid("an error belongs to no event"))? = Err(error);
    }
    Ok((results, body))
}

impl Formatter for RubyFormatter {
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let result = self.prefetched.take(tag, event, out).or_else(|| {
            self.prefetch(tag, &[event]);
            self.prefetched.take(tag, event, out)
        });
        result.unwrap_or_else(|| Err("the formatter gave no text".into()))
    }

    fn wants_prefetch(&self) -> bool {
        true
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        let length: usize = events.iter().map(|event| event.record.raw().bytes().len()).sum();
        let Packed { times, records } = Packed::new(events.iter().copied(), length);
        let request = Request::Format { id: self.instance.id(), tag, times: &times };
        let result = self.instance.call(|connection| Ok(read(events.len(), connection.call(&request, &records)?)?));
        let (results, texts) = result.unwrap_or_else(|error| (vec![Err(error.to_string()); events.len()], Vec::new()));
        let mut end = records.len() - length;
        let results = events.iter().zip(results).map(|(event, result)| {
            let start = end;
            end += event.record.raw().bytes().len();
            (event.time, start..end, result)
        });
        self.prefetched = Prefetched { tag: tag.into(), results: results.collect(), records, texts };
    }
}
