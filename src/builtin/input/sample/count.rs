//! Keeps the `sample` input's count, under the key that Fluentd uses.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::builtin::input::storage::{Params, Storage};
use crate::config;
use crate::metrics::warn_throttled;
use crate::plugin::{Setup, StartError};

#[derive(Deserialize, Serialize)]
struct Stored {
    /// The last event's number.
    auto_increment_value: Option<i64>,
}

pub struct StoredCount {
    storage: Storage,
    /// A write that was given up on may still be under way, and must not undo a later one.
    saved: Mutex<i64>,
}

impl StoredCount {
    /// `None` if the count has no place but memory.
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Option<Self>, config::Error> {
        let is_kept = params.path.is_some() || params.persistent || setup.section.has("@id");
        let storage = Storage::new(params, setup)?;
        Ok(is_kept.then(|| Self { storage, saved: Mutex::new(i64::MIN) }))
    }

    /// The next event's number.
    pub fn load(&self) -> Result<i64, StartError> {
        let last = self.storage.load::<Stored>()?.and_then(|stored| stored.auto_increment_value);
        Ok(last.map_or(0, |last| last.saturating_add(1)))
    }

    pub async fn save(self: Arc<Self>, next: i64) {
        let _ = tokio::task::spawn_blocking(move || {
            let (mut saved, path) = (self.saved.lock(), &self.storage.path);
            if next > *saved {
                match self.storage.save(&Stored { auto_increment_value: Some(next - 1) }) {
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
