//! Runs a `Tailer` on a thread of its own, with the real clock and the kernel's notifications.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, WatchPathConfig, Watcher as _};
use tokio::sync::oneshot;

use super::context::{Context, Now};
use super::reading::report::Progress;
use super::rehearsal::Sampler;
use super::tailer::{Bell, StreamId, Tailer, Watcher};
use crate::disk::Access;
use crate::metrics::{Meter, warn_throttled};
use crate::plugin::{Input, Rehearsal, StartError};

/// A source may hang on a dead disk, and its report must not.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Runner {
    /// Until the start.
    tailer: Option<Tailer>,
    bell: Arc<Bell>,
    /// The thread also ends when this is dropped.
    orders: Option<Arc<mpsc::Sender<Order>>>,
}

/// The thread drops the sender when it has carried the order out.
enum Order {
    Stop(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
    Report(mpsc::SyncSender<Progress>),
}

impl Runner {
    pub fn new(tailer: Tailer) -> Self {
        Self { bell: Arc::clone(&tailer.bell), tailer: Some(tailer), orders: None }
    }

    async fn order(&mut self, order: fn(oneshot::Sender<()>) -> Order) {
        let (done, is_done) = oneshot::channel();
        if self.orders.as_ref().is_some_and(|orders| orders.send(order(done)).is_ok()) {
            self.bell.ring(None);
            let _ = is_done.await;
        }
    }
}

#[async_trait]
impl Input for Runner {
    async fn check_free(&mut self) -> Result<(), StartError> {
        let Some(Context { disk, settings, .. }) = self.tailer.as_ref().map(|tailer| &tailer.context) else {
            return Ok(());
        };
        let Some(path) = settings.own_pos_file() else { return Ok(()) };
        let cause = match disk.open(path, Access::Read).and_then(|file| file.try_lock()) {
            Ok(false) => "another agent is using it".into(),
            // Fluentd takes no lock.
            _ => match disk.other_writer(path) {
                Some(process) => {
                    format!("{process} has it open for writing; stop that first, or both would send each line")
                }
                None => return Ok(()),
            },
        };
        Err(StartError::cannot(format_args!("use the pos_file {}", path.display()), cause))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let Some(tailer) = self.tailer.take() else { return Ok(()) };
        let ((orders, inbox), (started, has_started)) = (mpsc::channel(), oneshot::channel());
        let (meter, bell, orders) =
            (Meter::current(), self.bell.clone(), Arc::downgrade(self.orders.insert(Arc::new(orders))));
        meter.add_probe(move |report| {
            let (reply, answer) = mpsc::sync_channel(1);
            let _ = orders.upgrade().map(|orders| orders.send(Order::Report(reply)));
            bell.ring(None);
            let silent =
                || Progress { troubles: vec!["its thread does not answer".into()], is_behind: true, files: Vec::new() };
            let Progress { files, troubles, is_behind } =
                answer.recv_timeout(REPORT_PATIENCE).unwrap_or_else(|_| silent());
            (report.files, report.troubles, report.is_behind) = (files, troubles, is_behind);
        });
        // Outputs that take batches on this thread may spawn tasks and set timers.
        let runtime = tokio::runtime::Handle::current();
        let thread = std::thread::Builder::new().name("tail".into()).spawn(move || {
            let _context = (runtime.enter(), meter.enter());
            run(tailer, started, &inbox);
        });
        thread.map_err(|error| StartError::cannot("start a thread", error))?;
        has_started.await.map_err(|error| StartError::cannot("start tail", error))?
    }

    async fn stop(&mut self) {
        self.order(Order::Stop).await;
    }

    async fn close(&mut self) {
        self.order(Order::Close).await;
    }

    fn rehearsal(&mut self, sample: Option<&Path>) -> Option<Box<dyn Rehearsal>> {
        Some(Box::new(Sampler::new(self.tailer.take()?, sample)))
    }
}

fn run(mut tailer: Tailer, started: oneshot::Sender<Result<(), StartError>>, orders: &mpsc::Receiver<Order>) {
    let epoch = Instant::now();
    let now = || Now { uptime: epoch.elapsed(), wall: SystemTime::now() };
    let watcher = tailer.context.settings.enable_stat_watcher.then(|| notifications(&tailer.bell)).flatten();
    let outcome = tailer.start(now(), watcher);
    let has_failed = outcome.is_err();
    if started.send(outcome).is_err() || has_failed {
        return;
    }
    loop {
        let due = tailer.step(now());
        match orders.try_recv() {
            Err(mpsc::TryRecvError::Empty) => tailer.bell.wait(due.saturating_sub(epoch.elapsed())),
            Err(mpsc::TryRecvError::Disconnected) => return tailer.close(),
            Ok(Order::Stop(_done)) => tailer.stop(now()),
            Ok(Order::Report(reply)) => drop(reply.send(tailer.progress())),
            Ok(Order::Close(_done)) => return tailer.close(),
        }
    }
}

struct Notifications {
    bell: Arc<Bell>,
    files: RecommendedWatcher,
    /// It hears only of new names, and is made when it is first needed.
    folders: Option<RecommendedWatcher>,
}

fn notifications(bell: &Arc<Bell>) -> Option<Box<dyn Watcher>> {
    let own = Arc::clone(bell);
    let ring = move |event: notify::Result<notify::Event>| own.ring(event.ok().and_then(|event| event.user_data()));
    let files = RecommendedWatcher::new(ring, notify::Config::default().with_event_kinds(EventKindMask::CORE));
    let files =
        files.inspect_err(|error| tracing::warn!("logs are polled, since they cannot be watched: {error}")).ok()?;
    Some(Box::new(Notifications { bell: Arc::clone(bell), files, folders: None }))
}

fn folder_watcher(bell: Arc<Bell>) -> Option<RecommendedWatcher> {
    let announce = move |event: notify::Result<notify::Event>| {
        let event = event.ok().filter(|event| !event.need_rescan());
        bell.announce(event.and_then(|event| Some((event.user_data()?, event.paths.last()?.file_name()?.into()))));
    };
    let kinds = EventKindMask::CREATE | EventKindMask::MODIFY_NAME;
    RecommendedWatcher::new(announce, notify::Config::default().with_event_kinds(kinds)).ok()
}

fn add_watch(watcher: &mut RecommendedWatcher, path: &Path, id: u64) -> bool {
    let outcome = watcher.watch_with(path, WatchPathConfig::new(RecursiveMode::NonRecursive).with_user_data(id));
    if let Err(notify::Error { kind: notify::ErrorKind::MaxFilesWatch, .. }) = outcome {
        warn_throttled!((); "some logs are polled, since fs.inotify.max_user_watches is used up");
    }
    outcome.is_ok()
}

/// The watch of a deleted file is gone already, so a failure to remove one is ignored.
impl Watcher for Notifications {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool {
        add_watch(&mut self.files, path, stream)
    }

    fn unwatch(&mut self, path: &Path) {
        let _ = self.files.unwatch(path);
    }

    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool {
        self.folders = self.folders.take().or_else(|| folder_watcher(Arc::clone(&self.bell)));
        self.folders.as_mut().is_some_and(|watcher| add_watch(watcher, folder, id))
    }

    fn unwatch_folder(&mut self, folder: &Path) {
        let _ = self.folders.as_mut().map(|watcher| watcher.unwatch(folder));
    }
}
