//! The state that the connections of one input share, and how they pass on events and invalid input.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::params::Params;
use super::resends::{ResendDetector, Resends};
use super::security::Security;
use crate::builtin::input::admission::{Admission, Admitted};
use crate::builtin::input::socket::{SenderFields, SenderLookup};
use crate::event::{Batch, EventTime, Guarantee, Receipt, Tag};
use crate::metrics::senders::{ClaimedHostname, SenderTable};
use crate::metrics::{Count, Counters, excerpt, warn_throttled};
use crate::net::ReadBudget;
use crate::net::forward::Collector;
use crate::plugin::{BadInput, DeadLetters, Emitter, OVERFLOW, Pressure, Setup};
use crate::resources::CpuPool;

/// The tag for dead letters whose own tag is unknown.
pub const UNTAGGED: &str = "tailfwd.untagged";
pub const NOT_A_MESSAGE: &str = "the value is not a forward message, or its tag is over 64 KiB";
const MIN_DECOMPRESSORS: usize = 2;

pub struct ForwardReceiver {
    pub params: Params,
    pub security: Option<Security>,
    pub budget: Arc<ReadBudget>,
    pub admission: Admission,
    pub counters: Counters,
    pub senders: SenderLookup,
    pub resends: Resends,
    /// `None` on a Unix socket, whose senders have no address.
    sender_table: Option<Arc<SenderTable>>,
    emitter: Emitter,
    cpu: Arc<CpuPool>,
    dead_letters: DeadLetters,
    overflow: Emitter,
    decompressors: Mutex<HashMap<u64, Arc<Semaphore>>>,
}

/// The sender on one connection.
pub struct Peer {
    pub address: IpAddr,
    pub hostname: Option<ClaimedHostname>,
    pub detector: ResendDetector,
    /// Looked up when the first bytes arrive, so that heartbeats, which send none, cause no lookup.
    pub fields: Option<SenderFields>,
    /// It has closed its connection, and there is no room for its data to wait.
    pub has_closed_without_room: bool,
}

impl Peer {
    /// The bytes that the source fields add to each event.
    pub fn added_length(&self) -> usize {
        self.fields.as_ref().map_or(0, SenderFields::encoded_length)
    }
}

impl ForwardReceiver {
    pub fn new(
        params: Params,
        security: Option<Security>,
        sender_table: Option<Arc<SenderTable>>,
        emitter: Emitter,
        budget: Arc<ReadBudget>,
        setup: &Setup<'_>,
    ) -> Arc<Self> {
        Arc::new(Self {
            admission: Admission::new(emitter.clone(), false, setup),
            cpu: setup.environment().resources.cpu.clone(),
            counters: setup.counters(),
            senders: SenderLookup::new(params.source_address_key.clone(), params.source_hostname_key.clone()),
            resends: Resends::default(),
            dead_letters: setup.dead_letters(),
            overflow: setup.dead_letters_for(OVERFLOW),
            decompressors: Mutex::default(),
            params,
            security,
            sender_table,
            budget,
            emitter,
        })
    }

    /// The tag under which a sender's events are routed.
    pub fn tag_for(&self, sent: &[u8]) -> Tag {
        let tag = self.params.tag.as_deref().map_or_else(|| String::from_utf8_lossy(sent), Into::into);
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }

    /// Whether tags that share this tag's permits may lead to other buffers.
    pub fn has_unpredictable_route(&self, tag: &Tag) -> bool {
        self.emitter.probe_route(tag, Guarantee::Buffered).is_unpredictable
    }

    /// Waits for the permit to hold a decompressor, or what it has produced, between pieces. Either may take 8 MiB, so a
    /// route has only one permit for each worker.
    pub async fn decompressor_permit(&self, tag: &Tag) -> Option<OwnedSemaphorePermit> {
        let route = self.emitter.probe_route(tag, Guarantee::Buffered).id;
        let new = || Arc::new(Semaphore::new(self.cpu.workers().max(MIN_DECOMPRESSORS)));
        let permits = self.decompressors.lock().entry(route).or_insert_with(new).clone();
        permits.acquire_owned().await.ok()
    }

    /// Admits an event that is larger than a piece. The permit for it is never held while its buffer is full, since
    /// other routes need it too.
    pub async fn admit_large_event(
        &self,
        tag: &Tag,
        ignores_backpressure: bool,
    ) -> (Admitted, Option<OwnedSemaphorePermit>) {
        loop {
            if !ignores_backpressure {
                drop(self.admission.admit(tag, 0).await);
            }
            let permit = self.budget.account.budget.oversize_permit().await;
            if ignores_backpressure || !self.admission.is_full(tag) {
                return (self.admission.admit_despite_backpressure(tag, usize::MAX).await, permit);
            }
        }
    }

    pub async fn wait_for_memory(&self) -> tokio::sync::MutexGuard<'_, bool> {
        self.admission.wait_for_memory(&self.budget.account).await
    }

    pub fn warn_if_large(&self, peer: &Peer, tag: &[u8], size: usize) {
        if let Some(limit) = self.params.chunk_size_warn_limit.filter(|limit| size as u64 > limit.0) {
            let peer = peer.address;
            warn_throttled!(peer; tag = excerpt(tag), %peer, %limit, size, "a message is over chunk_size_warn_limit");
        }
    }

    /// Invalid input causes no backpressure: when the dead letters reach their limit, the oldest are deleted.
    pub fn keep(&self, peer: &Peer, invalid: &mut BadInput, tag: &Tag, receipt: &Receipt) {
        self.dead_letters.keep(invalid, (tag, Some(("peer", &peer.address))), receipt, &mut Pressure::default());
    }

    pub fn emit(&self, peer: &Peer, tag: &Tag, collector: Collector, receipt: &Receipt) {
        let address = peer.address;
        if let Some((_, flaw)) = collector.skipped.first() {
            let count = collector.skipped_count;
            self.counters.add(Count::Invalid, count);
            warn_throttled!(address, count = count; tag = excerpt(tag.as_bytes()), peer = %address, "skipped an invalid event: {flaw}");
            let mut invalid = BadInput::default();
            let now = EventTime::now();
            collector.skipped.iter().for_each(|(entry, flaw)| invalid.add_value(now, entry, flaw));
            self.keep(peer, &mut invalid, tag, receipt);
        }
        let mut entries = collector.into_entries();
        if entries.is_empty() {
            return;
        }
        if let Some(sender) = peer.fields.as_ref().filter(|sender| !sender.is_empty()) {
            entries = entries.with_fields(&Vec::from_iter(sender.fields()));
        }
        let count = entries.count();
        let bytes = entries.bytes().len();
        if let Some(table) = &self.sender_table {
            table.add(address, peer.hostname.as_ref(), count);
        }
        let batch = Batch { tag: tag.clone(), entries, receipt: receipt.split() };
        if peer.has_closed_without_room && self.admission.is_full(tag) {
            self.counters.add(Count::Overflow, count);
            warn_throttled!(tag, count = count; tag = excerpt(tag.as_bytes()), "the events of closed connections become dead letters, since their buffer is full");
            let _ = self.overflow.emit(batch);
        } else {
            self.admission.note(tag, bytes, self.emitter.emit(batch));
        }
    }
}
