//! Keeps the order of batches that several threads work on at once.
//!
//! All batches of a sequence take the same ordered steps, such as the calls of the filters that keep state. A batch
//! takes its n-th step only after every earlier batch has taken its own, or is finished. Between steps they run freely.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

const FINISHED: usize = usize::MAX;

#[derive(Default)]
pub struct Sequence {
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Default)]
struct Progress {
    /// The number of the oldest batch that is not finished.
    first: usize,
    /// How many steps that batch and each later one has taken.
    steps: VecDeque<usize>,
}

/// One batch's place in a sequence.
#[derive(Clone)]
pub struct SequencePlace {
    sequence: Arc<Sequence>,
    number: usize,
}

/// Finishes its batch when it is dropped, also by a panic.
pub struct SequenceEntry(SequencePlace);

impl SequenceEntry {
    /// The result must not be used after the entry is dropped.
    pub fn place(&self) -> SequencePlace {
        self.0.clone()
    }
}

impl Sequence {
    /// Work on the batches must begin in the order of these calls, or a thread could wait for a batch that has none.
    pub fn add(self: &Arc<Self>) -> SequenceEntry {
        let mut progress = self.progress.lock();
        let number = progress.first + progress.steps.len();
        progress.steps.push_back(0);
        SequenceEntry(SequencePlace { sequence: self.clone(), number })
    }
}

impl SequencePlace {
    pub fn in_order<T>(&self, step: impl FnOnce() -> T) -> T {
        self.wait_until(|own, earlier| earlier > own);
        let result = step();
        self.advance(|steps| steps + 1);
        result
    }

    pub fn wait_for_earlier(&self) {
        self.wait_until(|_, earlier| earlier == FINISHED);
    }

    /// `is_ahead` gets the steps of this batch and of an earlier one.
    fn wait_until(&self, is_ahead: fn(usize, usize) -> bool) {
        let mut progress = self.sequence.progress.lock();
        self.sequence.advanced.wait_while(&mut progress, |Progress { first, steps }| {
            let index = self.number - *first;
            !steps.range(..index).all(|&earlier| is_ahead(steps[index], earlier))
        });
    }

    fn advance(&self, next: fn(usize) -> usize) {
        let Progress { first, steps } = &mut *self.sequence.progress.lock();
        steps[self.number - *first] = next(steps[self.number - *first]);
        while steps.pop_front_if(|steps| *steps == FINISHED).is_some() {
            *first += 1;
        }
        self.sequence.advanced.notify_all();
    }
}

impl Drop for SequenceEntry {
    fn drop(&mut self) {
        self.0.advance(|_| FINISHED);
    }
}
