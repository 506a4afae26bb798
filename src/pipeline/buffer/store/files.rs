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
use crate::disk::{Access, Disk, File, FileSystem, Modes, folder_of, with_suffix};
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

/// A chunk whose files are to match `info`, by appending `tail` to the part that is already `saved`.
pub struct ChunkUpdate<'a> {
    pub info: &'a ChunkInfo,
    pub saved: Option<&'a Saved>,
    pub tail: &'a [Arc<Block>],
}

/// When the files that a step of a save has written are synced.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syncing {
    Now,
    /// The caller syncs the whole file system before the next step.
    Later,
}

impl Syncing {
    fn apply(self, file: &dyn File) -> io::Result<()> {
        if self == Self::Now { file.sync() } else { Ok(()) }
    }
}

impl ChunkStore {
    /// Writes a new chunk. Its name is durable only after `sync_folder`. After a failure the same call can be made again.
    pub fn create(&self, info: &ChunkInfo, blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<Saved> {
        self.finish(info, None, self.write_data(info, None, blocks, Syncing::Now))
    }

    /// The folder's file system, if syncing all of it is the better way to save this many chunks.
    pub fn open_file_system(&self, chunks: usize) -> Option<Box<dyn FileSystem>> {
        if !self.disk.prefers_one_sync(chunks) {
            return None;
        }
        self.disk.create_folder(&self.layout.folder, self.modes.folder).ok()?;
        self.disk.open_file_system(&self.layout.folder)
    }

    /// Creates or extends each chunk, with the same promises as `create`. With a `file_system`, the chunks take each step
    /// together and share its sync.
    pub fn save_all(
        &self,
        updates: &[ChunkUpdate<'_>],
        file_system: Option<&dyn FileSystem>,
    ) -> Vec<io::Result<Saved>> {
        // A chunk in the folder of an earlier configuration may be on another file system.
        let syncing = |update: &ChunkUpdate<'_>| {
            let is_elsewhere = update.saved.is_some_and(|saved| folder_of(&saved.path) != self.layout.folder);
            if file_system.is_none() || is_elsewhere { Syncing::Now } else { Syncing::Later }
        };
        let sync = |results: &mut [io::Result<()>]| {
            if let Some(Err(error)) = file_system.map(FileSystem::sync) {
                results.fill_with(|| Err(io::Error::new(error.kind(), error.to_string())));
            }
        };
        let write_data = |update: &ChunkUpdate<'_>| {
            self.write_data(update.info, update.saved, update.tail.iter().cloned().map(Ok), syncing(update))
        };
        let mut results = Vec::from_iter(updates.iter().map(write_data));
        sync(&mut results);
        for (update, result) in updates.iter().zip(&mut results).filter(|(_, result)| result.is_ok()) {
            *result = update.saved.map_or(Ok(()), |saved| self.write_meta(&saved.path, update.info, syncing(update)));
        }
        if updates.iter().any(|update| update.saved.is_some()) {
            sync(&mut results);
        }
        updates.iter().zip(results).map(|(update, result)| self.finish(update.info, update.saved, result)).collect()
    }

    /// Appends to the chunk's file, or writes the draft and the `.meta` of a new chunk.
    fn write_data(
        &self,
        info: &ChunkInfo,
        saved: Option<&Saved>,
        blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
        syncing: Syncing,
    ) -> io::Result<()> {
        let Some(saved) = saved else {
            let path = self.layout.path(info);
            self.disk.create_folder(&self.layout.folder, self.modes.folder)?;
            let file = self.disk.create_draft(&with_suffix(&path, DRAFT), self.modes.file)?;
            write_blocks(&*file, 0, blocks).and_then(|()| syncing.apply(&*file))?;
            self.write_meta(&path, info, syncing)?;
            // Otherwise a power cut could keep the data file's name and lose the name of its `.meta`.
            return if syncing == Syncing::Now && self.layout.needs_meta(info) { self.sync_folder() } else { Ok(()) };
        };
        if info.length == saved.length {
            return Ok(());
        }
        let file = self.disk.open(&saved.path, Access::Update)?;
        if self.layout.needs_meta(info) {
            write_blocks(&*file, saved.length, blocks).and_then(|()| syncing.apply(&*file))
        } else {
            append_whole(&*file, saved.length, blocks)
        }
    }

    /// Gives the chunk its name once its files are `written` and synced. Otherwise removes what there is of a new chunk.
    fn finish(&self, info: &ChunkInfo, saved: Option<&Saved>, written: io::Result<()>) -> io::Result<Saved> {
        let path = self.layout.path(info);
        let Some(saved) = saved else {
            let draft = with_suffix(&path, DRAFT);
            let named = written.and_then(|()| self.disk.rename(&draft, &path));
            if named.is_err() {
                let _ = self.disk.remove(&draft);
                let _ = self.disk.remove(&with_suffix(&path, META));
            }
            return named.map(|()| Saved::whole(info, path));
        };
        written?;
        // Recovery uses the name only as a hint, so a failed rename does not fail the save.
        if saved.is_queued == info.is_queued || self.disk.rename(&saved.path, &path).is_err() {
            return Ok(Saved::whole(info, saved.path.clone()));
        }
        let _ = self.disk.rename(&with_suffix(&saved.path, META), &with_suffix(&path, META));
        Ok(Saved::whole(info, path))
    }

    fn write_meta(&self, chunk: &Path, info: &ChunkInfo, syncing: Syncing) -> io::Result<()> {
        let path = with_suffix(chunk, META);
        if !self.layout.needs_meta(info) && self.disk.stat(&path).is_err() {
            return Ok(());
        }
        let file = self.disk.open(&path, Access::Create(self.modes.file))?;
        file.write_at(&meta::encode(info), 0)?;
        syncing.apply(&*file)
    }

    /// Changes what the `.meta` of a dead letter says. It needs no free space.
    pub fn update_meta(&self, Found { info, saved }: &Found) -> io::Result<()> {
        self.write_meta(&saved.path, info, Syncing::Now)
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

/// Writes and syncs.
pub fn append(file: &dyn File, start: u64, blocks: impl Iterator<Item = io::Result<Arc<Block>>>) -> io::Result<()> {
    write_blocks(file, start, blocks).and_then(|()| file.sync())
}

/// On failure it truncates the file to `start`, since the likely cause is a full disk.
fn write_blocks(
    file: &dyn File,
    start: u64,
    mut blocks: impl Iterator<Item = io::Result<Arc<Block>>>,
) -> io::Result<()> {
    let written = blocks.try_fold(start, |offset, block| {
        let block = block?;
        file.write_at(&block, offset).map(|()| offset + block.len() as u64)
    });
    if written.is_err() {
        let _ = file.set_length(start);
    }
    written.map(drop)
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
