//! Sends the pending events of a chunk in requests of bounded size, and records what became of each.

use std::iter::Peekable;

use super::api::Api;
use super::items::{Item, ItemBatch};
use super::reply::Reply;
use super::sender::Sender;
use super::verdict::{Verdict, Verdicts};
use crate::event::Event;
use crate::metrics::warn_throttled;
use crate::plugin::{Chunk, ChunkProgress, ChunkReadError, WriteError};

/// Limits the size of a reply, which for small events can be larger than the request.
const MAX_ITEMS: usize = 10_000;
/// Enough to find some ten invalid items among `MAX_ITEMS`. A service that refuses them all gets few more requests.
const MAX_SPLITS: usize = 128;
const TOO_LARGE: u16 = 413;

impl Sender {
    /// Does the whole of [`Output::write`](crate::plugin::Output::write), for an output without a formatter.
    ///
    /// `encode(index, event, item, group)` appends the event's part of a body to `item`, and may take long. After an error
    /// the event goes to `@ERROR`, and an event for which nothing is appended is passed over. It may be called twice for
    /// an event. If the service wants events in groups, such as by their labels, it writes what a group shares to `group`,
    /// which is empty.
    pub async fn send_events<E>(&self, chunk: &Chunk, api: &mut impl Api, encode: E) -> Result<(), WriteError>
    where
        E: FnMut(usize, Event<'_>, &mut Vec<u8>, &mut Vec<u8>) -> Result<(), String> + Send,
    {
        self.offer_events(chunk, api, encode).await?.map_or(Ok(()), |reason| Err(WriteError::Failed(reason)))
    }

    /// As `send_events`. `Ok` means that every request was answered, and holds the reason if events are left for a retry.
    pub(crate) async fn offer_events<E>(
        &self,
        chunk: &Chunk,
        api: &mut impl Api,
        mut encode: E,
    ) -> Result<Option<String>, WriteError>
    where
        E: FnMut(usize, Event<'_>, &mut Vec<u8>, &mut Vec<u8>) -> Result<(), String> + Send,
    {
        let mut delivery = Delivery::new(self, chunk, api);
        let cpu = &self.resources.cpu;
        let mut runs = chunk.entries();
        let mut batch = ItemBatch::default();
        let mut indexes = 0..;
        while let Some(entries) = cpu.run(|| runs.next()).await {
            let entries = entries.map_err(ChunkReadError)?;
            let mut events = entries.iter().zip(&mut indexes).peekable();
            while cpu.run(|| delivery.fill(&mut batch, &mut events, &mut encode)).await {
                delivery.send(std::mem::take(&mut batch)).await?;
            }
        }
        delivery.send(batch).await?;
        Ok(delivery.retry_reason)
    }

    /// As `offer_events`, for items that are encoded already.
    pub(crate) async fn offer_items(
        &self,
        chunk: &Chunk,
        batch: ItemBatch,
        api: &mut impl Api,
    ) -> Result<Option<String>, WriteError> {
        let mut delivery = Delivery::new(self, chunk, api);
        delivery.send(batch).await?;
        Ok(delivery.retry_reason)
    }
}

/// One attempt to write a chunk.
struct Delivery<'a, A> {
    sender: &'a Sender,
    api: &'a mut A,
    progress: &'a ChunkProgress,
    chunk_bytes: usize,
    retry_reason: Option<String>,
}

impl<'a, A: Api> Delivery<'a, A> {
    fn new(sender: &'a Sender, chunk: &'a Chunk, api: &'a mut A) -> Self {
        Self { sender, api, progress: chunk.progress(), chunk_bytes: chunk.length() as usize, retry_reason: None }
    }

    /// Moves pending events into `batch`. Returns true if it is full, and false if the events have run out.
    fn fill<'e>(
        &self,
        batch: &mut ItemBatch,
        events: &mut Peekable<impl Iterator<Item = (Event<'e>, usize)>>,
        encode: &mut impl FnMut(usize, Event<'_>, &mut Vec<u8>, &mut Vec<u8>) -> Result<(), String>,
    ) -> bool {
        let limit = self.sender.request_size();
        if batch.bytes.capacity() == 0 {
            batch.bytes.reserve((2 * self.chunk_bytes).min(limit.saturating_add(limit / 8)));
        }
        let mut group = Vec::new();
        while let Some(&(event, index)) = events.peek() {
            let start = batch.bytes.len();
            group.clear();
            if self.progress.is_pending(index)
                && let Err(reason) = encode(index, event, &mut batch.bytes, &mut group)
            {
                batch.bytes.truncate(start);
                self.progress.reject(index, reason);
            }
            if batch.bytes.len() > start {
                if batch.count() == MAX_ITEMS || batch.count() > 0 && batch.size_with(&group) > limit {
                    batch.bytes.truncate(start);
                    return true;
                }
                batch.add(index, start..batch.bytes.len(), &group);
            }
            events.next();
        }
        false
    }

    async fn send(&mut self, batch: ItemBatch) -> Result<(), WriteError> {
        let (encoded, items) = batch.finish();
        let sender = self.sender;
        let cpu = &sender.resources.cpu;
        let mut memory = sender.memory.share();
        let mut splits_left = MAX_SPLITS;
        // The next part is the last one.
        let mut parts = vec![items];
        while let Some(part) = parts.pop() {
            if part.is_empty() {
                continue;
            }
            let items = encoded.select(&part);
            let can_split = part.len() > 1;
            if can_split && items.size() > sender.request_size() {
                parts.extend(halves(part));
                continue;
            }
            let request = cpu.run(|| sender.compress(self.api.request(items))).await;
            memory.set(encoded.size() + request.0.body().len());
            let reply = self.api.send(sender, request).await?;
            if let Some(wait) = reply.retry_after() {
                self.progress.delay_retry(wait);
            }
            if reply.status() == TOO_LARGE && can_split {
                sender.note_too_large(items.size());
                parts.extend(halves(part));
                continue;
            }
            let unread = match cpu.run(|| self.judge(&reply, part.len())).await? {
                Verdicts::SomeInvalid(_) if can_split && splits_left > 0 => {
                    splits_left -= 1;
                    part
                }
                Verdicts::SomeInvalid(reason) => self.record(&part, std::iter::repeat(&Verdict::Rejected(reason)))?,
                Verdicts::All(verdict) => self.record(&part, std::iter::repeat(&verdict))?,
                Verdicts::Each(verdicts) if verdicts.len() == part.len() => self.record(&part, verdicts.iter())?,
                Verdicts::Each(_) => return Err(reply.failure()),
            };
            // In halves, so that many invalid items do not have the rest sent again for each of them.
            parts.extend(halves(unread));
        }
        Ok(())
    }

    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError> {
        match reply.status() {
            TOO_LARGE => self.api.judge_too_large(reply).map(Verdicts::All),
            _ => self.api.judge(reply, count),
        }
    }

    /// Returns the items that the service has not read.
    fn record<'v>(
        &mut self,
        part: &[Item],
        verdicts: impl Iterator<Item = &'v Verdict>,
    ) -> Result<Vec<Item>, WriteError> {
        let mut unread = Vec::new();
        let mut dropped = None;
        for (item, verdict) in part.iter().zip(verdicts) {
            match verdict {
                Verdict::Delivered => self.progress.mark_delivered(item.event),
                Verdict::Rejected(reason) => self.progress.reject(item.event, reason),
                Verdict::Dropped(reason) => {
                    self.progress.mark_dropped(item.event);
                    dropped.get_or_insert((reason, 0)).1 += 1;
                }
                Verdict::Retry(reason) => _ = self.retry_reason.get_or_insert_with(|| reason.clone()),
                Verdict::Unread => unread.push(item.clone()),
            }
        }
        if let Some((reason, count)) = dropped {
            warn_throttled!((), count = count; "events are dropped, since {reason}");
        }
        if unread.len() == part.len() {
            return Err(WriteError::Failed("the server has read none of the events".into()));
        }
        Ok(unread)
    }
}

/// The back half first.
fn halves(mut items: Vec<Item>) -> [Vec<Item>; 2] {
    [items.split_off(items.len() / 2), items]
}
