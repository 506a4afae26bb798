//! Classifies I/O errors, and reports the files that cannot be read and the bytes that were lost.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::env::TailEnv;
use crate::metrics::{Counters, Gap, warn_throttled};

#[derive(Default)]
pub struct Problems {
    /// The paths whose last visit failed, with the cause.
    pub unreadable: HashMap<PathBuf, String>,
    pub lost_bytes: u64,
    /// The lost bytes by path, for a limited number of paths.
    pub lost: HashMap<PathBuf, u64>,
    /// With `ignore_repeated_permission_error`, the paths that have had their one warning.
    forbidden: Option<HashSet<PathBuf>>,
    counters: Counters,
}

impl Problems {
    pub fn new(env: &TailEnv) -> Self {
        let forbidden = env.params.ignore_repeated_permission_error.then(HashSet::new);
        Self { forbidden, counters: env.counters.clone(), ..Self::default() }
    }

    pub fn report(&mut self, path: &Path, error: &io::Error) {
        self.unreadable.insert(path.into(), error.to_string());
        let forbidden = self.forbidden.as_mut().filter(|_| error.kind() == io::ErrorKind::PermissionDenied);
        if forbidden.is_none_or(|forbidden| forbidden.insert(path.into())) {
            warn_throttled!((path, error.kind()); "cannot read {}, and will try again: {error}", path.display());
        }
    }

    pub fn report_success(&mut self, path: &Path) {
        if !self.unreadable.is_empty() && self.unreadable.remove(path).is_some() {
            tracing::info!("{} can be read again", path.display());
        }
    }

    pub fn report_gap(&mut self, path: &Path, offset: u64, bytes: u64, cause: &str) {
        const MAX_PATHS: usize = 1024;
        self.lost_bytes += bytes;
        let gap = Gap::now(path.display().to_string(), cause.into());
        self.counters.add_gap(Gap { offset: Some(offset), bytes: (bytes > 0).then_some(bytes), ..gap });
        if bytes > 0 && (self.lost.len() < MAX_PATHS || self.lost.contains_key(path)) {
            *self.lost.entry(path.into()).or_default() += bytes;
        }
        let path = path.display();
        if bytes > 0 {
            tracing::warn!("lost at least {bytes} bytes of {path}, from offset {offset}: {cause}");
        } else {
            tracing::warn!(
                "any lines written to {path} after offset {offset}, its last known end, are missing, and so may be files rotated since: {cause}"
            );
        }
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Returns `None` if the file is missing or permission is denied, since a retry would not help.
pub fn if_accessible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => result.map(Some),
    }
}
