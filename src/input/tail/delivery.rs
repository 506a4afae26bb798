//! The batches of a stream that are not yet safe, and what follows when one fails.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::generation::Generation;
use super::position::Mark;
use crate::event::{Claim, Outcome};

/// After this many failures a batch is set aside.
const MAX_ATTEMPTS: u32 = 3;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);

/// Where each generation stands, by serial number.
type Marks = Vec<(u64, Mark)>;

#[derive(Default)]
pub struct Delivery {
    /// Oldest first.
    flights: VecDeque<Flight>,
    retry: Option<Retry>,
}

struct Flight {
    /// `None` for lines that gave no event.
    claim: Option<Claim>,
    /// What is safe once this flight and all before it are settled.
    marks: Marks,
}

struct Retry {
    failures: u32,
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
    pub fn add(&mut self, claim: Option<Claim>, generations: &[Generation]) {
        let passed = |generation: &Generation| {
            let pin = generations.iter().find_map(|holder| mark_of(&holder.held.pins, generation));
            (generation.serial, pin.unwrap_or(generation.read))
        };
        let marks = generations.iter().map(passed).collect();
        match self.flights.back_mut() {
            Some(last) if claim.is_none() => last.marks = marks,
            _ => self.flights.push_back(Flight { claim, marks }),
        }
    }

    /// Moves the generations over the unbroken run of settled batches. `waker` is woken when that can go on.
    pub fn collect(&mut self, generations: &mut [Generation], waker: &Waker, now: Duration) -> News {
        let mut news = News::None;
        while let Some(flight) = self.flights.front() {
            match flight.claim.as_ref().map_or(Poll::Ready(Outcome::Settled), |claim| claim.poll(waker)) {
                Poll::Pending => break,
                Poll::Ready(Outcome::Settled) => news = News::Moved,
                Poll::Ready(Outcome::Failed) => {
                    let (failures, fence) = match self.retry.take() {
                        Some(retry) if !is_past(&retry.fence, generations) => (retry.failures + 1, retry.fence),
                        _ => (1, flight.marks.clone()),
                    };
                    let back_off = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(failures - 1)).min(MAX_BACK_OFF);
                    self.retry = Some(Retry { failures, not_before: now + back_off, fence });
                    self.flights.clear();
                    generations.iter_mut().for_each(Generation::rewind);
                    return News::Failed;
                }
            }
            for generation in &mut *generations {
                generation.settled = mark_of(&flight.marks, generation).unwrap_or(generation.settled);
            }
            self.flights.pop_front();
        }
        self.retry.take_if(|retry| news == News::Moved && is_past(&retry.fence, generations));
        news
    }

    /// A batch that is being tried again travels alone, so that its failure repeats no other.
    pub fn awaits_retry(&self) -> bool {
        self.retry.is_some() && !self.flights.is_empty()
    }

    pub fn backs_off_until(&self, now: Duration) -> Option<Duration> {
        self.retry.as_ref().map(|retry| retry.not_before).filter(|&until| until > now)
    }

    /// While a batch has failed too often: the offset up to which a generation's lines are to be set aside.
    pub fn condemned(&self, generation: &Generation) -> Option<u64> {
        let retry = self.retry.as_ref().filter(|retry| retry.failures >= MAX_ATTEMPTS)?;
        Some(mark_of(&retry.fence, generation).map_or(0, |mark| mark.offset))
    }

    /// Ends the setting aside, when nothing is left of the condemned lines.
    pub fn acquit(&mut self) -> bool {
        self.retry.take_if(|retry| retry.failures >= MAX_ATTEMPTS).is_some()
    }
}

fn is_past(fence: &[(u64, Mark)], generations: &[Generation]) -> bool {
    generations
        .iter()
        .all(|generation| mark_of(fence, generation).is_none_or(|end| generation.settled.offset >= end.offset))
}
