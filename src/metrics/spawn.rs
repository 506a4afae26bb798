//! Starts tasks and threads whose log lines belong to the plugin that started them.

use std::{io, thread};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Meter;

/// Wraps the future of a task that the current plugin spawns.
pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    Meter::current().over(work)
}

/// Runs `work` on the runtime's blocking thread pool.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let meter = Meter::current();
    tokio::task::spawn_blocking(move || {
        let _entered = meter.enter();
        work()
    })
}

/// Starts a thread in the caller's runtime, if it has one: outputs that take batches on it spawn tasks and set timers.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = Handle::try_current().ok();
    let meter = Meter::current();
    let run = move || {
        let _context = (runtime.as_ref().map(Handle::enter), meter.enter());
        work();
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
