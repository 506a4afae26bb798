//! Postpones the search for missed generations while a log has no rotated names beside it.
//!
//! A search lists the log's folder, so short-lived logs would each cost as much as their folder has names. Instead,
//! they share one recent listing. That listing may be out of date, so a postponed search is dropped only after a later
//! listing has shown no rotated name either. If a listing or a notification shows one, the search is run.

use std::io;
use std::time::Duration;

use super::file_table::FileTable;
use super::generation::{Generation, GenerationState};
use super::state::{Lineage, PostponedSearch};
use crate::builtin::input::tail::discovery::Freshness;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::problems::Problems;

impl Lineage {
    /// Postpones the search if the folder has many names and none is a rotated name of the log. Returns whether it has.
    pub(super) fn try_postpone_search(&mut self, freshness: Freshness, env: &TailEnv, files: &mut FileTable) -> bool {
        let may_postpone = !env.is_once
            && !self.is_search_due
            && self.known_until.is_some()
            && self.remembered.is_empty()
            && self.generations.iter().all(|generation| generation.location == self.path)
            && files.folders.is_alone_among_many(&self.real_path, freshness, env.now.uptime);
        if may_postpone {
            self.postpone_search(env.now.uptime);
        }
        may_postpone
    }

    pub(super) fn postpone_search(&mut self, now: Duration) {
        let since = self.postponed.map(|earlier| earlier.since).into_iter().chain(self.known_until).min();
        self.postponed = since.map(|since| PostponedSearch { since, postponed_at: now });
    }

    /// Compares a postponed search with the folder's listing, and drops it if it can find nothing. Returns whether the
    /// next check has to run it.
    pub fn review_postponed_search(&mut self, now: Duration, files: &mut FileTable) -> bool {
        let Some(PostponedSearch { postponed_at, .. }) = self.postponed else { return false };
        match files.folders.alone_at(&self.real_path, Freshness::Recent, now) {
            None => self.is_search_due = true,
            Some(listed_at) if listed_at > postponed_at && !self.is_search_due => {
                self.postponed = None;
                // The listing also shows that the deleted files have no copies.
                self.remembered.retain(|old| !(self.is_deleted && old.is_deleted));
                files.needs_save = true;
            }
            Some(_) => {}
        }
        self.is_search_due
    }

    pub(super) fn run_postponed_search(
        &mut self,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<()> {
        let Some(PostponedSearch { since, .. }) = self.postponed.filter(|_| self.is_search_due) else { return Ok(()) };
        let known_until = self.known_until.replace(since);
        let current = self.current().and_then(Generation::file);
        let searched = self.add_missed(0, current.as_deref(), env, files, problems);
        self.known_until = self.known_until.max(known_until);
        searched?;
        self.postponed = None;
        files.needs_save = true;
        Ok(())
    }

    /// Whether the log has generations, and the files of all are open and deleted.
    pub(super) fn has_only_deleted_files(&self) -> bool {
        let is_deleted = |old: &Generation| old.state == GenerationState::Rotated && old.deleted_file().is_some();
        !self.generations.is_empty() && self.generations.iter().all(is_deleted)
    }

    /// Whether a deleted log only waits for a listing that shows it to have no copies, and so needs no review.
    pub fn awaits_listing(&self) -> bool {
        self.is_deleted && self.postponed.is_some() && self.remembered.iter().all(|old| old.is_deleted)
    }
}
