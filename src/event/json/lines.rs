//! Predicts the keys of a JSON line from the lines before it, which usually have the same keys in the same order.

use super::expected::Expected;
use super::flat::FlatReader;
use crate::event::keys::Keys;
use crate::event::{Raw, encode};

/// The state of `read_line`: the keys to expect, and one field to pick out while reading, which saves a later search.
#[derive(Clone)]
pub struct KeyPredictor {
    /// The keys with which recent lines began, in order and all distinct.
    pub(super) expected: Vec<Expected>,
    picked_key: Vec<u8>,
    /// Whether the picked field stays in the record, too.
    pub(super) keeps_picked: bool,
    pub(super) picked: Vec<u8>,
    pub(super) flat: Box<FlatReader>,
}

impl KeyPredictor {
    /// An empty `picked_key` picks nothing.
    pub fn new(picked_key: &str, keeps_picked: bool) -> Self {
        let picked_key = if picked_key.is_empty() { Vec::new() } else { encode::encoded_str(picked_key) };
        Self { expected: Vec::new(), picked_key, keeps_picked, picked: Vec::new(), flat: FlatReader::new() }
    }

    /// The picked field's value in the line that was read last.
    #[inline]
    pub fn picked(&self) -> Option<Raw<'_>> {
        (!self.picked.is_empty()).then(|| Raw::new(&self.picked))
    }

    /// Remembers a key that was not the expected one at `index`, and returns whether it is the picked one. The line may
    /// now have duplicate keys, so the expected keys before this one are added to `keys` too.
    pub(super) fn learn(
        &mut self,
        index: usize,
        lead: &[u8],
        encoded: &[u8],
        fingerprint: u64,
        keys: &mut Keys,
    ) -> bool {
        self.expected.truncate(index);
        self.expected.iter().skip(keys.count()).for_each(|key| keys.add(key.fingerprint));
        keys.add(fingerprint);
        let is_picked = self.picked_key == encoded;
        if self.expected.len() == index && lead.len().max(encoded.len()) <= Expected::MAX_BYTES && !keys.may_repeat() {
            self.expected.push(Expected::new(lead, encoded, fingerprint, is_picked));
        }
        is_picked
    }
}
