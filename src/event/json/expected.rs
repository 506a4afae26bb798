//! A key that the next JSON line is expected to have, as text and as msgpack.

use wide::u8x16;

#[derive(Clone)]
pub(super) struct Expected {
    /// The text from the end of the previous value, up to and including the colon and a space after it.
    lead: [u8; Self::MAX_BYTES],
    lead_length: u8,
    /// A bit for each of the first sixteen bytes of `lead` that is not padding.
    mask: u32,
    encoded: [u8; Self::MAX_BYTES],
    encoded_length: u8,
    pub fingerprint: u64,
    pub is_picked: bool,
}

impl Expected {
    /// The most bytes that an expected key takes up, with the comma, quotes and colon around it.
    pub const MAX_BYTES: usize = 48;

    /// Neither `lead` nor `encoded` may be longer than `MAX_BYTES`.
    pub fn new(lead: &[u8], encoded: &[u8], fingerprint: u64, is_picked: bool) -> Self {
        let padded = |bytes: &[u8]| {
            let mut buffer = [0; Self::MAX_BYTES];
            buffer[..bytes.len()].copy_from_slice(bytes);
            buffer
        };
        Self {
            lead: padded(lead),
            lead_length: lead.len() as u8,
            mask: (1 << lead.len().min(16)) - 1,
            encoded: padded(encoded),
            encoded_length: encoded.len() as u8,
            fingerprint,
            is_picked,
        }
    }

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
