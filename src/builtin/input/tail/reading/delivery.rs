//! Tracks the batches of a stream until they are settled, and decides what happens when one fails.

use std::task::Waker;
use std::time::Duration;

use crate::builtin::input::pending::{Failures, Pending};
use crate::builtin::input::tail::lineage::Generation;
use crate::builtin::input::tail::positions::Mark;
use crate::event::Claim;

/// The end of a batch in each generation that it has lines from, by serial number.
type Marks = Vec<(u64, Mark)>;

#[derive(Default)]
pub struct Delivery {
    /// Each batch has the marks that can be saved once it and all earlier batches are settled.
    pending: Pending<Marks>,
    retry: Option<Retry>,
}

struct Retry {
    failures: Failures,
    not_before: Duration,
    /// The end of the batch that failed first.
    failed_end: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeliveryChange {
    None,
    Moved,
    /// A batch has failed, and the generations were rewound to their settled positions.
    Failed,
}

fn mark_of(marks: &[(u64, Mark)], generation: &Generation) -> Option<Mark> {
    marks.iter().find(|(serial, _)| *serial == generation.serial).map(|(_, mark)| *mark)
}

impl Delivery {
    /// Records a batch with all lines that were read, except partial records. `claim` is `None` if the lines produced
    /// no event.
    pub fn add(&mut self, claim: Option<Claim>, generations: &mut [Generation]) {
        let starts = Vec::from_iter(generations.iter().flat_map(|holder| holder.partial.starts.iter().copied()));
        let mut marks = Marks::new();
        for generation in generations {
            let passed = mark_of(&starts, generation).unwrap_or(generation.read);
            if std::mem::replace(&mut generation.sent, passed) != passed {
                marks.push((generation.serial, passed));
            }
        }
        match (claim, self.pending.last_mut()) {
            (Some(claim), _) => self.pending.push(marks, claim),
            (None, Some(last)) => {
                last.retain(|(serial, _)| marks.iter().all(|(moved, _)| moved != serial));
                last.extend(marks);
            }
            (None, None) => self.pending.push_without_events(marks),
        }
    }

    /// Moves the settled positions past the oldest batches that are settled. `waker` is woken when the next batch has
    /// its outcome.
    pub fn collect(&mut self, generations: &mut [Generation], waker: &Waker, now: Duration) -> DeliveryChange {
        let mut change = DeliveryChange::None;
        while let Some(marks) = self.pending.pop_settled(waker) {
            for generation in &mut *generations {
                generation.settled = mark_of(&marks, generation).unwrap_or(generation.settled);
            }
            change = DeliveryChange::Moved;
        }
        if let Some(marks) = self.pending.pop_failed() {
            let earlier = self.retry.take().filter(|retry| !is_past(&retry.failed_end, generations));
            let mut retry =
                earlier.unwrap_or(Retry { failures: Failures::default(), not_before: now, failed_end: marks });
            retry.not_before = now + retry.failures.add();
            self.retry = Some(retry);
            generations.iter_mut().for_each(Generation::rewind);
            return DeliveryChange::Failed;
        }
        self.retry.take_if(|retry| change == DeliveryChange::Moved && is_past(&retry.failed_end, generations));
        change
    }

    /// Whether a retried batch is pending. No other is sent meanwhile, so that a second failure causes no duplicates.
    pub fn awaits_retry(&self) -> bool {
        self.retry.is_some() && !self.pending.is_empty()
    }

    pub fn backs_off_until(&self, now: Duration) -> Option<Duration> {
        self.retry.as_ref().map(|retry| retry.not_before).filter(|&until| until > now)
    }

    /// If a batch has failed too often: the offset up to which the generation's lines become dead letters.
    pub fn dead_letter_end(&self, generation: &Generation) -> Option<u64> {
        let retry = self.retry.as_ref().filter(|retry| retry.failures.are_too_many())?;
        Some(mark_of(&retry.failed_end, generation).map_or(0, |mark| mark.offset))
    }

    /// Resumes normal reading after a batch that failed too often has become dead letters. Returns whether there was
    /// such a batch.
    pub fn end_dead_lettering(&mut self) -> bool {
        self.retry.take_if(|retry| retry.failures.are_too_many()).is_some()
    }
}

fn is_past(failed_end: &[(u64, Mark)], generations: &[Generation]) -> bool {
    generations
        .iter()
        .all(|generation| mark_of(failed_end, generation).is_none_or(|end| generation.settled.offset >= end.offset))
}
