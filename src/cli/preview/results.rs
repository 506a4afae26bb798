//! Records what each output would get, in a form that is the same on another day and in another folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::outputs::Outputs;
use super::steps::decompressed;
use crate::disk::folder_of;
use crate::event::{Event, EventTime, Events, json};
use crate::metrics::Meter;
use crate::metrics::dead_letters::DeadLetterReason;
use crate::pipeline::watch::{Step, Watcher};

/// 2000-12-31 12:00 UTC. It ends a leap year, so that February 29 without a year is a valid date. Stored results
/// contain it, so it must never change.
pub const FIXED_TIME: EventTime = EventTime::new(978_264_000, 0);
/// The time of an event that has none of its own.
const NOW: &str = "now";
const DEAD_LETTERS: &str = "dead letters";

/// One line of the file of `--expect`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct StoredEvent {
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<DeadLetterReason>,
    pub tag: String,
    pub time: String,
    pub record: Json,
    /// The last event of a batch has the formatted text of the whole batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Formatted bytes that are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

pub struct Recorder {
    outputs: Arc<Outputs>,
    began: EventTime,
    by_output: Mutex<BTreeMap<String, Vec<Recorded>>>,
}

struct Recorded {
    event: StoredEvent,
    formatted: Vec<u8>,
    /// Its time is from the system's clock, as a Ruby parser's is, so its text may differ in each run.
    has_system_time: bool,
}

impl Recorder {
    pub fn new(outputs: Arc<Outputs>) -> Self {
        Self { outputs, began: EventTime::now(), by_output: Mutex::default() }
    }

    /// Ordered by the name of their output, and then by arrival.
    pub fn events(&self) -> Vec<StoredEvent> {
        let with_text = |Recorded { event, formatted, has_system_time }: &Recorded| match str::from_utf8(formatted) {
            _ if formatted.is_empty() || *has_system_time => event.clone(),
            Ok(text) => StoredEvent { text: Some(text.into()), ..event.clone() },
            Err(_) => StoredEvent { base64: Some(BASE64_STANDARD.encode(formatted)), ..event.clone() },
        };
        self.by_output.lock().values().flatten().map(with_text).collect()
    }

    fn add(&self, output: &str, reason: Option<DeadLetterReason>, tag: &str, entries: &[u8]) {
        let recorded = Vec::from_iter(Events::new(entries).map(|event| {
            let has_system_time = (self.began..=EventTime::now()).contains(&event.time);
            let time = if has_system_time || event.time == FIXED_TIME { NOW.into() } else { time_text(event.time) };
            let record = record_of(event, reason);
            let event =
                StoredEvent { output: output.into(), reason, tag: tag.into(), time, record, text: None, base64: None };
            Recorded { event, formatted: Vec::new(), has_system_time }
        }));
        self.by_output.lock().entry(output.into()).or_default().extend(recorded);
    }
}

impl Watcher for Recorder {
    fn see(&self, plugin: &Meter, tag: &str, step: Step<'_>) {
        if let Step::DeadLetters { entries, reason } = step {
            return self.add(DEAD_LETTERS, Some(reason), tag, entries.bytes());
        }
        let Some(output) = self.outputs.get(&plugin.about.lock()) else { return };
        match step {
            Step::Taken { entries, .. } if !output.buffers_entries => {
                self.add(&output.name, None, tag, entries.bytes())
            }
            Step::Chunked { bytes, is_formatted: false } => self.add(&output.name, None, tag, &decompressed(bytes)),
            Step::Chunked { bytes, is_formatted: true } => {
                if let Some(last) = self.by_output.lock().get_mut(&output.name).and_then(|events| events.last_mut()) {
                    last.formatted.extend_from_slice(&decompressed(bytes));
                }
            }
            _ => {}
        }
    }
}

fn time_text(time: EventTime) -> String {
    let timestamp = jiff::Timestamp::new(time.seconds(), time.nanos() as i32);
    timestamp.map_or_else(|_| format!("{}.{:09}", time.seconds(), time.nanos()), |timestamp| timestamp.to_string())
}

fn record_of(event: Event<'_>, reason: Option<DeadLetterReason>) -> Json {
    let mut text = Vec::new();
    json::write(event.record.raw(), &mut text);
    // The brackets give it the depth that it has in a line of the file, since the reader limits that. A record that is
    // too deep, or has a `NaN`, is kept as text.
    let parsed = serde_json::from_slice(&[b"[", &text[..], b"]"].concat());
    let [mut record] = parsed.unwrap_or_else(|_| [Json::from(String::from_utf8_lossy(&text))]);
    if let (Some(DeadLetterReason::Unparsed | DeadLetterReason::TooLong | DeadLetterReason::Invalid), Some(fields)) =
        (reason, record.as_object_mut())
    {
        // Its wording may change with any release, and may name a script's folder.
        fields.shift_remove("error");
    }
    record
}

/// The log that the sample's lines count as coming from, for `path_key` and a `*` in the tag. It follows from the
/// source's `patterns` and the sample's name, and never from the files on this machine.
pub fn assumed_file(patterns: &[String], sample: Option<&Path>, config: &Path) -> Option<PathBuf> {
    let name = sample.and_then(Path::file_name).unwrap_or("sample".as_ref());
    let fits = |pattern: &&String| {
        let last = glob::Pattern::new(pattern.rsplit('/').next().unwrap_or(pattern));
        last.is_ok_and(|last| last.matches(&name.to_string_lossy()))
    };
    let mut file = PathBuf::from(patterns.iter().find(fits).or(patterns.first())?);
    if file.file_name().is_some_and(|last| last.to_string_lossy().contains(['*', '?', '[', '{', '%'])) {
        file.set_file_name(name);
    }
    let folder = if config.is_dir() { config } else { folder_of(config) };
    let spellings = [std::path::absolute(folder), folder.canonicalize()];
    let mut folders = spellings.iter().flatten().filter(|folder| folder.parent().is_some());
    Some(folders.find_map(|folder| file.strip_prefix(folder).ok()).unwrap_or(&file).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_assumed_file_does_not_depend_on_the_folders_of_sample_and_configuration() {
        for (patterns, sample, file) in [
            ("/var/log/app.log", "/a/lines.txt", "/var/log/app.log"),
            ("/var/log/a.log,/srv/b.log", "/a/b.log", "/srv/b.log"),
            ("/var/log/a.log,/srv/*.json", "x/web.json", "/srv/web.json"),
            ("/var/log/%Y%m%d.log", "s.log", "/var/log/s.log"),
            ("/checkout/logs/in.log", "s.log", "logs/in.log"),
        ] {
            let patterns = Vec::from_iter(patterns.split(',').map(String::from));
            assert_eq!(assumed_file(&patterns, Some(sample.as_ref()), "/checkout/a.conf".as_ref()), Some(file.into()));
        }
    }
}
