//! Starts a pipeline, shuts it down, and passes its unchanged sources to the next pipeline at a reload.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, timeout_at};

use super::Pipeline;
use super::dead_letters::{ChunkFolders, DeadLetterIndex, ReplaySource, Targets, resend_after_recovery};
use super::history::HistoryFile;
use super::source::{self, Source};
use super::takeover::{Takeover, TakeoverPlan};
use crate::event::Block;
use crate::metrics::{Meter, spawn_blocking};
use crate::net::Sockets;
use crate::plugin::{Handover, Purpose, StartError, StoredState};
use crate::resources::blocking;

/// How long a shutdown waits for outputs, before and after the listeners close. Saving the rest takes extra time. The
/// second flush has its own deadline, so that a hung output does not use up the time of the others.
const STOP_DEADLINES: [Duration; 2] = [Duration::from_secs(7), Duration::from_secs(10)];

/// The least time for the events that plugins emit as they finish.
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// How long unused memory blocks are kept for the next burst.
const SPARE_MEMORY_LIFETIME: Duration = Duration::from_secs(30);

const MANIFEST_RETRY: Duration = Duration::from_secs(5);

/// The sources that keep running through a reload, with their batches queued. A failed start leaves them as they were.
#[derive(Default)]
pub struct StayingSources(Mutex<Vec<Source>>);

/// The values that the pipeline itself keeps across a reload.
pub fn handed_over(handover: &Handover) -> (Arc<StayingSources>, Arc<Sockets>) {
    (handover.share("", Arc::default), handover.share("", Arc::default))
}

impl Pipeline {
    async fn begin_takeover(&self) -> Result<TakeoverPlan, StartError> {
        let outputs = self.output_records.clone();
        let sections = self.section_records.clone();
        let takeover = self.takeover.clone();
        let handover = self.handover.clone();
        let plan = spawn_blocking(move || takeover.begin(&outputs, &sections, &handover)).await;
        plan.map_err(std::io::Error::other)
            .flatten()
            .map_err(|error| StartError::cannot("read what the last run has left", error))
    }

    /// Outputs start first and sources last. If one cannot start, the others are stopped again.
    pub async fn start(mut self) -> Result<Running, StartError> {
        let (staying, sockets) = handed_over(&self.handover);
        let order = Vec::from_iter(self.sources.iter().map(|source| source.fingerprint.clone()));
        let is_inherited =
            |source: &mut Source| staying.0.lock().iter().any(|old| old.fingerprint == source.fingerprint);
        let unchanged = Vec::from_iter(self.sources.extract_if(.., is_inherited));
        for source in &mut self.sources {
            source.check_free().await?;
        }
        let resources = &self.takeover.state.environment.resources;
        let memory_limit = self.system.memory_limit();
        resources.memory.set_limit(memory_limit);
        resources.cpu.set_workers(self.system.workers());
        let plan = self.begin_takeover().await?;
        for (buffer, former) in self.buffers.iter().zip(&plan.former) {
            buffer.open(former.clone()).await?;
        }
        if self.source_only.as_ref().is_some_and(|source_only| source_only.is_holding()) {
            // The last buffer is that of the dead letters.
            self.buffers.iter().rev().skip(1).for_each(|buffer| buffer.hold_writes());
            tracing::info!("with_source_only: events are held, and no output writes, until the signal WINCH");
        }
        self.start_services().await;
        // Listeners come before the first write, since an output may be sending to one of them.
        let (listeners, readers) =
            std::mem::take(&mut self.sources).into_iter().partition(|source| source.input.is_listener());
        let mut running = Running { pipeline: self, timers: JoinSet::new() };
        let mut started = running.start_sources(listeners).await;
        if started.is_ok() {
            running.pipeline.buffers.iter().for_each(|buffer| buffer.run());
            running.start_timers();
            started = running.start_sources(readers).await;
        }
        if let Err(error) = started {
            running.stop_by([Instant::now(); 2], |_| false).await;
            return Err(error);
        }

        let pipeline = &mut running.pipeline;
        for new in unchanged {
            let old = staying.0.lock().extract_if(.., |old| old.fingerprint == new.fingerprint).next();
            pipeline.sources.extend(old.map(|old| old.continue_as(new)));
        }
        pipeline.sources.sort_by_key(|source| order.iter().position(|fingerprint| *fingerprint == source.fingerprint));
        let meters = pipeline.sources.iter().map(|source| &source.meter).chain(&pipeline.meters);
        let meters = Vec::from_iter(meters.map(Arc::clone));
        running.start_history(&meters, &plan.folders).await;
        running.offer_dead_letters(&plan.folders);
        let pipeline = &running.pipeline;
        pipeline.meter_registry.publish(meters, memory_limit);
        let takeover = pipeline.takeover.clone();
        let _ = spawn_blocking(move || takeover.finish(&plan)).await;
        sockets.release();
        pipeline.handover.finish();
        Ok(running)
    }
}

/// Returns whether the save must be retried.
async fn save_manifest(takeover: &Arc<Takeover>) -> bool {
    let takeover = takeover.clone();
    spawn_blocking(move || takeover.save()).await.unwrap_or(false)
}

pub struct Running {
    /// Its sources are those that have started.
    pipeline: Pipeline,
    timers: JoinSet<()>,
}

impl Running {
    async fn start_sources(&mut self, sources: Vec<Source>) -> Result<(), StartError> {
        for mut source in sources {
            source.start().await?;
            self.pipeline.sources.push(source);
        }
        Ok(())
    }

    /// `state_folders` are those that no other agent uses.
    async fn start_history(&mut self, meters: &[Arc<Meter>], state_folders: &[PathBuf]) {
        let state = &self.pipeline.takeover.state;
        let file = || HistoryFile::new(&state.environment, StoredState::new(&state.environment, state.history_path()));
        let file = (!state_folders.is_empty()).then(file);
        let meters = meters.iter().chain([Meter::agent()]).cloned().collect();
        let history = self.pipeline.history.clone();
        let _ = spawn_blocking(move || history.follow(meters, file)).await;
        self.timers.spawn(self.pipeline.history.clone().save_regularly());
    }

    /// Makes the dead letters in these state folders known to `status`, to their outputs and to `buffer replay`.
    fn offer_dead_letters(&mut self, state_folders: &[PathBuf]) {
        let pipeline = &self.pipeline;
        let folders = ChunkFolders { state_folders: state_folders.into(), ..pipeline.chunk_folders() };
        let index = Arc::new(DeadLetterIndex::new(folders.parts(&["aside", "rejected"]), folders.outputs.clone()));
        let Some((collector, outputs)) = pipeline.buffers.split_last() else { return };
        index.report_for(collector);
        for buffer in outputs.iter().filter(|_| pipeline.takeover.state.environment.purpose == Purpose::Run) {
            let resend = resend_after_recovery(buffer.clone(), index.clone());
            self.timers.spawn(buffer.meter().over(resend));
        }
        let source = |source: &Source| ReplaySource {
            identity: source.identity.clone(),
            route: source.route.clone(),
            reparser: source.input.reparser(),
        };
        let targets = Targets {
            folders,
            index,
            buffers: pipeline.buffers.clone(),
            sources: pipeline.sources.iter().map(source).collect(),
            routers: pipeline.routers.iter().map(|router| (router.label().into(), router.clone())).collect(),
            outputs: pipeline.outputs.clone(),
            history: pipeline.history.clone(),
        };
        pipeline.replayer.publish(targets);
    }

    fn start_timers(&mut self) {
        if let Some(own_log) = self.pipeline.own_log.take() {
            self.timers.spawn(own_log.listen());
        }
        self.timers.spawn(async {
            loop {
                tokio::time::sleep(SPARE_MEMORY_LIFETIME).await;
                Block::release_spare();
            }
        });
        let takeover = self.pipeline.takeover.clone();
        self.timers.spawn(async move {
            while save_manifest(&takeover).await {
                tokio::time::sleep(MANIFEST_RETRY).await;
            }
        });
        for service in self.pipeline.services.clone() {
            self.timers.spawn(async move { service.run().await });
        }
        for router in &self.pipeline.routers {
            for (rule, period) in router.timers() {
                let router = router.clone();
                self.timers.spawn(async move {
                    let mut timer = tokio::time::interval(period.max(Duration::from_millis(1)));
                    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    timer.reset();
                    loop {
                        timer.tick().await;
                        blocking(|| router.tick(rule));
                    }
                });
            }
        }
    }

    pub fn flush(&self) {
        self.pipeline.buffers.iter().for_each(|buffer| buffer.flush());
        self.pipeline.services.iter().for_each(|service| service.flush());
    }

    /// Ends `with_source_only`. Returns whether that was in force.
    pub fn end_source_only(&self) -> bool {
        let Some(source_only) = self.pipeline.source_only.as_ref().filter(|held| held.is_holding()) else {
            return false;
        };
        source_only.release();
        self.pipeline.buffers.iter().for_each(|buffer| buffer.release_writes());
        true
    }

    /// Makes all held and buffered events due now, except where an output waits for its retry.
    pub async fn hurry(&mut self) {
        self.pipeline.emit_held(true).await;
        self.pipeline.release_held().await;
        self.pipeline.buffers.iter().for_each(|buffer| buffer.seal());
    }

    /// Delivers what it can, and saves the rest.
    pub async fn stop(self) {
        let replayer = self.pipeline.replayer.clone();
        let history = self.pipeline.history.clone();
        self.stop_by(STOP_DEADLINES.map(|wait| Instant::now() + wait), |_| false).await;
        replayer.finish().await;
        let _ = tokio::time::timeout(LAST_FLUSH, history.save(true)).await;
    }

    /// As `stop`, but a source that is unchanged in `next` keeps running.
    pub async fn stop_for_reload(self, next: &Pipeline) {
        let (staying, sockets) = handed_over(&self.pipeline.handover);
        sockets.keep();
        let stays = |source: &Source| next.sources.iter().any(|new| new.fingerprint == source.fingerprint);
        let sources = self.stop_by(STOP_DEADLINES.map(|wait| Instant::now() + wait), stays).await;
        *staying.0.lock() = sources;
    }

    /// The handover with which to build the next pipeline.
    pub fn successor(&self) -> Handover {
        self.pipeline.successor()
    }

    async fn drain(&mut self, deadline: Instant) {
        self.pipeline.release_held().await;
        self.pipeline.buffers.iter().for_each(|buffer| buffer.begin_drain());
        for buffer in &self.pipeline.buffers {
            let _ = timeout_at(deadline.into(), buffer.drained()).await;
        }
    }

    /// One output may emit events to another output that emits, so this takes up to one round for each buffer.
    async fn drain_all(&mut self, deadline: Instant, last_deadline: Instant) {
        for _ in 0..self.pipeline.buffers.len() {
            self.drain(deadline).await;
            if Instant::now() >= last_deadline || !self.emit_held().await || Instant::now() >= deadline {
                break;
            }
        }
    }

    /// Called after a flush. Returns whether any output has emitted events.
    async fn emit_held(&mut self) -> bool {
        let has_emitted = self.pipeline.emit_held(true).await;
        if has_emitted {
            self.pipeline.release_held().await;
        }
        has_emitted
    }

    /// Returns the sources that keep running.
    async fn stop_by(mut self, mut deadlines: [Instant; 2], stays: impl Fn(&Source) -> bool) -> Vec<Source> {
        self.pipeline.replayer.withdraw().await;
        self.timers.shutdown().await;
        for listeners in [false, true] {
            let sources = self.pipeline.sources.iter_mut().filter(|source| source.input.is_listener() == listeners);
            let (staying, ending): (Vec<_>, Vec<_>) = sources.partition(|source| stays(source));
            staying.iter().for_each(|source| source.routes.pause());
            if join_all(ending.into_iter().map(Source::stop)).await.contains(&false) {
                // The time that a source hung is not taken from the outputs.
                deadlines = deadlines.map(|deadline| deadline + source::TIMEOUT);
            }
            self.drain_all(deadlines[usize::from(listeners)], deadlines[1]).await;
        }
        if join_all(self.pipeline.services.iter().map(|service| service.finish())).await.contains(&true) {
            deadlines[1] = deadlines[1].max(Instant::now() + LAST_FLUSH);
            self.drain_all(deadlines[1], deadlines[1]).await;
        }
        // No program may start after this, since what it printed would find the buffers closed.
        self.pipeline.buffers.iter().for_each(|buffer| buffer.halt());
        self.emit_held().await;
        for buffer in &self.pipeline.buffers {
            buffer.close(deadlines[1]).await;
        }
        // Saving a plugin's state settles receipts, and the sources need those to write their last positions.
        for service in &self.pipeline.services {
            service.close().await;
        }
        save_manifest(&self.pipeline.takeover).await;
        let (staying, ending): (Vec<_>, Vec<_>) = self.pipeline.sources.into_iter().partition(stays);
        join_all(ending.into_iter().map(Source::close)).await;
        staying
    }
}
