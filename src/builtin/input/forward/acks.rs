//! Holds back the acks of messages until their events are safe.

use std::collections::VecDeque;
use std::time::Instant;

use super::resends::{Arrival, Fingerprint, Original, ResendDetector};
use crate::event::{Claim, Guarantee, Outcome, Receipt};
use crate::net::forward::IdKind;

/// The receipts of messages that are being emitted. If this is dropped, the messages are not acknowledged.
pub struct Receipts {
    pub stored: Receipt,
    resent: Receipt,
    pub acks: PendingAcks,
}

/// The acks for some messages, and the claims that must be settled before they are sent.
pub struct PendingAcks {
    /// Keeping the claim makes the buffers sync at once, so it is kept only if an ack is wanted.
    stored: Option<Claim>,
    pub originals: Vec<Original>,
    /// The claim on the originals of the resends among the messages. It is separate from `stored`, so that two
    /// connections which each have a resend of the other's message do not deadlock.
    stored_before: Claim,
    /// The encoded chunk ids.
    pub ids: Vec<Vec<u8>>,
}

impl Default for Receipts {
    fn default() -> Self {
        let (stored, claim) = Receipt::issue(Guarantee::Buffered);
        let (resent, stored_before) = Receipt::issue(Guarantee::Buffered);
        let acks = PendingAcks { stored: Some(claim), originals: Vec::new(), stored_before, ids: Vec::new() };
        Self { stored, resent, acks }
    }
}

impl Receipts {
    pub fn classify(&self, detector: &ResendDetector, fingerprint: Fingerprint, id_kind: IdKind) -> Arrival {
        detector.classify(fingerprint, id_kind, &self.resent, Instant::now())
    }

    pub fn has_ids(&self) -> bool {
        !self.acks.ids.is_empty()
    }

    /// Called when all ids are known, before anything is emitted.
    pub fn seal(&mut self) {
        self.acks.stored.take_if(|_| self.acks.ids.is_empty());
    }

    /// Called when everything is emitted.
    pub fn finish(self) -> Option<PendingAcks> {
        self.stored.settle();
        self.resent.settle();
        self.acks.stored.is_some().then_some(self.acks)
    }
}

/// Waits for the outcome of the oldest messages. May be cancelled and called again.
pub async fn first_outcome(pending: &mut VecDeque<PendingAcks>) -> Option<Outcome> {
    let oldest = pending.front_mut()?;
    if oldest.stored.as_ref()?.wait().await == Outcome::Failed {
        return Some(Outcome::Failed);
    }
    oldest.originals.iter_mut().for_each(Original::confirm);
    Some(oldest.stored_before.wait().await)
}
