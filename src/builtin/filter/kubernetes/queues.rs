//! Holds the batches that wait for a lookup or must be passed on in pieces, each with its receipt.
//!
//! Each tag has its own queue and task, so that its lines stay in order and delay no other tag.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::timeout;

use super::container::Container;
use super::enricher::Enricher;
use crate::builtin::filter::ready_gate::ReadyGate;
use crate::event::{Batch, Entries, Tag};
use crate::plugin::{Emitter, Gate, Pressure, Route, Sink};
use crate::resources::{Account, MemoryShare, blocking};

/// While all queues together hold more, a source that adds to one waits until that one is empty.
const PAUSE_BYTES: usize = 1 << 20;
/// A queue of this size counts as a full buffer, which matters to a source that cannot wait.
const FULL_BYTES: usize = 8 << 20;
/// How long a shutdown waits for lookups.
const FLUSH_WAIT: Duration = Duration::from_secs(3);

pub struct Queues {
    enricher: Arc<Enricher>,
    pub downstream: OnceLock<Emitter>,
    by_tag: watch::Sender<HashMap<Tag, Arc<Queue>>>,
    memory: Arc<Account>,
    /// While it is set, no queue waits for a lookup or for backpressure.
    is_flushing: watch::Sender<bool>,
    has_emitted: AtomicBool,
}

struct Queue {
    of_tag: Option<Arc<Container>>,
    memory: Arc<Account>,
    batches: watch::Sender<VecDeque<(Batch, Route, MemoryShare)>>,
    /// The batches that have been promised to this queue, and are not passed on yet.
    expected: AtomicUsize,
    bytes: AtomicUsize,
    /// Opens once the queue has ended.
    gate: ReadyGate,
}

impl Queues {
    pub fn new(enricher: Arc<Enricher>, memory: Arc<Account>) -> Self {
        let (downstream, by_tag, is_flushing, has_emitted) = Default::default();
        Self { enricher, downstream, by_tag, memory, is_flushing, has_emitted }
    }

    /// Returns the tag's queue if it has one or `must_wait`. The caller must give that queue exactly one batch.
    pub fn reserve(self: &Arc<Self>, tag: &Tag, of_tag: Option<&Arc<Container>>, must_wait: bool) -> Option<Emitter> {
        let mut reserved = None;
        self.by_tag.send_if_modified(|queues| {
            if must_wait && !queues.contains_key(tag) {
                let queue = Arc::new(Queue {
                    of_tag: of_tag.cloned(),
                    memory: self.memory.clone(),
                    batches: watch::Sender::default(),
                    expected: 0.into(),
                    bytes: 0.into(),
                    gate: ReadyGate::closed(),
                });
                queues.insert(tag.clone(), queue.clone());
                self.enricher.tasks.spawn(self.clone().work_off(tag.clone(), queue));
            }
            reserved = queues.get(tag).inspect(|queue| _ = queue.expected.fetch_add(1, Relaxed)).cloned();
            false
        });
        Some(Arc::new(Reservation(reserved?)))
    }

    async fn work_off(self: Arc<Self>, tag: Tag, queue: Arc<Queue>) {
        let mut batches = queue.batches.subscribe();
        let mut is_empty = false;
        while !is_empty {
            let _ = batches.wait_for(|batches| !batches.is_empty()).await;
            let mut next = None;
            queue.batches.send_modify(|batches| next = batches.pop_front());
            let Some((batch, route, _memory)) = next else { continue };
            let bytes = batch.entries.bytes().len();
            self.pass_on(batch, &route, queue.of_tag.as_ref()).await;
            queue.bytes.fetch_sub(bytes, Relaxed);
            self.by_tag.send_if_modified(|queues| {
                is_empty = queue.expected.fetch_sub(1, Relaxed) == 1;
                is_empty && queues.remove(&tag).is_some()
            });
        }
        queue.gate.open();
    }

    async fn pass_on(&self, Batch { tag, entries, receipt }: Batch, route: &Route, of_tag: Option<&Arc<Container>>) {
        let Some(downstream) = self.downstream.get() else { return };
        let mut lookups = self.enricher.lookup_ended.subscribe();
        let survey = || self.enricher.survey(of_tag, &entries);
        self.unless_flushing(async { while survey().awaits_lookup && lookups.changed().await.is_ok() {} }).await;
        let survey = survey();
        let mut events = entries.iter();
        let mut left = entries.count();
        while left > 0 {
            let mut pressure = Pressure::default();
            pressure.route = route.clone();
            blocking(|| {
                let mut piece = Entries::with_capacity(survey.capacity(&entries));
                self.enricher.write_piece(of_tag, &survey, &mut events, &mut piece);
                left -= piece.count();
                downstream.take(Batch { tag: tag.clone(), entries: piece, receipt: receipt.split() }, &mut pressure);
            });
            self.has_emitted.store(true, Relaxed);
            if left > 0 {
                self.unless_flushing(pressure.wait()).await;
            }
        }
        receipt.settle();
    }

    async fn unless_flushing(&self, wait: impl Future<Output = ()>) {
        let mut is_flushing = self.is_flushing.subscribe();
        tokio::select! {
            () = wait => {}
            () = async { drop(is_flushing.wait_for(|&is_flushing| is_flushing).await) } => {}
        }
    }

    /// Passes all batches on, after a short wait for their lookups. Returns whether any was passed on since the last call.
    pub async fn flush(&self) -> bool {
        let emptied = || async { drop(timeout(FLUSH_WAIT, self.by_tag.subscribe().wait_for(HashMap::is_empty)).await) };
        emptied().await;
        self.is_flushing.send_replace(true);
        emptied().await;
        self.is_flushing.send_replace(false);
        self.has_emitted.swap(false, Relaxed)
    }
}

struct Reservation(Arc<Queue>);

impl Sink for Reservation {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let queue = &self.0;
        let mut memory = queue.memory.share();
        memory.set(batch.entries.footprint());
        queue.bytes.fetch_add(batch.entries.bytes().len(), Relaxed);
        if queue.memory.held() > PAUSE_BYTES {
            pressure.add(queue.clone());
        }
        queue.batches.send_modify(|batches| batches.push_back((batch, pressure.route.clone(), memory)));
    }
}

impl Gate for Queue {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        self.gate.poll_open(waker)
    }

    fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > FULL_BYTES
    }
}
