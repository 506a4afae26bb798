//! The `systemd` input: its parameters, and how it is built.

mod entry;
mod journal;
mod reader;

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::storage::{self, Storage};
use super::thread::ThreadInput;
use crate::config::{self, Pairs};
use crate::disk;
use crate::plugin::{Flat, FoundLogs, Input, LogSearch, Need, Plugin, Setup};
use entry::{OneOrMore, RecordBuilder};
use reader::{JournalReader, JournalSettings};

/// Follows the systemd journal. It needs `libsystemd.so.0`, and permission to read the journal's files, which the group
/// `systemd-journal` has. Its cursor moves only past entries that are delivered or synced to disk.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The events' tag.
    tag: String,
    /// The journal's folder. A volatile journal, which is lost at reboot, is in `/run/log/journal`.
    #[serde(default = "default_folder")]
    path: PathBuf,
    /// Which entries to read, such as `[{"_SYSTEMD_UNIT": "a.service", "PRIORITY": [0, 1]}, {"_COMM": "b"}]`. An entry
    /// must have all the fields of one hash, each with one of its values. Also called `filters`.
    #[serde(default, alias = "filters")]
    matches: Vec<Pairs<OneOrMore>>,
    /// If there is no saved cursor, starts with the oldest entry instead of after the newest.
    #[serde(default)]
    read_from_head: bool,
    /// Where the cursor is kept.
    storage: Option<storage::Params>,
    /// How the fields are named.
    entry: Option<entry::Params>,
}

fn default_folder() -> PathBuf {
    "/var/log/journal".into()
}

/// libsystemd skips the files that it cannot open, without an error.
#[derive(Debug)]
struct JournalFolder(PathBuf);

impl LogSearch for JournalFolder {
    fn search(&self) -> FoundLogs {
        let Self(folder) = self;
        let Ok(names) = disk::list(folder) else {
            return FoundLogs { unlisted: vec![folder.clone()], ..FoundLogs::default() };
        };
        // Each machine has a subfolder.
        let folders = names.iter().map(|name| folder.join(name)).chain([folder.clone()]);
        FoundLogs { files: folders.map(|folder| folder.join("system.journal")).collect(), ..FoundLogs::default() }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "systemd";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.section().refuse(&["pos_file"], "use a <storage> section with a `path`")?;
        setup.section().refuse(&["strip_underscores"], "use `fields_strip_underscores` in an <entry> section")?;
        let is_name = |name: &str| {
            !name.is_empty()
                && !name.starts_with("__")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if let Some((name, _)) = self.matches.iter().flat_map(|fields| fields.iter()).find(|(name, _)| !is_name(name)) {
            return Err(setup.error_at("matches", format!("`{name}` is not a valid journal field name")));
        }
        let terms = |(name, values): &(String, OneOrMore)| {
            Vec::from_iter(values.texts().map(|value| format!("{}={value}", name.to_ascii_uppercase())))
        };
        let logs = Need::Logs(Arc::new(JournalFolder(self.path.clone())));
        setup.describe(|plugin| plugin.needs.push(logs));
        let settings = JournalSettings {
            tag: self.tag.into(),
            folder: self.path,
            matches: self.matches.iter().map(|fields| fields.iter().flat_map(terms).collect()).collect(),
            read_from_head: self.read_from_head,
            builder: RecordBuilder::new(self.entry.unwrap_or_default()),
            storage: Storage::new(self.storage.unwrap_or_default(), setup)?,
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
            counters: setup.counters(),
            trouble: Arc::default(),
        };
        let trouble = Arc::clone(&settings.trouble);
        setup.meter().add_probe(move |report| report.troubles.extend(trouble.lock().clone()));
        Ok(Box::new(ThreadInput::new("journal", move || JournalReader::start(settings))))
    }
}
