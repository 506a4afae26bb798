//! Runs a `Tailer` on a thread of its own, with the real clock and the kernel's notifications.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::env::Now;
use super::inotify::Inotify;
use super::reading::SourceProgress;
use super::reparse::reparse;
use super::sample_reader::TailSampleReader;
use super::tailer::Tailer;
use super::wakeups::{Wakeups, Watcher};
use crate::event::{Entries, Receipt};
use crate::metrics::{Meter, spawn_thread};
use crate::plugin::{Input, Pressure, Reparser, SampleReader, StartError};

/// How long a status report waits for the thread, which may hang on a dead disk.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct TailInput {
    /// `None` once `start` has moved the tailer to its thread.
    tailer: Option<Tailer>,
    wakeups: Arc<Wakeups>,
    meter: Arc<Meter>,
    /// The thread also ends when this is dropped.
    commands: Option<Arc<mpsc::Sender<Command>>>,
}

/// The thread drops the sender when it has carried out the command.
enum Command {
    Stop(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
    Report(mpsc::SyncSender<SourceProgress>),
    Reparse(Vec<Entries>, Receipt, oneshot::Sender<Result<Pressure, &'static str>>),
}

impl TailInput {
    pub fn new(tailer: Tailer, meter: Arc<Meter>) -> Self {
        Self { wakeups: Arc::clone(&tailer.scheduler.wakeups), tailer: Some(tailer), meter, commands: None }
    }

    async fn command(&mut self, command: fn(oneshot::Sender<()>) -> Command) {
        let (done, is_done) = oneshot::channel();
        if self.commands.as_ref().is_some_and(|commands| commands.send(command(done)).is_ok()) {
            self.wakeups.wake(None);
            let _ = is_done.await;
        }
    }
}

#[async_trait]
impl Input for TailInput {
    async fn check_free(&mut self) -> Result<(), StartError> {
        self.tailer.as_ref().map_or(Ok(()), |tailer| tailer.store.check_free(&*tailer.env.disk))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let Some(tailer) = self.tailer.take() else { return Ok(()) };
        self.wakeups.allow_waiting().map_err(|error| StartError::cannot("start tail", error))?;
        let (commands, inbox) = mpsc::channel();
        let commands = Arc::downgrade(self.commands.insert(Arc::new(commands)));
        let wakeups = Arc::clone(&self.wakeups);
        self.meter.add_probe(move |report| {
            let (reply, answer) = mpsc::sync_channel(1);
            // A source that a reload has replaced is listed until the new pipeline has started. That is no problem.
            if commands.upgrade().map(|commands| commands.send(Command::Report(reply))).is_none() {
                report.is_behind = true;
                return;
            }
            wakeups.wake(None);
            let progress = answer.recv_timeout(REPORT_TIMEOUT).unwrap_or_else(|_| SourceProgress {
                troubles: vec!["its thread does not respond".into()],
                is_behind: true,
                ..SourceProgress::default()
            });
            report.files = progress.files;
            report.held_records = progress.held_records;
            report.troubles.extend(progress.troubles);
            report.is_behind = progress.is_behind;
        });
        let (started, has_started) = oneshot::channel();
        let thread = spawn_thread("tail", move || run(tailer, started, &inbox));
        thread.map_err(|error| StartError::cannot("start a thread", error))?;
        has_started.await.map_err(|error| StartError::cannot("start tail", error))?
    }

    async fn stop(&mut self) {
        self.command(Command::Stop).await;
    }

    async fn close(&mut self) {
        self.command(Command::Close).await;
    }

    fn sample_reader(&mut self, sample: Option<&Path>) -> Option<Box<dyn SampleReader>> {
        Some(Box::new(TailSampleReader::new(self.tailer.take()?, sample)))
    }

    fn reparser(&self) -> Option<Arc<dyn Reparser>> {
        Some(Arc::new(TailReparser {
            commands: Arc::downgrade(self.commands.as_ref()?),
            wakeups: self.wakeups.clone(),
        }))
    }
}

/// Asks the thread, which owns the parser.
struct TailReparser {
    commands: Weak<mpsc::Sender<Command>>,
    wakeups: Arc<Wakeups>,
}

#[async_trait]
impl Reparser for TailReparser {
    async fn reparse(&self, lines: Vec<Entries>, receipt: Receipt) -> Result<Pressure, &'static str> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.upgrade().map(|commands| commands.send(Command::Reparse(lines, receipt, reply)).is_ok());
        self.wakeups.wake(None);
        answer.await.unwrap_or(Err("the source has stopped"))
    }
}

fn run(mut tailer: Tailer, started: oneshot::Sender<Result<(), StartError>>, commands: &mpsc::Receiver<Command>) {
    let epoch = Instant::now();
    let now = || Now { uptime: epoch.elapsed(), wall: SystemTime::now() };
    let watcher = tailer.env.params.enable_stat_watcher.then(watcher).flatten();
    let outcome = tailer.start(now(), watcher);
    let has_failed = outcome.is_err();
    if started.send(outcome).is_err() || has_failed {
        return;
    }
    loop {
        let due = tailer.step(now());
        match commands.try_recv() {
            Err(mpsc::TryRecvError::Empty) => {
                tailer.scheduler.wakeups.wait(due.saturating_sub(epoch.elapsed()), tailer.scheduler.watcher.as_deref());
            }
            Err(mpsc::TryRecvError::Disconnected) => return tailer.close(),
            Ok(Command::Stop(_done)) => {
                // A log may have appeared since the last wait.
                tailer.scheduler.wakeups.wait(Duration::ZERO, tailer.scheduler.watcher.as_deref());
                tailer.stop(now());
            }
            Ok(Command::Report(reply)) => drop(reply.send(tailer.progress())),
            Ok(Command::Reparse(lines, receipt, reply)) => {
                let work = AssertUnwindSafe(|| reparse(&lines, receipt, &mut tailer.scheduler.batcher, &tailer.env));
                let _ = reply.send(catch_unwind(work).unwrap_or(Err("the source's parser has panicked")));
            }
            Ok(Command::Close(_done)) => return tailer.close(),
        }
    }
}

fn watcher() -> Option<Box<dyn Watcher>> {
    let warn = |error: &io::Error| tracing::warn!("logs are polled, since they cannot be watched: {error}");
    Some(Box::new(Inotify::new().inspect_err(warn).ok()?))
}
