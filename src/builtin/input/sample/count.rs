//! Saves the `sample` input's count, under the key that Fluentd uses.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::builtin::input::storage::{Params, Storage};
use crate::config;
use crate::metrics::{spawn_blocking, warn_throttled};
use crate::plugin::{Setup, StartError};

#[derive(Deserialize, Serialize)]
struct CountFile {
    /// The last event's number.
    auto_increment_value: Option<i64>,
}

pub struct StoredCount {
    storage: Storage,
    /// The highest count saved. The write of a cancelled `save` may still be running, and must not undo a later one.
    saved: Mutex<i64>,
}

impl StoredCount {
    /// Returns `None` if the configuration does not ask for the count to be saved.
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Option<Self>, config::Error> {
        let is_kept = params.path.is_some() || params.persistent || setup.section().has("@id");
        let storage = Storage::new(params, setup)?;
        Ok(is_kept.then(|| Self { storage, saved: Mutex::new(i64::MIN) }))
    }

    /// The next event's number.
    pub fn load(&self) -> Result<i64, StartError> {
        let last = self.storage.load::<CountFile>()?.and_then(|stored| stored.auto_increment_value);
        Ok(last.map_or(0, |last| last.saturating_add(1)))
    }

    pub async fn save(self: Arc<Self>, next: i64) {
        let _ = spawn_blocking(move || {
            let mut saved = self.saved.lock();
            let path = &self.storage.path;
            if next > *saved {
                match self.storage.save(&CountFile { auto_increment_value: Some(next - 1) }) {
                    Ok(()) => *saved = next,
                    Err(error) => {
                        warn_throttled!(path; path = %path.display(), "cannot save the count of samples: {error}")
                    }
                }
            }
        })
        .await;
    }
}
