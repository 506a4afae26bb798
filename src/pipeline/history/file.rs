//! The history file: a line with its version, and then a line of JSON for each record.

use std::io;

use super::record::{Record, compact};
use crate::disk::Access;
use crate::plugin::{Environment, StoredState};

const HEADER: &str = r#"{"version":1}"#;
/// The file is compacted at this size, or at twice its size after the last compaction.
const COMPACT_AT: u64 = 256 << 10;

pub struct HistoryFile {
    environment: Environment,
    state: StoredState,
    /// The length after the last write, and the length at which to compact. `None` if the file must be rewritten.
    lengths: Option<(u64, u64)>,
}

impl HistoryFile {
    pub fn new(environment: &Environment, state: StoredState) -> Self {
        Self { environment: environment.clone(), state, lengths: None }
    }

    /// A line that a crash has left unfinished is skipped. Blocks.
    pub fn read(&self) -> io::Result<Vec<Record>> {
        let bytes = self.state.load()?.unwrap_or_default();
        Ok(bytes.split(|&byte| byte == b'\n').skip(1).filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    /// Adds all of the records, or none. Blocks.
    pub fn append(&mut self, records: &[Record], now: i64) -> io::Result<()> {
        let Some((length, limit)) = self.lengths.take().filter(|(length, limit)| length < limit) else {
            let all = compact([self.read()?, records.into()].concat(), now);
            let text = format!("{HEADER}\n{}", lines(&all)?);
            self.state.save(text.as_bytes())?;
            self.lengths = Some((text.len() as u64, COMPACT_AT.max(2 * text.len() as u64)));
            return Ok(());
        };
        let text = lines(records)?;
        let file = self.environment.disk.open(self.state.path(), Access::Update)?;
        let mut written = file.write_at(text.as_bytes(), length);
        // A power cut may cost the latest counts, but a gap is noticed only once.
        if records.iter().any(|record| !record.gaps.is_empty() || record.is_last) {
            written = written.and_then(|()| file.sync());
        }
        written.inspect_err(|_| drop(file.set_length(length)))?;
        self.lengths = Some((length + text.len() as u64, limit));
        Ok(())
    }
}

fn lines(records: &[Record]) -> serde_json::Result<String> {
    records.iter().map(|record| Ok(serde_json::to_string(record)? + "\n")).collect()
}
