//! Gives a parser in another process a whole batch of texts for each trip.

use std::collections::VecDeque;

use super::{BadInput, BadInputKind, ParseError, Parsed, Parser};
use crate::event::Text;

impl dyn Parser + '_ {
    /// Calls `prefetch` if the parser wants that. Otherwise `texts` is not advanced.
    #[inline]
    pub(crate) fn announce(&mut self, texts: impl Iterator<Item: AsRef<[u8]>>) {
        if self.wants_prefetch() {
            with_texts(texts, |texts| self.prefetch(texts));
        }
    }

    /// As `announce`, for `prefetch_starts`.
    #[inline]
    pub(crate) fn announce_starts(&mut self, lines: impl Iterator<Item: AsRef<[u8]>>) {
        if self.wants_prefetch() {
            with_texts(lines, |lines| self.prefetch_starts(lines));
        }
    }
}

fn with_texts(texts: impl Iterator<Item: AsRef<[u8]>>, take: impl FnOnce(&[Text<'_>])) {
    let texts = Vec::from_iter(texts);
    if !texts.is_empty() {
        take(&Vec::from_iter(texts.iter().map(|text| Text::new(text.as_ref()))));
    }
}

/// Postpones parsing to the end of a batch, for a source that finds its texts one at a time. Events and dead letters
/// come in the same order as if each text had been parsed at once.
#[derive(Default)]
pub(crate) struct ParseQueue(VecDeque<Queued>);

enum Queued {
    Text(Vec<u8>),
    /// What the source has found unusable between two texts.
    BadInput(BadInput),
}

impl ParseQueue {
    pub fn push(&mut self, text: &[u8], out: &mut Parsed) {
        self.take_bad_input(out);
        self.0.push_back(Queued::Text(text.to_vec()));
    }

    /// Parses the texts in one trip. If the parser panics, those that it has not parsed stay in the queue.
    pub fn parse(&mut self, parser: &mut dyn Parser, keeps_unmatched: bool, out: &mut Parsed) {
        self.parse_until(|_| false, parser, keeps_unmatched, out);
    }

    /// As `parse`, for a source that cannot read its texts again. If the parser is not available, they stay in the queue.
    pub fn parse_if_available(&mut self, parser: &mut dyn Parser, out: &mut Parsed) {
        self.parse_until(|error| matches!(error, ParseError::Interrupted { may_retry: true, .. }), parser, false, out);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn parse_until(
        &mut self,
        stops: fn(&ParseError) -> bool,
        parser: &mut dyn Parser,
        keeps_unmatched: bool,
        out: &mut Parsed,
    ) {
        self.take_bad_input(out);
        parser.announce(self.0.iter().filter_map(|queued| match queued {
            Queued::Text(text) => Some(text),
            Queued::BadInput(_) => None,
        }));
        while let Some(queued) = self.0.front_mut() {
            match queued {
                Queued::BadInput(bad_input) => out.bad_input.append(bad_input),
                Queued::Text(text) => {
                    let text = Text::new(text);
                    match parser.parse(text, out) {
                        Ok(()) => {}
                        Err(error) if stops(&error) => return,
                        Err(error) => out.unmatched(text, &error, keeps_unmatched),
                    }
                }
            }
            self.0.pop_front();
        }
    }

    /// Turns what is still queued into dead letters.
    pub fn give_up(self, reason: &str, out: &mut Parsed) {
        for queued in self.0 {
            match queued {
                Queued::BadInput(mut bad_input) => out.bad_input.append(&mut bad_input),
                Queued::Text(text) => out.bad_input.add(BadInputKind::Unparsed, out.now, &text, reason),
            }
        }
    }

    fn take_bad_input(&mut self, out: &mut Parsed) {
        if !out.bad_input.is_empty() {
            self.0.push_back(Queued::BadInput(std::mem::take(&mut out.bad_input)));
        }
    }
}
