//! Chunks on disk.
//!
//! A chunk is a data file and a `.meta` file. Data is synced before the `.meta` that counts it, and a new data file
//! gets its name only after both, so a crash at any point leaves a chunk that is whole up to its recorded length.

mod dead_letters;
mod inspect;
mod layout;
mod meta;
mod recover;
mod repair;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use dead_letters::{Aside, ORIGIN_KEY, REASON_KEY};
pub use inspect::{ChunkFile, chunk_files};
pub use layout::{Layout, Style};
pub use recover::Found;

use crate::disk::{Access, Disk, File, Modes, folder_of, with_suffix};
use crate::event::Block;
use crate::plugin::{Chunk, ChunkId, ChunkKey, Chunking, Compression, Notebook};

const META: &str = ".meta";
/// A data file that is not yet a chunk.
const DRAFT: &str = ".part";

/// All that is known of a chunk but its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub id: ChunkId,
    pub key: ChunkKey,
    pub count: usize,
    pub length: u64,
    pub compression: Compression,
    pub is_formatted: bool,
    /// It takes no more events.
    pub is_queued: bool,
    pub note: Option<Vec<u8>>,
    /// For a chunk that is set aside: why, and the identity of the output that it was meant for.
    pub reason: Option<String>,
    pub output: Option<String>,
}

impl Label {
    pub fn new(id: ChunkId, key: ChunkKey) -> Self {
        let (count, length, compression, is_formatted, is_queued, note, reason, output) = Default::default();
        Self { id, key, count, length, compression, is_formatted, is_queued, note, reason, output }
    }

    /// The chunk, as yet without its bytes.
    pub fn view(&self, notebook: Arc<dyn Notebook>) -> Chunk {
        let (id, key, count, compression) = (self.id, self.key.clone(), self.count, self.compression);
        Chunk { id, key, count, compression, notebook, saved: None, unsaved: Vec::new() }
    }
}

/// The part of a chunk that is on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub path: PathBuf,
    pub length: u64,
    pub count: usize,
    /// The name says that it is queued.
    pub is_queued: bool,
    /// The folder has been synced since the file was made.
    pub is_named_durably: bool,
}

impl Saved {
    fn whole(label: &Label, path: PathBuf) -> Self {
        Self { path, length: label.length, count: label.count, is_queued: label.is_queued, is_named_durably: false }
    }
}

#[derive(Clone)]
pub struct Store {
    pub disk: Arc<dyn Disk>,
    pub layout: Layout,
    pub modes: Modes,
}

impl Store {
    /// Brings a chunk's files up to `label`, given what is `saved` and the bytes that follow. A new name lasts only
    /// after `sync_folder`. After a failure the same call can be made again.
    pub fn save(
        &self,
        label: &Label,
        saved: Option<&Saved>,
        blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
    ) -> io::Result<Saved> {
        let path = match saved {
            Some(saved) => self.extend(label, saved, blocks)?,
            None => self.create(label, blocks)?,
        };
        Ok(Saved::whole(label, path))
    }

    fn create(&self, label: &Label, blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<PathBuf> {
        let path = self.layout.path(label);
        let draft = with_suffix(&path, DRAFT);
        self.disk.create_folder(&self.layout.folder, self.modes.folder)?;
        let file = self.disk.create_draft(&draft, self.modes.file)?;
        let made = append(&*file, 0, blocks)
            .and_then(|()| self.write_meta(&path, label))
            // Or the chunk's name could outlive a power cut that its `.meta`'s does not.
            .and_then(|()| if self.layout.needs_meta(label) { self.sync_folder() } else { Ok(()) })
            .and_then(|()| self.disk.rename(&draft, &path));
        if made.is_err() {
            let _ = self.disk.remove(&draft);
            let _ = self.disk.remove(&with_suffix(&path, META));
        }
        made.map(|()| path)
    }

    fn extend(
        &self,
        label: &Label,
        saved: &Saved,
        blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
    ) -> io::Result<PathBuf> {
        if label.length > saved.length {
            let file = self.disk.open(&saved.path, Access::Update)?;
            if self.layout.needs_meta(label) {
                append(&*file, saved.length, blocks)?;
            } else {
                append_whole(&*file, saved.length, blocks)?;
            }
        }
        self.write_meta(&saved.path, label)?;
        let queued = self.layout.path(label);
        // The name is a hint that recovery can do without, so a failure to change it is none of the save.
        if saved.is_queued == label.is_queued || self.disk.rename(&saved.path, &queued).is_err() {
            return Ok(saved.path.clone());
        }
        let _ = self.disk.rename(&with_suffix(&saved.path, META), &with_suffix(&queued, META));
        Ok(queued)
    }

    fn write_meta(&self, chunk: &Path, label: &Label) -> io::Result<()> {
        let path = with_suffix(chunk, META);
        if !self.layout.needs_meta(label) && self.disk.stat(&path).is_err() {
            return Ok(());
        }
        let file = self.disk.open(&path, Access::Create(self.modes.file))?;
        file.write_at(&meta::encode(label), 0)?;
        file.sync()
    }

    /// A chunk that no buffer holds, to be read.
    pub fn view(&self, Found { label, saved }: &Found) -> io::Result<Chunk> {
        let file = self.disk.open(&saved.path, Access::Read)?;
        Ok(Chunk { saved: Some((file, saved.length)), ..label.view(Arc::new(Mutex::new(None))) })
    }

    /// Whether any chunk lies here. In doubt, one does.
    pub fn has_chunks(&self) -> bool {
        match self.disk.list(&self.layout.folder) {
            Ok(names) => names.iter().any(|name| name.to_str().and_then(|name| self.layout.read_name(name)).is_some()),
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }

    /// Gives each chunk to `keep` once it is repaired, and then deletes it. Returns the number of their events.
    pub fn drain(&self, aside: &Aside, mut keep: impl FnMut(&Label, &Chunk) -> io::Result<()>) -> io::Result<usize> {
        let mut events = 0;
        // A `file_single` chunk has its tag only in its name.
        for mut found in self.recover(&Chunking { by_tag: true, ..Chunking::default() }, false)? {
            self.repair(&mut found, aside)?;
            keep(&found.label, &self.view(&found)?)?;
            self.remove(&[found.saved.path])?;
            events += found.label.count;
        }
        Ok(events)
    }

    /// Moves all chunks, which may be to another file system.
    pub fn move_to(&self, other: &Self, aside: &Aside) -> io::Result<()> {
        let copy =
            |label: &Label, chunk: &Chunk| other.save(label, None, chunk.blocks()).and_then(|_| other.sync_folder());
        self.drain(aside, copy).map(drop)
    }

    pub fn sync_folder(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.layout.folder)
    }

    /// Deletes chunks. The data goes first: without its `.meta` it would come back under another tag.
    pub fn remove(&self, chunks: &[PathBuf]) -> io::Result<()> {
        let remove = |path: &Path| match self.disk.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        chunks.iter().try_for_each(|chunk| remove(chunk))?;
        let mut folders: Vec<&Path> = chunks.iter().map(|chunk| folder_of(chunk)).collect();
        folders.dedup();
        folders.into_iter().try_for_each(|folder| match self.disk.sync_folder(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            synced => synced,
        })?;
        chunks.iter().try_for_each(|chunk| remove(&with_suffix(chunk, META)))
    }
}

/// Writes and syncs. A failure gives the space back, since the likely cause is a full disk.
fn append(file: &dyn File, start: u64, mut blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<()> {
    let written = blocks.try_fold(start, |offset, block| {
        let block = block?;
        file.write_at(&block, offset).map(|()| offset + block.len() as u64)
    });
    if written.is_err() {
        let _ = file.set_length(start);
    }
    written.and_then(|_| file.sync())
}

/// For a file whose length is recorded nowhere, in which the zeros of a power cut would pass for the end of an entry.
/// The first byte is written last, and until then is one that starts no entry.
fn append_whole(
    file: &dyn File,
    start: u64,
    mut blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
) -> io::Result<()> {
    let Some(first) = blocks.next().transpose()? else { return Ok(()) };
    let mut masked = Block::copy_of(&first);
    masked[0] = 0;
    append(file, start, std::iter::once(Ok(Arc::new(masked))).chain(blocks))?;
    file.write_at(&first[..1], start)?;
    file.sync()
}
