//! Reads chunk files for an operator, knowing nothing of their buffer and changing nothing.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{ChunkStore, DRAFT, META};
use super::info::{ChunkInfo, Found};
use super::layout::{Layout, Style};
use crate::disk::{Disk, Kind, Modes, RealDisk, folder_of};
use crate::event::decode;
use crate::metrics::redact;
use crate::plugin::{Chunk, Chunking};

/// Limits the search, since symbolic links may form a loop.
const MAX_DEPTH: usize = 6;

pub struct ChunkFile {
    store: ChunkStore,
    found: Found,
}

/// Returns the chunk at `path`, or all chunks under `path` if it is a folder.
pub fn chunk_files(path: &Path) -> io::Result<Vec<ChunkFile>> {
    let mut files = Vec::new();
    let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    if RealDisk.stat(path).map_err(named)?.kind == Kind::Folder {
        collect(path, MAX_DEPTH, &mut files).map_err(named)?;
    } else {
        let file = ChunkFile::open(path).map_err(named)?;
        files.push(file.ok_or_else(|| named(io::Error::other("that is not the name of a chunk")))?);
    }
    Ok(files)
}

fn collect(folder: &Path, depth: usize, files: &mut Vec<ChunkFile>) -> io::Result<()> {
    for path in RealDisk.list(folder)?.into_iter().map(|name| folder.join(name)) {
        let found = match depth.checked_sub(1).filter(|_| path.is_dir()) {
            Some(depth) => collect(&path, depth, files),
            None => ChunkFile::open(&path).map(|file| files.extend(file)),
        };
        // A running agent deletes what it has delivered.
        if !found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            found?;
        }
    }
    Ok(())
}

impl Layout {
    /// The chunks that are named by this layout. A folder that is missing or cannot be read has none.
    pub fn chunk_files(&self) -> Vec<ChunkFile> {
        let names = RealDisk.list(&self.folder).unwrap_or_default();
        names.iter().filter_map(|name| ChunkFile::open_as(self.clone(), name.to_str()?).ok()?).collect()
    }
}

impl ChunkFile {
    /// `None` if the name is not that of a chunk.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_id = |part: &&str| {
            let digits = part.strip_prefix(['b', 'q']).filter(|digits| matches!(digits.len(), 16 | 32));
            digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        let Some(id) = name.rsplit('.').find(is_id) else { return Ok(None) };
        let (before, after) = name.rsplit_once(id).unwrap_or_default();
        let (style, prefix) = match id.len() {
            _ if after.ends_with(META) || after.ends_with(DRAFT) => return Ok(None),
            17 => (Style::Old, before.split_inclusive('.').next().unwrap_or_default()),
            _ if before.starts_with("fsb.") => (Style::Single, "fsb."),
            _ => (Style::WithMeta, before),
        };
        Self::open_as(Layout::of_path(&folder_of(path).join(format!("{prefix}*{after}")), "", style, &RealDisk), name)
    }

    fn open_as(layout: Layout, name: &str) -> io::Result<Option<Self>> {
        let Some(parts) = layout.read_name(name) else { return Ok(None) };
        let path = layout.folder.join(name);
        let store = ChunkStore { disk: Arc::new(RealDisk), layout, modes: Modes::default() };
        let found = store.describe(parts, path, &Chunking { by_tag: true, ..Chunking::default() }, false)?;
        let Some(mut file) = found.map(|found| Self { store, found }) else { return Ok(None) };
        // Fluentd's chunks do not say whether they hold entries or text.
        let mut start = Vec::new();
        let _ = file.read()?.reader().take(16).read_to_end(&mut start);
        let is_entry = matches!(decode::entry(&start), Ok(_) | Err(decode::Malformed::Incomplete));
        // A power cut can leave zeros in a chunk of either kind.
        file.found.info.is_formatted |= !is_entry && start.first() != Some(&0);
        Ok(Some(file))
    }

    pub fn path(&self) -> &PathBuf {
        &self.found.saved.path
    }

    pub fn info(&self) -> &ChunkInfo {
        &self.found.info
    }

    pub fn read(&self) -> io::Result<Chunk> {
        self.store.view(&self.found)
    }

    pub fn remove(&self) -> io::Result<()> {
        Self::remove_all(std::slice::from_ref(self.path()))
    }

    pub fn remove_all(paths: &[PathBuf]) -> io::Result<()> {
        let store =
            ChunkStore { disk: Arc::new(RealDisk), layout: Layout::in_folder(PathBuf::new()), modes: Modes::default() };
        store.remove(paths)
    }

    /// Changes why it is a dead letter. A resume point is dropped, as it is when a chunk first becomes one.
    pub fn set_reason(&self, reason: &str) -> io::Result<()> {
        let mut found = self.found();
        found.info.reason = Some(redact(reason));
        found.info.resume_point = None;
        self.store.update_meta(&found)
    }

    pub fn found(&self) -> Found {
        Found { info: self.found.info.clone(), saved: self.found.saved.clone() }
    }
}
