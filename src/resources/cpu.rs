//! Decides how many threads run parsers and filters at once, and keeps that work off the runtime's own threads.
//!
//! Network inputs are limited for each route, not in total, so that a slow filter delays only the events that pass
//! through it. Sources that have a thread of their own get further threads only while cores are idle.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_DEFAULT_WORKERS: usize = 4;
/// Bounds the threads of all routes together, for each worker.
const THREADS_PER_WORKER: usize = 8;

pub struct CpuPool {
    workers: AtomicUsize,
    /// The threads that work off the backlog of a source, including the source's own thread.
    busy_threads: AtomicUsize,
    permits: Mutex<Permits>,
}

struct Permits {
    by_queue: HashMap<u64, Arc<Semaphore>>,
    threads: Arc<Semaphore>,
}

impl Permits {
    fn new(workers: usize) -> Self {
        Self { by_queue: HashMap::new(), threads: Arc::new(Semaphore::new(workers * THREADS_PER_WORKER)) }
    }
}

/// A permit of the pool, which is returned when this is dropped.
#[derive(Default)]
pub struct CpuPermit {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for CpuPool {
    fn default() -> Self {
        Self { workers: 1.into(), busy_threads: 0.into(), permits: Mutex::new(Permits::new(1)) }
    }
}

impl CpuPool {
    /// The number of workers for a configuration that asks for `wanted`. The cores include a container's CPU quota.
    pub fn workers_for(wanted: Option<usize>) -> usize {
        std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(wanted.unwrap_or(MAX_DEFAULT_WORKERS))
    }

    /// The most threads that the holders of `thread_permit` occupy.
    pub fn max_threads(workers: usize) -> usize {
        workers * THREADS_PER_WORKER
    }

    /// Also forgets the routes of the previous configuration.
    pub fn set_workers(&self, workers: usize) {
        self.workers.store(workers, Relaxed);
        *self.permits.lock() = Permits::new(workers);
    }

    pub fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }

    /// Waits, in the order of the calls, until fewer than `workers` permits of a queue are held. `queue` identifies
    /// what the callers compete for, such as a route or a parser.
    pub async fn queue_permit(&self, queue: u64) -> CpuPermit {
        let new = || Arc::new(Semaphore::new(self.workers()));
        let permits = self.permits.lock().by_queue.entry(queue).or_insert_with(new).clone();
        CpuPermit { _permit: permits.acquire_owned().await.ok() }
    }

    /// Waits for the permit to occupy a thread with `blocking`. Its holder must not wait for anything else.
    pub async fn thread_permit(&self) -> CpuPermit {
        let permits = self.permits.lock().threads.clone();
        CpuPermit { _permit: permits.acquire_owned().await.ok() }
    }

    /// Runs `work` with `blocking` once a thread is free. If this is cancelled, `work` has not run.
    pub async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _permit = self.thread_permit().await;
        blocking(work)
    }

    pub(super) fn add_busy_thread(self: &Arc<Self>) -> BusyThread {
        self.busy_threads.fetch_add(1, Relaxed);
        BusyThread(self.clone())
    }

    pub(super) fn take_idle_core(self: &Arc<Self>) -> Option<BusyThread> {
        let taken =
            self.busy_threads.fetch_update(Relaxed, Relaxed, |busy| (busy < self.workers()).then_some(busy + 1));
        taken.ok().map(|_| BusyThread(self.clone()))
    }
}

/// Counts a thread that works off a backlog, until this is dropped.
pub(super) struct BusyThread(Arc<CpuPool>);

impl BusyThread {
    /// Whether more threads are busy than there are workers, because another source has a backlog too.
    pub fn is_surplus(&self) -> bool {
        self.0.busy_threads.load(Relaxed) > self.0.workers()
    }
}

impl Drop for BusyThread {
    fn drop(&mut self) {
        self.0.busy_threads.fetch_sub(1, Relaxed);
    }
}

/// Runs `work`, which may take long, on the calling thread. The runtime moves its other tasks to another thread first,
/// which costs a wake-up of that thread.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
