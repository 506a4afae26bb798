//! What the attempts to write a chunk have achieved so far, so that a retry sends no duplicates.

use std::collections::BTreeMap;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// Saves a resume point with its chunk, and returns whether both would now survive a crash. Blocks.
pub(crate) type SaveResumePoint = Box<dyn Fn(Vec<u8>) -> io::Result<bool> + Send + Sync>;

/// The results for the individual events of a chunk, for a destination that accepts or rejects each event separately.
///
/// An event is identified by its index in the chunk, as [`Chunk::each_event`](super::Chunk::each_event) gives it. An
/// output sends the events that are [pending](Self::is_pending), and records their results before its `write` returns:
///
/// - If `write` returns `Ok`, all events that were not rejected count as delivered.
/// - If it returns an error, the retry gets the same `ChunkProgress`, and can skip the finished events.
/// - In both cases the rejected events go to `@ERROR`. If they cannot be stored there, the write fails and they are
///   pending again.
///
/// This works only for an output without a formatter, since a formatted chunk has no separate events.
///
/// The results are kept in memory, separately for an output and its `<secondary>`. After a restart or a reload every
/// event is pending again. A chunk that becomes a dead letter is stored whole.
///
/// ```
/// use tailfwd::plugin::{Chunk, WriteError};
///
/// async fn write(chunk: &Chunk) -> Result<(), WriteError> {
///     let send_pending = |chunk: &Chunk| {
///         let progress = chunk.progress();
///         chunk.each_event(|index, event| {
///             match event.record.get(b"message") {
///                 _ if !progress.is_pending(index) => {}
///                 // A real output sends the event first.
///                 Some(_) => progress.mark_delivered(index),
///                 None => progress.reject(index, "the record has no message"),
///             }
///             true
///         })
///     };
///     Ok(chunk.read_with(send_pending).await?)
/// }
/// ```
#[derive(Default)]
pub struct ChunkProgress {
    /// For each event, whether it is delivered or rejected. Allocated by `track`, since most outputs do not need it.
    finished: OnceLock<Box<[AtomicBool]>>,
    /// The rejected events that have not reached `@ERROR` yet, with their reasons.
    rejections: Mutex<BTreeMap<usize, String>>,
    /// The number of events that have reached `@ERROR`.
    rejected: AtomicUsize,
    is_dropped: AtomicBool,
    /// The number of events that were dropped one by one.
    dropped: AtomicUsize,
    retry_delay: Mutex<Option<Duration>>,
    resume_point: Mutex<Option<Vec<u8>>>,
    /// `None` for a chunk that belongs to no buffer.
    save: Option<SaveResumePoint>,
}

impl ChunkProgress {
    /// Whether the event still has to be sent. Takes no lock.
    pub fn is_pending(&self, index: usize) -> bool {
        self.flag(index).is_none_or(|is_finished| !is_finished.load(Relaxed))
    }

    /// Records that the destination has the event. Takes no lock.
    pub fn mark_delivered(&self, index: usize) {
        self.set_finished(index, true);
    }

    /// Records that the destination will never accept the event, which then goes to `@ERROR`.
    pub fn reject(&self, index: usize, reason: impl ToString) {
        self.rejections.lock().insert(index, reason.to_string());
        self.set_finished(index, true);
    }

    /// Records that the output drops the chunk because its configuration says so. If this `write` returns `Ok`, the
    /// events are counted as `refused` instead of `delivered`.
    pub fn mark_chunk_dropped(&self) {
        self.is_dropped.store(true, Relaxed);
    }

    /// As `mark_chunk_dropped`, for one event.
    pub(crate) fn mark_dropped(&self, index: usize) {
        self.dropped.fetch_add(1, Relaxed);
        self.set_finished(index, true);
    }

    /// If this write fails, the retry waits at least so long, since the destination has asked for that.
    pub(crate) fn delay_retry(&self, wait: Duration) {
        *self.retry_delay.lock() = Some(wait);
    }

    pub(crate) fn take_retry_delay(&self) -> Option<Duration> {
        self.retry_delay.lock().take()
    }

    pub(crate) fn new(resume_point: Option<Vec<u8>>, save: SaveResumePoint) -> Self {
        Self { resume_point: Mutex::new(resume_point), save: Some(save), ..Self::default() }
    }

    pub(super) fn track(&self, events: usize) -> &Self {
        self.finished.get_or_init(|| (0..events).map(|_| AtomicBool::new(false)).collect());
        self
    }

    fn flag(&self, index: usize) -> Option<&AtomicBool> {
        self.finished.get()?.get(index)
    }

    fn set_finished(&self, index: usize, is_finished: bool) {
        self.flag(index).into_iter().for_each(|flag| flag.store(is_finished, Relaxed));
    }

    pub(super) fn rejections(&self) -> BTreeMap<usize, String> {
        self.rejections.lock().clone()
    }

    /// Removes these events from the rejections. They become pending again unless `are_stored`.
    pub(super) fn resolve_rejections(&self, indexes: impl Iterator<Item = usize>, are_stored: bool) {
        for index in indexes {
            self.set_finished(index, are_stored);
            self.rejections.lock().remove(&index);
            self.rejected.fetch_add(usize::from(are_stored), Relaxed);
        }
    }

    pub(crate) fn has_finished_any(&self) -> bool {
        self.finished.get().is_some_and(|flags| flags.iter().any(|is_finished| is_finished.load(Relaxed)))
    }

    pub(crate) fn rejected(&self) -> usize {
        self.rejected.load(Relaxed)
    }

    /// How many events are dropped, if the write that has just ended was the last. Clears the mark on the whole chunk for
    /// the next write.
    pub(crate) fn take_dropped(&self) -> usize {
        if self.is_dropped.swap(false, Relaxed) { usize::MAX } else { self.dropped.load(Relaxed) }
    }

    /// Where an earlier attempt began to write, in the output's own encoding. It survives a restart.
    pub(crate) fn resume_point(&self) -> Option<Vec<u8>> {
        self.resume_point.lock().clone()
    }

    /// Returns whether the chunk and its resume point would now survive a crash. Blocks.
    pub(crate) fn save_resume_point(&self, bytes: Vec<u8>) -> io::Result<bool> {
        let is_durable = self.save.as_ref().map_or(Ok(false), |save| save(bytes.clone()))?;
        *self.resume_point.lock() = Some(bytes);
        Ok(is_durable)
    }

    pub(crate) fn forget_resume_point(&self) {
        *self.resume_point.lock() = None;
    }
}
