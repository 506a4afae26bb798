//! The encoded events that one request will carry.

use std::ops::Range;

use bytes::Bytes;
use indexmap::IndexSet;

#[derive(Clone)]
pub struct Item {
    /// The index of its event in the chunk.
    pub event: usize,
    group: usize,
    place: Range<usize>,
}

/// Collects items.
#[derive(Default)]
pub struct ItemBatch {
    pub(super) bytes: Vec<u8>,
    items: Vec<Item>,
    groups: IndexSet<Vec<u8>, foldhash::fast::RandomState>,
    group_bytes: usize,
}

impl ItemBatch {
    /// A batch of formatted text, from the index of each event and its place in `bytes`.
    pub fn of_text(bytes: Vec<u8>, events: impl IntoIterator<Item = (usize, Range<usize>)>) -> Self {
        let mut batch = Self { bytes, ..Self::default() };
        events.into_iter().for_each(|(event, place)| batch.add(event, place, &[]));
        batch
    }

    pub(super) fn count(&self) -> usize {
        self.items.len()
    }

    /// About the size of the body, if an item of `group` were added for the bytes that no item has yet.
    pub(super) fn size_with(&self, group: &[u8]) -> usize {
        self.bytes.len() + self.group_bytes + group.len()
    }

    pub(super) fn add(&mut self, event: usize, place: Range<usize>, group: &[u8]) {
        // `memcmp` is very slow for empty vectors on some CPUs, since their address is not mapped.
        let is_same = |known: &[u8]| if group.is_empty() { known.is_empty() } else { known == group };
        let as_before = self.items.last().map(|last| last.group).filter(|&last| is_same(&self.groups[last]));
        let group = as_before.or_else(|| self.groups.get_index_of(group)).unwrap_or_else(|| {
            self.group_bytes += group.len();
            self.groups.insert_full(group.into()).0
        });
        self.items.push(Item { event, group, place });
    }

    /// The items come by group, and in the order of their events within a group.
    pub(super) fn finish(mut self) -> (Encoded, Vec<Item>) {
        self.items.sort_by_key(|item| item.group);
        (Encoded { bytes: self.bytes.into(), groups: self.groups.into_iter().collect() }, self.items)
    }
}

/// What the items of a finished batch refer to.
pub struct Encoded {
    bytes: Bytes,
    groups: Vec<Vec<u8>>,
}

impl Encoded {
    pub fn select<'a>(&'a self, items: &'a [Item]) -> Items<'a> {
        Items { encoded: self, items }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// The items for one request, as the encoder of [`Sender::send_events`](super::Sender::send_events) wrote them.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    encoded: &'a Encoded,
    items: &'a [Item],
}

impl<'a> Items<'a> {
    /// Each item. Those of one group are together, in the order of their events.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.items.iter().map(|item| &self.encoded.bytes[item.place.clone()])
    }

    /// Each group, with its items.
    pub fn groups(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let runs = self.items.chunk_by(|one, next| one.group == next.group);
        runs.map(|items| (&self.encoded.groups[items[0].group][..], self.encoded.select(items)))
    }

    /// The length of all items together.
    pub fn size(self) -> usize {
        self.items.iter().map(|item| item.place.len()).sum()
    }

    /// The items one after the other. They are copied only if they do not lie so already.
    pub(crate) fn joined(self) -> Bytes {
        let are_adjacent = self.items.windows(2).all(|pair| pair[0].place.end == pair[1].place.start);
        match self.items.first().zip(self.items.last()) {
            Some((first, last)) if are_adjacent => self.encoded.bytes.slice(first.place.start..last.place.end),
            _ => Vec::from_iter(self.iter()).concat().into(),
        }
    }
}
