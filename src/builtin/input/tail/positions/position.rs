//! Positions in files, with the hashes that identify a file under any name.

use std::io;
use std::time::SystemTime;

use twox_hash::XxHash3_64;

use crate::disk::{File, Stat};

/// How many bytes are hashed, at the start of a file and before an offset.
pub const WINDOW: usize = 512;

/// The hash of up to `WINDOW` bytes. The default is the digest of zero bytes, which any file matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest {
    pub length: usize,
    pub hash: u64,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.is_empty() { Self::default() } else { Self { length: bytes.len(), hash: XxHash3_64::oneshot(bytes) } }
    }

    pub fn of_head(file: &dyn File) -> io::Result<Self> {
        let mut head = [0; WINDOW];
        let length = file.read_at(&mut head, 0)?;
        Ok(Self::of_start(&head[..length]))
    }

    /// The head of a file that starts with these bytes. NULs after its text are left out, as they may yet be filled.
    pub fn of_start(bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(WINDOW)];
        Self::of(head.iter().rposition(|&byte| byte != 0).map_or(head, |last| &head[..=last]))
    }

    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// Whether it is the hash of NULs alone.
    pub fn is_blank(self) -> bool {
        self.starts(&[0; WINDOW])
    }

    pub fn starts(self, bytes: &[u8]) -> bool {
        bytes.get(..self.length).is_some_and(|start| Self::of(start) == self)
    }

    pub fn ends(self, bytes: &[u8]) -> bool {
        bytes.len().checked_sub(self.length).is_some_and(|start| Self::of(&bytes[start..]) == self)
    }

    pub fn is_head_of(self, file: &dyn File) -> io::Result<bool> {
        let mut head = [0; WINDOW];
        let length = file.read_at(&mut head, 0)?;
        Ok(self.starts(&head[..length]))
    }
}

/// An offset, with the hash of the bytes before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub offset: u64,
    pub before: Digest,
}

impl Mark {
    /// The mark at the end of `bytes`, which were read from `origin` and hold the whole window.
    pub fn after(bytes: &[u8], origin: u64) -> Self {
        Self { offset: origin + bytes.len() as u64, before: Digest::of(&bytes[bytes.len().saturating_sub(WINDOW)..]) }
    }

    /// A mark without a hash, which any file of this length matches.
    pub fn unhashed(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    /// `None` if the file ends before `offset`.
    pub fn take(file: &dyn File, offset: u64) -> io::Result<Option<Self>> {
        with_window(file, offset, |window| Self { offset, before: Digest::of(window) })
    }

    pub fn is_in(self, file: &dyn File) -> io::Result<bool> {
        Ok(with_window(file, self.offset, |window| self.before.ends(window))? == Some(true))
    }
}

/// How many bytes before `offset` a mark covers.
pub fn window_before(offset: u64) -> usize {
    offset.min(WINDOW as u64) as usize
}

fn with_window<T>(file: &dyn File, offset: u64, look: impl FnOnce(&[u8]) -> T) -> io::Result<Option<T>> {
    let window = &mut [0; WINDOW][..window_before(offset)];
    let is_whole = window.is_empty() || file.read_at(window, offset - window.len() as u64)? == window.len();
    Ok(is_whole.then(|| look(window)))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PositionStatus {
    #[default]
    Reading,
    /// Delivered to its end, and remembered in case it is written to or compressed.
    Finished,
    /// Rotated before the log was first followed. It is remembered so that its compressed form is not mistaken for a
    /// new file.
    Earlier,
}

/// How far one file has been delivered: a line of the pos file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub inode: u64,
    pub head: Digest,
    pub mark: Mark,
    /// The length that the file was last seen to have.
    pub length: u64,
    /// When the file was last seen to change. Fluentd does not save it.
    pub modified: Option<SystemTime>,
    pub status: PositionStatus,
}

impl Position {
    pub fn is_in(&self, file: &dyn File) -> io::Result<bool> {
        Ok(self.head.is_head_of(file)? && self.mark.is_in(file)?)
    }

    /// The position of the same content in the file that `stat` describes.
    pub fn moved_to(self, stat: &Stat, mark: Mark) -> Self {
        Self { inode: stat.inode, mark, length: stat.length, modified: Some(stat.modified), ..self }
    }

    /// The position from which to resume a file that was finished.
    pub fn resumed(self) -> Self {
        Self { length: self.mark.offset, status: PositionStatus::Reading, ..self }
    }

    /// Whether a power cut, while the pos file was updated in place, left a line that is part new and part old.
    pub fn is_torn(&self) -> bool {
        self.mark.offset > self.length && self.status == PositionStatus::Reading
    }

    /// For a torn position: the new mark if it is whole, the old one if that was at the file's end, or else the start.
    pub fn repaired_mark(&self, file: &dyn File) -> io::Result<Mark> {
        let new = Mark::take(file, self.mark.offset)?;
        let old = Mark::take(file, self.length)?;
        // The write may have stopped inside the hash, whose first digits are then new and whose last are old.
        let difference = |mark: Mark| mark.before.hash ^ self.mark.before.hash;
        let new_bits = new.map_or(0, |new| difference(new).leading_zeros());
        let old = old.filter(|&old| new_bits + difference(old).trailing_zeros() >= u64::BITS);
        Ok(new.filter(|&new| new == self.mark).or(old).unwrap_or_default())
    }
}
