//! Receipts, which tell a source when a batch is safe.
//!
//! A `Receipt` travels with its batch, and the source keeps the `Claim`. Acknowledgement follows ownership: whoever
//! holds a receipt must settle it, and dropping it, also by a panic, is a failure.

use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// The point at which a source considers its batch safe, so that the receipt may be settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// The batch is safe once it is delivered or synced to disk. For a source that can wait and read it again.
    Durable,
    /// For a source that cannot read the batch again, such as a network sender. Like `Durable`, except that the batch
    /// is synced without delay, and that in a buffer with `@type memory` it is safe as soon as it is appended.
    Buffered,
}

/// The result that a [`Claim`] reports once every part of its receipt is settled or dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every event of the batch is safe.
    Settled,
    /// Some events may not be safe, so the source should send the batch again.
    Failed,
}

#[derive(Debug)]
struct SharedReceipt {
    guarantee: Guarantee,
    /// Distinguishes the files that share a tag. It stays the same after a restart.
    origin: Option<u64>,
    /// The batch's only other copy is deleted once this receipt is settled.
    is_from_buffer: bool,
    state: Mutex<ReceiptState>,
}

#[derive(Debug)]
struct ReceiptState {
    open_parts: usize,
    outcome: Outcome,
    claimant: Claimant,
    waker: Option<Waker>,
    /// A receipt that is settled when this one ends, even if this one fails.
    forgiving: Option<Receipt>,
    /// Receipts that are settled if this one is, and fail if it fails.
    joined: Vec<Receipt>,
    /// For a watcher's receipt, the buffers that `hurry` wakes to save their events. `None` after that call.
    savers: Option<Vec<Waker>>,
}

/// Who holds a receipt's claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Claimant {
    Source,
    /// A plugin that has passed the batch on, and waits for it to be safe.
    WaitingPlugin,
    Nobody,
}

/// The duty to tell a source that its batch is safe. It travels with the batch, and its owner calls [`Self::settle`]
/// once the events are delivered or saved. Dropping it without that call reports a failure.
#[derive(Debug)]
#[must_use = "a receipt that is dropped has failed"]
pub struct Receipt {
    shared: Arc<SharedReceipt>,
    settled: bool,
}

impl Receipt {
    /// Creates the receipt for a new batch, and the claim with which its source learns the outcome.
    pub fn issue(guarantee: Guarantee) -> (Self, Claim) {
        Self::issue_for(None, guarantee)
    }

    pub(crate) fn issue_for(origin: Option<u64>, guarantee: Guarantee) -> (Self, Claim) {
        Self::new(origin, guarantee, false)
    }

    /// For events that move out of a buffer. They are saved without delay like a sender's, since the next chunk waits
    /// for them, and even a buffer with `@type memory` must save or deliver them first.
    pub(crate) fn issue_from_buffer() -> (Self, Claim) {
        Self::new(None, Guarantee::Buffered, true)
    }

    fn new(origin: Option<u64>, guarantee: Guarantee, is_from_buffer: bool) -> (Self, Claim) {
        let state = Mutex::new(ReceiptState {
            open_parts: 1,
            outcome: Outcome::Settled,
            claimant: Claimant::Source,
            waker: None,
            forgiving: None,
            joined: Vec::new(),
            savers: Some(Vec::new()),
        });
        let shared = Arc::new(SharedReceipt { guarantee, origin, is_from_buffer, state });
        (Self { shared: Arc::clone(&shared), settled: false }, Claim(shared))
    }

    pub(crate) fn guarantee(&self) -> Guarantee {
        self.shared.guarantee
    }

    pub(crate) fn origin(&self) -> Option<u64> {
        self.shared.origin
    }

    /// Creates another receipt for a part or a copy of the batch. The batch is safe only once all of them are settled.
    pub fn split(&self) -> Self {
        self.shared.state.lock().open_parts += 1;
        Self { shared: Arc::clone(&self.shared), settled: false }
    }

    /// Like `split`, for a copy that the source waits for but whose failure it must not see.
    pub(crate) fn split_forgiving(&self) -> (Self, Claim) {
        let (receipt, claim) = Self::issue_for(self.origin(), self.guarantee());
        receipt.shared.state.lock().forgiving = Some(self.split());
        (receipt, claim)
    }

    /// Combines several receipts into one, which settles or fails them all. It is `Durable` if any of them is.
    pub fn join(parts: Vec<Self>) -> Self {
        let is_durable = parts.iter().any(|part| part.guarantee() == Guarantee::Durable);
        Self::join_as(if is_durable { Guarantee::Durable } else { Guarantee::Buffered }, parts)
    }

    pub(crate) fn join_as(guarantee: Guarantee, parts: Vec<Self>) -> Self {
        let (receipt, _) = Self::issue_for(parts.iter().rev().find_map(Self::origin), guarantee);
        receipt.shared.state.lock().joined = parts;
        receipt
    }

    /// A receipt to join with a batch's, whose claim tells a plugin when the events that it has passed on are safe.
    pub(crate) fn watcher(guarantee: Guarantee) -> (Self, Claim) {
        let (receipt, claim) = Self::issue(guarantee);
        receipt.shared.state.lock().claimant = Claimant::WaitingPlugin;
        (receipt, claim)
    }

    /// Exchanges this receipt for one that the batch's sources wait for, and its watchers do not. Otherwise two plugins
    /// that each wait for the other's receipts would deadlock.
    pub(crate) fn past_watchers(self) -> Self {
        let mut parts = Vec::new();
        self.split_for_sources(&mut parts);
        let guarantee = self.guarantee();
        self.settle();
        Self::join_as(guarantee, parts)
    }

    fn split_for_sources(&self, parts: &mut Vec<Self>) {
        let state = self.shared.state.lock();
        state.joined.iter().chain(&state.forgiving).for_each(|part| part.split_for_sources(parts));
        let is_of_source = state.claimant == Claimant::Source && state.forgiving.is_none();
        drop(state);
        parts.extend(is_of_source.then(|| self.split()));
    }

    /// Whether a sender is waiting for an ack that depends on this receipt.
    pub(crate) fn has_waiting_sender(&self) -> bool {
        let state = self.shared.state.lock();
        let is_own = state.claimant == Claimant::Source && state.forgiving.is_none();
        (is_own && self.guarantee() == Guarantee::Buffered)
            || state.joined.iter().chain(&state.forgiving).any(Self::has_waiting_sender)
    }

    /// Whether this receipt, or one that depends on it, comes from `issue_from_buffer`.
    pub(crate) fn is_from_buffer(&self) -> bool {
        let state = self.shared.state.lock();
        self.shared.is_from_buffer || state.joined.iter().chain(&state.forgiving).any(Self::is_from_buffer)
    }

    /// Whether the batch's source sends it again if this receipt fails.
    pub(crate) fn is_retried(&self) -> bool {
        self.guarantee() == Guarantee::Durable || self.has_waiting_sender()
    }

    /// The plugins that wait for this batch to be safe.
    pub(crate) fn watchers(&self) -> Vec<WaitingPlugin> {
        let state = self.shared.state.lock();
        let own = (state.claimant == Claimant::WaitingPlugin).then(|| WaitingPlugin(Arc::clone(&self.shared)));
        state.joined.iter().chain(&state.forgiving).flat_map(Self::watchers).chain(own).collect()
    }

    /// Reports that the events which this receipt covers are safe.
    pub fn settle(mut self) {
        self.settled = true;
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.open_parts -= 1;
        if !self.settled {
            state.outcome = Outcome::Failed;
        }
        if state.open_parts == 0 {
            let waker = state.waker.take();
            let forgiving = state.forgiving.take();
            let joined = std::mem::take(&mut state.joined);
            let outcome = state.outcome;
            drop(state);
            joined.into_iter().filter(|_| outcome == Outcome::Settled).for_each(Receipt::settle);
            forgiving.into_iter().for_each(Receipt::settle);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

/// A plugin that waits for a batch, as the buffer that has the batch sees it.
pub(crate) struct WaitingPlugin(Arc<SharedReceipt>);

impl WaitingPlugin {
    /// Wakes `saver` once the plugin calls `hurry`, or now if it has.
    pub(crate) fn on_hurry(self, saver: Waker) {
        if let Some(savers) = &mut self.0.state.lock().savers {
            return savers.push(saver);
        }
        saver.wake();
    }
}

/// The source's side of a [`Receipt`], from which it learns whether its batch is safe.
#[derive(Debug)]
pub struct Claim(Arc<SharedReceipt>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.state.lock().claimant = Claimant::Nobody;
    }
}

impl Claim {
    /// Asks the buffers to save the batch now, for a watcher that cannot wait for the next flush.
    pub(crate) fn hurry(&self) {
        let savers = self.0.state.lock().savers.take();
        savers.into_iter().flatten().for_each(Waker::wake);
    }

    /// The outcome, or `None` until every part of the receipt has been settled or dropped.
    pub fn outcome(&self) -> Option<Outcome> {
        let state = self.0.state.lock();
        (state.open_parts == 0).then_some(state.outcome)
    }

    /// Like `outcome`, and wakes `waker` once there is one.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Outcome> {
        let mut state = self.0.state.lock();
        if state.open_parts == 0 {
            return Poll::Ready(state.outcome);
        }
        state.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Waits for the outcome.
    pub async fn wait(&self) -> Outcome {
        std::future::poll_fn(|context| self.poll(context.waker())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_waits_for_every_part() {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let part = receipt.split();
        receipt.settle();
        assert_eq!(claim.outcome(), None);
        part.settle();
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
    }

    #[test]
    fn one_dropped_part_fails_the_whole() {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        drop(receipt.split());
        receipt.settle();
        assert_eq!(claim.outcome(), Some(Outcome::Failed));
    }

    #[test]
    fn a_forgiven_part_is_waited_for_but_cannot_fail_the_whole() {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let (part, part_claim) = receipt.split_forgiving();
        receipt.settle();
        assert_eq!(claim.outcome(), None);
        drop(part);
        assert_eq!((claim.outcome(), part_claim.outcome()), (Some(Outcome::Settled), Some(Outcome::Failed)));
    }

    #[test]
    fn a_receipt_past_the_watchers_keeps_only_the_source_waiting() {
        let ((receipt, source), (watching, watcher)) =
            (Receipt::issue(Guarantee::Buffered), Receipt::watcher(Guarantee::Buffered));
        let held = Receipt::join(vec![receipt, watching]).past_watchers();
        assert_eq!((source.outcome(), watcher.outcome()), (None, Some(Outcome::Settled)));
        let unclaimed = Receipt::issue(Guarantee::Buffered).0;
        assert!(held.has_waiting_sender() && !unclaimed.has_waiting_sender());
        held.settle();
        assert_eq!(source.outcome(), Some(Outcome::Settled));
    }

    #[tokio::test]
    async fn a_waiting_source_is_woken() {
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        tokio::spawn(async move { receipt.settle() });
        assert_eq!(claim.wait().await, Outcome::Settled);
    }
}
