//! A folder for what cannot be delivered, from where an operator can replay it. It has a size cap.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Label, Layout, Store, append};
use crate::disk::{Access, Disk, Modes};
use crate::event::Block;
use crate::plugin::{Chunk, ChunkId};

/// Operators delete files here, so the folder is measured again after this time.
const MEASURE_LASTS: Duration = Duration::from_secs(10);

pub struct Aside {
    store: Store,
    limit: u64,
    used: Mutex<Option<(u64, Instant)>>,
}

impl Aside {
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, modes: Modes, limit: u64) -> Self {
        Self { store: Store { disk, layout: Layout::in_folder(folder), modes }, limit, used: Mutex::new(None) }
    }

    pub fn folder(&self) -> &Path {
        &self.store.layout.folder
    }

    /// Stores a copy of the chunk durably. A full folder gives `QuotaExceeded`.
    pub fn keep(&self, chunk: &Chunk, is_formatted: bool, reason: &str, output: Option<&str>) -> io::Result<PathBuf> {
        let mut label = Label {
            count: chunk.count,
            length: chunk.length(),
            compression: chunk.compression,
            is_formatted,
            is_queued: true,
            reason: Some(reason.into()),
            output: output.map(str::to_owned),
            ..Label::new(chunk.id, chunk.key.clone())
        };
        // A crash can bring back the saved part of a chunk, which must not replace the whole that is here.
        match self.store.disk.stat(&self.store.layout.path(&label)) {
            Ok(_) => label.id = ChunkId::new(chunk.id.created()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.claim(label.length)?;
        let saved = self.store.save(&label, None, chunk.blocks())?;
        self.store.sync_folder().map(|()| saved.path)
    }

    /// Stores the damaged end of a chunk. The cap does not apply, since the chunk gives up as much as this takes.
    pub(super) fn keep_remains(&self, id: ChunkId, mut remains: impl Read) -> io::Result<PathBuf> {
        let Store { disk, modes, .. } = &self.store;
        let path = self.folder().join(format!("damaged.{id}.{:08x}", fastrand::u32(..)));
        disk.create_folder(self.folder(), modes.folder)?;
        let blocks = std::iter::from_fn(|| {
            let mut block = Block::default();
            let read = remains.by_ref().take(1 << 20).read_to_end(&mut block);
            read.map(|count| (count > 0).then(|| Arc::new(block))).transpose()
        });
        append(&*disk.open(&path, Access::Create(modes.file))?, 0, blocks)?;
        self.store.sync_folder().map(|()| path)
    }

    fn claim(&self, bytes: u64) -> io::Result<()> {
        let mut known = self.used.lock();
        known.take_if(|(_, measured)| measured.elapsed() > MEASURE_LASTS);
        let (used, _) = known.get_or_insert_with(|| {
            let names = self.store.disk.list(self.folder()).unwrap_or_default();
            let stats = names.iter().filter_map(|name| self.store.disk.stat(&self.folder().join(name)).ok());
            (stats.map(|stat| stat.length).sum(), Instant::now())
        });
        if *used + bytes > self.limit {
            let full = format!("{} has reached its cap of {} bytes", self.folder().display(), self.limit);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, full));
        }
        *used += bytes;
        Ok(())
    }
}
