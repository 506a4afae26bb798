//! The parts of one source, and how a path gets its stream.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::builtin::input::tail::discovery::Scanner;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::lineage::{FileTable, Lineage, StartAt};
use crate::builtin::input::tail::positions::{History, Position, PositionStore, TEMPORARY_SUFFIX};
use crate::builtin::input::tail::problems::Problems;
use crate::builtin::input::tail::reading::{Scheduler, Stream};
use crate::config::Seconds;
use crate::disk::{self, Stat};

pub struct Tailer {
    pub env: TailEnv,
    pub scanner: Scanner,
    pub scheduler: Scheduler,
    pub store: PositionStore,
    pub problems: Problems,
    pub(super) files: FileTable,
    pub(super) history: History,
    /// The earliest time at which a scan makes all streams check their paths again.
    pub(super) visit_all_at: Duration,
    /// The same for the streams whose paths lead through symbolic links.
    pub(super) visit_links_at: Duration,
    pub(super) review_at: Duration,
    pub(super) save_at: Duration,
}

impl Tailer {
    pub fn new(env: TailEnv, scanner: Scanner, scheduler: Scheduler, store: PositionStore) -> Self {
        Self {
            problems: Problems::new(&env),
            files: FileTable::new(Arc::clone(&env.disk)),
            env,
            scanner,
            scheduler,
            store,
            history: History::default(),
            visit_all_at: Duration::ZERO,
            visit_links_at: Duration::ZERO,
            review_at: Duration::ZERO,
            save_at: Duration::ZERO,
        }
    }

    pub(super) fn new_lineage(&mut self, path: PathBuf, saved: &[Position]) -> Lineage {
        let since = self.history.since(&path).filter(|_| !self.env.is_once);
        Lineage::new(path, saved, since, &self.env, &mut self.files)
    }

    /// Starts to follow a path that has no stream, if it is wanted.
    pub(super) fn follow(&mut self, path: PathBuf, start: StartAt) {
        if self.is_wanted(&path) {
            let mut lineage = self.scheduler.idle.remove(&path).unwrap_or_else(|| self.new_lineage(path, &[]));
            lineage.is_expired = false;
            self.add_stream(lineage, start);
        }
    }

    /// Gives a log a stream if it has anything to read, and otherwise keeps it as idle.
    pub(super) fn add_stream(&mut self, mut lineage: Lineage, start: StartAt) {
        let Self { env, scanner, scheduler, files, problems, .. } = self;
        lineage.reset_search();
        let mut stream = Stream::new(lineage, scheduler.groups.as_mut(), env);
        stream.check(start, &scheduler.followed, env, files, problems);
        let lineage = &mut stream.lineage;
        if !stream.is_checked
            && lineage.generations.is_empty()
            && matches!(start, StartAt::End | StartAt::ElapsedPeriod)
        {
            lineage.note_unreadable(start, env, files);
        }
        if start == StartAt::ElapsedPeriod {
            lineage.is_expired = true;
            stream.is_checked = false;
        }
        if lineage.generations.is_empty() {
            scanner.missing.extend(lineage.is_missing.then(|| lineage.path.clone()));
            scheduler.insert_idle(stream.lineage);
        } else {
            stream.found_at = matches!(start, StartAt::HeadUnlessCopy | StartAt::Notified).then_some(env.now.uptime);
            scheduler.insert(stream, env);
        }
    }

    /// Whether the path is neither the source's own pos file nor older than `limit_recently_modified`.
    fn is_wanted(&self, path: &Path) -> bool {
        let TailEnv { disk, params, now, .. } = &self.env;
        let is_own = |pos_file: &PathBuf| path == pos_file || path == disk::with_suffix(pos_file, TEMPORARY_SUFFIX);
        let is_stale = |Seconds(limit)| {
            let is_old =
                |stat: Stat| stat.modified + limit < now.wall && self.files.unclaimed_position(stat.inode).is_none();
            !self.scanner.selection.names_literally(path) && disk.stat(path).is_ok_and(is_old)
        };
        !self.store.path.as_ref().is_some_and(is_own) && !params.limit_recently_modified.is_some_and(is_stale)
    }
}
