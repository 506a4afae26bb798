//! Cuts a recovered chunk back to its sound part.

use std::io::{self, BufRead, BufReader, Read};

use super::dead_letters::DeadLetterFolder;
use super::files::ChunkStore;
use super::label::{Found, Label};
use crate::disk::{Access, File, Reader, length_without_nuls};
use crate::event::{Compression, Raw, Value, decode};
use crate::plugin::{Chunk, Chunking, read_entries};

impl ChunkStore {
    /// Reads the whole chunk, and moves what follows its sound part into the folder of set-aside data.
    pub fn repair(&self, Found { label, saved }: &mut Found, aside: &DeadLetterFolder) -> io::Result<()> {
        let file = self.disk.open(&saved.path, Access::Read)?;
        let file_length = file.stat()?.length;
        let length = label.length.min(file_length);
        // A member may end in zeros of its own, and unpacking tells whether it is whole.
        let is_packed = label.compression != Compression::Text;
        let written = if is_packed { length } else { length_without_nuls(&*file, length, SHORTEST_HOLE)? };
        let recorded = Watched { inner: Reader::new(file.clone(), 0).take(written), failure: None };
        let mut recorded = BufReader::with_capacity(64 << 10, recorded);
        let mut sound = match (is_packed, label.is_formatted) {
            (true, _) => sound_members(&mut recorded, written, label),
            (false, false) => sound_entries(&mut recorded).0,
            (false, true) => sound_text(&mut recorded, label.length),
        };
        // A disk that failed to answer says nothing about the chunk.
        recorded.into_inner().failure.map_or(Ok(()), Err)?;
        if written < length && !label.is_formatted {
            sound = with_entry_at_hole(&*file, sound, written)?;
        }

        if sound.length < file_length {
            let kept_in = aside.keep_remains(label.id, Reader::new(file, sound.length))?;
            let file = self.disk.open(&saved.path, Access::Update)?;
            file.set_length(sound.length)?;
            file.sync()?;
            let (chunk, kept_in) = (saved.path.display(), kept_in.display());
            tracing::warn!(%chunk, %kept_in, "bytes {} to {file_length} of a chunk are damaged or unfinished", sound.length);
        } else if sound.length < label.length {
            tracing::warn!(chunk = %saved.path.display(), "a chunk has lost its bytes from {} on", sound.length);
        }
        if !label.is_formatted || label.count == 0 || sound.length < label.length {
            label.count = sound.count;
        }
        (label.length, saved.length, saved.count) = (sound.length, sound.length, label.count);
        Ok(())
    }

    /// Gives each chunk to `keep` once it is repaired, and then deletes it. Returns the number of their events.
    pub fn drain(
        &self,
        aside: &DeadLetterFolder,
        mut keep: impl FnMut(&Label, &Chunk) -> io::Result<()>,
    ) -> io::Result<usize> {
        let mut events = 0;
        // A `file_single` chunk has its tag only in its name.
        for mut found in self.recover(&Chunking { by_tag: true, ..Chunking::default() }, false)? {
            self.repair(&mut found, aside)?;
            keep(&found.label, &self.view(&found)?)?;
            self.remove(&[found.saved.path])?;
            events += found.label.count;
        }
        Ok(events)
    }

    /// Moves all chunks, which may be to another file system.
    pub fn move_to(&self, other: &Self, aside: &DeadLetterFolder) -> io::Result<()> {
        let copy =
            |label: &Label, chunk: &Chunk| other.save(label, None, chunk.blocks()).and_then(|_| other.sync_folder());
        self.drain(aside, copy).map(drop)
    }
}

/// A closing run of so many zeros is what a power cut leaves. They would pass for the rest of a torn string.
const SHORTEST_HOLE: usize = 32;

/// Adds the next entry if all that it takes from the zeros at `hole` is its last number, or the end of that.
fn with_entry_at_hole(file: &dyn File, sound: Sound, hole: u64) -> io::Result<Sound> {
    const LONGEST_NUMBER: usize = 8;
    let written = (hole - sound.length) as usize;
    let mut bytes = vec![0; written + LONGEST_NUMBER];
    file.read_at(&mut bytes, sound.length)?;
    let Ok((_, record)) = decode::entry(&bytes) else { return Ok(sound) };
    let next = |&at: &usize| decode::head(&bytes[at..]).ok().map(|head| at + head.size + head.payload);
    let last = std::iter::successors(Some(record.start), |at| next(at).filter(|&next| next < record.end)).last();
    let is_number = |at: usize| {
        matches!(Raw::new(&bytes[at..record.end]).value(), Value::Int(_) | Value::BigInt(_) | Value::Float(_))
    };
    Ok(match last.is_some_and(|last| last <= written && is_number(last)) {
        true => Sound { length: sound.length + record.end as u64, count: sound.count + 1 },
        false => sound,
    })
}

#[derive(Clone, Copy, Default)]
struct Sound {
    length: u64,
    /// Entries, or else lines.
    count: usize,
}

/// Remembers an error of the disk, which a decoder's own errors would hide.
struct Watched {
    inner: io::Take<Reader>,
    failure: Option<io::Error>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| self.failure.insert(error).kind().into())
    }
}

/// Also tells whether that was all.
fn sound_entries(reader: &mut dyn Read) -> (Sound, bool) {
    let mut sound = Sound::default();
    for entries in read_entries(reader) {
        let Ok(entries) = entries else { return (sound, false) };
        sound.length += entries.bytes().len() as u64;
        sound.count += entries.count();
    }
    (sound, true)
}

/// Text that has its recorded length is whole. Shorter text ends at its last line end.
fn sound_text(reader: &mut dyn BufRead, recorded_length: u64) -> Sound {
    let (mut lines, mut length) = (Sound::default(), 0);
    while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
        let read = bytes.len();
        lines.count += memchr::memchr_iter(b'\n', bytes).count();
        lines.length = memchr::memrchr(b'\n', bytes).map_or(lines.length, |end| length + end as u64 + 1);
        length += read as u64;
        reader.consume(read);
    }
    if length == recorded_length { Sound { length, ..lines } } else { lines }
}

fn sound_members(reader: &mut BufReader<Watched>, recorded_length: u64, label: &Label) -> Sound {
    let mut sound = Sound::default();
    while reader.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
        let mut member = BufReader::new(label.compression.member_reader(&mut *reader));
        let (inside, is_whole) = if label.is_formatted {
            let mut lines = Sound::default();
            let counted = member.by_ref().split(b'\n').try_for_each(|line| line.map(|_| lines.count += 1));
            (lines, counted.is_ok())
        } else {
            sound_entries(&mut member)
        };
        drop(member);
        if !is_whole {
            break;
        }
        sound.count += inside.count;
        sound.length = recorded_length - reader.get_ref().inner.limit() - reader.buffer().len() as u64;
    }
    sound
}
