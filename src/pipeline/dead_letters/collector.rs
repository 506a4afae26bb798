//! Stores dead letters, through a file buffer that writes its chunks to the `rejected` folder.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::group::{NO_ERROR_LABEL, reason_of_events};
use crate::config::{self, Place, Section};
use crate::disk;
use crate::event::{Batch, encode};
use crate::metrics::report::About;
use crate::metrics::{Count, Counters, Meter, warn_throttled};
use crate::pipeline::buffer::{
    Buffer, BufferSection, ChunkStore, DeadLetterFolder, Intake, ORIGIN_KEY, Places, REASON_KEY, REPLAY_KEY, Writers,
};
use crate::pipeline::metered::MeteredOutput;
use crate::pipeline::preview::Preview;
use crate::pipeline::state_folder::StateFolder;
use crate::pipeline::watch::{Step, Watchers};
use crate::plugin::{Chunk, Emitter, Handover, Output, Pressure, Profile, Purpose, ReplayPoint, Sink, WriteError};

pub const NAME: &str = "rejected";

#[derive(Clone)]
pub struct DeadLetterBuffer {
    pub buffer: Arc<Buffer>,
    pub meter: Arc<Meter>,
    purpose: Purpose,
    watchers: Arc<Watchers>,
}

impl DeadLetterBuffer {
    pub fn new(state: &StateFolder, handover: &Handover, watchers: Arc<Watchers>) -> Result<Self, config::Error> {
        let meter = Meter::new(About::internal(NAME), None, Counters::clone(&handover.share(NAME, Arc::default)));
        let cap = state.rejected.limit();
        let mut section = Section::new("buffer", "tag", Place::default());
        // Bad records must not delay good records for long. So while its folder cannot be written, this buffer drops
        // its oldest events and counts them.
        for (key, value) in [
            ("@type", "file"),
            ("flush_interval", "10m"),
            ("flush_at_shutdown", "true"),
            ("chunk_limit_size", &(cap / 8).clamp(1 << 10, 8 << 20).to_string()),
            ("total_limit_size", &cap.clamp(1 << 20, 64 << 20).to_string()),
            ("overflow_action", "drop_oldest_chunk"),
            ("retry_forever", "true"),
            ("retry_max_interval", "1m"),
        ] {
            section.set(key, value);
        }
        let mut output = Section::new("match", "**", Place::default());
        output.children.push(section);
        let output = output.untracked();
        let mut settings =
            BufferSection::read(output)?.settings(output, &Profile::default(), state.rejected.modes())?;
        settings.identity = NAME.into();
        settings.may_end_chunks_early = true;
        settings.is_internal = true;
        let former = state.spill_layouts(NAME);
        let own = ChunkStore { disk: state.environment.disk.clone(), layout: former[0].clone(), modes: settings.modes };
        let places = Places {
            own,
            former,
            undeliverable: state.undeliverable.clone(),
            leftover: handover.share(NAME, Arc::default),
            memory: state.environment.resources.memory.clone(),
        };
        let archive = Arc::new(DeadLetterOutput { folder: state.rejected.clone(), counters: meter.counters.clone() });
        let writers = Writers { primary: archive.clone(), secondary: None };
        let buffer =
            Arc::new(Buffer::new(NAME.into(), meter.clone(), settings, places, Intake::default(), writers, archive));
        Ok(Self { buffer, meter, purpose: state.environment.purpose, watchers })
    }

    /// Returns an emitter for events that their plugin has counted already. Without a `point`, a router may give one.
    pub fn emitter(&self, reason: &'static str, point: Option<ReplayPoint>) -> Emitter {
        Arc::new(DeadLetterEmitter { target: self.clone(), reason, point, is_rejection: false })
    }

    /// Returns an emitter for events that were meant for `@ERROR`. It counts them as rejected.
    pub fn rejects(&self, reason: &'static str, point: Option<ReplayPoint>) -> Emitter {
        Arc::new(DeadLetterEmitter { target: self.clone(), reason, point, is_rejection: true })
    }
}

struct DeadLetterEmitter {
    target: DeadLetterBuffer,
    reason: &'static str,
    point: Option<ReplayPoint>,
    is_rejection: bool,
}

impl Sink for DeadLetterEmitter {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let DeadLetterBuffer { buffer, meter, purpose, watchers } = self.target.clone();
        if self.is_rejection {
            pressure.sender().add(Count::Rejected, batch.entries.count());
        }
        if purpose == Purpose::Preview {
            let reason = reason_of_events(self.reason, self.point.as_ref());
            watchers.show(&meter, &batch.tag, Step::DeadLetters { entries: &batch.entries, reason });
        }
        let output: Emitter = match purpose {
            Purpose::Preview if self.is_rejection => Arc::new(Preview(buffer, watchers.clone())),
            // The plugin has already shown the reason.
            Purpose::Preview => return batch.receipt.settle(),
            Purpose::Run | Purpose::Once => {
                let origin = pressure.sender().about.lock().name();
                let keys = [(REASON_KEY, self.reason), (ORIGIN_KEY, &origin)];
                let mut keys = Vec::from(keys.map(|(key, value)| (key.into(), encode::encoded_str(value))));
                let point = self.point.as_ref().or(pressure.route.replay_point.as_deref());
                keys.extend(point.and_then(|point| Some((REPLAY_KEY.into(), rmp_serde::to_vec_named(point).ok()?))));
                pressure.route.dead_letters += batch.entries.count();
                buffer.with_keys(keys)
            }
        };
        MeteredOutput { gates: Vec::new(), output, meter, watchers, is_last_match: false }.take(batch, pressure);
    }
}

/// The output of the dead-letter buffer.
#[derive(Clone)]
struct DeadLetterOutput {
    folder: Arc<DeadLetterFolder>,
    counters: Counters,
}

impl DeadLetterOutput {
    /// Makes room by dropping the oldest dead letters. Blocks.
    fn store(&self, chunk: &Chunk) -> io::Result<PathBuf> {
        let folder = &self.folder;
        // A chunk without that key holds rejected records.
        let reason = chunk.key.text(REASON_KEY).unwrap_or_else(|| NO_ERROR_LABEL.into());
        match folder.keep(chunk, false, &reason, None) {
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                let events = folder.drop_oldest(chunk.length())?.ok_or(error)?;
                self.counters.subtract(Count::Delivered, events);
                self.counters.add(Count::Refused, events);
                let cap = folder.limit();
                warn_throttled!((), count = events; folder = %folder.folder().display(), cap, "the oldest dead letters are dropped to make room");
                folder.keep(chunk, false, &reason, None)
            }
            kept => kept,
        }
    }
}

#[async_trait]
impl Output for DeadLetterOutput {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let archive = self.clone();
        match chunk.read_with(move |chunk| archive.store(chunk)).await.map_err(|error| error.0) {
            Ok(path) => {
                let reason = chunk.key.text(REASON_KEY);
                warn_throttled!((), count = chunk.count; chunk = %path.display(), reason, "events are kept as dead letters");
            }
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded || disk::is_forbidden(&error) => {
                chunk.progress().mark_chunk_dropped();
                warn_throttled!((), count = chunk.count; %error, "dead letters cannot be kept, and are dropped");
            }
            Err(error) => return Err(WriteError::Unreachable(error.to_string())),
        }
        Ok(())
    }
}

/// A buffer needs a sink for rejected events. This buffer has no formatter, and its output rejects no events.
impl Sink for DeadLetterOutput {
    fn take(&self, _: Batch, _: &mut Pressure) {}
}
