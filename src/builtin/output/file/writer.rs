//! Writes chunks to files so that neither a failure nor a crash duplicates a byte.
//!
//! Before a chunk is written, its resume point records the file and the offset. A later attempt compares the bytes
//! there with the chunk and writes only the rest. Other processes may append to the file too, so only the chunk's own
//! bytes are ever truncated.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::symlink::Symlink;
use super::torn::{self, LastWrite};
use super::write_start::WriteStart;
use crate::disk::{self, Access, Disk, Modes, RealDisk, folder_of};
use crate::event::{Compression, Effort, decode};
use crate::metrics::warn_throttled;
use crate::plugin::{
    Chunk, ChunkId, ChunkKey, ChunkReadError, Need, Output, SendOrder, Setup, StartError, StoredState, Template,
    WriteError,
};

pub enum FileNames {
    /// Chunks are appended to this file.
    One(Template),
    /// Each chunk gets a new file, named by the first template, the lowest free number and the second template.
    Numbered(Template, Template),
}

impl FileNames {
    fn need(&self) -> Need {
        let start = match self {
            Self::One(path) if path.before_placeholders().is_none() => return Need::OutputFile(path.source().into()),
            Self::One(path) | Self::Numbered(path, _) => path.before_placeholders().unwrap_or(path.source()),
        };
        Need::OutputFolder(start.rfind('/').map_or(".", |slash| &start[..slash.max(1)]).into())
    }
}

pub struct FileOutput {
    names: FileNames,
    compress: Compression,
    pub recompress: bool,
    pub symlink: Option<Symlink>,
    modes: Modes,
    last_write: StoredState,
    /// The last numbered file and its number, so that the search for a free number stays short.
    last_numbered: Arc<Mutex<(PathBuf, u64)>>,
}

impl FileOutput {
    pub fn new(names: FileNames, compress: Compression, setup: &Setup<'_>) -> Self {
        setup.describe(|plugin| plugin.needs.push(names.need()));
        let modes = setup.environment().modes;
        let last_write = setup.stored_state("last_write");
        Self { names, compress, recompress: false, symlink: None, modes, last_write, last_numbered: Arc::default() }
    }
}

#[async_trait]
impl Output for FileOutput {
    async fn start(&self) -> Result<(), StartError> {
        if let Err(error) = torn::repair(&self.last_write) {
            tracing::warn!(%error, "cannot check whether a crash has interrupted the last write of a file output");
        }
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let render = |template: &Template| template.render_path(&chunk.key, chunk.id).map_err(WriteError::Rejected);
        let (path, after_number) = match &self.names {
            FileNames::One(path) => (render(path)?, None),
            FileNames::Numbered(before, after) => (render(before)?, Some(render(after)?)),
        };
        let job = WriteJob {
            path: path.clone(),
            after_number,
            compress: self.compress,
            is_as_stored: self.compress == chunk.compression && !self.recompress,
            modes: self.modes,
            last_write: self.last_write.clone(),
        };
        let last_numbered = self.last_numbered.clone();
        let written = chunk.read_with(move |chunk| job.run(chunk, &mut last_numbered.lock())).await;
        written.map_err(|ChunkReadError(error)| {
            let message = format!("cannot write {}: {error}", path.display());
            match error.kind() {
                ErrorKind::InvalidFilename => WriteError::Rejected(message),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => WriteError::Unreachable(message),
                _ if chunk.key.tag.is_some() || !chunk.key.variables.is_empty() => WriteError::Blocked(message),
                _ => WriteError::Failed(message),
            }
        })
    }

    fn send_order(&self) -> SendOrder {
        SendOrder::Sequential
    }

    fn chunk_file_created(&self, key: &ChunkKey, id: ChunkId, path: &Path) {
        self.symlink.iter().for_each(|symlink| symlink.point_at(key, id, path, self.modes.folder));
    }
}

struct WriteJob {
    path: PathBuf,
    after_number: Option<PathBuf>,
    compress: Compression,
    /// The stored bytes are copied, not decompressed and compressed again.
    is_as_stored: bool,
    modes: Modes,
    last_write: StoredState,
}

impl WriteJob {
    fn run(&self, chunk: &Chunk, last_numbered: &mut (PathBuf, u64)) -> io::Result<()> {
        let begun = chunk.progress.resume_point().and_then(|note| decode::deserialize::<WriteStart>(&note).ok());
        if let Some(begun) = begun
            && self.resume(chunk, begun)?
        {
            return Ok(());
        }
        let (path, file) = self.open(last_numbered)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            // A device or a pipe, such as /dev/stdout, can be neither synced nor read back.
            return self.copy_to(chunk, &mut &file);
        }
        let begun = WriteStart::at_end_of(&path, &metadata);
        if !chunk.progress.save_resume_point(rmp_serde::to_vec_named(&begun).map_err(io::Error::other)?)? {
            let length = if self.is_as_stored || self.compress == Compression::Text { chunk.length() } else { 1 };
            let gzip = self.compress == Compression::Gzip;
            let zstd = self.compress == Compression::Zstd;
            let last = rmp_serde::to_vec_named(&LastWrite { begun, length, gzip, zstd });
            if let Err(error) = self.last_write.save(&last.map_err(io::Error::other)?) {
                warn_throttled!((); %error, "cannot record a write in the state folder, so a crash may leave a partial line in the file");
            }
        }
        self.complete(chunk, &path, &file, metadata.len(), metadata.len())
    }

    /// Finishes an earlier attempt. Returns false if its file is gone, or has other bytes at that offset.
    fn resume(&self, chunk: &Chunk, begun: WriteStart) -> io::Result<bool> {
        let Some((path, file)) = begun.reopen()? else { return Ok(false) };
        match self.complete(chunk, &path, &file, begun.offset, file.metadata()?.len()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            completed => completed.map(|()| true),
        }
    }

    fn open(&self, last_numbered: &mut (PathBuf, u64)) -> io::Result<(PathBuf, File)> {
        let Some(after) = &self.after_number else {
            RealDisk.create_folder(folder_of(&self.path), self.modes.folder)?;
            return Ok((self.path.clone(), disk::append(&self.path, Access::Create(self.modes.file))?));
        };
        let numbered = |number: u64| {
            let parts = [self.path.clone().into_os_string(), number.to_string().into(), after.into()];
            PathBuf::from(OsString::from_iter(parts))
        };
        let (last_path, last_number) = last_numbered;
        let mut number = if numbered(*last_number) == *last_path && last_path.exists() { *last_number } else { 0 };
        loop {
            let path = numbered(number);
            RealDisk.create_folder(folder_of(&path), self.modes.folder)?;
            match disk::append(&path, Access::New(self.modes.file)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                opened => {
                    *last_path = path.clone();
                    *last_number = number;
                    return Ok((path, opened?));
                }
            }
        }
    }

    /// Completes the chunk that begins at `offset` in a file of length `end`, and syncs the file.
    fn complete(&self, chunk: &Chunk, path: &Path, file: &File, offset: u64, end: u64) -> io::Result<()> {
        let mut overlay = Overlay { file, at: offset, end };
        let written = self.copy_to(chunk, &mut overlay).and_then(|()| file.sync_data());
        let is_ours_to_the_end = || file.metadata().is_ok_and(|metadata| metadata.len() == overlay.at);
        if written.is_err() && is_ours_to_the_end() && file.set_len(offset).is_ok() && self.after_number.is_none() {
            // Another chunk may now be written at this offset, and equal lines in it must not be mistaken for this
            // chunk's.
            let _ = chunk.progress.save_resume_point(Vec::new());
        }
        written?;
        if offset == 0 { RealDisk.sync_folder(folder_of(path)) } else { Ok(()) }
    }

    /// Gives the same bytes each time, wherever the chunk is stored.
    fn copy_to(&self, chunk: &Chunk, out: &mut dyn Write) -> io::Result<()> {
        if self.is_as_stored {
            return chunk.blocks().try_for_each(|block| out.write_all(&block?));
        }
        self.compress.write_member(Effort::Usual, out, |member| copy_in_even_steps(&mut chunk.reader(), member))
    }
}

/// Copies in pieces of a fixed size, since a compressor's output depends on how its input is split.
fn copy_in_even_steps(reader: &mut dyn Read, out: &mut dyn Write) -> io::Result<()> {
    let mut step = Vec::new();
    while reader.take(256 << 10).read_to_end(&mut step)? > 0 {
        out.write_all(&step)?;
        step.clear();
    }
    Ok(())
}

/// Appends to a file, except that the bytes for offsets before `end` are only compared with those in the file.
struct Overlay<'a> {
    file: &'a File,
    at: u64,
    end: u64,
}

impl Write for Overlay<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = if self.at < self.end {
            let mut present = vec![0; (self.end - self.at).min(bytes.len() as u64) as usize];
            self.file.read_exact_at(&mut present, self.at)?;
            if !bytes.starts_with(&present) {
                return Err(ErrorKind::AlreadyExists.into());
            }
            present.len()
        } else {
            self.file.write(bytes)?
        };
        self.at += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use flate2::read::MultiGzDecoder;

    use crate::testing::{Rig, chunk};

    use super::*;

    const LINES: &[u8] = b"one\ntwo\nthree\n";

    #[tokio::test]
    async fn a_write_that_was_cut_anywhere_is_finished_without_repeating() {
        for (parameters, name) in [
            ("append true", "a.log"),
            ("", "a_0.log"),
            ("append true\ncompress gzip", "a.log.gz"),
            ("compress zstd", "a_0.log.zstd"),
        ] {
            let rig = Rig::new();
            let output = rig.writer(&format!("@type file\npath {{DIR}}/a\n{parameters}\n<buffer []>\n</buffer>"));
            let (path, chunk) = (rig.folder.path().join(name), chunk(LINES, 3));
            output.write(&chunk).await.unwrap();
            let whole = fs::read(&path).unwrap();
            for cut in 0..=whole.len() {
                File::options().write(true).open(&path).unwrap().set_len(cut as u64).unwrap();
                output.write(&chunk).await.unwrap();
                assert_eq!(fs::read(&path).unwrap(), whole, "{name} cut at {cut}");
            }
            let entries = fs::read_dir(rig.folder.path()).unwrap().map(|entry| entry.unwrap().path());
            assert_eq!(entries.filter(|entry| entry.is_file()).collect::<Vec<_>>(), [path]);
        }
    }

    #[tokio::test]
    async fn a_write_that_was_cut_is_finished_in_its_file_under_any_new_name() {
        for new_name in ["a.log.gz.1", "old/archive"] {
            let rig = Rig::new();
            let output = rig.writer("@type file\npath {DIR}/a\nappend true\ncompress gzip\n<buffer []>\n</buffer>");
            let (path, renamed, chunk) = (rig.dir().join("a.log.gz"), rig.dir().join(new_name), chunk(LINES, 3));
            output.write(&chunk).await.unwrap();
            let whole = fs::read(&path).unwrap();
            File::options().write(true).open(&path).unwrap().set_len(15).unwrap();
            fs::create_dir_all(renamed.parent().unwrap()).unwrap();
            fs::rename(&path, &renamed).unwrap();
            fs::write(&path, "").unwrap();
            output.write(&chunk).await.unwrap();
            assert_eq!((fs::read(&renamed).unwrap(), fs::read(&path).unwrap()), (whole, vec![]));
        }
    }

    #[tokio::test]
    async fn what_others_appended_is_never_cut() {
        let rig = Rig::new();
        let output = rig.writer("@type file\npath {DIR}/a\nappend true\n<buffer []>\n</buffer>");
        let (path, chunk) = (rig.folder.path().join("a.log"), chunk(LINES, 3));
        output.write(&chunk).await.unwrap();
        fs::write(&path, "one\ntwo\nthree\nforeign\n").unwrap();
        output.write(&chunk).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"one\ntwo\nthree\nforeign\n");

        fs::write(&path, "foreign\n").unwrap();
        output.write(&chunk).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"foreign\none\ntwo\nthree\n");
    }

    #[tokio::test]
    async fn equal_lines_of_another_chunk_do_not_pass_for_a_write_that_was_taken_back() {
        let rig = Rig::new();
        let output = rig.writer("@type file\npath {DIR}/a\nappend true\n<buffer []>\n</buffer>");
        let first = chunk(LINES, 3);
        // Text cannot be decompressed, so this attempt fails after it has noted its place.
        output.write(&Chunk { compression: Compression::Gzip, ..first.clone() }).await.unwrap_err();
        output.write(&chunk(LINES, 3)).await.unwrap();
        output.write(&first).await.unwrap();
        assert_eq!(fs::read(rig.folder.path().join("a.log")).unwrap(), LINES.repeat(2));
    }

    #[tokio::test]
    async fn appended_chunks_are_whole_gzip_members() {
        let rig = Rig::new();
        let output = rig.writer("@type file\npath {DIR}/a\nappend true\ncompress gz\n<buffer []>\n</buffer>");
        for _ in 0..2 {
            output.write(&chunk(LINES, 3)).await.unwrap();
        }
        let compressed = File::open(rig.folder.path().join("a.log.gz")).unwrap();
        assert_eq!(io::read_to_string(MultiGzDecoder::new(compressed)).unwrap().as_bytes(), LINES.repeat(2));
    }
}
