//! Keeps the drafts of `concat` in the state folder, and takes them up again at the next start.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::Instant;

use super::pending::{Draft, StoredDraft};
use super::{Concat, Stream};
use crate::event::{Entries, Guarantee, Tag};
use crate::plugin::{Checkpoint, Filter, Filtered, Holder, Service};

const VERSION: u8 = 1;

/// The file is the msgpack array `[1, [STREAM, …]]`, or has no bytes if there are no drafts.
#[derive(Deserialize, Serialize)]
struct StoredStream {
    identity: ByteBuf,
    tag: String,
    is_tailed: bool,
    is_sent: bool,
    draft: StoredDraft,
}

/// The filter, as the router and the checkpoint both have it.
#[derive(Clone)]
pub struct Shared {
    pub(super) concat: Arc<Mutex<Concat>>,
    pub checkpoint: Arc<Checkpoint>,
    pub starts_over: Arc<AtomicBool>,
}

impl Filter for Shared {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        self.concat.lock().filter(tag, entries, out);
    }

    fn period(&self) -> Option<Duration> {
        self.concat.lock().period()
    }

    fn tick(&mut self, out: &mut Filtered) {
        self.concat.lock().tick(out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.concat.lock().finish(out);
    }
}

#[async_trait]
impl Service for Shared {
    async fn start(&self) {
        let streams = self.checkpoint.resume(self.concat.clone(), restore).unwrap_or_default();
        let mut concat = self.concat.lock();
        concat.has_stale_drafts = self.starts_over.load(Ordering::Relaxed);
        concat.held_bytes = streams.iter().map(|stream| stream.size).sum();
        concat.streams.extend(streams.into_iter().map(|stream| (stream.identity.clone(), stream)));
    }

    async fn close(&self) {
        self.checkpoint.close(self.concat.clone()).await;
    }
}

impl Holder for Mutex<Concat> {
    fn snapshot(&self, is_last: bool) -> Result<Vec<u8>, String> {
        let Concat { streams, checkpoint, .. } = &mut *self.lock();
        let mut stored = Vec::new();
        for stream in streams.values_mut() {
            let is_tailed = stream.guarantee == Guarantee::Durable;
            if is_last {
                stream.receipts.drain(..).for_each(|receipt| _ = checkpoint.hold(receipt, true));
            }
            let draft = if is_tailed && !is_last { stream.restored.as_ref() } else { Some(&stream.draft) };
            stored.extend(draft.filter(|draft| !draft.is_empty()).map(|draft| StoredStream {
                identity: ByteBuf::from(&*stream.identity),
                tag: stream.tag.to_string(),
                is_tailed,
                is_sent: stream.is_sent,
                draft: draft.stored(),
            }));
        }
        if stored.is_empty() {
            return Ok(Vec::new());
        }
        rmp_serde::to_vec_named(&(VERSION, stored)).map_err(|error| error.to_string())
    }
}

fn restore(bytes: &[u8]) -> Option<Vec<Stream>> {
    let (VERSION, stored) = rmp_serde::from_slice::<(u8, Vec<StoredStream>)>(bytes).ok()? else { return None };
    let stream = |StoredStream { identity, tag, is_tailed, is_sent, draft }| {
        let (guarantee, draft) =
            (if is_tailed { Guarantee::Durable } else { Guarantee::Buffered }, Draft::restore(draft)?);
        let empty = Stream::new(&identity, &Tag::from(tag), guarantee, Instant::now());
        Some(Stream { size: identity.len() + draft.size(), restored: Some(draft.clone()), draft, is_sent, ..empty })
    };
    stored.into_iter().map(stream).collect()
}
