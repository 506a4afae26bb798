//! Hands events to a Ruby output's `process`, directly or from the buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::emitting::{Emitting, write_error};
use crate::event::{Batch, Entries, Event};
use crate::metrics::{Count, spawn_waiting, warn_throttled};
use crate::plugin::{Bypass, Chunk, ChunkKey, ChunkReadError, Output, Pressure, StartError, WriteError, async_trait};
use crate::runtime::fluentd::call::CallError;
use crate::runtime::fluentd::events::{Emitted, Packed, Target, rejected};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::{Created, ExceptionKind, Request};

/// Once this many single events have failed in a row, the output is taken to be failing as a whole.
const FAILURES_IN_A_ROW: usize = 10;

#[derive(Clone)]
pub struct EventWriter {
    instance: Arc<Instance>,
    has_error_label: bool,
    write_timeout: Duration,
    emitting: Arc<Emitting>,
    /// The child has died on the batch that is now first in the buffer.
    has_died: Arc<AtomicBool>,
    /// The plugin has emitted events other than errors.
    passes_on: Arc<AtomicBool>,
}

/// An event of a chunk, with its index.
type Indexed<'a> = (usize, Event<'a>);

impl EventWriter {
    pub fn new(instance: Arc<Instance>, created: &Created, has_error_label: bool) -> Self {
        // A full buffer of Fluentd's may block for as long as its destination is down, and a restart would empty it.
        let write_timeout =
            if created.has_own_buffer { Duration::MAX } else { instance.supervisor.settings.limits.write_timeout };
        let (emitting, has_died, passes_on) = Default::default();
        Self { instance, has_error_label, write_timeout, emitting, has_died, passes_on }
    }

    /// Fluentd sends the events to `@ERROR` whenever `process` raises. Without that label it would drop them, so here
    /// they are retried if that can help. It cannot for an output that only passes events on, and has no destination.
    fn rejects(&self, error: &CallError) -> bool {
        match error {
            CallError::Raised(exception, emitted) => match exception.kind {
                ExceptionKind::Full => false,
                ExceptionKind::Unreachable => self.has_error_label,
                ExceptionKind::Unrecoverable => true,
                _ => self.has_error_label || self.passes_on.load(Relaxed) || passes_on(emitted),
            },
            error => matches!(error, CallError::Fatal),
        }
    }

    /// Writes the events that are still pending among `entries`, whose first has the index `start` in the chunk.
    async fn write_run(&self, chunk: &Chunk, start: usize, entries: &Entries) -> Result<(), WriteError> {
        let is_pending = |(index, _): &Indexed<'_>| chunk.progress().is_pending(*index);
        let pending = Vec::from_iter((start..).zip(entries.iter()).filter(is_pending));
        match self.write_events(chunk, &pending).await {
            Err(WriteError::Failed(error)) if pending.len() > 1 => {
                warn_throttled!((); error, "the output did not take a batch, so its events are tried one by one");
                self.write_singly(chunk, &pending).await
            }
            result => result,
        }
    }

    /// Keeps an event on which the plugin raises from holding up the others. It is rejected if it fails again right
    /// after a later one has been taken.
    async fn write_singly(&self, chunk: &Chunk, events: &[Indexed<'_>]) -> Result<(), WriteError> {
        let mut failed = Vec::new();
        let mut result = Ok(());
        for event in events {
            result = self.write_events(chunk, &[*event]).await;
            match &result {
                Err(WriteError::Failed(_)) if failed.len() < FAILURES_IN_A_ROW => failed.push(*event),
                Err(_) => break,
                Ok(()) => {
                    for event in std::mem::take(&mut failed) {
                        match self.write_events(chunk, &[event]).await {
                            Err(WriteError::Failed(reason)) => chunk.progress().reject(event.0, reason),
                            result => result?,
                        }
                    }
                }
            }
        }
        result
    }

    /// Fails with `WriteError::Failed` only if an event may be the cause.
    async fn write_events(&self, chunk: &Chunk, events: &[Indexed<'_>]) -> Result<(), WriteError> {
        if events.is_empty() {
            return Ok(());
        }
        let Packed { times, records } = Packed::new(events.iter().map(|(_, event)| *event), 0);
        let instance = self.instance.clone();
        let tag = chunk.key.tag.clone().unwrap_or_else(|| ChunkKey::RECOVERED_TAG.into());
        let deaths = self.has_died.swap(false, Relaxed).into();
        let timeout = self.write_timeout.into();
        let process = move || {
            let request = Request::Process { id: instance.id(), tag: &tag, times: &times };
            instance.call_with(&[], &timeout, deaths, |connection| connection.call::<()>(&request, &records))
        };
        let called = spawn_waiting("fluentd-write", process).await;
        match called.map_err(|error| WriteError::Unreachable(error.to_string()))? {
            Ok(answer) => {
                self.emitting.emit(&self.instance, answer.emitted).await?;
                events.iter().for_each(|(index, _)| chunk.progress().mark_delivered(*index));
            }
            Err(mut error) if self.rejects(&error) => {
                self.emitting.emit(&self.instance, error.take_emitted()).await?;
                events.iter().for_each(|(index, _)| chunk.progress().reject(*index, &error));
            }
            Err(error @ CallError::Hung(_)) => return Err(WriteError::Unreachable(error.to_string())),
            Err(error) => return Err(write_error(error)),
        }
        Ok(())
    }
}

fn passes_on(emitted: &[Emitted]) -> bool {
    emitted.iter().any(|emitted| matches!(emitted.target, Target::Label(_)))
}

#[async_trait]
impl Output for EventWriter {
    async fn start(&self) -> Result<(), StartError> {
        self.instance.start();
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let (sender, mut runs) = tokio::sync::mpsc::channel(1);
        let own = chunk.clone();
        let read = move || own.entries().try_for_each(|entries| sender.blocking_send(entries).map_err(drop));
        let reader = spawn_waiting("fluentd-read", read);
        let mut start = 0;
        while let Some(entries) = runs.recv().await {
            let entries = entries.map_err(ChunkReadError)?;
            self.emitting.wait_for_room().await;
            self.write_run(chunk, start, &entries).await?;
            start += entries.count();
        }
        Ok(reader.await.map(drop).map_err(ChunkReadError)?)
    }
}

impl Bypass for EventWriter {
    fn offer(&self, batch: Batch, pressure: &mut Pressure) -> Option<Batch> {
        let instance = &self.instance;
        let Packed { times, records } = Packed::of(&batch.entries);
        let request = Request::Process { id: instance.id(), tag: &batch.tag, times: &times };
        let timeout = instance.timeout(self.write_timeout);
        match instance.call_once(&timeout, |connection| connection.call::<()>(&request, &records)) {
            Ok(answer) => {
                self.passes_on.fetch_or(passes_on(&answer.emitted), Relaxed);
                instance.meter.add(Count::Delivered, batch.entries.count().saturating_sub(rejected(&answer.emitted)));
                instance.routes.emit_all(answer.emitted, &batch.receipt, pressure);
                batch.receipt.settle();
            }
            Err(mut error) if self.rejects(&error) => {
                instance.routes.emit_all(error.take_emitted(), &batch.receipt, pressure);
                instance.routes.rejects.reject(batch, &error.to_string(), pressure);
            }
            Err(error) => {
                self.has_died.fetch_or(matches!(error, CallError::Died), Relaxed);
                warn_throttled!((); %error, "the output did not take a batch, so that is buffered for a retry");
                return Some(batch);
            }
        }
        None
    }
}
