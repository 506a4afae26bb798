//! Starts tasks and threads whose log lines belong to the plugin that started them.

use std::{io, thread};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Meter;

/// Wraps the future of a task that the current plugin spawns.
pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    Meter::current().over(work)
}

/// Runs `work` on the runtime's blocking thread pool, which is bounded. `work` must not wait for a task or a peer.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let meter = Meter::current();
    tokio::task::spawn_blocking(move || {
        let _entered = meter.enter();
        work()
    })
}

/// Runs `work`, which may wait for a task or a peer, on a thread of its own. In the blocking pool, enough such calls
/// would leave no thread for the disk, or for the task that they wait for. `work` starts at once, and runs to its end
/// even if the future is dropped.
pub fn spawn_waiting<T, F>(name: &str, work: F) -> impl Future<Output = io::Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (sender, result) = oneshot::channel();
    let spawned = spawn_thread(name, move || drop(sender.send(work())));
    async {
        spawned?;
        result.await.map_err(|_| io::Error::other("the thread panicked"))
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_waits_for_the_blocking_pool_does_not_occupy_it() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        runtime.block_on(async {
            let (sender, receiver) = std::sync::mpsc::channel();
            let waiting = spawn_waiting("test", move || receiver.recv_timeout(std::time::Duration::from_secs(60)));
            spawn_blocking(move || sender.send(7)).await.unwrap().unwrap();
            assert_eq!(waiting.await.unwrap(), Ok(7));
            assert!(spawn_waiting::<(), _>("test", || panic!("on purpose")).await.is_err());
        });
    }
}
