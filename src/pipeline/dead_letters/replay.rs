//! Carries out `tailfwd buffer replay` and `purge` in the running agent.
//!
//! A chunk of events is emitted whole, under one receipt, and is deleted once that is settled. A shutdown or reload
//! begins only between two chunks, so only a crash can cause duplicates.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::group::{Group, OutputNames, Selection, replay_point};
use super::index::{DeadLetterIndex, Entry};
use super::resend::{LockedChunk, lock, resend};
use crate::event::{self, Batch, Entries, Receipt, Tag};
use crate::metrics::dead_letters::{DeadLetterReason, DeadLetterReport};
use crate::metrics::report::About;
use crate::metrics::{Counters, Meter, redact, spawn_blocking};
use crate::pipeline::buffer::{Buffer, Layout};
use crate::pipeline::history::{Figure, History};
use crate::pipeline::router::Router;
use crate::plugin::{Emitter, HELD_TAG, Pressure, Reparser, ReplayPoint};
use crate::resources::blocking;

const NOT_RUNNING: &str = "the agent is reloading or stopping; run the command again";
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a shutdown waits for a replay, which may hang on a dead disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where an agent keeps its chunks, for the commands that read them. The paths are absolute.
#[derive(Clone, Deserialize, Serialize)]
pub struct ChunkFolders {
    pub layouts: Vec<Layout>,
    pub state_folders: Vec<PathBuf>,
    pub outputs: OutputNames,
}

impl ChunkFolders {
    /// The folders of these names in each state folder.
    pub fn parts(&self, names: &[&str]) -> Vec<PathBuf> {
        self.state_folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
    }
}

pub struct ReplaySource {
    pub identity: String,
    /// The label and the worker that its events go to.
    pub route: (String, Option<u32>),
    pub reparser: Option<Arc<dyn Reparser>>,
}

/// The parts of the running pipeline that a replay uses.
pub struct Targets {
    pub folders: ChunkFolders,
    pub index: Arc<DeadLetterIndex>,
    /// The buffer of the dead letters comes last.
    pub buffers: Vec<Arc<Buffer>>,
    pub sources: Vec<ReplaySource>,
    pub routers: HashMap<String, Arc<Router>>,
    /// By their identities.
    pub outputs: HashMap<String, Emitter>,
    pub history: Arc<History>,
}

/// What has become of one chunk, or of all the chunks of a purge.
#[derive(Default, Deserialize, Serialize)]
pub struct Outcome {
    pub reason: Option<DeadLetterReason>,
    pub origin: String,
    pub events: u64,
    /// How many dead letters a replay has made of them, or a purge has left because they are being sent.
    pub kept: u64,
    /// Why they stay where they are.
    pub error: Option<String>,
}

/// Has the targets of whichever pipeline is running, also after a reload.
#[derive(Default)]
pub struct Replayer {
    targets: parking_lot::Mutex<Option<Arc<Targets>>>,
    /// Held from the look at `targets` until a chunk is emitted.
    emitting: Mutex<()>,
    /// Held from before a chunk is emitted until it is deleted.
    in_flight: Mutex<()>,
}

impl Replayer {
    pub fn publish(&self, targets: Targets) {
        *self.targets.lock() = Some(Arc::new(targets));
    }

    /// Returns once no chunk is being emitted, and no further one will be.
    pub async fn withdraw(&self) {
        *self.targets.lock() = None;
        drop(timeout(STOP_TIMEOUT, self.emitting.lock()).await);
    }

    /// Called once every receipt has its outcome. Waits until the last chunk is deleted.
    pub async fn finish(&self) {
        drop(timeout(STOP_TIMEOUT, self.in_flight.lock()).await);
    }

    fn targets(&self) -> Result<Arc<Targets>, String> {
        self.targets.lock().clone().ok_or_else(|| NOT_RUNNING.into())
    }

    pub fn folders(&self) -> Result<ChunkFolders, String> {
        Ok(self.targets()?.folders.clone())
    }

    pub async fn totals(&self) -> Result<Vec<DeadLetterReport>, String> {
        let targets = self.targets()?;
        let totals =
            move || targets.index.totals(targets.buffers.last().map(|buffer| buffer.chunk_infos()).unwrap_or_default());
        spawn_blocking(totals).await.map_err(io::Error::other).flatten().map_err(|error| error.to_string())
    }

    /// Moves the newest dead letters out of their buffer. Fails if some are left there.
    pub async fn collect(&self) -> Result<(), String> {
        let buffer = self.targets()?.buffers.last().cloned().ok_or(NOT_RUNNING)?;
        buffer.flush();
        let _ = timeout(FLUSH_TIMEOUT, buffer.drained()).await;
        buffer.failure().map_or(Ok(()), |error| Err(format!("the newest dead letters cannot be stored yet: {error}")))
    }

    pub async fn purge(&self, selection: Selection) -> Result<Outcome, String> {
        let error = self.collect().await.err();
        let targets = self.targets()?;
        let index = targets.index.clone();
        let purged = spawn_blocking(move || index.purge(|group| selection.includes(group))).await;
        let (events, kept) = purged.map_err(io::Error::other).flatten().map_err(|error| error.to_string())?;
        targets.history.add(Figure::Purged, events as i64);
        tracing::info!(events, "purged dead letters");
        Ok(Outcome { events, kept, error, ..Outcome::default() })
    }

    /// Stops after the current chunk once nobody receives the outcomes. It must not be cancelled.
    pub async fn replay(&self, selection: Selection, outcomes: &mpsc::Sender<Outcome>) -> Result<(), String> {
        let collected = self.collect().await;
        let (index, history) = self.targets().map(|targets| (targets.index.clone(), targets.history.clone()))?;
        let found = spawn_blocking(move || index.find(|group| selection.includes(group))).await;
        let mut failed_outputs = HashMap::<String, String>::new();
        for (path, Entry { group, events, .. }) in
            found.map_err(io::Error::other).flatten().map_err(|error| error.to_string())?
        {
            let result = match group.output.as_ref().and_then(|output| failed_outputs.get(output)) {
                Some(error) => Err(error.clone()),
                None => self.replay_chunk(&path, &group).await,
            };
            let mut outcome =
                Outcome { reason: Some(group.reason), origin: group.origin.clone(), events, ..Outcome::default() };
            let mut pressure = Pressure::default();
            match result {
                Ok(None) => continue,
                Ok(Some(met)) => {
                    pressure = met;
                    outcome.kept = pressure.route.dead_letters as u64;
                    // A buffer counts the whole chunks that it sends again.
                    if group.output.is_none() {
                        history.note_replay(events, outcome.kept, group.reason == DeadLetterReason::Unparsed);
                    }
                }
                Err(error) => {
                    // Each further chunk would wait for the same timeout.
                    let output = group.output.clone().filter(|_| group.reason == DeadLetterReason::OutOfRetries);
                    failed_outputs.extend(output.zip(Some(error.clone())));
                    outcome.error = Some(redact(&error));
                }
            }
            if outcomes.send(outcome).await.is_err() {
                return Ok(());
            }
            tokio::select! {
                () = pressure.wait() => {}
                () = outcomes.closed() => return Ok(()),
            }
        }
        collected
    }

    /// Returns the backpressure that the chunk has met, or `None` if another replay has sent it.
    async fn replay_chunk(&self, path: &Path, group: &Group) -> Result<Option<Pressure>, String> {
        use DeadLetterReason::{Damaged, Invalid, Removed, TooLong};
        match group.reason {
            Damaged | Invalid | TooLong => return Err("they are not whole lines or events".into()),
            Removed if group.output.is_none() => {
                return Err(
                    "their section is no longer configured; restore it, or use --to, or --output with an @id".into()
                );
            }
            _ => {}
        }
        let Some(chunk) = lock(path).await.map_err(|error| error.to_string())? else { return Ok(None) };
        let Some(output) = &group.output else { return self.replay_events(chunk, group).await.map(Some) };
        let is_meant = |buffer: &&Arc<Buffer>| buffer.settings().identity == *output;
        let (buffer, index) =
            self.targets().map(|targets| (targets.buffers.iter().find(is_meant).cloned(), targets.index.clone()))?;
        let buffer = buffer.ok_or(NOT_RUNNING)?;
        if buffer.failure().is_some() {
            // The operator may know that the destination is back, long before the next retry.
            buffer.flush();
            let _ = timeout(FLUSH_TIMEOUT, buffer.drained()).await;
        }
        resend(chunk, &buffer, &index).await.map(|()| Some(Pressure::default()))
    }

    async fn replay_events(&self, chunk: LockedChunk, group: &Group) -> Result<Pressure, String> {
        let _in_flight = self.in_flight.lock().await;
        let stored = chunk.file.read().map_err(|error| error.to_string())?;
        let events = stored.read_with(|stored| stored.entries().collect()).await.map_err(|error| error.to_string())?;
        let (receipt, claim) = Receipt::issue_from_buffer();
        let pressure = {
            let _emitting = self.emitting.lock().await;
            let point = replay_point(chunk.file.info());
            self.targets()?.emit(point, group, stored.tag_for_rejects(), events, receipt).await?
        };
        if claim.wait().await == event::Outcome::Failed {
            return Err("a filter or an output has failed to take them".into());
        }
        chunk.remove().await.map(|()| pressure)
    }
}

impl Targets {
    async fn emit(
        &self,
        point: Option<ReplayPoint>,
        group: &Group,
        tag: Tag,
        events: Vec<Entries>,
        receipt: Receipt,
    ) -> Result<Pressure, String> {
        const OTHER_WAYS: &str = "choose another way with --output or --to";
        if &*tag == HELD_TAG {
            return Err("they are the state of a plugin, and not events".into());
        }
        let is_gone = |what: &str| format!("their {what} is no longer configured; {OTHER_WAYS}");
        let own_source = match &point {
            Some(ReplayPoint::Source(identity)) => {
                Some(self.sources.iter().find(|source| source.identity == *identity).ok_or_else(|| is_gone("source"))?)
            }
            _ => None,
        };
        let point = match (group.reason, own_source) {
            (DeadLetterReason::Unparsed, Some(ReplaySource { reparser: Some(reparser), .. })) => {
                return Ok(reparser.reparse(events, receipt).await?);
            }
            (DeadLetterReason::Overflow, Some(ReplaySource { route: (name, worker), .. })) => {
                Some(ReplayPoint::Label { name: name.clone(), worker: *worker, passed: Vec::new() })
            }
            (DeadLetterReason::Unparsed, _) => None,
            _ => point,
        };
        let mut pressure = Pressure::default();
        // Their plugins have counted them already. If they are dead letters again, they keep their origin.
        pressure.route.sender = Some(Meter::new(About::internal(&group.origin), None, Counters::default()));
        let batches = events.into_iter().map(|entries| Batch { tag: tag.clone(), entries, receipt: receipt.split() });
        match point {
            Some(ReplayPoint::Label { name, worker, passed }) => {
                let router = self.routers.get(&name).ok_or_else(|| is_gone("label"))?;
                pressure.route.worker = worker;
                blocking(|| batches.for_each(|batch| router.resume(batch, &passed, &mut pressure)));
            }
            Some(ReplayPoint::Output(identity)) => {
                let output = self.outputs.get(&identity).ok_or_else(|| is_gone("output"))?;
                blocking(|| batches.for_each(|batch| output.take(batch, &mut pressure)));
            }
            Some(ReplayPoint::Source(_)) | None => {
                return Err(format!("their plugin cannot take them back; {OTHER_WAYS}"));
            }
        }
        receipt.settle();
        Ok(pressure)
    }
}
