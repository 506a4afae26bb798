//! A generation: one of the files that have had a log's path, and how far it has been read and delivered.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::copies::OpenedFile;
use super::file_table::{FileId, FileTable};
use crate::builtin::input::tail::descriptors::CountedFile;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::framing::{Padding, PartialRecord};
use crate::builtin::input::tail::positions::{Digest, Mark, Position, PositionStatus, WINDOW};
use crate::disk::File;
use crate::text::Encoding;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GenerationState {
    /// The log's path leads to the file.
    Current,
    /// The file was renamed or deleted. Its writer may still have it open.
    #[default]
    Rotated,
    /// The file is a copy, compressed or long unchanged, so no further writes are expected.
    Archived,
    /// The file cannot be found.
    Lost,
}

#[derive(Default)]
pub struct Generation {
    pub serial: u64,
    pub state: GenerationState,
    pub id: FileId,
    /// The name under which the file was last seen.
    pub location: PathBuf,
    pub handle: Option<CountedFile>,
    pub head: Digest,
    /// The start of the first line that has not been read.
    pub read: Mark,
    /// The start of the first line that is in no batch.
    pub sent: Mark,
    /// The start of the first line whose batch is not settled. This is the position that is saved.
    pub settled: Mark,
    /// No line ends between `read` and this offset.
    pub examined: u64,
    /// The length that the file was last seen to have.
    pub length: u64,
    pub modified: Option<SystemTime>,
    /// When new bytes were last read from the file, or it was rotated.
    pub active_at: Duration,
    pub is_at_end: bool,
    /// The whole file has been read, and no more writes are expected.
    pub is_finished: bool,
    pub partial: PartialRecord,
    pub is_compressed: bool,
    /// The last read reached the NUL padding at the file's end.
    pub is_padded: bool,
    /// The offset at which reading was resumed, which may be inside a multiline record.
    pub resumed_at: Option<u64>,
    /// This is the old file of a log that was replaced by a copy. Another generation continues with the same content in
    /// the copy, so this one is neither saved nor searched for by content.
    pub is_replaced: bool,
    /// The file to remember if this generation is lost: a copy that ends too early, or a file without read permission.
    pub substitute: Option<(Position, PathBuf)>,
    /// The encoding from the byte order mark, or else from the configuration. `None` before the first read.
    pub encoding: Option<Encoding>,
    pub padding: Padding,
    /// The unread range of a line that is too long.
    pub long_line: Option<Range<u64>>,
}

impl Generation {
    /// Creates a generation whose file has yet to be found.
    pub fn new(position: Position, location: &Path, env: &TailEnv, files: &mut FileTable) -> Self {
        Self {
            serial: files.next_serial(),
            state: GenerationState::Rotated,
            id: FileId { device: None, inode: position.inode },
            location: location.into(),
            head: if position.mark.offset == 0 && position.head.is_blank() { Digest::default() } else { position.head },
            read: position.mark,
            sent: position.mark,
            settled: position.mark,
            examined: position.mark.offset,
            length: position.length,
            modified: position.modified,
            active_at: env.now.uptime,
            ..Self::default()
        }
    }

    /// Creates a generation for a file that was just opened. Reading starts at `mark`.
    pub fn of(opened: &OpenedFile, mark: Mark, env: &TailEnv, files: &mut FileTable) -> io::Result<Self> {
        let head = Digest::of_head(&*opened.file)?;
        let length = if opened.is_compressed { mark.offset } else { opened.stat.length };
        let position = Position { head, mark, length, modified: Some(opened.stat.modified), ..Position::default() };
        let mut generation = Self::new(position, &opened.path, env, files);
        generation.state = if opened.is_compressed { GenerationState::Archived } else { GenerationState::Rotated };
        generation.take_file(opened, env, files);
        files.needs_save = true;
        Ok(generation)
    }

    /// Continues in this file, which contains all that was read so far.
    pub fn take_file(&mut self, opened: &OpenedFile, env: &TailEnv, files: &mut FileTable) {
        let OpenedFile { path, file, stat, is_compressed } = opened;
        files.release(self.id, self.serial);
        files.claim(stat, self.serial, self.head);
        if self.id != FileId::of(stat) {
            self.padding = Padding::default();
        }
        self.id = FileId::of(stat);
        self.location.clone_from(path);
        self.is_compressed = *is_compressed;
        self.encoding = None;
        self.handle = Some(env.descriptors.hold(Arc::clone(file)));
    }

    /// Leading NULs do not identify a file until reading has passed them, since the writer may still overwrite them.
    pub fn set_head(&mut self, head: Digest) {
        self.head = if self.read.offset == 0 && head.is_blank() { Digest::default() } else { head };
    }

    pub fn position(&self, mark: Mark) -> Position {
        let Self { head, length, modified, .. } = *self;
        Position { inode: self.id.inode, head, mark, length, modified, status: PositionStatus::Reading }
    }

    /// Whether too little of the content is known to detect that the file has since been filled, copied and truncated.
    pub fn is_unidentified(&self) -> bool {
        self.read.offset == 0 && self.head.length < WINDOW
    }

    pub fn is_current(&self) -> bool {
        self.state == GenerationState::Current
    }

    pub fn is_lost(&self) -> bool {
        self.state == GenerationState::Lost
    }

    pub fn file(&self) -> Option<Arc<dyn File>> {
        self.handle.as_ref().map(|handle| Arc::clone(&handle.file))
    }

    /// The open file, if it has been deleted.
    pub fn deleted_file(&self) -> Option<Arc<dyn File>> {
        self.file().filter(|_| self.is_deleted().unwrap_or(false))
    }

    pub fn is_deleted(&self) -> io::Result<bool> {
        self.file().map_or(Ok(false), |file| Ok(file.stat()?.links == 0))
    }

    /// Closes the file, unless it is deleted and so could not be opened again.
    pub fn close(&mut self) {
        if self.is_deleted().is_ok_and(|is_deleted| !is_deleted) {
            self.handle = None;
        }
    }

    /// There may be more generations than descriptors. A closed file is located again when it is to be read.
    pub fn close_if_scarce(&mut self, env: &TailEnv) {
        if env.descriptors.are_scarce() && (!self.is_compressed || self.examined == 0) {
            self.close();
        }
    }

    /// A finished file may still be written to while its last lines are being delivered.
    pub fn resume_if_grown(&mut self) {
        let file = self.file().filter(|_| self.is_finished && self.state == GenerationState::Rotated);
        if file.is_some_and(|file| file.stat().is_ok_and(|stat| stat.length > self.length)) {
            self.read_again_from(self.read);
        }
    }

    /// Rewinds to the settled position, so that all later lines are read again.
    pub fn rewind(&mut self) {
        self.sent = self.settled;
        self.read_again_from(self.settled);
        self.partial = PartialRecord::default();
        if self.is_lost() {
            // A copy that ended before the read position may still contain the settled position.
            self.state = GenerationState::Rotated;
        }
    }

    /// Makes the next read search for a lost generation's file again.
    pub fn retry_if_lost(&mut self) {
        if self.is_lost() && self.substitute.is_none() {
            self.state = GenerationState::Rotated;
            self.read_again_from(self.read);
        }
    }

    pub fn read_again_from(&mut self, mark: Mark) {
        self.read = mark;
        self.examined = mark.offset;
        self.long_line = None;
        self.is_at_end = false;
        self.is_finished = false;
    }
}
