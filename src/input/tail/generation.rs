//! One file of a stream, and the reading of whole lines from it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::context::{Context, FileId, Handle};
use super::position::{Digest, Mark, Position, WINDOW, window_before};
use super::records::{Held, report_long_line};
use crate::disk::File;
use crate::ruby::Encoding;

/// The end of a longer unfinished line is searched for without reading its start again.
const LONG_LINE: u64 = 32 << 10;
/// This many NULs at the start of a file are the hole that copytruncate leaves under a writer that does not append.
const MIN_HOLE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The stream's path leads to it.
    Current,
    /// Renamed or deleted. Its writer may not have noticed yet.
    Rotated,
    /// Found as a copy or compressed, so nobody writes to it.
    Sealed,
    /// Not to be found anywhere.
    Lost,
}

pub struct Generation {
    pub serial: u64,
    pub role: Role,
    pub id: FileId,
    /// The name under which the file was last seen.
    pub location: PathBuf,
    pub handle: Option<Handle>,
    pub head: Digest,
    /// The start of the first line that has not been read.
    pub read: Mark,
    /// The start of the first line that is not safe.
    pub settled: Mark,
    /// No line ends between `read` and this offset.
    pub examined: u64,
    /// The length that the file was last seen to have.
    pub length: u64,
    pub modified: Option<SystemTime>,
    /// When the file last gave new bytes, or was rotated.
    pub active_at: Duration,
    pub is_at_end: bool,
    /// All of it has been read, for good.
    pub is_finished: bool,
    pub held: Held,
}

#[derive(Clone, Copy)]
pub struct Request {
    /// How many bytes to look at that have not been examined.
    pub bytes: usize,
    pub lines: Option<u64>,
    /// The end of a line, past which nothing is read.
    pub fence: Option<u64>,
    /// Unless the file has grown, it is over, and its last line needs no newline.
    pub may_finish: bool,
    pub encoding: Encoding,
    pub max_line_size: u64,
}

/// Where a read left its whole lines in the buffer. The window before them is there too.
#[derive(Default)]
pub struct Lines {
    pub range: Range<usize>,
    /// The offset in the file of the buffer's start.
    pub origin: u64,
    /// The range is only the start of a line, whose rest was destroyed.
    pub is_torn: bool,
}

impl Generation {
    /// A generation whose file has yet to be found.
    pub fn new(position: Position, location: &Path, context: &mut Context) -> Self {
        Self {
            serial: context.next_serial(),
            role: Role::Rotated,
            id: FileId { device: None, inode: position.inode },
            location: location.into(),
            handle: None,
            head: position.head,
            read: position.mark,
            settled: position.mark,
            examined: position.mark.offset,
            length: position.length,
            modified: position.modified,
            active_at: context.now.uptime,
            is_at_end: false,
            is_finished: false,
            held: Held::default(),
        }
    }

    pub fn position(&self, mark: Mark) -> Position {
        Position { inode: self.id.inode, head: self.head, mark, length: self.length, modified: self.modified }
    }

    /// Too little is known of the content to tell whether the file has since been filled, copied and truncated.
    pub fn is_vague(&self) -> bool {
        self.read.offset == 0 && self.head.length < WINDOW
    }

    pub fn file(&self) -> Option<Arc<dyn File>> {
        self.handle.as_ref().map(|handle| Arc::clone(&handle.file))
    }

    /// The file, if only its handle keeps it from vanishing.
    pub fn deleted_file(&self) -> Option<Arc<dyn File>> {
        self.file().filter(|_| self.is_deleted().unwrap_or(false))
    }

    pub fn is_deleted(&self) -> io::Result<bool> {
        self.file().map_or(Ok(false), |file| Ok(file.stat()?.links == 0))
    }

    /// Goes back to what is safe.
    pub fn rewind(&mut self) {
        (self.read, self.examined) = (self.settled, self.settled.offset);
        (self.is_at_end, self.is_finished, self.held) = (false, false, Held::default());
        if self.role == Role::Lost {
            // A copy that ended before what was read may reach past what is safe.
            self.role = Role::Rotated;
        }
    }

    /// Reads on. `None` means that the file no longer holds what was read before.
    pub fn read_lines(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        request: Request,
        path: &Path,
    ) -> io::Result<Option<Lines>> {
        let unfinished = self.examined - self.read.offset;
        if unfinished <= LONG_LINE {
            return self.read_block(file, buffer, unfinished as usize + request.bytes, request);
        }
        let Some(end) = self.find_line_end(file, buffer, request)? else { return Ok(Some(Lines::default())) };
        let length = end - self.read.offset;
        if length <= request.max_line_size {
            // One byte more shows whether the file ends there.
            return self.read_block(file, buffer, length as usize + 1, request);
        }
        let (Some(after), true) = (Mark::take(file, end)?, self.read.is_in(file)?) else { return Ok(None) };
        report_long_line(path, length);
        (self.read, self.examined, self.length, self.is_at_end) = (after, end, self.length.max(end), false);
        Ok(Some(Lines::default()))
    }

    fn find_line_end(&mut self, file: &dyn File, buffer: &mut Vec<u8>, request: Request) -> io::Result<Option<u64>> {
        // The last bytes are read again, to see whether the file ends in NULs.
        let (origin, wanted) = (self.examined - 2, request.bytes + 2);
        let bytes = fill(file, buffer, origin, wanted)?;
        if let Some(end) = request.encoding.line_ends(bytes).next() {
            return Ok(Some(origin + end as u64));
        }
        let (end, is_at_end) = (origin + bytes.len() as u64, bytes.len() < wanted);
        if let Some(fence) = request.fence.filter(|&fence| fence <= end) {
            return Ok(Some(fence));
        }
        if is_at_end && request.may_finish && end <= self.length {
            return Ok(Some(end));
        }
        self.note_examined(bytes, end, is_at_end, request.encoding);
        Ok(None)
    }

    fn read_block(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        wanted: usize,
        request: Request,
    ) -> io::Result<Option<Lines>> {
        let Request { encoding, fence, .. } = request;
        let window = window_before(self.read.offset);
        let origin = self.read.offset - window as u64;
        let wanted = fence.map_or(wanted, |fence| (fence - self.read.offset).min(wanted as u64) as usize);
        let bytes = fill(file, buffer, origin, window + wanted)?;
        let (end, is_at_end) = (origin + bytes.len() as u64, bytes.len() < window + wanted);
        if !bytes.get(..window).is_some_and(|before| self.read.before.ends(before)) {
            return Ok(None);
        }
        if origin == 0 && (is_at_end || bytes.len() >= self.head.length) {
            if !self.head.starts(bytes) {
                return Ok(None);
            }
            self.head = Digest::of_start(bytes);
        }

        let start = window + self.preamble(&bytes[..window], &bytes[window..], encoding);
        let is_over = is_at_end && request.may_finish && end <= self.length;
        let ended = start + encoding.line_ends(&bytes[start..]).next_back().unwrap_or(0);
        // What damage left of a last line gets a read of its own.
        let has_stump = is_over && ended < bytes.len() && file.is_cut_short();
        let (is_over, is_torn) = (is_over && !has_stump, has_stump && ended == start);
        let whole = if is_over || is_torn || fence == Some(end) { bytes.len() } else { ended };
        let allowed = request.lines.and_then(|lines| encoding.line_ends(&bytes[start..]).nth(lines as usize - 1));
        let stop = allowed.map_or(whole, |length| start + length);
        if stop > window {
            self.read = Mark::after(&bytes[..stop], origin);
        }
        self.note_examined(bytes, end, is_at_end, encoding);
        if stop < whole {
            (self.examined, self.is_at_end) = (self.read.offset, false);
        }
        self.is_finished = is_over && stop == whole;
        Ok(Some(Lines { range: start..stop, origin, is_torn }))
    }

    /// How many of the `fresh` bytes are a byte order mark or a hole at the start of the file.
    fn preamble(&self, before: &[u8], fresh: &[u8], encoding: Encoding) -> usize {
        if before.iter().any(|&byte| byte != 0) {
            return 0;
        }
        match fresh.iter().take_while(|&&byte| byte == 0).count() {
            nuls if before.len() + nuls >= MIN_HOLE => encoding.aligned(nuls as u64) as usize,
            _ if self.read.offset == 0 => encoding.bom_length(fresh),
            _ => 0,
        }
    }

    fn note_examined(&mut self, bytes: &[u8], end: u64, is_at_end: bool, encoding: Encoding) {
        // NULs at the end may be room that the writer, or a network file system, has yet to fill.
        let may_be_filled = is_at_end && bytes.ends_with(&[0, 0]);
        self.examined = self.read.offset + if may_be_filled { 0 } else { encoding.aligned(end - self.read.offset) };
        (self.length, self.is_at_end) = (self.length.max(end), is_at_end);
    }
}

fn fill<'b>(file: &dyn File, buffer: &'b mut Vec<u8>, offset: u64, length: usize) -> io::Result<&'b [u8]> {
    if buffer.len() < length {
        // Fresh zeroed memory costs nothing until it is read into.
        *buffer = vec![0; length + LONG_LINE as usize];
    }
    let count = file.read_at(&mut buffer[..length], offset)?;
    Ok(&buffer[..count])
}
