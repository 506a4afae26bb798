//! The history file: a line with its version, a line of JSON for each record, and empty lines.
//!
//! The empty lines reserve space, since the history matters most on the night when the disk is full.

use std::io;

use super::record::{Record, compact};
use crate::disk::{Access, File};
use crate::plugin::{Environment, StoredState};

const HEADER: &str = r#"{"version":1}"#;
const RESERVE: u64 = 16 << 10;
/// The file is compacted at this size, or at twice its size after the last compaction.
const COMPACT_AT: u64 = 256 << 10;
const GAPS_ON_FULL_DISK: usize = 10;

pub struct HistoryFile {
    environment: Environment,
    state: StoredState,
    /// Where the last record ends. `None` if that must be found out.
    end: Option<u64>,
    compact_at: u64,
    /// While the file cannot grow, all records are merged into its last one. This has that record and its offset.
    merged: Option<(Record, u64)>,
}

impl HistoryFile {
    pub fn new(environment: &Environment, state: StoredState) -> Self {
        Self { environment: environment.clone(), state, end: None, compact_at: COMPACT_AT, merged: None }
    }

    /// A line that a crash has left unfinished is skipped. Blocks.
    pub fn read(&self) -> io::Result<Vec<Record>> {
        let bytes = self.state.load()?.unwrap_or_default();
        let lines = bytes.trim_ascii_end().split(|&byte| byte == b'\n').skip(1);
        Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    /// Blocks.
    pub fn append(&mut self, records: &[Record], now: i64) -> io::Result<()> {
        let end = match self.end.take() {
            Some(end) => end,
            None => self.state.load()?.unwrap_or_default().trim_ascii_end().len() as u64,
        };
        if end == 0 || end >= self.compact_at {
            match self.rewrite(records, now) {
                Err(_) if end > 0 => self.compact_at = end + RESERVE,
                rewritten => return rewritten,
            }
        }
        let file = self.environment.disk.open(self.state.path(), Access::Update)?;
        let text = lines(records)?;
        let new_end = end + text.len() as u64;
        self.end = Some(match reserve(&*file, new_end) {
            Ok(()) => {
                self.merged = None;
                file.write_at(text.as_bytes(), end).map(|()| new_end)?
            }
            Err(_) => self.merge_into_reserve(&*file, records, end)?,
        });
        // A power cut may cost the latest counts, but a gap is noticed only once. The records are in the file even if
        // the sync fails, so they must not be added again.
        if records.iter().any(|record| !record.gaps.is_empty() || record.is_last) {
            let _ = file.sync();
        }
        Ok(())
    }

    fn rewrite(&mut self, records: &[Record], now: i64) -> io::Result<()> {
        let text = HEADER.to_owned() + &lines(&compact([self.read()?, records.into()].concat(), now))?;
        self.state.save(&[text.as_bytes(), &[b'\n'; RESERVE as usize]].concat())?;
        self.end = Some(text.len() as u64);
        self.compact_at = COMPACT_AT.max(2 * text.len() as u64);
        self.merged = None;
        Ok(())
    }

    /// Returns the new end.
    fn merge_into_reserve(&mut self, file: &dyn File, records: &[Record], end: u64) -> io::Result<u64> {
        let (earlier, offset) = self.merged.clone().map_or((None, end), |(record, offset)| (Some(record), offset));
        let mut all = earlier.into_iter().chain(records.iter().cloned());
        let mut merged = all.next().unwrap_or_default();
        all.for_each(|record| merged.merge(record));
        merged.gaps.truncate(GAPS_ON_FULL_DISK);
        let mut text = lines(std::slice::from_ref(&merged))?.into_bytes();
        let new_end = offset + text.len() as u64;
        if new_end > file.stat()?.length {
            return Err(io::ErrorKind::StorageFull.into());
        }
        text.resize((new_end.max(end) - offset) as usize, b'\n');
        file.write_at(&text, offset)?;
        self.merged = Some((merged, offset));
        Ok(new_end)
    }
}

/// Makes sure that at least half the reserve is left after `end`.
fn reserve(file: &dyn File, end: u64) -> io::Result<()> {
    let length = file.stat()?.length;
    if length >= end + RESERVE / 2 {
        return Ok(());
    }
    file.write_at(&vec![b'\n'; (end + RESERVE - length) as usize], length)
}

/// Each line follows a line end, so that it is never joined to an unfinished one.
fn lines(records: &[Record]) -> serde_json::Result<String> {
    records.iter().map(|record| Ok(format!("\n{}", serde_json::to_string(record)?))).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::SimulatedDisk;
    use crate::pipeline::history::Figure;
    use crate::testing::Rig;

    #[test]
    fn a_full_disk_loses_no_count_through_many_saves_and_restarts() {
        let rig = Rig::new();
        let disk = Arc::new(SimulatedDisk::default());
        let environment = Environment { disk: disk.clone(), ..rig.environment.clone() };
        let open = || HistoryFile::new(&environment, StoredState::new(&environment, "/state/history".into()));
        let record = |time| Record { time, figures: [(Figure::Read, 1)].into(), ..Record::default() };
        open().append(&[record(0)], 0).unwrap();
        disk.set_capacity(Some(disk.used()));
        for run in 0..10 {
            let mut file = open();
            (1..=200).for_each(|time| file.append(&[record(run * 200 + time)], run * 200 + time).unwrap());
        }
        let records = open().read().unwrap();
        assert_eq!(records.iter().map(|record| record.figure(Figure::Read)).sum::<u64>(), 2001);
        assert!(records.len() < 400, "{}", records.len());
    }
}
