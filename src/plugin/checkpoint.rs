//! Saves snapshots of the events that a plugin holds, so that a crash does not lose them.
//!
//! The plugin gives the checkpoint the receipts of the events that it holds. They are settled once a snapshot that
//! includes those events is synced. Events that the plugin has released are missing from the next snapshot, so that is
//! written only after they are delivered or saved elsewhere.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use twox_hash::XxHash3_128;

use super::StoredState;
use crate::event::{Claim, Guarantee, Outcome, Receipt};
use crate::metrics::{inherit, spawn_blocking, warn_throttled};

/// The extension of a snapshot file. If its plugin is removed from the configuration, the file becomes a dead letter.
pub const SNAPSHOT_EXTENSION: &str = "held";
/// How long a save waits for further changes, unless a sender is waiting for its ack.
const SAVE_DELAY: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub trait Snapshot: Send + Sync + 'static {
    /// Serializes all that the plugin holds. `is_last` means that no more events will arrive. May block.
    fn snapshot(&self, is_last: bool) -> Result<Vec<u8>, String>;
}

/// Identifies a receipt that a checkpoint holds.
pub type Ticket = u64;

pub struct Checkpoint {
    file: StoredState,
    state: Mutex<CheckpointState>,
    /// The hash of the file's content, and the number of that snapshot.
    written: Mutex<(u128, Ticket)>,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// Receipts, releases and snapshots are numbered in one sequence.
#[derive(Default)]
struct CheckpointState {
    last_number: Ticket,
    /// Each receipt has a flag that is true if its events would be lost without the snapshot.
    receipts: BTreeMap<Ticket, (Receipt, bool)>,
    /// The newest receipt for which a sender waits.
    last_awaited: Ticket,
    releases: BTreeMap<Ticket, Claim>,
    has_changed: bool,
    is_failing: bool,
    waker: Option<Waker>,
}

impl CheckpointState {
    fn next_number(&mut self) -> Ticket {
        self.last_number += 1;
        self.last_number
    }

    fn note_change(&mut self) {
        if !std::mem::replace(&mut self.has_changed, true) || self.has_waiting_sender() {
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    fn has_waiting_sender(&self) -> bool {
        self.receipts.first_key_value().is_some_and(|(&first, _)| first <= self.last_awaited)
    }

    /// Whether the events that were released before this number are safe. If a sender is waiting, it cannot wait for
    /// the next flush, so the buffers are asked to save them now.
    fn are_releases_safe(&mut self, before: Ticket, waker: &Waker) -> bool {
        while self.releases.first_key_value().is_some_and(|(_, claim)| claim.outcome().is_some()) {
            self.releases.pop_first();
        }
        let mut claims = self.releases.range(..before).map(|(_, claim)| claim);
        if self.has_waiting_sender() {
            claims.clone().for_each(Claim::hurry);
        }
        claims.all(|claim| claim.poll(waker).is_ready())
    }
}

impl Checkpoint {
    pub fn new(file: StoredState) -> Arc<Self> {
        let (state, written, task) = Default::default();
        Arc::new(Self { file, state, written, task })
    }

    pub fn file(&self) -> &StoredState {
        &self.file
    }

    /// Call it after the plugin has stored the receipt's events. Unless `is_needed`, even a failed save settles it.
    pub fn hold(&self, receipt: Receipt, is_needed: bool) -> Ticket {
        let receipt = receipt.past_watchers();
        let mut state = self.state.lock();
        let ticket = state.next_number();
        if receipt.has_waiting_sender() {
            state.last_awaited = ticket;
        }
        state.receipts.insert(ticket, (receipt, is_needed));
        state.note_change();
        ticket
    }

    /// Takes back the receipt of events that the plugin releases. Returns `None` if a snapshot has already settled it.
    pub fn take(&self, ticket: Ticket) -> Option<Receipt> {
        self.state.lock().receipts.remove(&ticket).map(|(receipt, _)| receipt)
    }

    pub fn take_all(&self) -> Vec<Receipt> {
        std::mem::take(&mut self.state.lock().receipts).into_values().map(|(receipt, _)| receipt).collect()
    }

    /// Returns a receipt to join with the released events' receipt. Call it before a snapshot can omit those events.
    pub fn release(&self, guarantee: Guarantee) -> Receipt {
        let (receipt, claim) = Receipt::watcher(guarantee);
        let mut state = self.state.lock();
        if self.is_running() {
            let number = state.next_number();
            state.releases.insert(number, claim);
            state.note_change();
        }
        receipt
    }

    pub fn note_change(&self) {
        self.state.lock().note_change();
    }

    pub fn is_running(&self) -> bool {
        self.task.lock().is_some()
    }

    /// Whether the last snapshot could not be saved.
    pub fn is_failing(&self) -> bool {
        self.state.lock().is_failing
    }

    /// Starts saving, and returns the stored snapshot as decoded by `read`. A snapshot that `read` rejects is copied
    /// to a file that no plugin claims, so that the next start makes it a dead letter.
    pub fn resume<T>(self: &Arc<Self>, holder: Arc<dyn Snapshot>, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let file = self.file.path().display();
        let Ok(stored) = self.file.load().map(Option::unwrap_or_default).inspect_err(|error| {
            tracing::warn!(%file, %error, "cannot read a plugin's saved events; the next start will try again");
        }) else {
            return None;
        };
        self.start(holder, &stored);
        let held = read(&stored);
        if held.is_none() && !stored.is_empty() {
            let kept = self.file.beside(&format!("unread.{SNAPSHOT_EXTENSION}")).save(&stored);
            tracing::warn!(%file, is_kept = kept.is_ok(), "a plugin's saved events are damaged, or were written by a later release");
        }
        held
    }

    /// `stored` is the file's content. Saving continues during shutdown, since listeners wait for their last receipts.
    pub fn start(self: &Arc<Self>, holder: Arc<dyn Snapshot>, stored: &[u8]) {
        self.written.lock().0 = XxHash3_128::oneshot(stored);
        let task = tokio::spawn(inherit(self.clone().run(holder)));
        *self.task.lock() = Some(task);
    }

    /// Saves the last snapshot, and fails the receipts if it cannot. Called after the buffers are closed.
    pub async fn close(self: &Arc<Self>, holder: Arc<dyn Snapshot>) {
        let Some(task) = self.task.lock().take() else { return };
        task.abort();
        let _ = task.await;
        let has_failed = |claim: &Claim| claim.outcome() == Some(Outcome::Failed);
        // If released events could not be saved, the old snapshot is kept, since it still has them.
        if !self.state.lock().releases.values().any(has_failed) {
            let snapshot = snapshot_of(holder, true).await;
            let number = self.state.lock().next_number();
            self.write(snapshot, number).await;
        }
        self.take_all();
    }

    async fn run(self: Arc<Self>, holder: Arc<dyn Snapshot>) {
        loop {
            self.wait_until(|state, _| state.has_changed).await;
            let _ = timeout(SAVE_DELAY, self.wait_until(|state, _| state.has_waiting_sender())).await;
            let number = self.with_state(|state| {
                state.has_changed = false;
                state.next_number()
            });
            let start = Instant::now();
            let snapshot = snapshot_of(holder.clone(), false).await;
            let took = start.elapsed();
            let end = self.with_state(CheckpointState::next_number);
            self.wait_until(|state, waker| state.are_releases_safe(end, waker)).await;
            self.write(snapshot, number).await;
            // Taking a snapshot blocks the plugin, so this limits it to a twentieth of the time.
            sleep(if self.is_failing() { RETRY_DELAY.max(20 * took) } else { 20 * took }).await;
        }
    }

    fn with_state<T>(&self, change: impl FnOnce(&mut CheckpointState) -> T) -> T {
        change(&mut self.state.lock())
    }

    async fn wait_until(&self, condition: impl Fn(&mut CheckpointState, &Waker) -> bool) {
        poll_fn(|context| {
            let mut state = self.state.lock();
            state.waker = Some(context.waker().clone());
            if condition(&mut state, context.waker()) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Settles the receipts before `number`.
    async fn write(self: &Arc<Self>, snapshot: Result<Vec<u8>, String>, number: Ticket) {
        let this = self.clone();
        let saved = spawn_blocking(move || {
            let bytes = snapshot?;
            let mut written = this.written.lock();
            let hash = XxHash3_128::oneshot(&bytes);
            // A cancelled write may still run after a newer one, and must not overwrite it.
            if written.1 < number {
                // The hash is cleared first, since the file's content is unknown after a failure.
                if std::mem::take(&mut written.0) != hash {
                    this.file.save(&bytes).map_err(|error| error.to_string())?;
                }
                *written = (hash, number);
            }
            Ok(())
        });
        let saved: Result<(), String> = saved.await.unwrap_or_else(|panic| Err(panic.to_string()));
        let safe = self.with_state(|state| {
            (state.is_failing, state.has_changed) = (saved.is_err(), state.has_changed || saved.is_err());
            Vec::from_iter(state.receipts.extract_if(..number, |_, (_, is_needed)| saved.is_ok() || !*is_needed))
        });
        safe.into_iter().for_each(|(_, (receipt, _))| receipt.settle());
        if let Err(cause) = saved {
            let file = self.file.path().display();
            warn_throttled!(self.file.path(); %file, cause, "cannot save the events that a plugin holds; they are not acknowledged until it emits them");
        }
    }
}

async fn snapshot_of(holder: Arc<dyn Snapshot>, is_last: bool) -> Result<Vec<u8>, String> {
    spawn_blocking(move || holder.snapshot(is_last)).await.unwrap_or_else(|panic| Err(panic.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Place, Section};
    use crate::plugin::Setup;
    use crate::testing::Rig;

    impl Snapshot for Mutex<&'static str> {
        fn snapshot(&self, _: bool) -> Result<Vec<u8>, String> {
            Ok(self.lock().as_bytes().into())
        }
    }

    fn started(rig: &Rig) -> (Arc<Checkpoint>, Arc<Mutex<&'static str>>) {
        let section = Section::new("filter", "", Place::default());
        let checkpoint = Checkpoint::new(Setup::new(section.untracked(), rig).stored_state(SNAPSHOT_EXTENSION));
        let holder = Arc::new(Mutex::new("held"));
        checkpoint.start(holder.clone(), b"");
        (checkpoint, holder)
    }

    fn hold(checkpoint: &Checkpoint, is_needed: bool) -> Claim {
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        checkpoint.hold(receipt, is_needed);
        claim
    }

    #[tokio::test]
    async fn a_snapshot_settles_what_it_holds_and_keeps_what_was_released_until_that_is_safe() {
        let rig = Rig::new();
        let (checkpoint, holder) = started(&rig);
        assert_eq!(hold(&checkpoint, true).wait().await, Outcome::Settled);
        let released = checkpoint.release(Guarantee::Buffered);
        *holder.lock() = "";
        let claim = hold(&checkpoint, true);
        drop(released);
        checkpoint.close(holder).await;
        assert_eq!(
            (claim.outcome(), checkpoint.file.load().unwrap().unwrap()),
            (Some(Outcome::Failed), b"held".into())
        );
    }

    #[tokio::test]
    async fn a_receipt_waits_while_nothing_can_be_saved() {
        let rig = Rig::new();
        std::fs::write(&rig.environment.state_folder, "no folder").unwrap();
        let (checkpoint, _) = started(&rig);
        let [needed, other] = [true, false].map(|is_needed| hold(&checkpoint, is_needed));
        assert_eq!((other.wait().await, needed.outcome()), (Outcome::Settled, None));
        assert_eq!((checkpoint.is_failing(), checkpoint.take_all().len()), (true, 1));
    }
}
