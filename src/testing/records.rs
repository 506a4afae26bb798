//! Records between their bytes and the JSON in which tests spell them.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{NOW, TAG};
use crate::event::{Block, Compression, Entries, Raw, Record, Value};
use crate::plugin::{Chunk, ChunkId, ChunkKey};

/// Records as entries of the time `NOW`.
#[track_caller]
pub fn entries(records: &[Json]) -> Entries {
    let mut entries = Entries::default();
    records.iter().for_each(|record| entries.add(NOW, record).expect("a record is an object"));
    entries
}

/// A msgpack `bin`, which is how text that is not UTF-8 travels, reads `{"hex": …}`.
pub fn to_json(record: Record<'_>) -> Json {
    fn convert(raw: Raw<'_>) -> Json {
        match raw.value() {
            Value::Nil => Json::Null,
            Value::Bool(value) => value.into(),
            Value::Int(number) => number.into(),
            Value::BigInt(number) => number.into(),
            Value::Float(number) => number.into(),
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) if !matches!(raw.bytes()[0], 0xc4..=0xc6) => text.into(),
                _ => json!({"hex": String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))}),
            },
            Value::Array(items) => items.iter().map(convert).collect(),
            Value::Map(record) => {
                let name = |key: Json| key.as_str().map_or_else(|| key.to_string(), String::from);
                record.fields().map(|(key, value)| (name(convert(key)), convert(value))).collect()
            }
            Value::Ext(kind, bytes) => json!([kind, bytes]),
        }
    }
    convert(record.raw())
}

pub fn records(entries: &Entries) -> Vec<Json> {
    entries.iter().map(|event| to_json(event.record)).collect()
}

/// A chunk in memory under the tag `TAG`, of `count` events.
pub fn chunk(bytes: &[u8], count: usize) -> Chunk {
    let key = ChunkKey { tag: Some(TAG.into()), ..ChunkKey::default() };
    let empty = Chunk::new(ChunkId::new(std::time::SystemTime::now()), key, count, Compression::Text);
    Chunk { unsaved: vec![Arc::new(Block::copy_of(bytes))], ..empty }
}
