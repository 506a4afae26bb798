//! Sizes the agent's runtime.
//!
//! Each thread's stack counts in full against a limit on data (`ulimit -d`), so the blocking pool is bounded. The pool
//! runs only work that ends without the help of another task. Work that waits for one uses `spawn_waiting`.

use std::io;

use tokio::runtime::{Builder, Runtime};

use crate::resources::CpuPool;

/// The part of the blocking pool that the permits of `CpuPool` cannot take: for the disk and timers.
const IO_THREADS: usize = 24;

pub fn runtime(workers: usize) -> io::Result<Runtime> {
    #[cfg(target_env = "gnu")]
    limit_heaps(workers);
    Builder::new_multi_thread()
        .worker_threads(workers)
        .max_blocking_threads(CpuPool::max_threads(workers) + IO_THREADS)
        .enable_all()
        .build()
}

/// Work moves from thread to thread. By default glibc gives each thread a heap of its own, and lets each heap keep twice
/// the largest buffer that was ever freed, so the agent would hold many times its budget.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no crate in use has a safe call for this")]
fn limit_heaps(workers: usize) {
    /// Above the size of pooled blocks. A larger buffer goes back to the system when it is freed.
    const LARGE_BUFFER: i32 = 3 << 20;
    // SAFETY: `mallopt` takes the allocator's own lock, and changes only how later allocations are placed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, workers.clamp(2, 64) as i32);
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BUFFER);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGE_BUFFER);
    }
}
