//! Reloads certificates and keys when their files change.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use crate::metrics::warn_throttled;

/// Loads the value. The argument says whether there is an older value to fall back on.
type Load<T> = Box<dyn Fn(bool) -> Result<T, String> + Send + Sync>;

pub struct Renewing<T> {
    paths: Vec<PathBuf>,
    load: Load<T>,
    /// The value, and the fingerprint that the files had just before it was loaded.
    loaded: Mutex<(Arc<T>, u64)>,
}

impl<T> Renewing<T> {
    pub fn new(
        paths: Vec<PathBuf>,
        load: impl Fn(bool) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let seen = fingerprint(&paths);
        Ok(Self { loaded: Mutex::new((Arc::new(load(false)?), seen)), paths, load: Box::new(load) })
    }

    /// Files that cannot be used, as in the middle of a renewal, leave the last good value in place.
    pub fn current(&self) -> Arc<T> {
        let seen = fingerprint(&self.paths);
        let mut loaded = self.loaded.lock();
        if loaded.1 != seen {
            match (self.load)(true) {
                Ok(value) => {
                    tracing::info!(paths = ?self.paths, "TLS files have changed, and new connections use them");
                    *loaded = (Arc::new(value), seen);
                }
                Err(reason) => {
                    warn_throttled!(reason; "TLS files have changed, but the old ones stay in use: {reason}")
                }
            }
        }
        loaded.0.clone()
    }
}

/// Hashes the content, which is cheap compared with a handshake, and detects a change however the file was replaced.
fn fingerprint(paths: &[PathBuf]) -> u64 {
    paths.iter().fold(0, |seed, path| XxHash3_64::oneshot_with_seed(seed, &crate::disk::read(path).unwrap_or_default()))
}
