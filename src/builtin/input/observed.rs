//! Remembers the backpressure that each tag of a network input has met, for routes that a probe cannot follow.
//!
//! On such a route, only the first batch of a tag shows whether its buffer is full. To refuse new tags would stop those
//! that lead to healthy outputs, and to take them all would overfill the buffer. So their rate is limited instead.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::event::Tag;
use crate::plugin::Pressure;

/// Senders choose the tags, so the maps are bounded. A tag that was forgotten counts as new.
const MAX_TAGS: usize = 16_384;
const LONGEST_REMEMBERED_TAG: usize = 1 << 10;
/// New tags may put this many bytes into full buffers at once, and then `OVERRUN_PER_SECOND`.
const FREE_OVERRUN: usize = 4 << 20;
const OVERRUN_PER_SECOND: f64 = 65_536.0;
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A new tag that waits checks this often whether the buffers have room again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Observed {
    by_tag: HashMap<Tag, Pressure>,
    /// What `by_tag` held when it last filled up. A tag moves back when it is used, so only idle tags are forgotten.
    older: HashMap<Tag, Pressure>,
    /// The full buffers that have taken batches of new tags, and the bytes of those batches.
    overrun: Pressure,
    overrun_bytes: usize,
    next_new_tag_at: Option<Instant>,
}

impl Observed {
    /// `None` for a new tag.
    pub fn of_tag(&mut self, tag: &Tag) -> Option<&mut Pressure> {
        if let Some(pressure) = (!self.older.is_empty()).then(|| self.older.remove(tag)).flatten() {
            *self.insert(tag) = pressure;
        }
        self.by_tag.get_mut(tag)
    }

    fn insert(&mut self, tag: &Tag) -> &mut Pressure {
        if self.by_tag.len() >= MAX_TAGS {
            self.older = std::mem::take(&mut self.by_tag);
        }
        self.by_tag.entry(tag.clone()).or_default()
    }

    /// Records the backpressure that a batch of `bytes` has met.
    pub fn note(&mut self, tag: &Tag, bytes: usize, mut pressure: Pressure, now: Instant) {
        if let Some(known) = self.of_tag(tag) {
            return known.absorb(&mut pressure);
        }
        let mut full = pressure.clone();
        if full.keep_only_full() {
            self.overrun.absorb(&mut full);
            self.overrun_bytes += bytes;
            if self.overrun_bytes > FREE_OVERRUN {
                let delay = Duration::from_secs_f64(bytes as f64 / OVERRUN_PER_SECOND).min(LONGEST_DELAY);
                self.next_new_tag_at = Some(self.next_new_tag_at.map_or(now, |at| at.max(now)) + delay);
            }
        }
        if tag.len() <= LONGEST_REMEMBERED_TAG {
            self.insert(tag).absorb(&mut pressure);
        }
    }

    /// How long a tag has to wait before it asks again. `None` if it may send now.
    pub fn delay_for(&mut self, tag: &Tag, now: Instant) -> Option<Duration> {
        if !self.overrun.keep_only_full() {
            self.overrun_bytes = 0;
            self.next_new_tag_at = None;
        }
        let until = self.next_new_tag_at.filter(|&until| until > now)?;
        self.of_tag(tag).is_none().then(|| (until - now).min(RECHECK_INTERVAL))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;
    use std::task::{Poll, Waker};

    use super::*;
    use crate::plugin::Gate;

    struct IsFull(AtomicBool);

    impl Gate for IsFull {
        fn poll_open(&self, _: &Waker) -> Poll<()> {
            if self.is_full() { Poll::Pending } else { Poll::Ready(()) }
        }

        fn is_full(&self) -> bool {
            self.0.load(Relaxed)
        }
    }

    #[test]
    fn new_tags_overfill_a_buffer_slowly_and_are_never_shut_out() {
        let buffer = Arc::new(IsFull(true.into()));
        let mut full = Pressure::default();
        full.add(buffer.clone());
        let mut observed = Observed::default();
        let start = Instant::now();
        let mut now = start;
        observed.note(&"healthy".into(), 1 << 20, Pressure::default(), now);
        for number in 0..100 {
            let tag = format!("dead.{number}").into();
            while let Some(delay) = observed.delay_for(&tag, now) {
                now += delay;
            }
            observed.note(&tag, 128 << 10, full.clone(), now);
            assert_eq!(observed.delay_for(&"healthy".into(), now), None);
        }
        assert_eq!(now - start, Duration::from_secs(2 * (100 - 33)));
        assert!(observed.delay_for(&"new".into(), now).is_some());
        buffer.0.store(false, Relaxed);
        assert_eq!(observed.delay_for(&"new".into(), now), None);
    }

    #[test]
    fn only_idle_tags_are_forgotten() {
        let mut observed = Observed::default();
        for number in 0..3 * MAX_TAGS {
            for tag in [format!("{number}").into(), "busy".into()] {
                assert_eq!(observed.of_tag(&tag).is_some(), &*tag == "busy" && number > 0);
                observed.note(&tag, 1, Pressure::default(), Instant::now());
            }
        }
        assert!(observed.of_tag(&"0".into()).is_none());
    }
}
