//! Sizes the agent's runtime.
//!
//! Each thread's stack counts in full against a limit on data (`ulimit -d`), so the blocking pool is bounded. The pool
//! runs only work that ends without the help of another task. Work that waits for one uses `spawn_waiting`.

use std::io;
use std::num::NonZeroUsize;

use tokio::runtime::{Builder, Runtime};

use crate::resources::CpuPool;

/// The part of the blocking pool that the permits of `CpuPool` cannot take: for the disk, name lookups and timers.
const IO_THREADS: usize = 24;

pub fn runtime(workers: usize) -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Builder::new_multi_thread()
        .worker_threads(workers.min(cores))
        .max_blocking_threads(CpuPool::max_threads(workers) + IO_THREADS)
        .enable_all()
        .build()
}
