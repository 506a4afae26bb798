//! One file of a stream, and the reading of whole lines from it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::builtin::input::tail::context::{Context, FileId, Handle};
use crate::builtin::input::tail::framing::padding::{MIN_NULS, Padding, trailing_nuls};
use crate::builtin::input::tail::framing::records::Held;
use crate::builtin::input::tail::lineage::compressed::Format;
use crate::builtin::input::tail::lineage::copies::Opened;
use crate::builtin::input::tail::positions::position::{Digest, Mark, Position, Status, WINDOW, window_before};
use crate::disk::File;
use crate::text::Encoding;

/// The end of a longer unfinished line is searched for without reading its start again.
const LONG_LINE: u64 = 32 << 10;
/// A line over `max_line_size` becomes dead letters of this size.
const PIECE: u64 = 1 << 20;
const LONGEST_BOM: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The stream's path leads to it.
    Current,
    /// Renamed or deleted. Its writer may not have noticed yet.
    Rotated,
    /// Found as a copy, compressed or long unchanged, so no write is waited for.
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
    /// The start of the first line that is in no batch.
    pub sent: Mark,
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
    pub is_compressed: bool,
    /// The last read has met the NULs at the file's end.
    pub is_padded: bool,
    /// Where an earlier run has left off, which may be inside a multiline record.
    pub resumed_at: Option<u64>,
    /// The old file of a log that a copy has replaced. It has the text of the generation that goes on in that copy, so
    /// it is neither saved nor looked for by its content.
    pub is_replaced: bool,
    /// For one that is lost, a copy that ends before what was read, or its own file while that is forbidden.
    pub to_remember: Option<(Position, PathBuf)>,
    /// What the file's byte order mark names, or else the configuration. `None` until the file has been looked at.
    pub encoding: Option<Encoding>,
    padding: Padding,
    /// What is left to read of a line that is too long.
    long_line: Option<Range<u64>>,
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
    /// For a file without a byte order mark.
    pub encoding: Encoding,
    pub max_line_size: u64,
}

/// Where a read left its whole lines in the buffer. The window before them is there too.
#[derive(Default)]
pub struct Lines {
    pub range: Range<usize>,
    /// The offset in the file of the buffer's start.
    pub origin: u64,
    pub content: Content,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    WholeLines,
    /// Only the start of a line, whose rest was destroyed.
    TornLine,
    /// The part from `start` on of a line of `size` bytes, which is too long.
    PieceOfLine { start: u64, size: u64 },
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
            head: if position.mark.offset == 0 && position.head.is_blank() { Digest::default() } else { position.head },
            read: position.mark,
            sent: position.mark,
            settled: position.mark,
            examined: position.mark.offset,
            length: position.length,
            modified: position.modified,
            active_at: context.now.uptime,
            is_at_end: false,
            is_finished: false,
            held: Held::default(),
            is_compressed: false,
            is_padded: false,
            resumed_at: None,
            is_replaced: false,
            to_remember: None,
            encoding: None,
            padding: Padding::default(),
            long_line: None,
        }
    }

    /// A generation of a file that was just opened, to be read from `mark` on.
    pub fn of(opened: &Opened, mark: Mark, context: &mut Context) -> io::Result<Self> {
        let head = Digest::of_head(&*opened.file)?;
        let length = if opened.is_compressed { mark.offset } else { opened.stat.length };
        let position = Position { head, mark, length, modified: Some(opened.stat.modified), ..Position::default() };
        let mut generation = Self::new(position, &opened.path, context);
        generation.role = if opened.is_compressed { Role::Sealed } else { Role::Rotated };
        generation.take_file(opened, context);
        context.has_moved = true;
        Ok(generation)
    }

    /// Goes on in this file, which holds what was read so far.
    pub fn take_file(&mut self, Opened { path, file, stat, is_compressed }: &Opened, context: &mut Context) {
        context.release(self.id, self.serial);
        context.claim(stat, self.serial, self.head);
        if self.id != FileId::of(stat) {
            self.padding = Padding::default();
        }
        self.id = FileId::of(stat);
        self.location.clone_from(path);
        self.is_compressed = *is_compressed;
        self.encoding = None;
        self.handle = Some(context.descriptors.hold(Arc::clone(file)));
    }

    /// NULs at the start say nothing of a file until it is known that they will not be filled.
    pub fn set_head(&mut self, head: Digest) {
        self.head = if self.read.offset == 0 && head.is_blank() { Digest::default() } else { head };
    }

    pub fn position(&self, mark: Mark) -> Position {
        let Self { head, length, modified, .. } = *self;
        Position { inode: self.id.inode, head, mark, length, modified, status: Status::Reading }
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

    /// A finished file may be written to while its last lines are on their way.
    pub fn resume_if_grown(&mut self) {
        let file = self.file().filter(|_| self.is_finished && self.role == Role::Rotated);
        if file.is_some_and(|file| file.stat().is_ok_and(|stat| stat.length > self.length)) {
            self.read_again_from(self.read);
        }
    }

    /// Goes back to what is safe.
    pub fn rewind(&mut self) {
        self.sent = self.settled;
        self.read_again_from(self.settled);
        self.held = Held::default();
        if self.role == Role::Lost {
            // A copy that ended before what was read may reach past what is safe.
            self.role = Role::Rotated;
        }
    }

    /// Has a generation that is lost searched for once more.
    pub fn look_again(&mut self) {
        if self.role == Role::Lost && self.to_remember.is_none() {
            self.role = Role::Rotated;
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

    /// Reads on. `None` means that the file no longer holds what was read before.
    pub fn read_lines(&mut self, file: &dyn File, buffer: &mut Vec<u8>, request: Request) -> io::Result<Option<Lines>> {
        if request.may_finish && !self.is_compressed && self.is_padded {
            // This is the last look, so nothing is taken on trust.
            self.padding = Padding::default();
        }
        if self.encoding.is_none() && self.examined > 0 {
            let mut start = [0; LONGEST_BOM];
            let length = file.read_at(&mut start, 0)?;
            self.note_encoding(&start[..length], request);
        }
        if let Some(rest) = self.long_line.clone() {
            return self.read_piece(file, buffer, rest);
        }
        let unfinished = self.examined - self.read.offset;
        if unfinished <= LONG_LINE {
            return self.read_block(file, buffer, unfinished as usize + request.bytes, request);
        }
        let Some(end) = self.find_line_end(file, buffer, request)? else { return Ok(Some(Lines::default())) };
        let length = end - self.read.offset;
        if length <= request.max_line_size {
            // A few bytes more show whether the file ends there.
            return self.read_block(file, buffer, length as usize + MIN_NULS, request);
        }
        if !self.read.is_in(file)? {
            return Ok(None);
        }
        self.read_piece(file, buffer, self.read.offset..end)
    }

    fn note_encoding(&mut self, file_start: &[u8], request: Request) {
        self.encoding = Some(Encoding::marked(file_start).unwrap_or(request.encoding));
    }

    /// The position passes the line with its last piece.
    fn read_piece(&mut self, file: &dyn File, buffer: &mut Vec<u8>, rest: Range<u64>) -> io::Result<Option<Lines>> {
        let window = window_before(rest.start);
        let origin = rest.start - window as u64;
        let end = rest.end.min(rest.start + PIECE);
        let bytes = fill(file, buffer, origin, (end - origin) as usize)?;
        if origin + (bytes.len() as u64) < end {
            self.read_again_from(self.read);
            return Ok(None);
        }
        let content = Content::PieceOfLine { start: rest.start - self.read.offset, size: rest.end - self.read.offset };
        self.long_line = Some(end..rest.end).filter(|rest| !rest.is_empty());
        if self.long_line.is_none() {
            self.read_again_from(Mark::after(bytes, origin));
        }
        self.length = self.length.max(end);
        self.is_at_end = false;
        Ok(Some(Lines { range: window..bytes.len(), origin, content }))
    }

    /// Takes the padding off bytes that were read from `origin`, but not off the first `kept`. Also returns whether the
    /// text ends with them.
    fn text_of<'b>(
        &mut self,
        (bytes, wanted): (&'b [u8], usize),
        (origin, kept): (u64, usize),
        file: &dyn File,
        encoding: Encoding,
    ) -> io::Result<(&'b [u8], bool)> {
        let is_at_end = bytes.len() < wanted;
        let end = origin + bytes.len() as u64;
        self.is_padded = bytes[kept..].ends_with(&[0; MIN_NULS])
            && (is_at_end || self.padding.lasts_from(end, file, self.is_compressed)?);
        if !self.is_padded {
            return Ok((bytes, is_at_end));
        }
        self.length = self.length.max(end);
        let text_end = encoding.aligned_up(end - trailing_nuls(&bytes[kept..]) as u64);
        Ok((&bytes[..bytes.len().min((text_end - origin) as usize)], true))
    }

    fn find_line_end(&mut self, file: &dyn File, buffer: &mut Vec<u8>, request: Request) -> io::Result<Option<u64>> {
        // The last bytes are read again, in case they were the first NULs of the padding.
        let origin = self.examined - MIN_NULS as u64;
        let wanted = request.bytes + MIN_NULS;
        let read = (fill(file, buffer, origin, wanted)?, wanted);
        let encoding = self.encoding.unwrap_or(request.encoding);
        let (bytes, is_at_end) = self.text_of(read, (origin, 0), file, encoding)?;
        if let Some(end) = encoding.line_ends(bytes).next() {
            return Ok(Some(origin + end as u64));
        }
        let end = origin + bytes.len() as u64;
        if let Some(fence) = request.fence.filter(|&fence| fence <= end) {
            return Ok(Some(fence));
        }
        if is_at_end && request.may_finish && end <= self.length {
            return Ok(Some(end));
        }
        self.note_examined(end, is_at_end, encoding);
        Ok(None)
    }

    fn read_block(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        wanted: usize,
        request: Request,
    ) -> io::Result<Option<Lines>> {
        let fence = request.fence;
        let window = window_before(self.read.offset);
        let origin = self.read.offset - window as u64;
        let wanted = fence.map_or(wanted, |fence| (fence - self.read.offset).min(wanted as u64) as usize);
        let bytes = fill(file, buffer, origin, window + wanted)?;
        if !bytes.get(..window).is_some_and(|before| self.read.before.ends(before)) {
            return Ok(None);
        }
        let has_head = origin == 0 && (bytes.len() < window + wanted || bytes.len() >= self.head.length);
        if has_head && !self.head.starts(bytes) {
            return Ok(None);
        }
        let head = has_head.then(|| Digest::of_start(bytes));
        if self.read.offset == 0 && Format::of(bytes).is_some() {
            // It was empty when it was found, and has turned out to be no log.
            self.length = 0;
            self.head = Digest::default();
            self.role = Role::Sealed;
            self.is_finished = true;
            return Ok(Some(Lines::default()));
        }
        if origin == 0 {
            // At an earlier look the mark may not have been written yet.
            self.note_encoding(bytes, request);
        }
        let encoding = self.encoding.unwrap_or(request.encoding);
        let (bytes, is_at_end) = self.text_of((bytes, window + wanted), (origin, window), file, encoding)?;
        let end = origin + bytes.len() as u64;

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
        head.into_iter().for_each(|head| self.set_head(head));
        self.note_examined(end, is_at_end, encoding);
        if stop < whole {
            (self.examined, self.is_at_end) = (self.read.offset, false);
        }
        self.is_finished = is_over && stop == whole;
        Ok(Some(Lines {
            range: start..stop,
            origin,
            content: if is_torn { Content::TornLine } else { Content::WholeLines },
        }))
    }

    /// How many of the `fresh` bytes are a byte order mark, a hole at the start of the file, or the rest of a code unit.
    fn preamble(&self, before: &[u8], fresh: &[u8], encoding: Encoding) -> usize {
        // Whoever took the position may not have known the encoding, and the end of a file may be anywhere.
        let cut = (encoding.aligned_up(self.read.offset) - self.read.offset) as usize;
        if cut > 0 {
            return cut.min(fresh.len());
        }
        if before.iter().any(|&byte| byte != 0) {
            return 0;
        }
        match fresh.iter().take_while(|&&byte| byte == 0).count() {
            nuls if before.len() + nuls >= MIN_NULS => encoding.aligned(nuls as u64) as usize,
            _ if self.read.offset == 0 => encoding.bom_length(fresh),
            _ => 0,
        }
    }

    fn note_examined(&mut self, end: u64, is_at_end: bool, encoding: Encoding) {
        self.examined = self.read.offset + encoding.aligned(end - self.read.offset);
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
