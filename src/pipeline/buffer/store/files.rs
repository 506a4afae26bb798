//! Writes, reads and deletes the files of chunks.
//!
//! A chunk is a data file and a `.meta` file. Data is synced before the `.meta` that counts it, and a new data file
//! gets its name only after both, so a crash at any point leaves a chunk that is whole up to its recorded length.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::info::{ChunkInfo, Found, Saved};
use super::layout::Layout;
use super::meta;
use crate::disk::{Access, Disk, File, Modes, folder_of, with_suffix};
use crate::event::Block;
use crate::plugin::Chunk;

pub const META: &str = ".meta";
/// A data file that is not yet a chunk.
pub const DRAFT: &str = ".part";

/// The chunks of one layout.
#[derive(Clone)]
pub struct ChunkStore {
    pub disk: Arc<dyn Disk>,
    pub layout: Layout,
    pub modes: Modes,
}

impl ChunkStore {
    /// Updates a chunk's files to match `info`, appending `blocks` to the part already `saved`. A new file name is
    /// durable only after `sync_folder`. After a failure the same call can be made again.
    pub fn save(
        &self,
        info: &ChunkInfo,
        saved: Option<&Saved>,
        blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
    ) -> io::Result<Saved> {
        let path = match saved {
            Some(saved) => self.extend(info, saved, blocks)?,
            None => self.create(info, blocks)?,
        };
        Ok(Saved::whole(info, path))
    }

    fn create(&self, info: &ChunkInfo, blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<PathBuf> {
        let path = self.layout.path(info);
        let draft = with_suffix(&path, DRAFT);
        self.disk.create_folder(&self.layout.folder, self.modes.folder)?;
        let file = self.disk.create_draft(&draft, self.modes.file)?;
        let made = append(&*file, 0, blocks)
            .and_then(|()| self.write_meta(&path, info))
            // Otherwise a power cut could keep the data file's name and lose the name of its `.meta`.
            .and_then(|()| if self.layout.needs_meta(info) { self.sync_folder() } else { Ok(()) })
            .and_then(|()| self.disk.rename(&draft, &path));
        if made.is_err() {
            let _ = self.disk.remove(&draft);
            let _ = self.disk.remove(&with_suffix(&path, META));
        }
        made.map(|()| path)
    }

    fn extend(
        &self,
        info: &ChunkInfo,
        saved: &Saved,
        blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
    ) -> io::Result<PathBuf> {
        if info.length > saved.length {
            let file = self.disk.open(&saved.path, Access::Update)?;
            if self.layout.needs_meta(info) {
                append(&*file, saved.length, blocks)?;
            } else {
                append_whole(&*file, saved.length, blocks)?;
            }
        }
        self.write_meta(&saved.path, info)?;
        let queued = self.layout.path(info);
        // Recovery uses the name only as a hint, so a failed rename does not fail the save.
        if saved.is_queued == info.is_queued || self.disk.rename(&saved.path, &queued).is_err() {
            return Ok(saved.path.clone());
        }
        let _ = self.disk.rename(&with_suffix(&saved.path, META), &with_suffix(&queued, META));
        Ok(queued)
    }

    fn write_meta(&self, chunk: &Path, info: &ChunkInfo) -> io::Result<()> {
        let path = with_suffix(chunk, META);
        if !self.layout.needs_meta(info) && self.disk.stat(&path).is_err() {
            return Ok(());
        }
        let file = self.disk.open(&path, Access::Create(self.modes.file))?;
        file.write_at(&meta::encode(info), 0)?;
        file.sync()
    }

    /// Opens a chunk that belongs to no buffer, for reading.
    pub fn view(&self, Found { info, saved }: &Found) -> io::Result<Chunk> {
        let file = self.disk.open(&saved.path, Access::Read)?;
        Ok(Chunk { saved: Some((file, saved.length)), ..info.view() })
    }

    /// Whether the folder has any chunk. Also true if the folder cannot be listed.
    pub fn has_chunks(&self) -> bool {
        match self.disk.list(&self.layout.folder) {
            Ok(names) => names.iter().any(|name| name.to_str().and_then(|name| self.layout.read_name(name)).is_some()),
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }

    pub fn sync_folder(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.layout.folder)
    }

    /// Deletes chunks. The data files are deleted first, since one without its `.meta` would be recovered under another
    /// tag.
    pub fn remove(&self, chunks: &[PathBuf]) -> io::Result<()> {
        let allow_missing = |result: io::Result<()>| match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        };
        chunks.iter().try_for_each(|chunk| allow_missing(self.disk.remove(chunk)))?;
        let mut folders: Vec<&Path> = chunks.iter().map(|chunk| folder_of(chunk)).collect();
        folders.dedup();
        folders.into_iter().try_for_each(|folder| allow_missing(self.disk.sync_folder(folder)))?;
        chunks.iter().try_for_each(|chunk| allow_missing(self.disk.remove(&with_suffix(chunk, META))))
    }
}

/// Writes and syncs. On failure it truncates the file to `start`, since the likely cause is a full disk.
pub fn append(file: &dyn File, start: u64, mut blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<()> {
    let written = blocks.try_fold(start, |offset, block| {
        let block = block?;
        file.write_at(&block, offset).map(|()| offset + block.len() as u64)
    });
    if written.is_err() {
        let _ = file.set_length(start);
    }
    written.and_then(|_| file.sync())
}

/// Appends to a chunk that has no `.meta` to record its length. There, zeros left by a power cut could be mistaken for
/// the end of an entry. So the first byte is written last, and until then is a zero, which starts no entry.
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
