//! A parser and a formatter that act as if they ran in another process. Each result has the number of the trip that
//! made it, and both panic if a call is not the one that was announced.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{Rig, to_json};
use crate::config;
use crate::event::{Event, Text, encode};
use crate::plugin::{Formatter, Framing, ParseError, Parsed, Parser, Plugin, Setup};

pub const REMOTE_PARSE: &str = "<parse>\n@type remote\n</parse>";

impl Rig {
    /// Also with the parser and the formatter `remote`.
    pub(crate) fn with_remote() -> Self {
        Self::with(|plugins| {
            plugins.add::<RemoteParser>();
            plugins.add::<RemoteFormatter>();
        })
    }
}

#[derive(Default)]
struct Trips<T> {
    count: usize,
    announced: VecDeque<T>,
}

impl<T: PartialEq + std::fmt::Debug> Trips<T> {
    fn announce(&mut self, calls: impl Iterator<Item = T>) {
        assert!(self.announced.is_empty(), "calls were announced and not made: {:?}", self.announced);
        self.announced.extend(calls);
        assert!(!self.announced.is_empty(), "a trip carries nothing");
        self.count += 1;
    }

    /// Returns the number of the call's trip.
    fn call(&mut self, call: T) -> usize {
        match self.announced.pop_front() {
            Some(announced) => assert_eq!(announced, call),
            None => self.count += 1,
        }
        self.count
    }
}

/// Gives `{"message": "TRIP TEXT"}`. It refuses a text that has `bad`, panics at `crash`, and after `Restart` is not
/// ready for three polls.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RemoteParser {
    /// A record starts at a capital letter.
    multiline: bool,
    /// A record ends with a dot.
    until_dot: bool,
    /// The number of a trip for which the parser is not available.
    failing_trip: usize,
    #[serde(skip)]
    starts_failure: Option<ParseError>,
    /// The name of each method with its text.
    #[serde(skip)]
    trips: Trips<(&'static str, Vec<u8>)>,
    #[serde(skip)]
    polls_until_ready: usize,
}

impl Plugin for RemoteParser {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "remote";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(self))
    }
}

impl RemoteParser {
    fn announce(&mut self, method: &'static str, texts: &[Text<'_>]) {
        assert_eq!(self.polls_until_ready, 0);
        self.trips.announce(texts.iter().map(|text| (method, text.bytes().to_vec())));
    }

    fn call(&mut self, method: &'static str, text: Text<'_>) -> usize {
        assert!(self.polls_until_ready == 0 || !self.trips.announced.is_empty());
        self.trips.call((method, text.bytes().to_vec()))
    }
}

fn unavailable() -> ParseError {
    ParseError::Interrupted { reason: "the parser does not run".into(), may_retry: true }
}

impl Parser for RemoteParser {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let trip = self.call("parse", text);
        if trip == self.failing_trip {
            self.trips.announced.clear();
            return Err(unavailable());
        }
        let text = String::from_utf8_lossy(text.bytes());
        assert_ne!(text, "crash");
        if text.contains("bad") || (self.until_dot && !text.trim_end().ends_with('.')) {
            return Err(ParseError::NoMatch);
        } else if text == "Restart" {
            self.polls_until_ready = 3;
        }
        out.entries.push(out.now, |record| {
            encode::map_header(record, 1);
            encode::str(record, "message");
            encode::str(record, &format!("{trip} {text}"));
        });
        Ok(())
    }

    fn is_ready(&mut self) -> bool {
        self.starts_failure = None;
        let polls = self.polls_until_ready;
        self.polls_until_ready = polls.saturating_sub(1);
        polls == 0
    }

    fn framing(&self) -> Framing {
        match (self.multiline, self.until_dot) {
            (true, _) => Framing::FirstLine,
            (_, true) => Framing::UntilParsed,
            _ => Framing::Line,
        }
    }

    fn starts_record(&mut self, line: Text<'_>) -> bool {
        if self.call("starts_record", line) == self.failing_trip {
            self.starts_failure = Some(unavailable());
        }
        self.starts_failure.is_some() || line.bytes()[0].is_ascii_uppercase()
    }

    fn starts_failure(&self) -> Option<ParseError> {
        self.starts_failure.clone()
    }

    fn wants_prefetch(&self) -> bool {
        true
    }

    fn prefetch(&mut self, texts: &[Text<'_>]) {
        self.announce("parse", texts);
    }

    fn prefetch_starts(&mut self, lines: &[Text<'_>]) {
        self.announce("starts_record", lines);
        if self.trips.count == self.failing_trip {
            self.starts_failure = Some(unavailable());
        }
        if self.starts_failure.is_some() {
            self.trips.announced.clear();
        }
    }
}

/// Writes `TRIP TAG RECORD;`.
#[derive(Deserialize, JsonSchema)]
struct RemoteFormatter {
    #[serde(skip)]
    trips: Trips<(String, Json)>,
}

impl Plugin for RemoteFormatter {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "remote";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(self))
    }
}

impl Formatter for RemoteFormatter {
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let record = to_json(event.record);
        let trip = self.trips.call((tag.into(), record.clone()));
        out.extend_from_slice(format!("{trip} {tag} {record};").as_bytes());
        Ok(())
    }

    fn wants_prefetch(&self) -> bool {
        true
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        self.trips.announce(events.iter().map(|event| (tag.into(), to_json(event.record))));
    }
}

/// The field `message` of each record.
pub fn messages(records: &[Json]) -> Vec<&str> {
    records.iter().map(|record| record["message"].as_str().unwrap()).collect()
}
