//! Truncates a recovered chunk to its valid part.

use std::io::{self, BufRead, BufReader, Read};

use super::dead_letters::DeadLetterFolder;
use super::files::ChunkStore;
use super::info::{ChunkInfo, Found};
use crate::disk::{Access, File, Reader, length_without_nuls};
use crate::event::{Compression, Raw, Value, decode};
use crate::plugin::{Chunk, Chunking, read_entries};

impl ChunkStore {
    /// Reads the whole chunk, and moves what follows its valid part into the dead-letter folder.
    pub fn repair(&self, Found { info, saved }: &mut Found, undeliverable: &DeadLetterFolder) -> io::Result<()> {
        let file = self.disk.open(&saved.path, Access::Read)?;
        let file_length = file.stat()?.length;
        let length = info.length.min(file_length);
        // A gzip member or zstd frame may validly end in zeros, and decompressing it shows whether it is complete.
        let is_compressed = info.compression != Compression::Text;
        let written = if is_compressed { length } else { length_without_nuls(&*file, length, SHORTEST_HOLE)? };
        let recorded = DiskReader { inner: Reader::new(file.clone(), 0).take(written), failure: None };
        let mut recorded = BufReader::with_capacity(64 << 10, recorded);
        let mut valid = match (is_compressed, info.is_formatted) {
            (true, _) => valid_members(&mut recorded, written, info),
            (false, false) => valid_entries(&mut recorded).0,
            (false, true) => valid_text(&mut recorded, info.length),
        };
        // An I/O error does not show that the chunk is damaged.
        recorded.into_inner().failure.map_or(Ok(()), Err)?;
        if written < length && !info.is_formatted {
            valid = with_entry_at_hole(&*file, valid, written)?;
        }

        if valid.length < file_length {
            let is_unfinished = valid.length >= info.length;
            let kept_in = undeliverable.store_damaged_end(info.id, is_unfinished, Reader::new(file, valid.length))?;
            let file = self.disk.open(&saved.path, Access::Update)?;
            file.set_length(valid.length)?;
            file.sync()?;
            let chunk = saved.path.display();
            let kept_in = kept_in.display();
            tracing::warn!(%chunk, %kept_in, "bytes {} to {file_length} of a chunk are damaged or unfinished", valid.length);
        } else if valid.length < info.length {
            tracing::warn!(chunk = %saved.path.display(), "a chunk has lost its bytes from {} on", valid.length);
        }
        if !info.is_formatted || info.count == 0 || valid.length < info.length {
            info.count = valid.count;
        }
        info.length = valid.length;
        saved.length = valid.length;
        saved.count = info.count;
        Ok(())
    }

    /// Gives each chunk to `keep` once it is repaired, and then deletes it. Returns the number of their events.
    pub fn drain(
        &self,
        undeliverable: &DeadLetterFolder,
        mut keep: impl FnMut(&ChunkInfo, &Chunk) -> io::Result<()>,
    ) -> io::Result<usize> {
        let mut events = 0;
        // A `file_single` chunk has its tag only in its name.
        for mut found in self.recover(&Chunking { by_tag: true, ..Chunking::default() }, false)? {
            self.repair(&mut found, undeliverable)?;
            keep(&found.info, &self.view(&found)?)?;
            self.remove(&[found.saved.path])?;
            events += found.info.count;
        }
        Ok(events)
    }

    /// Moves all chunks to `other`, which may be on another file system.
    pub fn move_to(&self, other: &Self, undeliverable: &DeadLetterFolder) -> io::Result<()> {
        let copy =
            |info: &ChunkInfo, chunk: &Chunk| other.create(info, chunk.blocks()).and_then(|_| other.sync_folder());
        self.drain(undeliverable, copy).map(drop)
    }
}

/// This many zeros at the end of a file are assumed to come from a power cut. Otherwise they could be mistaken for the
/// rest of an unfinished string.
const SHORTEST_HOLE: usize = 32;

/// Adds the next entry to the valid part if it reaches into the zeros at `hole` only with its last value, and that
/// value is a number.
fn with_entry_at_hole(file: &dyn File, valid: ValidPart, hole: u64) -> io::Result<ValidPart> {
    const LONGEST_NUMBER: usize = 8;
    let written = (hole - valid.length) as usize;
    let mut bytes = vec![0; written + LONGEST_NUMBER];
    file.read_at(&mut bytes, valid.length)?;
    let Ok((_, record)) = decode::entry(&bytes) else { return Ok(valid) };
    let next = |&at: &usize| decode::head(&bytes[at..]).ok().map(|head| at + head.size + head.payload);
    let last = std::iter::successors(Some(record.start), |at| next(at).filter(|&next| next < record.end)).last();
    let is_number = |at: usize| {
        matches!(Raw::new(&bytes[at..record.end]).value(), Value::Int(_) | Value::BigInt(_) | Value::Float(_))
    };
    Ok(match last.is_some_and(|last| last <= written && is_number(last)) {
        true => ValidPart { length: valid.length + record.end as u64, count: valid.count + 1 },
        false => valid,
    })
}

#[derive(Clone, Copy, Default)]
struct ValidPart {
    length: u64,
    /// The number of entries or, in a formatted chunk, of lines.
    count: usize,
}

/// Remembers an error of the disk, which a decoder's own errors would hide.
struct DiskReader {
    inner: io::Take<Reader>,
    failure: Option<io::Error>,
}

impl Read for DiskReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| self.failure.insert(error).kind().into())
    }
}

/// Also returns whether all of the input was valid.
fn valid_entries(reader: &mut dyn Read) -> (ValidPart, bool) {
    let mut valid = ValidPart::default();
    for entries in read_entries(reader) {
        let Ok(entries) = entries else { return (valid, false) };
        valid.length += entries.bytes().len() as u64;
        valid.count += entries.count();
    }
    (valid, true)
}

/// Text that has its recorded length is whole. Shorter text ends at its last line end.
fn valid_text(reader: &mut dyn BufRead, recorded_length: u64) -> ValidPart {
    let mut lines = ValidPart::default();
    let mut length = 0;
    while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
        let read = bytes.len();
        lines.count += memchr::memchr_iter(b'\n', bytes).count();
        lines.length = memchr::memrchr(b'\n', bytes).map_or(lines.length, |end| length + end as u64 + 1);
        length += read as u64;
        reader.consume(read);
    }
    if length == recorded_length { ValidPart { length, ..lines } } else { lines }
}

fn valid_members(reader: &mut BufReader<DiskReader>, recorded_length: u64, info: &ChunkInfo) -> ValidPart {
    let mut valid = ValidPart::default();
    while reader.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        let mut member = BufReader::new(info.compression.member_reader(&mut *reader));
        let (inside, is_whole) = if info.is_formatted {
            let mut lines = ValidPart::default();
            let counted = member.by_ref().split(b'\n').try_for_each(|line| line.map(|_| lines.count += 1));
            (lines, counted.is_ok())
        } else {
            valid_entries(&mut member)
        };
        drop(member);
        if !is_whole {
            break;
        }
        valid.count += inside.count;
        valid.length = recorded_length - reader.get_ref().inner.limit() - reader.buffer().len() as u64;
    }
    valid
}
