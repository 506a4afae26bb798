//! Learns whether the work on a route is so quick that it may stay on the runtime's own threads.
//!
//! Moving the runtime's tasks to another thread costs more than filtering a small message. But nothing says beforehand
//! how slow a plugin is, so work counts as slow until many runs have shown otherwise.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Larger work is never quick.
const MAX_BYTES: usize = 512 << 10;
const QUICK_RUN: Duration = Duration::from_micros(100);
const QUICK_BYTE: Duration = Duration::from_nanos(10);
/// However large the work, the runtime's other tasks should not wait longer than this.
const LONGEST_QUICK_RUN: Duration = Duration::from_micros(2700);
/// A quick run adds a point. A slow one takes off `SLOW_RUN_PENALTY`, and as much again for each millisecond.
const TRUSTED_SCORE: u32 = 50;
const SLOW_RUN_PENALTY: u32 = 5;

#[derive(Default)]
pub struct Pace(AtomicU32);

impl Pace {
    pub fn is_quick(&self, bytes: usize) -> bool {
        bytes <= MAX_BYTES && self.0.load(Relaxed) >= TRUSTED_SCORE
    }

    pub fn note_run(&self, bytes: usize, took: Duration) {
        if bytes > MAX_BYTES {
            return;
        }
        let score = self.0.load(Relaxed);
        let penalty = SLOW_RUN_PENALTY * (1 + took.as_millis().min(TRUSTED_SCORE.into()) as u32);
        let is_quick = took <= LONGEST_QUICK_RUN.min(QUICK_RUN + QUICK_BYTE * bytes as u32);
        self.0
            .store(if is_quick { (score + 1).min(2 * TRUSTED_SCORE) } else { score.saturating_sub(penalty) }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_takes_many_quick_runs_outlasts_a_short_interruption_and_ends_with_one_long_run() {
        let pace = Pace::default();
        let run = |times, micros| (0..times).for_each(|_| pace.note_run(1000, Duration::from_micros(micros)));
        run(1000, 500);
        run(49, 20);
        assert!(!pace.is_quick(1000));
        run(100, 20);
        run(1, 3000);
        assert!(pace.is_quick(1000) && !pace.is_quick(1 << 20));
        run(1, 20_000);
        assert!(!pace.is_quick(1000));
    }
}
