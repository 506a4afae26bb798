//! Chooses the intervals at which streams are visited.
//!
//! A notification costs more than a poll, so a file that is written to more often than it would be polled is *busy*:
//! polled, and not watched. A quiet file is watched, and polled only for what a watch misses. Every interval grows with
//! the number of files, and visits fall on its multiples, so that one wake-up serves many files.

use std::time::Duration;

use crate::builtin::input::tail::env::SECOND;
use crate::builtin::input::tail::lineage::Lineage;

/// This limit leaves most of the user's inotify watches free.
const MAX_WATCHES: usize = 4096;
/// If quiet files get new data more often than this in a second, any file with two writes in a second counts as busy.
const MAX_NOTIFICATIONS: u32 = 100;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How often one stream gets new data.
#[derive(Default)]
pub struct PollState {
    is_busy: bool,
    data_at: Option<Duration>,
    /// The last visit found no new bytes.
    was_empty: bool,
    checked_at: Duration,
}

#[derive(Default)]
pub struct PollIntervals {
    pub streams: usize,
    pub watches: usize,
    busy: usize,
    arrivals: u32,
    counted_since: Duration,
}

impl PollState {
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether to check the path too, and not only read the open file. A file without new bytes may have been rotated.
    pub fn should_check(&mut self, is_required: bool, now: Duration) -> bool {
        let pause = if self.was_empty { millis(100) } else { 3 * SECOND };
        let should_check = is_required || !self.is_busy || now >= self.checked_at + pause;
        if should_check {
            self.checked_at = now;
        }
        should_check
    }
}

impl PollIntervals {
    /// Records a visit, and whether it found new bytes.
    pub fn observe(&mut self, poll: &mut PollState, has_data: bool, now: Duration) {
        if now >= self.counted_since + SECOND {
            self.arrivals = 0;
            self.counted_since = now;
        }
        self.arrivals += u32::from(has_data && !poll.is_busy);
        let busy_timeout = match poll.is_busy {
            true => 8 * self.busy_interval(),
            false if self.arrivals > MAX_NOTIFICATIONS => SECOND,
            false => millis(25),
        };
        let is_busy = (has_data || poll.is_busy) && poll.data_at.is_some_and(|data_at| now <= data_at + busy_timeout);
        self.set_busy(poll, is_busy || (has_data && poll.is_busy));
        poll.was_empty = !has_data;
        if has_data {
            poll.data_at = Some(now);
        }
    }

    pub fn set_busy(&mut self, poll: &mut PollState, is_busy: bool) {
        self.busy = self.busy + usize::from(is_busy) - usize::from(poll.is_busy);
        poll.is_busy = is_busy;
    }

    pub fn may_watch(&self) -> bool {
        self.watches < MAX_WATCHES
    }

    pub fn busy_interval(&self) -> Duration {
        self.interval(self.busy, 4000, millis(10), millis(640))
    }

    /// The interval for a stream with a rotation in progress, or with a deleted file.
    ///
    /// A deleted file stays open until its lines are delivered, so short-lived logs leave many. Their interval grows
    /// while they are idle, and a scan finds a new file at their path, unless the path is a link to another folder.
    pub fn unsteady_interval(&self, lineage: &Lineage, now: Duration) -> Duration {
        let rotating = self.interval(self.streams, 250, millis(40), millis(1280));
        let Some(last) = lineage.generations.last().filter(|_| lineage.is_deleted) else { return rotating };
        let longest = if last.is_finished && !lineage.is_linked() { millis(40_960) } else { millis(1280) };
        let idle_millis = now.saturating_sub(last.active_at).min(longest).as_millis() as usize;
        let by_idle_time = self.interval(idle_millis, 3000, millis(40), longest);
        by_idle_time.min(self.interval(self.streams, 20_000, millis(40), longest)).max(rotating)
    }

    pub fn unwatched_interval(&self) -> Duration {
        self.interval(self.streams, 2000, millis(160), millis(5120))
    }

    pub fn watched_interval(&self) -> Duration {
        self.interval(self.streams, 20_000, SECOND, 32 * SECOND)
    }

    /// Intervals are `shortest` times a power of two, so that the visits of different intervals coincide.
    fn interval(&self, files: usize, micros_each: u64, shortest: Duration, longest: Duration) -> Duration {
        let steps = (files as u64 * micros_each).div_ceil(shortest.as_micros() as u64).min(1 << 16);
        (shortest * steps.next_power_of_two() as u32).min(longest)
    }
}
