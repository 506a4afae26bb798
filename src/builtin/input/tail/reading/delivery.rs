//! The batches of a stream that are not yet safe, and what follows when one fails.

use std::task::Waker;
use std::time::Duration;

use crate::builtin::input::pending::{Failures, Pending};
use crate::builtin::input::tail::lineage::generation::Generation;
use crate::builtin::input::tail::positions::position::Mark;
use crate::event::Claim;

/// Where the generations stand that a batch has moved, by serial number.
type Marks = Vec<(u64, Mark)>;

#[derive(Default)]
pub struct Delivery {
    /// Each with what is safe once it and all before it are settled.
    pending: Pending<Marks>,
    retry: Option<Retry>,
}

struct Retry {
    failures: Failures,
    not_before: Duration,
    /// Where the batch ended that failed first.
    fence: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum News {
    None,
    Moved,
    /// The generations have gone back to what is safe.
    Failed,
}

fn mark_of(marks: &[(u64, Mark)], generation: &Generation) -> Option<Mark> {
    marks.iter().find(|(serial, _)| *serial == generation.serial).map(|(_, mark)| *mark)
}

impl Delivery {
    /// Notes that all that was read from the generations, and is not held, is on its way.
    pub fn add(&mut self, claim: Option<Claim>, generations: &mut [Generation]) {
        let pins = Vec::from_iter(generations.iter().flat_map(|holder| holder.held.pins.iter().copied()));
        let mut marks = Marks::new();
        for generation in generations {
            let passed = mark_of(&pins, generation).unwrap_or(generation.read);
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
            (None, None) => self.pending.pass_over(marks),
        }
    }

    /// Moves the generations over the unbroken run of settled batches. `waker` is woken when that can go on.
    pub fn collect(&mut self, generations: &mut [Generation], waker: &Waker, now: Duration) -> News {
        let mut news = News::None;
        while let Some(marks) = self.pending.pop_settled(waker) {
            for generation in &mut *generations {
                generation.settled = mark_of(&marks, generation).unwrap_or(generation.settled);
            }
            news = News::Moved;
        }
        if let Some(marks) = self.pending.pop_failed() {
            let earlier = self.retry.take().filter(|retry| !is_past(&retry.fence, generations));
            let (mut failures, fence) =
                earlier.map_or((Failures::default(), marks), |retry| (retry.failures, retry.fence));
            let not_before = now + failures.add();
            self.retry = Some(Retry { failures, not_before, fence });
            generations.iter_mut().for_each(Generation::rewind);
            return News::Failed;
        }
        self.retry.take_if(|retry| news == News::Moved && is_past(&retry.fence, generations));
        news
    }

    /// A batch that is being tried again travels alone, so that its failure repeats no other.
    pub fn awaits_retry(&self) -> bool {
        self.retry.is_some() && !self.pending.is_empty()
    }

    pub fn backs_off_until(&self, now: Duration) -> Option<Duration> {
        self.retry.as_ref().map(|retry| retry.not_before).filter(|&until| until > now)
    }

    /// While a batch has failed too often: the offset up to which a generation's lines are to be set aside.
    pub fn condemned(&self, generation: &Generation) -> Option<u64> {
        let retry = self.retry.as_ref().filter(|retry| retry.failures.are_too_many())?;
        Some(mark_of(&retry.fence, generation).map_or(0, |mark| mark.offset))
    }

    /// Ends the setting aside, when nothing is left of the condemned lines.
    pub fn acquit(&mut self) -> bool {
        self.retry.take_if(|retry| retry.failures.are_too_many()).is_some()
    }
}

fn is_past(fence: &[(u64, Mark)], generations: &[Generation]) -> bool {
    generations
        .iter()
        .all(|generation| mark_of(fence, generation).is_none_or(|end| generation.settled.offset >= end.offset))
}
