//! Counts the occurrences of a warning, and decides when it is logged again.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

static SHOWS_ALL: AtomicBool = AtomicBool::new(false);

/// Turns the rate limit off, for `tailfwd try`.
pub fn show_all_warnings() {
    SHOWS_ALL.store(true, Ordering::Relaxed);
}

const QUIET_PERIOD: Duration = Duration::from_secs(60);
/// Causes come from outside (paths, tags, peers), so causes beyond this limit share one count.
const MAX_CAUSES: usize = 256;

/// The occurrences of one warning, by cause.
#[derive(Default)]
pub struct Tally(Mutex<HashMap<u64, Occurrences>>);

struct Occurrences {
    total: u64,
    quiet_until: Instant,
}

impl Tally {
    /// Returns the cause's total if it is time to report it.
    pub fn count(&self, cause: &impl Hash, occurrences: u64, now: Instant) -> Option<u64> {
        let mut causes = self.0.lock();
        let mut key = causes.hasher().hash_one(cause);
        if causes.len() >= MAX_CAUSES && !causes.contains_key(&key) {
            causes.retain(|_, count| now < count.quiet_until);
            key = if causes.len() < MAX_CAUSES { key } else { 0 };
        }
        let count = causes.entry(key).or_insert(Occurrences { total: 0, quiet_until: now });
        count.total += occurrences;
        (now >= count.quiet_until || SHOWS_ALL.load(Ordering::Relaxed)).then(|| {
            count.quiet_until = now + QUIET_PERIOD;
            count.total
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_reported_once_in_a_period_with_its_total() {
        let (tally, start) = (Tally::default(), Instant::now());
        assert_eq!(tally.count(&"a", 1, start), Some(1));
        assert_eq!(tally.count(&"a", 5, start + QUIET_PERIOD / 2), None);
        assert_eq!(tally.count(&"b", 1, start + QUIET_PERIOD / 2), Some(1));
        assert_eq!(tally.count(&"a", 1, start + QUIET_PERIOD), Some(7));
    }

    #[test]
    fn endless_causes_give_a_bounded_number_of_reports() {
        let (tally, now) = (Tally::default(), Instant::now());
        assert_eq!((0..10_000).filter_map(|cause| tally.count(&cause, 1, now)).count(), MAX_CAUSES + 1);
    }
}
