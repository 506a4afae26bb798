//! Starts and stops the plugins in the child, in step with their pipeline.
//!
//! Fluentd first tells all plugins to stop, and then shuts them down in the order in which events pass them. Here the
//! steps in which plugins release events come before the last flush, and the others after the buffers are saved, so
//! that a slow plugin cannot delay that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::TICK;
use super::instance::Instance;
use super::protocol::{Id, Stage};
use super::supervisor::Supervisor;
use crate::metrics::{spawn_thread, spawn_waiting};
use crate::plugin::{Service, async_trait};

/// How long the sources wait for the plugins to start. After that, they get backpressure until they have.
const START_WAIT: Duration = Duration::from_secs(5);
/// How long the last flush waits for the events that plugins release.
const FINISH_WAIT: Duration = Duration::from_secs(5);
const CLOSE_WAIT: Duration = Duration::from_secs(5);
/// The same for a plugin that flushes a buffer of Fluentd's.
const BUFFER_CLOSE_WAIT: Duration = Duration::from_secs(60);

/// When a plugin is shut down, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// The pipeline starts and stops it as a source.
    Input,
    EmittingOutput,
    Filter,
    /// Only after the last write.
    Last,
    /// As `Last`, and it has a buffer of Fluentd's.
    Buffering,
    /// It is never started, for `tailfwd try`.
    Never,
}

pub struct Lifecycle {
    pub supervisor: Arc<Supervisor>,
    /// In the order of their sections. An instance is gone if its section was built again in another way.
    instances: Mutex<Vec<(Order, Weak<Instance>)>>,
}

impl Lifecycle {
    pub fn new(supervisor: Arc<Supervisor>) -> Self {
        Self { supervisor, instances: Mutex::default() }
    }

    pub fn add(&self, order: Order, instance: &Arc<Instance>) {
        self.instances.lock().push((order, Arc::downgrade(instance)));
    }

    pub fn find(&self, id: Id) -> Option<Arc<Instance>> {
        self.instances.lock().iter().filter_map(|(_, instance)| instance.upgrade()).find(|instance| instance.id() == id)
    }

    pub fn is_empty(&self) -> bool {
        self.in_order().is_empty()
    }

    fn in_order(&self) -> Vec<(Order, Arc<Instance>)> {
        let instances = self.instances.lock();
        let mut alive = Vec::from_iter(instances.iter().filter_map(|(order, weak)| Some((*order, weak.upgrade()?))));
        alive.sort_by_key(|(order, _)| *order);
        alive
    }

    fn of_pipeline(&self) -> Vec<(Order, Arc<Instance>)> {
        self.in_order().into_iter().filter(|(order, _)| !matches!(order, Order::Input | Order::Never)).collect()
    }

    /// Shuts down all plugins at once, as Fluentd does, and ends the process.
    fn close_all(&self) {
        let instances = self.in_order();
        instances.iter().for_each(|(_, instance)| instance.retire());
        std::thread::scope(|scope| {
            for (order, instance) in instances.iter().filter(|_| !self.supervisor.is_closed()) {
                let close = || {
                    instance.stop(Stage::Close, if *order == Order::Buffering { BUFFER_CLOSE_WAIT } else { CLOSE_WAIT })
                };
                if std::thread::Builder::new().spawn_scoped(scope, close).is_err() {
                    close();
                }
            }
        });
        self.supervisor.close();
    }
}

impl Drop for Lifecycle {
    fn drop(&mut self) {
        self.close_all();
    }
}

/// The pipeline's handle on the child.
pub struct ChildService(pub Arc<Lifecycle>);

struct StopOnDrop<'a>(&'a Supervisor);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, Relaxed);
    }
}

#[async_trait]
impl Service for ChildService {
    async fn start(&self) {
        let instances = self.0.of_pipeline();
        instances.iter().for_each(|(_, instance)| instance.start());
        let deadline = Instant::now() + START_WAIT;
        // A plugin that cannot start is tried again, and its thread logs the error.
        let wait = move || instances.iter().for_each(|(_, instance)| _ = instance.wait_for_start(deadline));
        let _ = spawn_waiting("fluentd-start", wait).await;
    }

    /// This is cancelled as the first step of a shutdown.
    async fn run(&self) {
        let _stop = StopOnDrop(&self.0.supervisor);
        std::future::pending().await
    }

    fn flush(&self) {
        for (_, instance) in self.0.in_order().into_iter().filter(|(order, _)| *order == Order::Buffering) {
            let _ = spawn_thread("fluentd-flush", move || instance.flush());
        }
    }

    async fn finish(&self) -> bool {
        self.0.supervisor.is_stopping.store(true, Relaxed);
        let instances = self.0.of_pipeline();
        let deadline = Instant::now() + FINISH_WAIT;
        let finish = move || {
            let stops = instances.iter().map(|(_, instance)| (Stage::Stop, instance));
            let emitting = instances.iter().filter(|(order, _)| *order < Order::Last);
            for (stage, instance) in stops.chain(emitting.map(|(_, instance)| (Stage::Shutdown, instance))) {
                instance.stop(stage, deadline.saturating_duration_since(Instant::now()).max(TICK));
            }
        };
        let _ = spawn_waiting("fluentd-stop", finish).await;
        true
    }

    async fn close(&self) {
        let lifecycle = self.0.clone();
        let _ = spawn_waiting("fluentd-stop", move || lifecycle.close_all()).await;
    }
}
