//! The `systemd` input: its parameters, and the thread that it runs on.

mod entry;
mod journal;
mod reader;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::storage::{self, Storage};
use super::worker::{Worker, thread_waker};
use crate::config::{self, Pairs};
use crate::metrics::Meter;
use crate::plugin::{Flat, Input, Plugin, Setup, StartError};
use entry::{OneOrMore, Shaper};
use reader::{Reader, Settings};

/// The source may hang on a dead disk, and a stop must not.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// Follows the systemd journal. It needs `libsystemd.so.0`, and the right to read the journal's files, which the group
/// `systemd-journal` has. Its cursor moves only past entries that are safe.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The events' tag.
    tag: String,
    /// The journal's folder. One that is not kept across boots is in `/run/log/journal`.
    #[serde(default = "usual_folder")]
    path: PathBuf,
    /// Which entries to read, such as `[{"_SYSTEMD_UNIT": "a.service", "PRIORITY": [0, 1]}, {"_COMM": "b"}]`. An entry
    /// must have all the fields of one hash, each with one of its values. Also called `filters`.
    #[serde(default, alias = "filters")]
    matches: Vec<Pairs<OneOrMore>>,
    /// Without a saved cursor, start with the oldest entry and not after the newest.
    #[serde(default)]
    read_from_head: bool,
    /// Where the cursor is kept.
    storage: Option<storage::Params>,
    /// How the fields are named.
    entry: Option<entry::Params>,
}

fn usual_folder() -> PathBuf {
    "/var/log/journal".into()
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "systemd";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.section.refuse(&["pos_file"], "use a <storage> section with a `path`")?;
        setup.section.refuse(&["strip_underscores"], "use `fields_strip_underscores` in an <entry> section")?;
        let is_name = |name: &str| {
            !name.is_empty()
                && !name.starts_with("__")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if let Some((name, _)) = self.matches.iter().flat_map(|fields| fields.iter()).find(|(name, _)| !is_name(name)) {
            return Err(setup.section.error_at("matches", format!("`{name}` is no name of a journal's field")));
        }
        let terms = |(name, values): &(String, OneOrMore)| {
            Vec::from_iter(values.texts().map(|value| format!("{}={value}", name.to_ascii_uppercase())))
        };
        let settings = Settings {
            tag: self.tag.into(),
            folder: self.path,
            matches: self.matches.iter().map(|fields| fields.iter().flat_map(terms).collect()).collect(),
            read_from_head: self.read_from_head,
            shaper: Shaper::new(self.entry.unwrap_or_default()),
            storage: Storage::new(self.storage.unwrap_or_default(), setup)?,
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
            trouble: Arc::default(),
        };
        Ok(Box::new(Systemd { settings: Some(settings), worker: Worker::default() }))
    }
}

struct Systemd {
    /// Until the start.
    settings: Option<Settings>,
    worker: Worker,
}

#[async_trait]
impl Input for Systemd {
    async fn start(&mut self) -> Result<(), StartError> {
        let Some(settings) = self.settings.take() else { return Ok(()) };
        let trouble: Arc<Mutex<Option<String>>> = settings.trouble.clone();
        Meter::current().add_probe(move |report| report.troubles.extend(trouble.lock().clone()));
        self.worker.start("journal", move || Reader::start(settings, thread_waker())).await
    }

    async fn stop(&mut self) {
        self.worker.stop().await;
    }

    async fn close(&mut self) {
        self.worker.close(CLOSE_PATIENCE).await;
    }
}
