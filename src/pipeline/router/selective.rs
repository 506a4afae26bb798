//! A filter that sees only the events which its `message_matcher` selects.

use std::time::Duration;

use crate::config::matcher::MessageMatcher;
use crate::event::{Entries, Tag};
use crate::plugin::{Filter, Filtered};

pub struct Selective {
    pub matcher: MessageMatcher,
    pub inner: Box<dyn Filter>,
}

impl Filter for Selective {
    /// The filter is called for each unbroken run of its events, so that all keep their order.
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        let mut run = Entries::default();
        for event in entries.iter() {
            match self.matcher.matches(tag, event) {
                Ok(true) => run.push_event(event),
                Ok(false) => {
                    if !run.is_empty() {
                        self.inner.filter(tag, &run, out);
                        run.clear();
                    }
                    out.entries.push_event(event);
                }
                Err(error) => out.reject(event, error),
            }
        }
        if !run.is_empty() {
            self.inner.filter(tag, &run, out);
        }
    }

    fn period(&self) -> Option<Duration> {
        self.inner.period()
    }

    fn tick(&mut self, out: &mut Filtered) {
        self.inner.tick(out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.inner.finish(out);
    }

    fn fork(&self) -> Option<Box<dyn Filter>> {
        Some(Box::new(Self { inner: self.inner.fork()?, matcher: self.matcher.clone() }))
    }
}
