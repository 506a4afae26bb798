//! Waits for a lock that a process which is exiting may still hold.

use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// `kill -9` returns before the kernel has freed the process's memory and closed its files.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `try_lock` until it returns the locked file at `path`. Returns `None` if the holder keeps it. Blocks.
pub fn wait_for_lock<T>(path: &Path, mut try_lock: impl FnMut() -> io::Result<Option<T>>) -> io::Result<Option<T>> {
    if let Some(locked) = try_lock()? {
        return Ok(Some(locked));
    }
    tracing::info!(path = %path.display(), "waiting for another process to release its lock");
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL);
        if let Some(locked) = try_lock()? {
            // The holder's other files and ports are closed one after another.
            sleep(POLL_INTERVAL);
            return Ok(Some(locked));
        }
    }
    Ok(None)
}
