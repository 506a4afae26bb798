//! Predicts the keys of a JSON line from the lines before it, which usually have the same keys in the same order.

use wide::u8x16;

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

#[derive(Clone)]
pub(super) struct Expected {
    /// The text from the end of the previous value, up to and including the colon and a space after it.
    lead: [u8; Expected::MAX_BYTES],
    lead_length: u8,
    /// A bit for each of the first sixteen bytes of `lead` that is not padding.
    mask: u32,
    encoded: [u8; Expected::MAX_BYTES],
    encoded_length: u8,
    fingerprint: u64,
    pub is_picked: bool,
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
            let padded = |bytes: &[u8]| {
                let mut buffer = [0; Expected::MAX_BYTES];
                buffer[..bytes.len()].copy_from_slice(bytes);
                buffer
            };
            self.expected.push(Expected {
                lead: padded(lead),
                lead_length: lead.len() as u8,
                mask: (1 << lead.len().min(16)) - 1,
                encoded: padded(encoded),
                encoded_length: encoded.len() as u8,
                fingerprint,
                is_picked,
            });
        }
        is_picked
    }
}

impl Expected {
    /// The most bytes that an expected key takes up, with the comma, quotes and colon around it.
    pub const MAX_BYTES: usize = 48;

    /// The length of the key's text, if `text` starts with it.
    #[inline(always)]
    pub fn length_in(&self, text: &[u8]) -> Option<usize> {
        let is_next = match (text.first_chunk(), self.lead.first_chunk()) {
            (Some(text), Some(lead)) if self.lead_length <= 16 => {
                let same = u8x16::from_array(*text).simd_eq(u8x16::from_array(*lead)).to_bitmask();
                same & self.mask == self.mask
            }
            _ => text.starts_with(&self.lead[..self.lead_length.into()]),
        };
        is_next.then_some(self.lead_length.into())
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + usize::from(self.encoded_length);
        out.extend_from_slice(&self.encoded);
        out.truncate(end);
    }

    /// Like `length_in` and then `write`, with padding after the key. Returns the bytes read and written.
    #[inline(always)]
    pub fn copy(&self, text: &[u8; Self::MAX_BYTES], room: &mut [u8; Self::MAX_BYTES]) -> Option<(u8, u8)> {
        self.length_in(text)?;
        // A key is never longer in msgpack than with its quotes and colon.
        room[..16].copy_from_slice(&self.encoded[..16]);
        if self.lead_length > 16 {
            *room = self.encoded;
        }
        Some((self.lead_length, self.encoded_length))
    }
}
