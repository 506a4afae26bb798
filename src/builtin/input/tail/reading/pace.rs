//! Decides when each stream is visited next.
//!
//! Being told of a write costs more than a poll, so a file that is written to faster than it would be polled is
//! *busy*: polled, and not watched. A quiet file is watched, and polled only for what a watch misses. Every interval
//! grows with the number of files that share it, and ends on a grid, so that one wake-up serves them all.

use std::time::Duration;

/// Leaves most of the user's inotify watches to others.
const MAX_WATCHES: usize = 4096;
/// With more arrivals in quiet files each second, it is cheaper to poll any file that has two.
const STORM: u32 = 100;
const SECOND: Duration = Duration::from_secs(1);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The pace of one stream.
#[derive(Default)]
pub struct Pace {
    is_busy: bool,
    fed_at: Option<Duration>,
    /// The last visit found no new bytes.
    is_silent: bool,
    checked_at: Duration,
}

#[derive(Default)]
pub struct Pacer {
    pub streams: usize,
    pub watches: usize,
    busy: usize,
    arrivals: u32,
    counted_since: Duration,
}

impl Pace {
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether to look at the path too, and not just read the open file. A silent file may have been rotated.
    pub fn takes_check(&mut self, is_doubtful: bool, now: Duration) -> bool {
        let pause = if self.is_silent { millis(100) } else { 3 * SECOND };
        let takes_check = is_doubtful || !self.is_busy || now >= self.checked_at + pause;
        if takes_check {
            self.checked_at = now;
        }
        takes_check
    }
}

impl Pacer {
    /// Takes note of a visit, and of whether it found new bytes.
    pub fn observe(&mut self, pace: &mut Pace, was_fed: bool, now: Duration) {
        if now >= self.counted_since + SECOND {
            (self.arrivals, self.counted_since) = (0, now);
        }
        self.arrivals += u32::from(was_fed && !pace.is_busy);
        let patience = match pace.is_busy {
            true => 8 * self.busy_interval(),
            false if self.arrivals > STORM => SECOND,
            false => millis(25),
        };
        let is_busy = (was_fed || pace.is_busy) && pace.fed_at.is_some_and(|fed_at| now <= fed_at + patience);
        self.set_busy(pace, is_busy || (was_fed && pace.is_busy));
        pace.is_silent = !was_fed;
        if was_fed {
            pace.fed_at = Some(now);
        }
    }

    pub fn set_busy(&mut self, pace: &mut Pace, is_busy: bool) {
        self.busy = self.busy + usize::from(is_busy) - usize::from(pace.is_busy);
        pace.is_busy = is_busy;
    }

    pub fn may_watch(&self) -> bool {
        self.watches < MAX_WATCHES
    }

    pub fn busy_interval(&self) -> Duration {
        self.interval(self.busy, 4000, millis(10), millis(640))
    }

    /// For a stream with a rotation under way.
    pub fn rotating_interval(&self) -> Duration {
        self.interval(self.streams, 250, millis(40), millis(1280))
    }

    pub fn unwatched_interval(&self) -> Duration {
        self.interval(self.streams, 2000, millis(160), millis(5120))
    }

    pub fn watched_interval(&self) -> Duration {
        self.interval(self.streams, 20_000, SECOND, 32 * SECOND)
    }

    /// Intervals are `shortest` times a power of two, so that their grids meet.
    fn interval(&self, files: usize, micros_each: u64, shortest: Duration, longest: Duration) -> Duration {
        let steps = (files as u64 * micros_each).div_ceil(shortest.as_micros() as u64).min(1 << 16);
        (shortest * steps.next_power_of_two() as u32).min(longest)
    }
}

/// The first multiple of `interval` after `now`.
pub fn next_on_grid(now: Duration, interval: Duration) -> Duration {
    let step = interval.as_micros() as u64;
    Duration::from_micros((now.as_micros() as u64 / step + 1) * step)
}
