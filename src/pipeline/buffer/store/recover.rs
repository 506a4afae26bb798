//! Finds the chunks that an earlier run, or Fluentd, left in a folder.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::files::{ChunkStore, DRAFT, META};
use super::info::{ChunkInfo, Found, Saved};
use super::layout::{ChunkName, Style};
use super::meta;
use crate::disk::{Access, Kind, Modes, with_suffix};
use crate::event::{Compression, Text, encode};
use crate::metrics::warn_throttled;
use crate::plugin::{ChunkKey, Chunking, Slicing};

impl ChunkStore {
    /// The chunks in the folder, oldest first, not yet checked by `repair`. Deletes the unfinished files that crashes
    /// have left. Where a chunk does not say what it holds, it is assumed to fit `chunking` and `is_formatted`.
    pub fn recover(&self, chunking: &Chunking, is_formatted: bool) -> io::Result<Vec<Found>> {
        let names = match self.disk.list(&self.layout.folder) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
            listed => listed?,
        };
        let mut chunks = Vec::new();
        let mut metas = HashMap::new();
        for name in names.iter().filter_map(|name| name.to_str()) {
            let path = self.layout.folder.join(name);
            let read_without = |suffix| self.layout.read_name(name.strip_suffix(suffix)?);
            if let Some(chunk) = read_without(META) {
                metas.entry(chunk.id).or_insert_with(Vec::new).push(path);
            } else if read_without(DRAFT).is_some() {
                let _ = self.disk.remove(&path);
            } else if let Some(chunk) = self.layout.read_name(name) {
                chunks.push((chunk, path));
            }
        }
        // A save that failed late may have left a chunk under both its names. The queued file is the newer.
        chunks.sort_by_key(|(name, _)| (name.id, !name.is_queued));
        chunks.dedup_by(|(later, path), (earlier, _)| {
            let is_same_chunk = later.id == earlier.id && later.key == earlier.key;
            is_same_chunk && self.disk.remove(path).is_ok()
        });

        let mut found = Vec::new();
        for (name, path) in chunks {
            let own = with_suffix(&path, META);
            let candidates = metas.entry(name.id).or_default();
            let renamed = self.restore_meta_name(&own, candidates);
            candidates.retain(|candidate| renamed.is_ok() && *candidate != own);
            match renamed.and_then(|()| self.describe(name, path.clone(), chunking, is_formatted)) {
                Ok(chunk) => found.extend(chunk.inspect(|_| self.keep_private(&path))),
                Err(error) => {
                    let chunk = path.display();
                    warn_throttled!(self.layout.folder; %chunk, %error, "a chunk cannot be read, and waits for the next start");
                }
            }
        }
        // The folder is synced first, since a power cut could otherwise bring back a deleted chunk that needs one of
        // these `.meta` files.
        if metas.values().any(|orphans| !orphans.is_empty()) && self.sync_folder().is_ok() {
            metas.into_values().flatten().for_each(|orphan| drop(self.disk.remove(&orphan)));
        }
        Ok(found)
    }

    /// Restricts the permissions of a chunk that Fluentd or an earlier run has left readable by everyone.
    fn keep_private(&self, chunk: &Path) {
        let is_exposed = || self.disk.stat(chunk).is_ok_and(|stat| stat.mode & 0o007 != 0);
        if self.modes.file == Modes::PRIVATE.file && is_exposed() {
            // There may be no `.meta`.
            let _ = self.disk.make_private(&with_suffix(chunk, META));
            if let Err(error) = self.disk.make_private(chunk) {
                warn_throttled!(self.layout.folder; chunk = %chunk.display(), %error, "a chunk stays readable by everyone");
            }
        }
    }

    /// A chunk's two files are renamed one after the other. If the `.meta` still has the old name, a later save may
    /// have begun a `.meta` under the new name and failed to fill it.
    fn restore_meta_name(&self, own: &PathBuf, candidates: &[PathBuf]) -> io::Result<()> {
        let Some(other) = candidates.iter().find(|candidate| *candidate != own) else { return Ok(()) };
        if candidates.contains(own) && meta::decode(&self.disk.read(own)?).is_some() {
            return Ok(());
        }
        self.disk.rename(other, own)
    }

    pub(super) fn describe(
        &self,
        name: ChunkName,
        path: PathBuf,
        chunking: &Chunking,
        is_formatted: bool,
    ) -> io::Result<Option<Found>> {
        let stat = self.disk.stat(&path)?;
        if stat.kind != Kind::File {
            return Ok(None);
        }
        let meta = match self.disk.read(&with_suffix(&path, META)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => meta::decode(&read?),
        };
        let mut info = ChunkInfo { length: stat.length, is_formatted, ..ChunkInfo::new(name.id, ChunkKey::default()) };
        info.is_queued = name.is_queued || self.layout.style == Style::Old;
        match &meta {
            Some(meta) => {
                info.key = meta.key.clone();
                info.count = meta.count as usize;
            }
            None => {
                info.key = key_from_name(&name, chunking);
                if name.key.is_none() && stat.length > 0 {
                    info.is_queued = true;
                    let chunk = path.display();
                    let tag = info.key.tag.as_deref();
                    tracing::warn!(%chunk, tag, "a chunk's .meta file is lost, so it is delivered without its keys");
                }
            }
        }
        if let Some(ours) = meta.and_then(|meta| meta.ours) {
            info.length = ours.length;
            info.compression = ours.compression();
            info.is_formatted = ours.formatted;
            info.is_queued |= ours.note.is_some();
            info.resume_point = ours.note;
            info.reason = ours.reason;
            info.output = ours.output;
        } else {
            let mut start = [0; 4];
            self.disk.open(&path, Access::Read)?.read_at(&mut start, 0)?;
            info.compression = Compression::detect(&start);
        }
        Ok(Some(Found { saved: Saved::whole(&info, path), info }))
    }
}

/// The best guess at the keys of a chunk that has no `.meta`.
fn key_from_name(name: &ChunkName, chunking: &Chunking) -> ChunkKey {
    let text = name.key.as_deref().map(String::from_utf8_lossy).filter(|text| !text.is_empty());
    let mut key = ChunkKey::default();
    if let Some(slicing) = &chunking.by_time {
        let named = text.as_deref().filter(|_| !chunking.by_tag).and_then(|text| slice_named(text, slicing));
        let created = name.id.created().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        key.timekey = Some(named.unwrap_or_else(|| slicing.start(created.as_secs() as i64)));
    }
    if chunking.by_tag {
        key.tag = Some(text.as_deref().unwrap_or(ChunkKey::RECOVERED_TAG).into());
    } else if let (Some(value), [field]) = (&name.key, &chunking.by_fields[..]) {
        let mut encoded = Vec::new();
        encode::text(&mut encoded, Text::new(value));
        key.variables.push((field.source().into(), encoded));
    }
    key
}

/// Fluentd 0.12 names a chunk by its `time_slice_format`, whose digits run from the year down.
fn slice_named(text: &str, slicing: &Slicing) -> Option<i64> {
    const EARLIEST: &str = "00000101000000";
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let padded = format!("{digits}{}", EARLIEST.get(digits.len()..).filter(|_| digits.len() >= 4)?);
    let wall_time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", padded).ok()?;
    Some(slicing.zone.to_jiff().to_timestamp(wall_time).ok()?.as_second())
}
