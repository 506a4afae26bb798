//! `<worker>` sections. There is one process, but a source inside one still sees only the rules that Fluentd's worker
//! of that number would have.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use crate::event::{Batch, Tag};
use crate::plugin::{Emitter, Pressure, RouteProbe, Sink};

/// The workers that a section belongs to. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workers(Option<RangeInclusive<u32>>);

impl Workers {
    /// Reads `N` or `N-M`.
    pub fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!range.is_empty()).then_some(Self(Some(range)))
    }

    /// The worker that a plugin in this section runs as.
    pub fn first(&self) -> Option<u32> {
        self.0.as_ref().map(|range| *range.start())
    }

    /// Their numbers, where Fluentd runs `count` workers.
    pub fn numbers(&self, count: u32) -> Range<u32> {
        self.0.as_ref().map_or(0..count, |range| *range.start()..count.min(range.end().saturating_add(1)))
    }

    pub fn include(&self, worker: Option<u32>) -> bool {
        self.0.as_ref().zip(worker).is_none_or(|(range, worker)| range.contains(&worker))
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.include(other.first()) || other.include(self.first())
    }

    /// An emitter whose batches belong to the first of these workers.
    pub fn mark(&self, emitter: Emitter) -> Emitter {
        match self.first() {
            Some(worker) => Arc::new(WorkerEmitter(worker, emitter)),
            None => emitter,
        }
    }
}

struct WorkerEmitter(u32, Emitter);

impl Sink for WorkerEmitter {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let outer = pressure.route.worker.replace(self.0);
        self.1.take(batch, pressure);
        pressure.route.worker = outer;
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        let outer = route.pressure.route.worker.replace(self.0);
        self.1.probe(tag, route);
        route.pressure.route.worker = outer;
    }
}
