//! Which partition a key belongs to, as other clients compute it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::crc32;

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hash {
    Crc32,
    Murmur2,
}

impl Hash {
    /// The name of librdkafka's partitioner that applies this hash to the message key.
    pub fn in_librdkafka(self) -> &'static str {
        match self {
            Self::Crc32 => "consistent_random",
            Self::Murmur2 => "murmur2_random",
        }
    }

    pub fn partition(self, key: &[u8], partitions: u32) -> i32 {
        let hash = match self {
            Self::Crc32 => crc32(key),
            Self::Murmur2 => murmur2(key) & 0x7fff_ffff,
        };
        (hash % partitions) as i32
    }
}

/// MurmurHash2, with the seed that Kafka's Java client uses.
fn murmur2(key: &[u8]) -> u32 {
    let mix = |number: u32| number.wrapping_mul(0x5bd1_e995);
    let (words, rest) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = mix(u32::from_le_bytes(*word));
        mix(hash) ^ mix(word ^ word >> 24)
    });
    if !rest.is_empty() {
        hash = mix(hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ hash >> 13);
    hash ^ hash >> 15
}
