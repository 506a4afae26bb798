//! Keeps the `sample` input's count in the JSON file of Fluentd's `local` storage.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::warn_throttled;
use crate::plugin::{Environment, Setup, StartError};
use crate::{config, disk};

#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// A `.json` file, or a folder for it. Without a path, an input with an `@id` uses the state folder. It is written
    /// each second and at a stop.
    path: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    /// The last event's number.
    auto_increment_value: Option<i64>,
}

pub struct Storage {
    path: PathBuf,
    environment: Environment,
    /// A write that was given up on may still be under way, and must not undo a later one.
    saved: Mutex<i64>,
}

impl Storage {
    /// `None` if the count has no place but memory.
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Option<Self>, config::Error> {
        let (Some(section), environment) = (setup.section.child("storage"), setup.host.environment().clone()) else {
            return Ok(None);
        };
        if section.type_param().is_some_and(|name| name.value != "local") {
            return Err(section.error_at("@type", "the only type of storage is `local`"));
        }
        for without_effect in ["autosave", "autosave_interval", "save_at_shutdown", "pretty_print"] {
            section.get(without_effect);
        }
        let is_persistent = section.value("persistent")?.unwrap_or(false);
        let path = match params.path.map(PathBuf::from) {
            Some(path) => path,
            None if is_persistent || setup.section.has("@id") => {
                environment.state_folder.join("plugins").join(format!("{}.json", setup.host.identity()))
            }
            None => return Ok(None),
        };
        let is_file = path.is_file() || !path.is_dir() && path.extension().is_some_and(|end| end == "json");
        let path = if is_file { path } else { path.join("worker0/storage.json") };
        Ok(Some(Self { path, environment, saved: Mutex::new(i64::MIN) }))
    }

    /// The next event's number.
    pub fn load(&self) -> Result<i64, StartError> {
        let last = match self.environment.disk.read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(bytes) if bytes.is_empty() => Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice::<Stored>(&bytes)?.auto_increment_value)),
        };
        let last = last.map_err(|error| StartError::cannot(format_args!("read {}", self.path.display()), error))?;
        Ok(last.map_or(0, |last| last.saturating_add(1)))
    }

    pub async fn save(self: Arc<Self>, next: i64) {
        let _ = tokio::task::spawn_blocking(move || {
            if let Err(error) = self.write(next) {
                warn_throttled!(self.path; path = %self.path.display(), "cannot save the count of samples: {error}");
            }
        })
        .await;
    }

    fn write(&self, next: i64) -> io::Result<()> {
        let (Environment { disk, modes, .. }, mut saved) = (&self.environment, self.saved.lock());
        if next > *saved {
            disk.create_folder(disk::folder_of(&self.path), modes.folder)?;
            disk.replace(
                &self.path,
                &serde_json::to_vec(&Stored { auto_increment_value: Some(next - 1) })?,
                modes.file,
            )?;
            *saved = next;
        }
        Ok(())
    }
}
