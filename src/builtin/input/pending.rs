//! The batches that a source has handed on and that are not safe yet, and the rule for trying one again.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::event::{Claim, Outcome};

/// Failures of one batch.
#[derive(Clone, Copy, Default)]
pub struct Failures(u32);

impl Failures {
    const TO_SET_ASIDE: u32 = 3;
    const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
    const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

    /// Counts one more, and returns how long to wait before the next attempt.
    pub fn add(&mut self) -> Duration {
        let back_off = Self::FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(self.0));
        self.0 = self.0.saturating_add(1);
        back_off.min(Self::LONGEST_BACK_OFF)
    }

    /// The batch is to be set aside, or it would hold up its source for ever.
    pub fn are_too_many(self) -> bool {
        self.0 >= Self::TO_SET_ASIDE
    }
}

/// Oldest first, each with its place in the source. A position may move only over an unbroken run of settled ones.
pub struct Pending<Place>(VecDeque<(Place, Option<Claim>)>);

impl<Place> Default for Pending<Place> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Place> Pending<Place> {
    pub fn push(&mut self, place: Place, claim: Claim) {
        self.0.push_back((place, Some(claim)));
    }

    /// For input that gave no event, and so is safe as soon as all before it is.
    pub fn pass_over(&mut self, place: Place) {
        match self.0.back_mut() {
            Some((last, _)) => *last = place,
            None => self.0.push_back((place, None)),
        }
    }

    pub fn last_mut(&mut self) -> Option<&mut Place> {
        self.0.back_mut().map(|(place, _)| place)
    }

    /// Takes the oldest batch if it is safe. If it has not ended, `waker` is woken when it does.
    pub fn pop_settled(&mut self, waker: &Waker) -> Option<Place> {
        let is_settled = |claim: &Claim| claim.poll(waker) == Poll::Ready(Outcome::Settled);
        self.0.pop_front_if(|(_, claim)| claim.as_ref().is_none_or(is_settled)).map(|(place, _)| place)
    }

    /// Takes the oldest batch if it has failed, and forgets the others, since the source reads them again.
    pub fn pop_failed(&mut self) -> Option<Place> {
        let has_failed = |claim: &Claim| claim.outcome() == Some(Outcome::Failed);
        let (place, _) = self.0.pop_front_if(|(_, claim)| claim.as_ref().is_some_and(has_failed))?;
        self.0.clear();
        Some(place)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The places of the batches that have not ended.
    #[cfg(feature = "kafka")]
    pub fn open(&self) -> impl Iterator<Item = &Place> {
        let is_open = |claim: &Claim| claim.outcome().is_none();
        self.0.iter().filter(move |(_, claim)| claim.as_ref().is_some_and(is_open)).map(|(place, _)| place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Guarantee, Receipt};

    #[test]
    fn batches_end_in_their_order_and_a_failure_takes_the_later_ones_along() {
        let mut pending = Pending::default();
        let [first, second, third] = [1, 2, 3].map(|place| {
            let (receipt, claim) = Receipt::issue(Guarantee::Durable);
            pending.push(place, claim);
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
