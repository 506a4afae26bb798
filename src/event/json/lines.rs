//! Predicts the keys of a JSON line from the lines before it, which usually have the same keys in the same order.

use crate::event::keys::Keys;
use crate::event::{Raw, encode};

/// The most bytes that an expected key takes up, with the comma, quotes and colon around it.
const MAX_KEY_BYTES: usize = 48;

/// The state of `read_line`: the keys to expect, and one field to pick out while reading, which saves a later search.
#[derive(Clone)]
pub struct KeyPredictor {
    /// The keys with which recent lines began, in order and all distinct.
    pub(super) expected: Vec<Expected>,
    picked_key: Vec<u8>,
    /// Whether the picked field stays in the record, too.
    pub(super) keeps_picked: bool,
    pub(super) picked: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Expected {
    /// The text from the end of the previous value, up to and including the colon.
    lead: [u8; MAX_KEY_BYTES],
    lead_length: usize,
    /// Selects the bytes of `lead`, among its first sixteen, that are not padding.
    mask: u128,
    encoded: [u8; MAX_KEY_BYTES],
    encoded_length: usize,
    fingerprint: u64,
    pub is_picked: bool,
}

impl KeyPredictor {
    /// An empty `picked_key` picks nothing.
    pub fn new(picked_key: &str, keeps_picked: bool) -> Self {
        let picked_key = if picked_key.is_empty() { Vec::new() } else { encode::encoded_str(picked_key) };
        Self { expected: Vec::new(), picked_key, keeps_picked, picked: Vec::new() }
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
        if self.expected.len() == index && lead.len().max(encoded.len()) <= MAX_KEY_BYTES && !keys.may_repeat() {
            let padded = |bytes: &[u8]| {
                let mut buffer = [0; MAX_KEY_BYTES];
                buffer[..bytes.len()].copy_from_slice(bytes);
                buffer
            };
            self.expected.push(Expected {
                lead: padded(lead),
                lead_length: lead.len(),
                mask: u128::MAX.unbounded_shr(8 * 16usize.saturating_sub(lead.len()) as u32),
                encoded: padded(encoded),
                encoded_length: encoded.len(),
                fingerprint,
                is_picked,
            });
        }
        is_picked
    }
}

impl Expected {
    #[inline(always)]
    pub fn starts(&self, text: &[u8]) -> bool {
        match (text.first_chunk(), self.lead.first_chunk()) {
            (Some(text), Some(lead)) if self.lead_length <= 16 => {
                u128::from_le_bytes(*text) & self.mask == u128::from_le_bytes(*lead)
            }
            _ => text.starts_with(&self.lead[..self.lead_length]),
        }
    }

    /// Appends the key, and returns the length of its text.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) -> usize {
        let end = out.len() + self.encoded_length;
        out.extend_from_slice(&self.encoded);
        out.truncate(end);
        self.lead_length
    }
}
