//! Spreads the jobs of one thread over the cores that are idle.
//!
//! The thread that queues the jobs runs them too, so its progress never depends on another source. Jobs begin in the
//! order in which they were queued.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::cpu::{BusyThread, CpuPool};
use crate::metrics::spawn_blocking;

type Job = Box<dyn FnOnce() + Send>;

pub struct JobQueue {
    cpu: Arc<CpuPool>,
    shared: Arc<SharedJobs>,
    /// Present from a `push` until the next `finish`.
    own_thread: Option<BusyThread>,
}

#[derive(Default)]
struct SharedJobs {
    jobs: Mutex<Jobs>,
    has_ended: Condvar,
}

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<Job>,
    running: usize,
}

impl JobQueue {
    pub fn new(cpu: Arc<CpuPool>) -> Self {
        Self { cpu, shared: Arc::default(), own_thread: None }
    }

    pub fn workers(&self) -> usize {
        self.cpu.workers()
    }

    pub fn is_active(&self) -> bool {
        self.own_thread.is_some()
    }

    /// Queues a job, and runs the oldest one if enough others are left to keep the other threads busy.
    pub fn push(&mut self, job: impl FnOnce() + Send + 'static) {
        self.own_thread.get_or_insert_with(|| self.cpu.add_busy_thread());
        self.shared.jobs.lock().waiting.push_back(Box::new(job));
        if let Some(thread) = self.cpu.take_idle_core() {
            let shared = self.shared.clone();
            spawn_blocking(move || while !thread.is_surplus() && shared.run_oldest(0) {});
        }
        self.shared.run_oldest(self.workers());
    }

    /// Returns once every job has ended.
    pub fn finish(&mut self) {
        if self.is_active() {
            while self.shared.run_oldest(0) {}
            self.shared.has_ended.wait_while(&mut self.shared.jobs.lock(), |jobs| jobs.running > 0);
            self.own_thread = None;
        }
    }
}

impl SharedJobs {
    /// Runs the oldest job if more than `kept` are waiting. Returns whether it did.
    fn run_oldest(&self, kept: usize) -> bool {
        let mut jobs = self.jobs.lock();
        let has_enough = jobs.waiting.len() > kept;
        let Some(job) = jobs.waiting.pop_front_if(|_| has_enough) else { return false };
        jobs.running += 1;
        // A panic drops the job's receipt, which tells its source.
        let _ = MutexGuard::unlocked(&mut jobs, || catch_unwind(AssertUnwindSafe(job)));
        jobs.running -= 1;
        self.has_ended.notify_all();
        true
    }
}
