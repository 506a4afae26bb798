//! Records which patterns have run before, and since when. This decides where reading starts in a file without a
//! position.

use std::path::Path;
use std::time::SystemTime;

use super::pos_file::{PatternRun, SavedPositions, pattern_name};
use crate::builtin::input::tail::discovery::{PathPatterns, Selection};
use crate::builtin::input::tail::env::Now;
use crate::event::EventTime;
use crate::metrics::warn_throttled;

/// For this many seconds after a period of the time directives has ended, its file may still appear.
const GRACE: i64 = 60;

struct TrackedPattern {
    name: String,
    paths: PathPatterns,
    selection: Selection,
    run: PatternRun,
    is_configured: bool,
}

impl TrackedPattern {
    fn covers(&self, path: &Path) -> bool {
        self.selection.includes(path) || self.paths.is_dated(path)
    }

    fn local_time(&self, seconds: i64) -> i64 {
        if self.paths.has_directives() { (seconds + i64::from(self.paths.zone().offset_at(seconds))).max(0) } else { 0 }
    }

    /// The time up to which its periods have been searched.
    fn searched_until(&self) -> i64 {
        let local = self.run.local_time;
        let offset_at = |seconds| i64::from(self.paths.zone().offset_at(seconds));
        local - offset_at(local - offset_at(local))
    }
}

#[derive(Default)]
pub struct History(Vec<TrackedPattern>);

impl History {
    /// Restores the patterns that have run. A pos file of Fluentd or of an earlier release lists no patterns, so in
    /// that case a pattern counts as having run if it matches a saved path.
    pub fn restore(saved: &SavedPositions, configured: &PathPatterns, now: Now) -> Self {
        let mut history = Self::default();
        for (name, run) in &saved.patterns {
            history.add(name, configured, now, |_| Some(*run));
        }
        let Some(wall) = saved.written.filter(|_| saved.patterns.is_empty() || saved.is_damaged) else {
            return history;
        };
        for text in &configured.patterns {
            history.add(text, configured, now, |pattern| {
                let has_run = saved.is_damaged || saved.positions.keys().any(|path| pattern.covers(path));
                has_run.then(|| PatternRun {
                    since: wall,
                    local_time: pattern.local_time(Now { wall, ..now }.event_time().seconds()),
                })
            });
        }
        history
    }

    /// Records that the configured patterns are running. Returns whether any of them runs for the first time.
    pub fn begin(&mut self, configured: &PathPatterns, now: Now) -> bool {
        let known = self.0.len();
        let seconds = now.event_time().seconds();
        for text in &configured.patterns {
            self.add(text, configured, now, |new| {
                Some(PatternRun { since: now.wall, local_time: new.local_time(seconds) })
            });
        }
        self.0.len() > known
    }

    fn add(
        &mut self,
        text: &str,
        configured: &PathPatterns,
        now: Now,
        run: impl FnOnce(&TrackedPattern) -> Option<PatternRun>,
    ) {
        let name = pattern_name(text);
        let as_configured = configured.patterns.iter().find(|text| pattern_name(text) == name);
        let is_known = self.0.iter().any(|known| known.name == name);
        let Some(paths) = configured.only(as_configured.map_or(text, String::as_str)).filter(|_| !is_known) else {
            return;
        };
        let selection = paths.at(now.event_time());
        let unknown = PatternRun { since: now.wall, local_time: 0 };
        let pattern = TrackedPattern { name, paths, selection, run: unknown, is_configured: as_configured.is_some() };
        self.0.extend(run(&pattern).map(|run| TrackedPattern { run, ..pattern }));
    }

    /// Forgets the patterns that are no longer configured, and returns whether there were any. They are kept during
    /// startup, since the old configuration is restored if a reload fails.
    pub fn keep_only_configured(&mut self) -> bool {
        self.0.extract_if(.., |pattern| !pattern.is_configured).count() > 0
    }

    /// The time since which a file at this path would have been followed. `None` if no pattern for it has run.
    pub fn since(&self, path: &Path) -> Option<SystemTime> {
        self.0.iter().filter(|pattern| pattern.covers(path)).map(|pattern| pattern.run.since).min()
    }

    pub fn runs(&self) -> impl Iterator<Item = (&str, PatternRun)> {
        self.0.iter().map(|pattern| (pattern.name.as_str(), pattern.run))
    }

    /// The paths that the patterns with time directives have expanded to since their periods were last searched.
    pub fn elapsed_periods(&self, now: Now) -> Vec<Selection> {
        let seconds = now.event_time().seconds();
        let dated = self.0.iter().filter(|pattern| pattern.is_configured && pattern.paths.has_directives());
        let elapsed = |pattern: &TrackedPattern| {
            let (selection, is_whole) = pattern.paths.during(pattern.searched_until().min(seconds)..=seconds);
            if !is_whole {
                warn_throttled!(pattern.name; "`{}` has had too many time periods since it last ran; the files of the oldest periods are not read", pattern.name);
            }
            selection
        };
        dated.map(elapsed).collect()
    }

    /// Records that the elapsed periods were searched. Returns whether one of them now needs no further search.
    pub fn note_search(&mut self, now: Now) -> bool {
        let seconds = now.event_time().seconds();
        let mut has_period_ended = false;
        for pattern in self.0.iter_mut().filter(|pattern| pattern.is_configured && pattern.paths.has_directives()) {
            let old = pattern.searched_until();
            let new = old.clamp(seconds - GRACE, seconds);
            has_period_ended |= pattern.paths.at(EventTime::new(old, 0)) != pattern.paths.at(EventTime::new(new, 0));
            pattern.run.local_time = pattern.local_time(new);
        }
        has_period_ended
    }
}
