//! Gathers the small messages of one read into one batch for each tag.

use indexmap::IndexMap;

use super::acks::Receipts;
use super::receiver::{ForwardReceiver, NOT_A_MESSAGE, Peer, UNTAGGED};
use super::resends::Arrival;
use crate::event::{EventTime, Tag};
use crate::metrics::{Count, excerpt, warn_throttled};
use crate::net::forward::{Collector, Message};
use crate::plugin::BadInput;

pub struct Batches {
    now: EventTime,
    /// The entries of each tag, in the order in which the tags first occurred. `seal` reverses that order.
    by_tag: IndexMap<Vec<u8>, Collector>,
    /// The index in `by_tag` of the last message's tag, which the next message most likely has too.
    last: usize,
    invalid: BadInput,
    /// Some of the messages would not be sent again.
    has_unacknowledged: bool,
    pub has_begun: bool,
    pub receipts: Receipts,
}

impl Batches {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            now: EventTime::now(),
            by_tag: IndexMap::new(),
            last: 0,
            invalid: BadInput::default(),
            has_unacknowledged: false,
            has_begun: false,
            receipts: Receipts::default(),
        })
    }

    /// The message must not be compressed.
    #[inline]
    pub fn add(&mut self, message: &Message<'_>, receiver: &ForwardReceiver, peer: &Peer) {
        receiver.warn_if_large(peer, message.tag, message.wire.len());
        self.has_unacknowledged |= message.chunk.is_none();
        self.receipts.acks.ids.extend(message.chunk.map(|id| id.bytes().into()));
        let classify =
            |_| self.receipts.classify(&peer.detector, peer.detector.fingerprint(message.wire), message.id_kind);
        let Arrival::New(original) = message.chunk.map_or(Arrival::New(None), classify) else {
            return tracing::debug!(tag = excerpt(message.tag), peer = %peer.address, "recognised a resend");
        };
        // Events that get the same tag must stay in order.
        let tag = if receiver.params.tag.is_some() { &[] } else { message.tag };
        if self.by_tag.get_index(self.last).is_none_or(|(last, _)| last != tag) {
            let known = self.by_tag.get_index_of(tag);
            self.last = known.unwrap_or_else(|| self.by_tag.insert_full(tag.into(), Collector::new(self.now)).0);
        }
        let collector = &mut self.by_tag[self.last];
        let timeless = collector.timeless;
        collector.add(message);
        // If an event has no time, identical bytes may be a new event, so the message is not remembered.
        self.receipts.acks.originals.extend(original.filter(|_| collector.timeless == timeless));
    }

    pub fn add_stray(&mut self, value: &[u8], receiver: &ForwardReceiver, peer: &Peer) {
        let peer = peer.address;
        self.invalid.add_value(self.now, value, NOT_A_MESSAGE);
        receiver.counters.add(Count::Invalid, 1);
        warn_throttled!(peer; %peer, "skipped an invalid value: {NOT_A_MESSAGE}");
    }

    /// Called after the last message has been added. Stores the stray values.
    pub fn seal(&mut self, receiver: &ForwardReceiver, peer: &Peer) {
        self.receipts.seal();
        self.by_tag.reverse();
        if !self.invalid.is_empty() {
            receiver.keep(peer, &mut self.invalid, &UNTAGGED.into(), &self.receipts.stored);
        }
    }

    pub fn has_messages(&self) -> bool {
        !self.by_tag.is_empty() || self.receipts.has_ids()
    }

    pub fn will_be_resent(&self) -> bool {
        !self.has_unacknowledged
    }

    /// The memory that the batches hold.
    pub fn capacity(&self) -> usize {
        self.by_tag.iter().map(|(tag, collector)| tag.capacity() + size_of::<Collector>() + collector.capacity()).sum()
    }

    /// The tag and the size of the next batch.
    pub fn peek(&self, receiver: &ForwardReceiver) -> Option<(Tag, usize)> {
        self.by_tag.last().map(|(sent, collector)| (receiver.tag_for(sent), collector.length()))
    }

    /// Emits the next batch under the tag that `peek` has returned.
    pub fn emit_next(&mut self, tag: &Tag, receiver: &ForwardReceiver, peer: &Peer) {
        if let Some((_, collector)) = self.by_tag.pop() {
            self.has_begun = true;
            receiver.emit(peer, tag, collector, &self.receipts.stored);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.by_tag.is_empty()
    }
}
