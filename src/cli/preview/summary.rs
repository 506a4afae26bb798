//! Counts what becomes of a sample, and decides whether any of it has parsed.

use std::sync::Arc;

use parking_lot::Mutex;

use super::outputs::Outputs;
use crate::cli::console::{Failure, counted, say};
use crate::event::{Entries, Raw, Text};
use crate::metrics::dead_letters::DeadLetterReason;
use crate::metrics::{Count, Counters, Meter};
use crate::pipeline::watch::{Step, Watcher};

pub struct Summary {
    outputs: Arc<Outputs>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    lines: usize,
    blank_lines: usize,
    parsed: usize,
    unparsed: usize,
    unmatched: usize,
    rejected: usize,
    /// Each filter's id, title and counters. They are read at the end, when it has released the events that it held.
    filters: Vec<(String, String, Counters)>,
    /// Each output's id, title and number of events.
    outputs: Vec<(String, String, usize)>,
}

impl Summary {
    pub fn new(outputs: Arc<Outputs>) -> Self {
        Self { outputs, counts: Mutex::default() }
    }

    /// Returns the line's number.
    pub fn count_line(&self, line: &[u8]) -> usize {
        let mut counts = self.counts.lock();
        counts.lines += 1;
        counts.blank_lines += usize::from(Text::new(line).is_blank());
        counts.lines
    }

    pub fn print(&self) {
        let counts = self.counts.lock();
        let row = |title: &str, value: &str| say(&format!("{title:20}{value}"));
        let blank = if counts.blank_lines > 0 { format!(" ({} blank)", counts.blank_lines) } else { String::new() };
        let drops = counts.filters.iter().map(|(_, title, counters)| {
            let left = counters.get(Count::Passed) + counters.get(Count::Rejected);
            (counters.get(Count::Received).saturating_sub(left), title)
        });
        let drops = Vec::from_iter(drops.filter(|(count, _)| *count > 0));
        say("");
        row("lines", &format!("{}{blank}", counts.lines));
        row("parsed", &counted(counts.parsed, "event"));
        row("not parsed", &counts.unparsed.to_string());
        row("dropped by filters", &drops.iter().map(|(count, _)| count).sum::<u64>().to_string());
        drops.iter().for_each(|(count, title)| row("", &format!("{count} by {title}")));
        if counts.rejected > 0 {
            row("rejected", &counts.rejected.to_string());
        }
        row("without a match", &counts.unmatched.to_string());
        let mut outputs =
            counts.outputs.iter().map(|(_, title, count)| format!("{} to {title}", counted(*count, "event")));
        row("outputs", &outputs.next().unwrap_or("none gets an event".into()));
        outputs.for_each(|output| row("", &output));
    }

    pub fn verdict(&self) -> Result<(), Failure> {
        match *self.counts.lock() {
            Counts { lines: 0, .. } => Err("the sample has no lines".into()),
            Counts { lines, blank_lines, .. } if lines == blank_lines => Err("the sample has only blank lines".into()),
            Counts { parsed: 0, .. } => Err("no line parsed".into()),
            _ => Ok(()),
        }
    }
}

impl Counts {
    /// A source may pass on the text that did not parse, as an event that starts with `unmatched_line`.
    fn add_read(&mut self, entries: &Entries) {
        for event in entries.iter() {
            let first = event.record.fields().next();
            let unmatched = first.filter(|(key, _)| key.as_text() == Some(b"unmatched_line")).map(|(_, text)| text);
            match unmatched.and_then(Raw::as_text) {
                Some(text) => self.unparsed += usize::from(!Text::new(text).is_blank()),
                None => self.parsed += 1,
            }
        }
    }
}

impl Watcher for Summary {
    fn see(&self, plugin: &Meter, _: &str, step: Step<'_>) {
        let about = plugin.about.lock().clone();
        let mut counts = self.counts.lock();
        match step {
            Step::Read(entries) => counts.add_read(entries),
            Step::Filtered(_) if counts.filters.iter().all(|(id, ..)| *id != about.id) => {
                counts.filters.push((about.id.clone(), about.title(), plugin.counters.clone()));
            }
            Step::Taken { entries, .. } if self.outputs.get(&about).is_some() => {
                match counts.outputs.iter_mut().find(|(id, ..)| *id == about.id) {
                    Some((.., count)) => *count += entries.count(),
                    None => counts.outputs.push((about.id.clone(), about.title(), entries.count())),
                }
            }
            Step::DeadLetters { entries, reason } => match reason {
                DeadLetterReason::Unmatched => counts.unmatched += entries.count(),
                DeadLetterReason::Unparsed | DeadLetterReason::TooLong | DeadLetterReason::Invalid => {
                    counts.unparsed += entries.count();
                }
                _ => counts.rejected += entries.count(),
            },
            _ => {}
        }
    }
}
