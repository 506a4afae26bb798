//! A folder of dead letters, from which an operator can replay them. It has a size limit.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::files::{ChunkStore, append};
use super::info::ChunkInfo;
use super::layout::Layout;
use crate::disk::{Access, Disk, Modes};
use crate::event::Block;
use crate::metrics::redact;
use crate::plugin::{Chunk, ChunkId, ChunkKey, Chunking, HELD_TAG, held_event};

/// The chunk keys that say why events are dead letters, and from which plugin they come.
pub const REASON_KEY: &str = "tailfwd.reason";
pub const ORIGIN_KEY: &str = "tailfwd.origin";
/// The chunk key that holds their `ReplayPoint`.
pub const REPLAY_KEY: &str = "tailfwd.replay";
/// The name of a file with the damaged end of a chunk starts with this.
pub const DAMAGED_PREFIX: &str = "damaged.";
/// It ends with this if a crash interrupted a save, so that none of its events had been reported as safe.
pub const UNFINISHED_SUFFIX: &str = ".unfinished";
/// The space that even the smallest file takes on most disks.
const BLOCK: u64 = 4 << 10;

/// Operators delete files here, so the folder is measured again after this time.
const MEASURE_INTERVAL: Duration = Duration::from_secs(10);

pub struct DeadLetterFolder {
    store: ChunkStore,
    limit: u64,
    used: Mutex<Option<(u64, Instant)>>,
}

impl DeadLetterFolder {
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, modes: Modes, limit: u64) -> Self {
        Self { store: ChunkStore { disk, layout: Layout::in_folder(folder), modes }, limit, used: Mutex::new(None) }
    }

    pub fn folder(&self) -> &Path {
        &self.store.layout.folder
    }

    /// Stores a copy of the chunk durably. Fails with `QuotaExceeded` if the folder is full.
    pub fn keep(&self, chunk: &Chunk, is_formatted: bool, reason: &str, output: Option<&str>) -> io::Result<PathBuf> {
        let mut info = ChunkInfo {
            count: chunk.count,
            length: chunk.length(),
            compression: chunk.compression,
            is_formatted,
            is_queued: true,
            reason: Some(redact(reason)),
            output: output.map(str::to_owned),
            ..ChunkInfo::new(chunk.id, chunk.key.clone())
        };
        // A crash can bring back the saved part of a chunk, which must not replace the complete copy in this folder.
        match self.store.disk.stat(&self.store.layout.path(&info)) {
            Ok(_) => info.id = ChunkId::new(chunk.id.created()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.reserve(self.size_on_disk(info.length) + self.size_on_disk(1) - 1)?;
        let saved = self.store.create(&info, chunk.blocks())?;
        self.store.sync_folder().map(|()| saved.path)
    }

    /// Stores a plugin's snapshot as one event with the field `held`.
    pub fn keep_held(&self, snapshot: &[u8], reason: &str) -> io::Result<PathBuf> {
        let key = ChunkKey { tag: Some(HELD_TAG.into()), ..ChunkKey::default() };
        let info = ChunkInfo { count: 1, ..ChunkInfo::new(ChunkId::new(SystemTime::now()), key) };
        let unsaved = vec![Arc::new(Block::copy_of(held_event(snapshot).bytes()))];
        self.keep(&Chunk { unsaved, ..info.view() }, false, reason, None)
    }

    /// Stores the damaged end of a chunk. The cap does not apply, since the chunk shrinks by as many bytes as this file
    /// takes.
    pub(super) fn store_damaged_end(
        &self,
        id: ChunkId,
        is_unfinished: bool,
        mut bytes: impl Read,
    ) -> io::Result<PathBuf> {
        let ChunkStore { disk, modes, .. } = &self.store;
        let suffix = if is_unfinished { UNFINISHED_SUFFIX } else { "" };
        let path = self.folder().join(format!("{DAMAGED_PREFIX}{id}.{:08x}{suffix}", fastrand::u32(..)));
        disk.create_folder(self.folder(), modes.folder)?;
        let blocks = std::iter::from_fn(|| {
            let mut block = Block::default();
            let read = bytes.by_ref().take(1 << 20).read_to_end(&mut block);
            read.map(|count| (count > 0).then(|| Arc::new(block))).transpose()
        });
        append(&*disk.open(&path, Access::New(modes.file))?, 0, blocks)?;
        self.store.sync_folder().map(|()| path)
    }

    /// Deletes the oldest chunks until a chunk of `bytes` fits. Frees another eighth of the cap, since each call reads
    /// the whole folder. Returns the number of deleted events, or `None` if deleting cannot make room.
    pub fn drop_oldest(&self, bytes: u64) -> io::Result<Option<usize>> {
        let mut known = self.used.lock();
        *known = None;
        let chunks = self.store.recover(&Chunking::default(), false)?;
        let size = |length: u64| self.size_on_disk(length) + self.size_on_disk(1);
        let mut used: u64 = chunks.iter().map(|chunk| size(chunk.info.length)).sum();
        let limit = self.limit;
        let Some(goal) = limit.checked_sub(size(bytes)).filter(|_| used > 0) else { return Ok(None) };
        let mut oldest = Vec::new();
        let mut events = 0;
        for chunk in chunks {
            if used > goal.saturating_sub(limit / 8) || oldest.is_empty() {
                used -= size(chunk.info.length);
                events += chunk.info.count;
                oldest.push(chunk.saved.path);
            }
        }
        self.store.remove(&oldest).map(|()| Some(events))
    }

    pub fn modes(&self) -> Modes {
        self.store.modes
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Rounds up to whole blocks, unless the cap itself is only a few blocks.
    fn size_on_disk(&self, length: u64) -> u64 {
        if self.limit < 16 * BLOCK { length } else { length.next_multiple_of(BLOCK) }
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut known = self.used.lock();
        known.take_if(|(_, measured)| measured.elapsed() > MEASURE_INTERVAL);
        let (used, _) = known.get_or_insert_with(|| {
            let names = self.store.disk.list(self.folder()).unwrap_or_default();
            let stats = names.iter().filter_map(|name| self.store.disk.stat(&self.folder().join(name)).ok());
            (stats.map(|stat| self.size_on_disk(stat.length)).sum(), Instant::now())
        });
        if *used + bytes > self.limit {
            let full = format!("{} has reached its cap of {} bytes", self.folder().display(), self.limit);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, full));
        }
        *used += bytes;
        Ok(())
    }
}
