//! The format in which pending records are saved in the state folder.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::Instant;

use super::pending::{PendingRecord, StoredRecord};
use super::stream::LineStream;
use crate::event::{Guarantee, Tag, decode};

const VERSION: u8 = 1;

/// The file is the msgpack array `[1, [STREAM, …]]`, or is empty if no record is pending.
#[derive(Deserialize, Serialize)]
struct StoredStream {
    identity: ByteBuf,
    tag: String,
    is_tailed: bool,
    is_sent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<u64>,
    #[serde(rename = "draft")]
    pending: StoredRecord,
}

/// Tailed lines of this run are included only in the last snapshot, because they are read again after a crash.
pub fn encode<'a, S: 'a>(streams: impl Iterator<Item = &'a LineStream<S>>, is_last: bool) -> Result<Vec<u8>, String> {
    let mut stored = Vec::new();
    for stream in streams {
        let is_tailed = stream.guarantee == Guarantee::Durable;
        let pending = if is_tailed && !is_last { stream.restored.as_ref() } else { Some(&stream.pending) };
        stored.extend(pending.filter(|pending| !pending.is_empty()).map(|pending| StoredStream {
            identity: ByteBuf::from(&*stream.identity),
            tag: stream.tag.to_string(),
            is_tailed,
            is_sent: stream.is_sent,
            origin: stream.origin,
            pending: pending.stored(),
        }));
    }
    if stored.is_empty() {
        return Ok(Vec::new());
    }
    rmp_serde::to_vec_named(&(VERSION, stored)).map_err(|error| error.to_string())
}

pub fn restore<S: Default>(bytes: &[u8]) -> Option<Vec<LineStream<S>>> {
    let (VERSION, stored) = decode::deserialize::<(u8, Vec<StoredStream>)>(bytes).ok()? else { return None };
    let stream = |StoredStream { identity, tag, is_tailed, is_sent, origin, pending }| {
        let guarantee = if is_tailed { Guarantee::Durable } else { Guarantee::Buffered };
        let pending = PendingRecord::restore(pending)?;
        let empty = LineStream::new(&identity, &Tag::from(tag), guarantee, Instant::now());
        let size = identity.len() + pending.size();
        Some(LineStream { size, restored: Some(pending.clone()), pending, is_sent, origin, ..empty })
    };
    stored.into_iter().map(stream).collect()
}
