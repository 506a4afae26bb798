//! Reads the next block of whole lines from a generation's file, and checks that the file still has the same content.

use std::io;
use std::ops::Range;
use std::path::Path;

use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::framing::{EncodedLines, MIN_NULS, Padding, trailing_nuls};
use crate::builtin::input::tail::lineage::{Compression, Generation, GenerationState};
use crate::builtin::input::tail::positions::{Digest, Mark, window_before};
use crate::disk::File;
use crate::text::Encoding;

/// The most new bytes that are read from a file in one visit.
pub const BLOCK_SIZE: usize = 256 << 10;
/// The end of a longer unfinished line is searched for without reading its start again.
const LONG_LINE: u64 = 32 << 10;
/// A line over `max_line_size` becomes dead letters of this size.
const PIECE_SIZE: u64 = 1 << 20;
/// How much of a file `Encoding::marked` looks at.
const MARK_WINDOW: usize = 8;

#[derive(Clone, Copy)]
pub struct ReadRequest {
    /// How many bytes to read beyond those that have been examined.
    pub bytes: usize,
    pub lines: Option<u64>,
    /// The end of a line, past which nothing is read.
    pub stop_at: Option<u64>,
    /// If the file has not grown, it is finished, and its last line needs no newline.
    pub may_finish: bool,
    /// The encoding of a file without a byte order mark.
    pub encoding: Encoding,
    pub max_line_size: u64,
}

impl ReadRequest {
    pub fn new(bytes: usize, generation: &Generation, env: &TailEnv) -> Self {
        let has_waited = env.now.uptime >= generation.active_at + env.params.rotate_wait.0;
        let may_finish = match generation.state {
            GenerationState::Current => env.is_once,
            GenerationState::Rotated => env.is_once || (has_waited && generation.is_at_end),
            GenerationState::Archived | GenerationState::Lost => true,
        };
        let max_line_size = env.params.max_line_size.0;
        Self { bytes, lines: None, stop_at: None, may_finish, encoding: env.encoding, max_line_size }
    }
}

/// The lines that a read has put into the buffer. The hashed bytes before them are in the buffer too.
pub struct Block {
    pub range: Range<usize>,
    pub content: BlockContent,
    /// The generation's read position before the read.
    pub start: Mark,
    /// The offset in the file of the buffer's start.
    origin: u64,
    encoding: Encoding,
}

impl Block {
    pub fn lines<'a>(&self, buffer: &'a [u8], path: &'a Path) -> EncodedLines<'a> {
        EncodedLines { bytes: &buffer[self.range.clone()], encoding: self.encoding, path }
    }

    /// The mark at this offset into the lines.
    pub fn mark_at(&self, offset: usize, buffer: &[u8]) -> Mark {
        Mark::after(&buffer[..self.range.start + offset], self.origin)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockContent {
    WholeLines,
    /// Only the start of a line, whose rest was destroyed.
    TornLine,
    /// A piece of a line that is too long. The line has `size` bytes, and the piece begins at offset `start` in it.
    PieceOfLine {
        start: u64,
        size: u64,
    },
}

impl Generation {
    /// Reads the next block. `None` means that the file no longer contains what was read before.
    pub fn read_block(&mut self, buffer: &mut Vec<u8>, request: ReadRequest) -> io::Result<Option<Block>> {
        let Some(file) = self.file() else {
            self.is_finished = true;
            return Ok(Some(self.empty_block(request)));
        };
        let block = self.read_from(&*file, buffer, request).inspect_err(|error| {
            self.handle.take_if(|_| error.kind() == io::ErrorKind::StaleNetworkFileHandle);
        })?;
        let next_origin = self.read.offset - window_before(self.read.offset) as u64;
        let has_lines = |block: &Block| block.start != self.read && block.origin <= next_origin;
        if self.is_compressed && next_origin > 0 && block.as_ref().is_some_and(has_lines) {
            // Otherwise each of many compressed files would keep a block in memory. A failure only frees more.
            let _ = file.read_at(&mut [], next_origin);
        }
        Ok(block)
    }

    fn read_from(&mut self, file: &dyn File, buffer: &mut Vec<u8>, request: ReadRequest) -> io::Result<Option<Block>> {
        if request.may_finish && !self.is_compressed && self.is_padded {
            // This is the file's last read, so the padding is checked again in full.
            self.padding = Padding::default();
        }
        if self.encoding.is_none() && self.examined > 0 {
            let mut start = [0; MARK_WINDOW];
            let length = file.read_at(&mut start, 0)?;
            self.note_encoding(&start[..length], request);
        }
        if let Some(rest) = self.long_line.clone() {
            return self.read_piece(file, buffer, rest, request);
        }
        let unfinished = self.examined - self.read.offset;
        if unfinished <= LONG_LINE {
            return self.read_whole_lines(file, buffer, unfinished as usize + request.bytes, request);
        }
        let Some(end) = self.find_line_end(file, buffer, request)? else { return Ok(Some(self.empty_block(request))) };
        let length = end - self.read.offset;
        if length <= request.max_line_size {
            // A few bytes more show whether the file ends there.
            return self.read_whole_lines(file, buffer, length as usize + MIN_NULS, request);
        }
        if !self.read.is_in(file)? {
            return Ok(None);
        }
        self.read_piece(file, buffer, self.read.offset..end, request)
    }

    /// A block without lines at the read position.
    fn empty_block(&self, request: ReadRequest) -> Block {
        let encoding = self.encoding.unwrap_or(request.encoding);
        Block { range: 0..0, content: BlockContent::WholeLines, start: self.read, origin: 0, encoding }
    }

    fn note_encoding(&mut self, file_start: &[u8], request: ReadRequest) {
        self.encoding = Some(Encoding::marked(file_start).unwrap_or(request.encoding));
    }

    /// Reads the next piece of a line that is too long. The read position moves only with the last piece.
    fn read_piece(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        rest: Range<u64>,
        request: ReadRequest,
    ) -> io::Result<Option<Block>> {
        let window = window_before(rest.start);
        let origin = rest.start - window as u64;
        let end = rest.end.min(rest.start + PIECE_SIZE);
        let bytes = read_into(file, buffer, origin, (end - origin) as usize)?;
        if origin + (bytes.len() as u64) < end {
            self.read_again_from(self.read);
            return Ok(None);
        }
        let content =
            BlockContent::PieceOfLine { start: rest.start - self.read.offset, size: rest.end - self.read.offset };
        let block = Block { range: window..bytes.len(), origin, content, ..self.empty_block(request) };
        self.long_line = Some(end..rest.end).filter(|rest| !rest.is_empty());
        if self.long_line.is_none() {
            self.read_again_from(Mark::after(bytes, origin));
        }
        self.length = self.length.max(end);
        self.is_at_end = false;
        Ok(Some(block))
    }

    /// Removes the NUL padding from bytes that were read from `origin`, except from the first `kept` of them. Also
    /// returns whether the file's text ends with these bytes.
    fn strip_padding<'b>(
        &mut self,
        (bytes, wanted): (&'b [u8], usize),
        (origin, kept): (u64, usize),
        file: &dyn File,
        encoding: Encoding,
    ) -> io::Result<(&'b [u8], bool)> {
        let is_at_end = bytes.len() < wanted;
        let end = origin + bytes.len() as u64;
        self.is_padded = bytes[kept..].ends_with(&[0; MIN_NULS])
            && (is_at_end || self.padding.reaches_end_from(end, file, self.is_compressed)?);
        if !self.is_padded {
            return Ok((bytes, is_at_end));
        }
        self.length = self.length.max(end);
        let text_end = encoding.aligned_up(end - trailing_nuls(&bytes[kept..]) as u64);
        Ok((&bytes[..bytes.len().min((text_end - origin) as usize)], true))
    }

    fn find_line_end(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        request: ReadRequest,
    ) -> io::Result<Option<u64>> {
        // The last bytes are read again, in case they were the first NULs of the padding.
        let origin = self.examined - MIN_NULS as u64;
        let wanted = request.bytes + MIN_NULS;
        let read = (read_into(file, buffer, origin, wanted)?, wanted);
        let encoding = self.encoding.unwrap_or(request.encoding);
        let (bytes, is_at_end) = self.strip_padding(read, (origin, 0), file, encoding)?;
        if let Some(end) = encoding.line_ends(bytes).next() {
            return Ok(Some(origin + end as u64));
        }
        let end = origin + bytes.len() as u64;
        if let Some(stop_at) = request.stop_at.filter(|&stop_at| stop_at <= end) {
            return Ok(Some(stop_at));
        }
        if is_at_end && request.may_finish && end <= self.length {
            return Ok(Some(end));
        }
        self.note_examined(end, is_at_end, encoding);
        Ok(None)
    }

    fn read_whole_lines(
        &mut self,
        file: &dyn File,
        buffer: &mut Vec<u8>,
        wanted: usize,
        request: ReadRequest,
    ) -> io::Result<Option<Block>> {
        let stop_at = request.stop_at;
        let window = window_before(self.read.offset);
        let origin = self.read.offset - window as u64;
        let wanted = stop_at.map_or(wanted, |stop_at| (stop_at - self.read.offset).min(wanted as u64) as usize);
        let bytes = read_into(file, buffer, origin, window + wanted)?;
        if !bytes.get(..window).is_some_and(|before| self.read.before.ends(before)) {
            return Ok(None);
        }
        let has_head = origin == 0 && (bytes.len() < window + wanted || bytes.len() >= self.head.length);
        if has_head && !self.head.starts(bytes) {
            return Ok(None);
        }
        let head = has_head.then(|| Digest::of_start(bytes));
        if self.read.offset == 0 && Compression::of(bytes).is_some() {
            // The file was empty when it was found, and has turned out to be compressed.
            self.length = 0;
            self.head = Digest::default();
            self.state = GenerationState::Archived;
            self.is_finished = true;
            return Ok(Some(self.empty_block(request)));
        }
        if origin == 0 {
            // At an earlier read the byte order mark may not have been written yet.
            self.note_encoding(bytes, request);
        }
        let encoding = self.encoding.unwrap_or(request.encoding);
        let (bytes, is_at_end) = self.strip_padding((bytes, window + wanted), (origin, window), file, encoding)?;
        let end = origin + bytes.len() as u64;

        let start = window + self.preamble(&bytes[..window], &bytes[window..], encoding);
        let is_final = is_at_end && request.may_finish && end <= self.length;
        let ended = start + encoding.line_ends(&bytes[start..]).next_back().unwrap_or(0);
        // The incomplete last line of a damaged file gets a block of its own.
        let has_torn_line = is_final && ended < bytes.len() && file.is_cut_short();
        let is_final = is_final && !has_torn_line;
        let is_torn = has_torn_line && ended == start;
        let whole = if is_final || is_torn || stop_at == Some(end) { bytes.len() } else { ended };
        let allowed = request.lines.and_then(|lines| encoding.line_ends(&bytes[start..]).nth(lines as usize - 1));
        let stop = allowed.map_or(whole, |length| start + length);
        let content = if is_torn { BlockContent::TornLine } else { BlockContent::WholeLines };
        let block = Block { range: start..stop, origin, content, ..self.empty_block(request) };
        if stop > window {
            self.read = Mark::after(&bytes[..stop], origin);
        }
        head.into_iter().for_each(|head| self.set_head(head));
        self.note_examined(end, is_at_end, encoding);
        if stop < whole {
            self.examined = self.read.offset;
            self.is_at_end = false;
        }
        self.is_finished = is_final && stop == whole;
        Ok(Some(block))
    }

    /// How many of the `fresh` bytes are a byte order mark, a hole at the start of the file, or the rest of a code unit.
    fn preamble(&self, before: &[u8], fresh: &[u8], encoding: Encoding) -> usize {
        // The position may be inside a code unit, if it was saved under another encoding or taken at the file's end.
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
        self.length = self.length.max(end);
        self.is_at_end = is_at_end;
    }
}

fn read_into<'b>(file: &dyn File, buffer: &'b mut Vec<u8>, offset: u64, length: usize) -> io::Result<&'b [u8]> {
    if buffer.len() < length {
        // Fresh zeroed memory costs nothing until it is read into.
        *buffer = vec![0; length + LONG_LINE as usize];
    }
    let count = file.read_at(&mut buffer[..length], offset)?;
    Ok(&buffer[..count])
}
