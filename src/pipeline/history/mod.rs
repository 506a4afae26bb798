//! Keeps the agent's counts and gaps across restarts, for `tailfwd status --since`.
//!
//! The history never delays an event. While it cannot be saved, its records wait in memory.

mod file;
mod record;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use file::HistoryFile;
pub use record::{Figure, Record};

use self::record::{add, compact};
use crate::disk;
use crate::metrics::report::Category;
use crate::metrics::{Count, Meter, spawn_blocking, warn_throttled};

/// A crash loses the counts of this much time.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_UNSAVED: usize = 2048;

/// It is kept across reloads.
#[derive(Default)]
pub struct History {
    /// What the next record gets, besides the counters of the meters.
    next: Mutex<Record>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    meters: Vec<Arc<Meter>>,
    /// `None` if the state folder belongs to another agent.
    file: Option<HistoryFile>,
    unsaved: Vec<Record>,
    has_started: bool,
}

impl History {
    pub fn add(&self, figure: Figure, amount: i64) {
        add(&mut self.next.lock().figures, figure, amount);
    }

    /// Events that are read again or kept again in a replay are not new, though their plugins count them.
    pub fn note_replay(&self, events: u64, kept_again: u64, were_read_again: bool) {
        self.add(Figure::Replayed, events.saturating_sub(kept_again) as i64);
        self.add(Figure::DeadLetters, -(kept_again as i64));
        self.add(Figure::Read, if were_read_again { -(events as i64) } else { 0 });
    }

    /// Records the counts of these meters from now on. Blocks.
    pub fn follow(&self, meters: Vec<Arc<Meter>>, file: Option<HistoryFile>) {
        let mut state = self.state.lock();
        self.sample(&mut state, false);
        if !std::mem::replace(&mut state.has_started, true) {
            let last = file.as_ref().and_then(|file| file.read().ok()?.pop());
            self.add(Figure::Starts, 1);
            self.add(Figure::Crashes, last.is_some_and(|last| !last.is_last).into());
        }
        state.meters = meters;
        state.file = file;
    }

    /// Runs until it is aborted.
    pub async fn save_regularly(self: Arc<Self>) {
        loop {
            self.save(false).await;
            tokio::time::sleep(SAVE_INTERVAL).await;
        }
    }

    /// `is_last` at a shutdown.
    pub async fn save(self: &Arc<Self>, is_last: bool) {
        let history = self.clone();
        let _ = spawn_blocking(move || {
            let state = &mut *history.state.lock();
            history.sample(state, is_last);
            let Some(file) = state.file.as_mut().filter(|_| !state.unsaved.is_empty()) else { return };
            match file.append(&state.unsaved, now()) {
                Ok(()) => state.unsaved.clear(),
                // A state folder that is never writable is reported by the plugins that need it.
                Err(error) if disk::is_forbidden(&error) => {}
                Err(error) => {
                    warn_throttled!((); %error, "cannot save the counts for `status --since`; they wait in memory")
                }
            }
        })
        .await;
    }

    /// The sum of the records from `since` on. It begins earlier if one of them does, and later if the history does.
    /// Blocks.
    pub fn since(&self, since: i64) -> io::Result<Record> {
        let state = &mut *self.state.lock();
        self.sample(state, false);
        let mut records = state.file.as_ref().map_or(Ok(Vec::new()), HistoryFile::read)?;
        records.extend(state.unsaved.iter().cloned());
        let begin = match records.iter().position(|record| record.time >= since) {
            Some(0) => records[0].begin(),
            Some(first) => records[first].begin().min(since),
            None => since,
        };
        let mut sum = Record { merged_since: Some(begin), ..Record::default() };
        records.into_iter().filter(|record| record.time >= since).for_each(|record| sum.merge(record));
        Ok(sum)
    }

    fn sample(&self, state: &mut State, is_last: bool) {
        let mut record = Record { time: now(), is_last, ..std::mem::take(&mut *self.next.lock()) };
        state.meters.iter().for_each(|meter| add_counts(meter, &mut record));
        state.unsaved.extend(Some(record).filter(|record| !record.is_empty()));
        if state.unsaved.len() > MAX_UNSAVED {
            state.unsaved = compact(std::mem::take(&mut state.unsaved), now());
        }
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Adds what the plugin has counted since the last record.
fn add_counts(meter: &Meter, record: &mut Record) {
    use Count::{Added, Damaged, Invalid, Overflow, Received, Refused, SetAside, TooLong, Unparsed, Unsaved};
    let take = |counts: &[Count]| counts.iter().map(|&what| meter.counters.take_unrecorded(what) as i64).sum::<i64>();
    let Record { figures, delivered, dropped, gaps, .. } = record;
    let about = meter.about.lock();
    match about.category {
        Category::Input => add(figures, Figure::Read, take(&[Received, Unparsed, TooLong, Invalid, Overflow])),
        Category::Filter => add(figures, Figure::Filtered, take(&[Count::Filtered]) - take(&[Added])),
        Category::Output => {
            if let events @ 1.. = take(&[Count::Delivered]) {
                add(delivered, about.name(), events);
            }
        }
        Category::Internal => add(figures, Figure::DeadLetters, take(&[Received])),
    }
    if matches!(about.category, Category::Output | Category::Internal) {
        add(figures, Figure::DeadLetters, take(&[SetAside]));
        add(figures, Figure::Replayed, take(&[Count::Resent]));
        [Overflow, Refused, Damaged, Unsaved].into_iter().for_each(|reason| add(dropped, reason, take(&[reason])));
    }
    add(figures, Figure::Gaps, take(&[Count::Gaps]));
    add(figures, Figure::GapsOfUnknownSize, take(&[Count::GapsOfUnknownSize]));
    add(figures, Figure::LostBytes, take(&[Count::LostBytes]));
    gaps.extend(meter.counters.take_gaps());
}
