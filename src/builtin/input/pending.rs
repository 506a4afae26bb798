//! Tracks the batches that a source has emitted and that are not settled yet, and the back-off for failed ones.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::event::{Claim, Outcome};

/// The number of times that one batch has failed.
#[derive(Clone, Copy, Default)]
pub struct Failures(u32);

impl Failures {
    const LIMIT: u32 = 3;
    const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
    const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

    /// Counts a failure, and returns how long to wait before the next attempt.
    pub fn add(&mut self) -> Duration {
        let back_off = Self::FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(self.0));
        self.0 = self.0.saturating_add(1);
        back_off.min(Self::LONGEST_BACK_OFF)
    }

    /// Whether the batch must become a dead letter, so that it does not block its source forever.
    pub fn are_too_many(self) -> bool {
        self.0 >= Self::LIMIT
    }
}

/// The batches, oldest first, each with its position. The saved position never passes an unsettled batch.
pub struct Pending<Position>(VecDeque<(Position, Option<Claim>)>);

impl<Position> Default for Pending<Position> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Position> Pending<Position> {
    pub fn push(&mut self, position: Position, claim: Claim) {
        self.0.push_back((position, Some(claim)));
    }

    /// Records input that produced no event. Its position can be saved as soon as all earlier batches are settled.
    pub fn push_without_events(&mut self, position: Position) {
        self.0.push_back((position, None));
    }

    pub fn last_mut(&mut self) -> Option<&mut Position> {
        self.0.back_mut().map(|(position, _)| position)
    }

    /// Removes the oldest batch if it is settled. If it has no outcome yet, `waker` is woken when it gets one.
    pub fn pop_settled(&mut self, waker: &Waker) -> Option<Position> {
        let is_settled = |claim: &Claim| claim.poll(waker) == Poll::Ready(Outcome::Settled);
        self.0.pop_front_if(|(_, claim)| claim.as_ref().is_none_or(is_settled)).map(|(position, _)| position)
    }

    /// Removes and returns the oldest batch if it has failed, and discards the others, since the source reads them
    /// again.
    pub fn pop_failed(&mut self) -> Option<Position> {
        let has_failed = |claim: &Claim| claim.outcome() == Some(Outcome::Failed);
        let (position, _) = self.0.pop_front_if(|(_, claim)| claim.as_ref().is_some_and(has_failed))?;
        self.0.clear();
        Some(position)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The positions of the batches that have no outcome yet.
    #[cfg(feature = "kafka")]
    pub fn open(&self) -> impl Iterator<Item = &Position> {
        let is_open = |claim: &Claim| claim.outcome().is_none();
        self.0.iter().filter(move |(_, claim)| claim.as_ref().is_some_and(is_open)).map(|(position, _)| position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Guarantee, Receipt};

    #[test]
    fn batches_end_in_their_order_and_a_failure_takes_the_later_ones_along() {
        let mut pending = Pending::default();
        let [first, second, third] = [1, 2, 3].map(|position| {
            let (receipt, claim) = Receipt::issue(Guarantee::Durable);
            pending.push(position, claim);
            receipt
        });
        drop(second);
        third.settle();
        assert_eq!((pending.pop_settled(Waker::noop()), pending.pop_failed()), (None, None));
        first.settle();
        assert_eq!([(); 2].map(|()| pending.pop_settled(Waker::noop())), [Some(1), None]);
        assert_eq!((pending.pop_failed(), pending.is_empty()), (Some(2), true));
    }

    #[test]
    fn the_back_off_doubles_up_to_half_a_minute() {
        let mut failures = Failures::default();
        let waits = Vec::from_iter((0..40).map(|_| failures.add().as_secs_f64()));
        assert_eq!((&waits[..7], waits[39]), (&[0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0][..], 30.0));
    }
}
