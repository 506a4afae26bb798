//! The `.meta` file beside a chunk: Fluentd's format, with one key of ours that Fluentd ignores.
//!
//! The file is `c1 00`, a big-endian 32-bit length, and a msgpack map of that length. Old releases of Fluentd wrote the
//! bare map. It is overwritten in place, so any bytes after the map are ignored.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::info::ChunkInfo;
use crate::event::{Compression, Raw, Record, Value, decode, encode};
use crate::plugin::ChunkKey;

const MAGIC: [u8; 2] = [0xc1, 0];
const OUR_KEY: &str = "tailfwd";
const VERSION: u8 = 1;
/// A greater length means that the file is damaged, and would overflow a buffer's totals.
const LONGEST_CHUNK: u64 = 1 << 40;

pub struct Meta {
    pub key: ChunkKey,
    pub count: u32,
    /// `None` if Fluentd was the last to write the chunk.
    pub ours: Option<Extra>,
}

#[derive(Deserialize, Serialize)]
pub struct Extra {
    version: u8,
    /// The bytes of the chunk that were synced. Any after them are the remains of a crash.
    pub length: u64,
    gzip: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    zstd: bool,
    /// The chunk holds text from a formatter, not entries.
    pub formatted: bool,
    /// The output's resume point. The field's name is part of the format.
    #[serde(default, with = "serde_bytes", skip_serializing_if = "Option::is_none")]
    pub note: Option<Vec<u8>>,
    /// Why the chunk is a dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The identity of the output that a dead letter was meant for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Extra {
    pub fn compression(&self) -> Compression {
        match (self.gzip, self.zstd) {
            (true, _) => Compression::Gzip,
            (_, true) => Compression::Zstd,
            _ => Compression::Text,
        }
    }
}

pub fn encode(info: &ChunkInfo) -> Vec<u8> {
    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut map = Vec::new();
    encode::map_header(&mut map, 9);
    let mut field = |name: &str, write_value: &dyn Fn(&mut Vec<u8>)| {
        encode::str(&mut map, name);
        write_value(&mut map);
    };
    field("timekey", &|out| match info.key.timekey {
        Some(timekey) => encode::int(out, timekey),
        None => encode::nil(out),
    });
    field("tag", &|out| match &info.key.tag {
        Some(tag) => encode::str(out, tag),
        None => encode::nil(out),
    });
    field("variables", &|out| {
        if info.key.variables.is_empty() {
            return encode::nil(out);
        }
        encode::map_header(out, info.key.variables.len());
        for (name, value) in &info.key.variables {
            encode::str(out, name);
            out.extend_from_slice(value);
        }
    });
    field("seq", &|out| encode::int(out, 0));
    field("id", &|out| drop(rmp::encode::write_bin(out, &info.id.0)));
    field("s", &|out| encode::uint(out, info.count as u64));
    // Fluentd sends chunks in the order of `m` (modified), so it holds the creation time too.
    field("c", &|out| encode::uint(out, seconds(info.id.created())));
    field("m", &|out| encode::uint(out, seconds(info.id.created())));
    let extra = Extra {
        version: VERSION,
        length: info.length,
        gzip: info.compression == Compression::Gzip,
        zstd: info.compression == Compression::Zstd,
        formatted: info.is_formatted,
        note: info.resume_point.clone(),
        reason: info.reason.clone(),
        output: info.output.clone(),
    };
    field(OUR_KEY, &|out| drop(rmp_serde::encode::write_named(out, &extra)));
    [&MAGIC[..], &(map.len() as u32).to_be_bytes(), &map].concat()
}

/// `None` for a file that is empty or damaged.
pub fn decode(bytes: &[u8]) -> Option<Meta> {
    let bytes = if bytes.starts_with(&MAGIC) { bytes.get(MAGIC.len() + 4..)? } else { bytes };
    decode_map(bytes).or_else(|| decode_map(&leading_keys(bytes)?))
}

/// The reliable part of a map that a crash left partly overwritten: the chunk's keys, which come first and never
/// change.
fn leading_keys(bytes: &[u8]) -> Option<Vec<u8>> {
    const KEYS: usize = 3;
    let fields = bytes.get(1..).filter(|fields| fields.starts_with(b"\xa7timekey"))?;
    let end = (0..2 * KEYS).try_fold(0, |at, _| Some(at + decode::value_length(&fields[at..]).ok()?))?;
    let mut map = Vec::new();
    encode::map_header(&mut map, KEYS + 1);
    map.extend_from_slice(&fields[..end]);
    encode::str(&mut map, "s");
    encode::uint(&mut map, 0);
    Some(map)
}

fn decode_map(bytes: &[u8]) -> Option<Meta> {
    let Value::Map(map) = Raw::new(&bytes[..decode::value_length(bytes).ok()?]).value() else { return None };
    let number = |name: &str| match map.get(name.as_bytes())?.value() {
        Value::Int(number) => Some(number),
        _ => None,
    };
    let key = ChunkKey {
        tag: map.get(b"tag").and_then(Raw::as_text).map(|tag| String::from_utf8_lossy(tag).into()),
        timekey: number("timekey"),
        variables: match map.get(b"variables").map(Raw::value) {
            Some(Value::Map(variables)) => read_variables(variables),
            _ => Vec::new(),
        },
    };
    let ours = map.get(OUR_KEY.as_bytes()).and_then(|extra| rmp_serde::from_slice::<Extra>(extra.bytes()).ok());
    let ours = ours.filter(|ours| ours.length < LONGEST_CHUNK);
    Some(Meta { key, count: number("s")?.try_into().ok()?, ours })
}

fn read_variables(variables: Record<'_>) -> Vec<(String, Vec<u8>)> {
    let read = |(name, value): (Raw<'_>, Raw<'_>)| {
        Some((String::from_utf8_lossy(name.as_text()?).into_owned(), ChunkKey::normalize(value)))
    };
    variables.fields().filter_map(read).collect()
}
